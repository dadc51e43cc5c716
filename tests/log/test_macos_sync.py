import errno
import fcntl
import os
from unittest import mock

import pytest

from kafkalite import sync_path


@pytest.fixture
def macos(monkeypatch):
    calls = mock.Mock()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", calls.fcntl)
    monkeypatch.setattr(os, "fsync", calls.fsync)
    return calls


@pytest.mark.parametrize("folder", [False, True])
def test_a_sync_empties_the_drives_cache(macos, folder):
    sync_path(os.path.dirname(__file__) if folder else __file__, folder=folder)

    assert macos.mock_calls == [mock.call.fcntl(mock.ANY, 51)]


def test_fsync_stands_in_where_a_file_system_lacks_the_call_but_never_after_a_failure(macos):
    macos.fcntl.side_effect = [OSError(errno.ENOTSUP, "lacks it"), OSError(errno.EIO, "failed")]

    sync_path(__file__)
    with pytest.raises(OSError, match="failed"):
        sync_path(__file__)
    macos.fsync.assert_called_once()
