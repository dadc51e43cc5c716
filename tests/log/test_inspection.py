import os

import pytest

from kafkalite.api.control import LogEnd, StoredLog
from kafkalite.log.inspection import read_logs
from tests.log.disk import ORDERS, TOPIC_ID, Disk


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_logs_end_is_found_with_no_change_to_its_files_and_stops_at_a_flaw(tmp_path, end):
    disk = Disk(tmp_path, segment_bytes=500)
    disk.fill(10, epoch=2)
    disk.store()
    disk.fill(10, epoch=5)
    getattr(disk, end)()
    before = disk.contents()

    assert read_logs(tmp_path) == {ORDERS: StoredLog(TOPIC_ID, LogEnd(5, 20))}
    assert disk.contents() == before

    first, second, *_, last = disk.files()
    os.truncate(last, last.stat().st_size - 1)
    assert read_logs(tmp_path)[ORDERS].end == LogEnd(5, 19)
    second.unlink()
    assert read_logs(tmp_path)[ORDERS].end == LogEnd(2, int(second.stem))
    os.truncate(first, 0)
    assert read_logs(tmp_path)[ORDERS].end == LogEnd(-1, 0)
