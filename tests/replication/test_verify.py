"""`verify` and the scrub: damage is found and mended, differences are named, and nothing else is."""

import asyncio
import contextlib
import itertools
import json
import os
import threading

import pytest

from kafkalite import Admin, Cluster, Producer, UnknownTopicError, aio
from kafkalite.records.batch import batches, write_crc
from tests.cli.commands import run_here
from tests.support.producing import values
from tests.support.waiting import eventually

VALUES = [b"pay-%d-100" % number for number in range(10)]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(3, config={"log.scrub.bytes.per.second": 0}) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster, admin, fresh_name):
    admin.create_topic(fresh_name, assignment=[[0, 1, 2]])
    fill(cluster, fresh_name)
    yield fresh_name
    admin.delete_topic(fresh_name)


def fill(cluster, topic):
    with Producer(cluster.grpc_servers) as producer:
        for number, value in enumerate(VALUES):
            producer.send(topic, value, key=b"%d" % number).result()
    await_watermarks(cluster, topic)


def await_watermarks(cluster, topic):
    with Admin(cluster.grpc_servers) as admin:

        def are_level():
            logs = [admin.describe_logs(broker.id)[topic, 0] for broker in cluster.brokers]
            return len({offset for log in logs for offset in (log.high_watermark, log.end_offset)}) == 1

        eventually(are_level)


def first_segment(cluster, broker, topic):
    return min((cluster.broker(broker).log_dir / f"{topic}-0").glob("*.log"))


def alter(segment, *, mend_crc=False):
    """Changes the value at offset 5, in place."""
    parts = [bytearray(batch) for _, batch in batches(segment.read_bytes().replace(b"pay-5-1", b"pay-5-9"))]
    for part in parts if mend_crc else ():
        write_crc(part)
    with segment.open("r+b") as file:
        file.write(b"".join(parts))


def summary(verification):
    return [(each.kind, each.brokers) for each in verification.findings]


def test_a_sound_topic_is_read_whole_on_every_replica(cluster, admin, topic):
    progress = []
    found = admin.verify(topic, on_progress=lambda *done: progress.append(done))

    size_bytes = 3 * first_segment(cluster, 0, topic).stat().st_size
    assert (found.is_sound, found.partitions, found.replicas, found.size_bytes) == (True, 1, 3, size_bytes)
    assert progress[-1] == (size_bytes, size_bytes)


def test_the_awaited_admin_verifies_every_topic(cluster, topic):
    async def verify():
        async with aio.Admin(cluster.grpc_servers) as admin:
            return await admin.verify()

    found = asyncio.run(verify())
    assert (found.is_sound, found.partitions > 1) == (True, True)


def test_an_unknown_topic_is_an_error(admin):
    with pytest.raises(UnknownTopicError):
        admin.verify("no-such-topic")


MISHAPS = {"flipped": alter, "short": lambda file: os.truncate(file, 500), "missing": os.unlink}


@pytest.mark.parametrize(("mishap", "broker"), [("flipped", 0), ("flipped", 2), ("short", 1), ("missing", 2)])
def test_a_damaged_replica_is_named_and_refilled(cluster, admin, topic, mishap, broker):
    whole = first_segment(cluster, broker, topic).read_bytes()
    MISHAPS[mishap](segment := first_segment(cluster, broker, topic))

    found = admin.verify(topic)

    assert summary(found) == [("damaged", (broker,))]
    assert segment.name in found.findings[0].detail
    eventually(lambda: segment.exists() and segment.read_bytes() == whole)
    assert admin.verify(topic).is_sound
    assert values(cluster, topic) == VALUES


def test_an_only_replica_that_is_damaged_is_named_and_stays_in_use(cluster, admin, fresh_name):
    admin.create_topic(fresh_name, assignment=[[1]])
    with Producer(cluster.grpc_servers) as producer:
        producer.send(fresh_name, VALUES[5]).result()
        alter(first_segment(cluster, 1, fresh_name))
        assert summary(admin.verify(fresh_name)) == [("damaged", (1,))]
        assert producer.send(fresh_name, b"more").result().offset == 1
    admin.delete_topic(fresh_name)


@pytest.mark.parametrize("policy", ["delete", "compact"])
def test_a_replica_whose_sound_batches_hold_another_record_is_named(cluster, admin, topic, policy):
    admin.delete_records({(topic, 0): 2})
    admin.alter_topic_config(topic, {"cleanup.policy": policy})
    alter(first_segment(cluster, 1, topic), mend_crc=True)

    [finding] = admin.verify(topic).findings

    assert (finding.kind, finding.brokers) == ("differs", (1,))
    assert finding.detail == "Offset 5 is not as on brokers 0, 2"


def test_the_command_names_a_difference_and_exits_with_3(cluster, topic, capfdbinary):
    def verify(*more):
        return run_here(["verify", topic, "--servers", cluster.grpc_servers, *more], capfdbinary)

    assert "Checked 3 replicas of 1 partition" in verify().out
    alter(first_segment(cluster, 2, topic), mend_crc=True)
    ended = verify()
    assert (ended.code, ended.data.decode().splitlines()[1].split()[:4]) == (3, [topic, "0", "differs", "2"])
    assert json.loads(verify("--json").data)["findings"][0]["brokers"] == [2]


def test_traffic_compaction_and_retention_make_no_difference(start_cluster):
    config = {"log.cleaner.backoff.ms": 20, "log.retention.check.interval.ms": 20}
    cluster, is_over = start_cluster(3, config=config), threading.Event()
    compacted = {"cleanup.policy": "compact", "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
    cluster.create_topic("compacted", 1, 3, compacted | {"segment.bytes": 4000})
    cluster.create_topic("trimmed", 1, 3, {"retention.bytes": 20_000, "segment.bytes": 3000})

    def write():
        with Producer(cluster.grpc_servers, transactional_id="writer") as producer:
            for turn in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
                with contextlib.suppress(ZeroDivisionError), producer.transaction():
                    for number in range(7 * turn, 7 * turn + 7):
                        value = bytes(100) if number % 5 else None
                        producer.send("compacted", value, key=b"%d" % (number % 61))
                        producer.send("trimmed", value)
                    producer.flush()
                    if turn % 3 == 0:
                        raise ZeroDivisionError

    (writer := threading.Thread(target=write)).start()
    with Admin(cluster.grpc_servers) as admin:

        def has_verified_enough():
            assert admin.verify(["compacted", "trimmed"]).findings == ()
            return admin.describe_logs(0)["trimmed", 0].start_offset > 1000

        try:
            eventually(has_verified_enough)
        finally:
            is_over.set()
            writer.join()


def test_the_scrub_mends_a_follower_unasked_and_a_dead_broker_leaves_verify_incomplete(
    start_cluster, capfdbinary
):
    cluster = start_cluster(3, config={"log.scrub.interval.ms": 100})
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[0, 1, 2]])
    fill(cluster, "t")
    whole = (segment := first_segment(cluster, 2, "t")).read_bytes()

    alter(segment)

    eventually(lambda: segment.read_bytes() == whole)
    cluster.broker(1).kill()
    ended = run_here(["verify", "t", "--servers", cluster.grpc_servers], capfdbinary)
    assert ended.code == 1
    assert ended.data.decode().startswith(
        "1 replica could not be checked: Broker 1 is down\nChecked 2 replicas"
    )
