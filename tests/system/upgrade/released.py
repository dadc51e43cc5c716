"""The data directory that `make_fixture.py` had version 0.1 write."""

import json
import tarfile
import time
from pathlib import Path

from kafkalite.log.directory import current_boot_id

SETTINGS = {"offsets.topic.num.partitions": 2}

_ARCHIVE = Path(__file__).with_name("0.1.tar.xz")
_SET_CLOCK = """
import time
time_ns = time.time_ns
time.time_ns = lambda: time_ns() + {shift_ns}
time.time = lambda: time.time_ns() / 1e9
"""


def unpack(folder, monkeypatch):
    """Returns the data directory, and the time in milliseconds at which it was written.

    Brokers that start from now on have their clocks set back to that time. Otherwise its open transaction,
    its producers and its group would have expired.
    """
    data_dir = folder / "data"
    with tarfile.open(_ARCHIVE) as archive:
        archive.extractall(data_dir, filter="data")
        written_ms = int(max(member.mtime for member in archive) * 1000)
    meta = (
        data_dir / "broker-0" / "meta.json"
    )  # this one is upgraded with no reboot, and the others after one
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"boot_id": current_boot_id()}))
    (folder / "sitecustomize.py").write_text(_SET_CLOCK.format(shift_ns=written_ms * 10**6 - time.time_ns()))
    monkeypatch.syspath_prepend(folder)  # a cluster hands sys.path to its brokers
    return data_dir, written_ms
