"""Directories of version 0.1 remember nothing of ZooKeeper, so their logs must tell when it is behind."""

import struct

import pytest

from kafkalite import Admin, Cluster, StartError
from tests.cli.commands import run_here
from tests.recovery.backups import BEHIND, read
from tests.system.upgrade import released


def roll_back_to_before(text, zookeeper):
    """Cuts the transaction log, in which each entry is a checksum, a length, the body and one more byte."""
    [path] = zookeeper.rglob("log.*")
    log, position = path.read_bytes(), 16
    while (end := position + 13 + struct.unpack_from(">i", log, position + 8)[0]) < log.index(text):
        position = end
    path.write_bytes(log[:position])


def test_a_backup_from_before_a_topic_is_refused_and_recovered_from_the_logs(
    tmp_path, monkeypatch, capfdbinary
):
    data_dir, _ = released.unpack(tmp_path, monkeypatch)
    roll_back_to_before(b"/brokers/topics/prices", data_dir / "zookeeper")
    with pytest.raises(StartError, match=BEHIND):
        Cluster(3, data_dir=data_dir, config=released.SETTINGS)

    plan = run_here(["recover", "--data-dir", data_dir, "--apply"], capfdbinary).out
    assert "Only its logs tell of prices" in plan
    with (
        Cluster(3, data_dir=data_dir, config=released.SETTINGS) as cluster,
        Admin(cluster.grpc_servers) as admin,
    ):
        cluster.wait_for_full_isr()
        assert len(read(cluster, "orders")) == 55
        assert read(cluster, "prices") == [b"3", None, b"4"]
        assert read(cluster, "payments") == [b"committed"]
        assert admin.group_offsets("shipping") == {("orders", 0): 12, ("orders", 1): 7}
        assert admin.topic_config("orders", defaults=False) == {"retention.ms": "-1", "segment.bytes": "1024"}
        assert admin.topic_config("prices")["retention.ms"] == "-1"
