"""One machine can be wrong without knowing it. Its word destroys nothing that the others hold."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import confluent_kafka
import pytest

from kafkalite import Admin, Consumer, ErrorCode, Fault, Producer
from tests.support.probe import (
    T0,
    await_isr,
    begin_write,
    commit,
    create_t,
    replica,
    segments,
    state,
    stored_bytes,
    stored_values,
    values,
    write,
)
from tests.support.waiting import eventually

SETTLED = {"auto.leader.rebalance.enable": False, "zookeeper.session.timeout.ms": 3000}
WORDS = [b"first", b"second", b"third"]


def kill_at_once(*brokers):
    """None of them sees another die."""
    for broker in brokers:
        broker.pause()
    for broker in brokers:
        broker.kill()


def forget_watermarks(broker):
    (broker.log_dir / "high-watermarks").unlink(missing_ok=True)


def lose_last_batches(broker, count):
    """As a snapshot from earlier in the same run would, which promises nothing more."""
    [path] = segments(broker)
    os.truncate(path, path.read_bytes().index(WORDS[-count - 1]) + len(WORDS[-count - 1]) + 1)
    forget_watermarks(broker)


def set_aside_bytes(broker):
    return b"".join(path.read_bytes() for path in broker.log_dir.glob("set-aside/**/*.log"))


@pytest.mark.parametrize("starts_alone", [False, True])
def test_a_short_log_that_looks_whole_gives_way_to_a_longer_one(start_cluster, starts_alone):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    for word in WORDS:
        commit(a, word)
    kill_at_once(a, b, c)
    lose_last_batches(a, 2)
    forget_watermarks(b)
    forget_watermarks(c)

    a.start()
    if starts_alone:
        eventually(lambda: write(a, b"not replicated", acks=1).error is None)
    b.start()
    c.start()

    await_isr(cluster, a, b, c)
    assert values(cluster) == stored_values(a) == WORDS
    assert (b"not replicated" in set_aside_bytes(a)) is starts_alone


def start_short_and_alone(cluster, min_isr):
    """A has lost two records. C has all three, but left an ISR that was large enough."""
    a, b, c = create_t(cluster, {"min.insync.replicas": min_isr})
    for word in WORDS:
        commit(a, word)
    eventually(lambda: replica(c).high_watermark == 3)
    c.stop()
    await_isr(cluster, a, b)
    if min_isr == 1:
        b.stop()
    kill_at_once(a, b)
    lose_last_batches(a, 2)
    a.start()
    eventually(lambda: write(a, b"not replicated", acks=1).error is None)
    return a, b, c


def test_a_short_log_gives_way_to_one_that_extends_it_though_that_replica_is_not_eligible(start_cluster):
    a, _, c = start_short_and_alone(cluster := start_cluster(config=SETTLED), min_isr=2)
    c.start()
    await_isr(cluster, a, c)
    assert values(cluster) == stored_values(a) == WORDS


def test_a_follower_does_not_cut_what_it_knows_to_be_committed_and_the_leader_is_deposed(start_cluster):
    a, _, c = start_short_and_alone(cluster := start_cluster(config=SETTLED), min_isr=1)
    c.start()
    eventually(lambda: state(cluster)["leader"] == -1)
    assert (stored_values(a), stored_values(c)) == ([b"first", b"not replicated"], WORDS)
    assert "is committed up to offset 3" in c.log_file.read_text()


def test_what_an_unclean_election_cuts_is_set_aside_and_shown(start_cluster):
    cluster = start_cluster(brokers=2, config=SETTLED)
    a, b = create_t(cluster, {"min.insync.replicas": 1})
    b.stop()
    commit(a, b"only on a")
    a.stop()
    b.start()
    with Admin(cluster.grpc_servers) as admin:
        admin.elect_leaders([T0], unclean=True)
        a.start()
        await_isr(cluster, a, b)
        [entry] = eventually(lambda: admin.describe_set_aside().get(a.id))

    assert (stored_values(a), b"only on a" in set_aside_bytes(a)) == ([], True)
    command = [sys.executable, "-m", "kafkalite", "status", "--json", "--servers", cluster.grpc_servers]
    [shown] = json.loads(subprocess.run(command, capture_output=True).stdout)["set_aside"]
    assert (shown["broker"], shown["partition"], shown["path"]) == (a.id, "t-0", entry.path)


@pytest.mark.parametrize("size_bytes", [10, 400_000], ids=["read", "sendfile"])
def test_a_bit_that_flips_on_a_running_leader_reaches_no_stock_consumer(start_cluster, size_bytes):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    written = [word + bytes(size_bytes) for word in WORDS]
    for value in written:
        commit(a, value)
    with segments(a)[0].open("r+b") as file:
        file.seek(stored_bytes(a).index(b"second"))
        file.write(b"S")

    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "g"}
    with contextlib.closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
        assert [each.value() for each in consumer.consume(3, 30)] == written
    await_isr(cluster, a, b, c)
    eventually(lambda: stored_values(a) == written)


JUMPING_CLOCK = """
import os, time
real_ns = time.time_ns
time.time_ns = lambda: real_ns() + 8 * 86400 * 10**9 * os.path.exists(__file__ + ".jumped")
"""


def test_when_every_clock_jumps_ahead_nothing_expires(start_cluster, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(JUMPING_CLOCK)
    monkeypatch.syspath_prepend(tmp_path)
    cluster = start_cluster(config=SETTLED | {"offsets.retention.check.interval.ms": 20})
    a, b, c = create_t(cluster)
    commit(a, b"kept")
    with Admin(cluster.grpc_servers) as admin:
        admin.reset_offsets("idle", "t", "latest")
        (tmp_path / "sitecustomize.py.jumped").touch()
        cluster.run_retention("t")
        eventually(
            lambda: all("The wall clock has jumped" in each.log_file.read_text() for each in (a, b, c))
        )
        cluster.run_retention("t")
        assert [stored_values(each) for each in (a, b, c)] == [[b"kept"]] * 3
        assert admin.group_offsets("idle") == {T0: 1}


def test_a_replica_that_was_moved_away_and_back_revives_no_erased_key(start_cluster):
    cluster = start_cluster(brokers=3, config=SETTLED)
    with Admin(cluster.grpc_servers) as admin, Producer(cluster.grpc_servers) as producer:
        config = {"cleanup.policy": "compact", "delete.retention.ms": 0, "min.insync.replicas": 1}
        admin.create_topic("t", assignment=[[0, 1]], config=config)
        producer.send("t", b"personal", key=b"erased").result()
        cluster.broker(1).kill()
        admin.reassign({T0: [0, 2]}, wait=True)
        producer.send("t", None, key=b"erased").result()

        def is_purged():
            producer.send("t", b"live", key=b"live").result()
            cluster.run_compaction("t")
            return b"erased" not in stored_bytes(cluster.broker(0))

        eventually(is_purged)
        admin.reassign({T0: [1, 0]})
        cluster.broker(1).start()
        eventually(lambda: not admin.reassignments())
    assert set(stored_values(cluster.broker(1))) == {b"live"}


def test_flush_messages_holds_back_even_an_acks_1_answer_until_the_sync(start_cluster):
    [a] = create_t(start_cluster(brokers=1), {"flush.messages": 2})
    with a.inject(Fault("Sync")) as syncing:
        commit(a, b"first", acks=1)
        second = begin_write(a, b"second", acks=1)
        syncing.wait()
        assert (replica(a).high_watermark, second.done()) == (1, False)
    assert second.result().offset == 1


def test_flush_ms_syncs_a_log_in_a_directory_that_otherwise_does_not(start_cluster):
    [a] = create_t(start_cluster(brokers=1), {"flush.ms": 10})
    with a.inject(Fault("Sync")) as syncing:
        commit(a, b"first")
        syncing.wait()
        assert syncing.fired == 1


@pytest.fixture
def small_disk(tmp_path):
    (path := tmp_path / "broker-0").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path]).returncode:
        pytest.skip("mounting a small tmpfs needs root")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "someone else's").open("ab", 0) as file:
        while file.write(bytes(4096)):
            pass
    assert shutil.disk_usage(disk).free == 0


def test_on_a_disk_with_no_byte_left_a_broker_restarts_and_every_kind_of_deletion_works(
    small_disk, start_cluster, tmp_path
):
    cluster = start_cluster(brokers=1, data_dir=tmp_path)
    [a] = create_t(cluster, {"segment.bytes": 1 << 20})
    with Admin(cluster.grpc_servers) as admin, Producer(cluster.grpc_servers) as producer:
        admin.create_topic("other")
        for topic in ("other", "t", "t", "t"):
            producer.send(topic, bytes(900_000)).result()
        for end in (a.kill, a.stop):
            fill(small_disk)
            end()
            a.start()
        fill(small_disk)
        eventually(lambda: "No space left" in str(write(a, bytes(9000)).error))
        assert write(a, bytes(9000)).error.code == ErrorCode.KAFKA_STORAGE_ERROR

        for free_space in (
            lambda: admin.delete_records({T0: 1}),
            lambda: admin.delete_topic("other"),
            lambda: admin.alter_topic_config("t", {"retention.ms": 1}),
        ):
            fill(small_disk)
            free_space()
            eventually(lambda: shutil.disk_usage(small_disk).free > 800_000)
        producer.send("t", b"again").result()
    with Consumer(cluster.grpc_servers) as consumer:
        assert consumer.end_offsets([T0]) == {T0: 4}
