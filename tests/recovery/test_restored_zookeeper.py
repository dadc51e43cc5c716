"""No broker acts on a ZooKeeper that is behind it, however that comes to look up to date."""

import re
import shutil

import pytest

from kafkalite import Admin, StartError
from kafkalite.api.data import InitProducerIdRequest
from tests.recovery.backups import BEHIND, SMALL, read, restore_zookeeper, write
from tests.support import probe
from tests.support.probe import (
    await_isr,
    broker_epoch,
    commit,
    create_t,
    state,
    stored_values,
    submit,
    values,
)
from tests.support.waiting import eventually

HASTY = SMALL | {"zookeeper.session.timeout.ms": 2000}


def back_up(cluster, folder):
    return shutil.copytree(cluster.data_dir / "zookeeper", folder)


def as_deployed(cluster, broker):
    settings = {"broker.id": broker.id, "log.dirs": broker.log_dir, "zookeeper.connect": cluster.zookeeper}
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def test_running_brokers_serve_on_and_leave_a_restored_zookeeper_alone_until_the_true_one_is_back(
    start_cluster, tmp_path
):
    cluster = start_cluster(brokers=2, config=HASTY)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[0]])
        write(cluster, "t", b"old")
        backup = back_up(cluster, tmp_path / "backup")  # of the same lives, and the same controller's term
        admin.reassign({("t", 0): [1]}, wait=True)
        true = back_up(cluster, tmp_path / "true")

        restore_zookeeper(cluster, backup)
        for broker in cluster.brokers:
            eventually(lambda file=broker.log_file: re.search(BEHIND, file.read_text()))
        write(cluster, "t", b"new")
        assert read(cluster, "t") == [b"old", b"new"]
        assert (state(cluster)["leader"], probe.node(cluster, "/controller_epoch")) == (0, 1)

        restore_zookeeper(cluster, true)
        admin.create_topic("after")
    cluster.wait_for_full_isr()
    assert read(cluster, "t") == [b"old", b"new"]


def test_a_broker_that_knew_no_better_misleads_nobody_and_recovery_sets_its_records_aside(
    start_cluster, tmp_path, recover
):
    cluster = start_cluster(config=HASTY)
    a, b, c = create_t(cluster)
    commit(a, b"old")
    backup = back_up(cluster, tmp_path / "backup")
    c.kill()
    await_isr(cluster, a, b)
    cluster.move_leader("t", 0, to=b.id)
    commit(b, b"acknowledged")
    with Admin(cluster.grpc_servers) as admin:
        admin.alter_topic_config("t", {"retention.ms": -1})
    a.kill()
    b.restart()
    given = submit(b, InitProducerIdRequest()).result().id
    reached = probe.node(cluster, "/controller_epoch"), broker_epoch(cluster, b)
    b.kill()

    restore_zookeeper(cluster, backup)
    with probe.zookeeper(cluster.zookeeper) as client:
        eventually(lambda: not client.get_children("/brokers/ids"))
    c.start()
    while (
        min(probe.node(cluster, "/controller_epoch") - reached[0], broker_epoch(cluster, c) - reached[1]) <= 0
    ):
        c.kill()
        c.start()
    cluster.leader("t", 0)
    for value in (b"on", b"its", b"own"):
        commit(c, value, acks=1)
    assert submit(c, InitProducerIdRequest()).result().id > given + 1000
    for broker in (a, b):
        with pytest.raises(StartError, match=BEHIND):
            broker.start()

    assert "in use" in recover(*as_deployed(cluster, c), "--export", tmp_path / "c.json").refusal()
    c.kill()
    reports = []
    for broker in (b, c):
        reports += "--report", tmp_path / f"{broker.id}.json"
        assert "Wrote" in recover(*as_deployed(cluster, broker), "--export", reports[-1]).out
    (tmp_path / "cut.json").write_bytes(reports[-1].read_bytes()[:-9])
    assert (
        "not a whole file" in recover(*as_deployed(cluster, a), "--report", tmp_path / "cut.json").refusal()
    )
    plan = recover(*as_deployed(cluster, a), *reports, "--apply").out
    assert f"Broker {c.id} will set these logs aside, because other brokers went on without it: t-0" in plan
    assert "Nothing to recover" in recover(*as_deployed(cluster, a), *reports).out

    for broker in (c, a, b):
        broker.start()
    cluster.wait_for_full_isr()
    assert values(cluster) == stored_values(c) == [b"old", b"acknowledged"]
    assert any(b"own" in path.read_bytes() for path in (c.log_dir / "set-aside").rglob("*.log"))
    with Admin(cluster.grpc_servers) as admin:
        assert admin.topic_config("t")["retention.ms"] == "-1"
