"""Clusters that start and stop side by side leave nothing behind. KAFKALITE_CYCLES=200 is the full run."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kafkalite import Cluster
from tests.support import stock

CYCLES = int(os.environ.get("KAFKALITE_CYCLES", "4"))


def cycle(number):
    with Cluster() as cluster:
        cluster.create_topic("t")
        assert stock.send(stock.producer(cluster), "t", b"%d" % number).offset() == 0
        processes = [psutil.Process(pid) for pid in cluster.pids()]
    assert len(processes) == 5
    return processes


@pytest.mark.timeout(120 + 10 * CYCLES)
def test_cycles_four_at_a_time_leave_no_failure_process_or_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with ThreadPoolExecutor(4) as threads:
        processes = [process for each in threads.map(cycle, range(CYCLES)) for process in each]
    assert [process for process in processes if process.is_running()] == []
    assert list(tmp_path.iterdir()) == []
    assert [each for each in psutil.Process().open_files() if each.path.startswith(str(tmp_path))] == []
