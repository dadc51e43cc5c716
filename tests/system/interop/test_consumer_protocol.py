"""Java's and librdkafka's consumers on the consumer protocol (KIP-848)."""

import pytest

from kafkalite import Admin, Cluster
from tests.coordinator.groups.test_coordinator_formats import dump
from tests.support.consuming import Topic
from tests.support.waiting import eventually
from tests.system.interop.clients import NEWEST_JAVA, opened
from tests.system.interop.test_mixed_group import PARTITIONS, Native, closing_together, settle

KINDS = ("confluent-kafka", NEWEST_JAVA)


@pytest.fixture(scope="module")
def cluster():
    config = {"group.consumer.heartbeat.interval.ms": 200, "offsets.topic.num.partitions": 1}
    with Cluster(config=config) as cluster:
        yield cluster


@pytest.fixture
def admin(cluster):
    with Admin(cluster.grpc_servers) as admin:
        yield admin


def read_all_of(members, numbers):
    """Each of these offsets of each partition comes once, and nothing else does."""
    rows = []
    eventually(
        lambda: (
            rows.extend(row for each in members for row in each.poll())
            or len(rows) >= len(numbers) * PARTITIONS
        ),
        timeout=60,
    )
    assert sorted((partition, offset) for partition, offset, *_ in rows) == [
        (partition, offset) for partition in range(PARTITIONS) for offset in numbers
    ]


def test_members_ride_through_a_killed_coordinator_with_nothing_skipped_or_repeated(
    cluster, admin, driver_of, fresh_name
):
    topic, members = Topic(cluster, fresh_name, partitions=PARTITIONS), list(map(driver_of, KINDS))
    joining = {"group": fresh_name, "topic": fresh_name, "protocol": "consumer"}
    with (
        opened(members[0], "consumer", cluster, **joining),
        opened(members[1], "consumer", cluster, **joining),
    ):
        settle(members)
        topic.fill(range(20))
        read_all_of(members, range(20))
        before = admin.describe_group(fresh_name)
        (victim := cluster.broker(before.coordinator)).kill()
        topic.fill(range(20, 40))
        read_all_of(members, range(20, 40))
        for member in members:
            member.commit()
        eventually(lambda: topic.committed() == dict.fromkeys(range(PARTITIONS), 40))
        after = admin.describe_group(fresh_name)
        victim.start()
    assert (after.type, after.generation, set(after.members)) == (
        "consumer",
        before.generation,
        set(before.members),
    )
    assert after.coordinator != before.coordinator


def test_a_group_with_a_native_member_moves_to_the_consumer_protocol_and_back(
    cluster, admin, driver_of, fresh_name
):
    topic, native = Topic(cluster, fresh_name, partitions=PARTITIONS), Native(cluster)
    joining = {"group": fresh_name, "topic": fresh_name}

    def share_out(members, numbers, type):
        settle(members)
        topic.fill(numbers)
        read_all_of(members, numbers)
        for member in members:
            member.commit()
        eventually(lambda: topic.committed() == dict.fromkeys(range(PARTITIONS), numbers.stop))
        assert admin.describe_group(fresh_name).type == type

    with closing_together() as joined:
        native.open_consumer(None, assignor="cooperative-sticky", **joining)
        joined.append(native)
        share_out([native], range(5), "classic")
        librdkafka, java = map(driver_of, KINDS)
        with (
            opened(librdkafka, "consumer", cluster, protocol="consumer", **joining),
            opened(java, "consumer", cluster, protocol="consumer", **joining),
        ):
            share_out([native, librdkafka, java], range(5, 10), "consumer")
            logs = cluster.broker(cluster.coordinator(fresh_name)).log_dir.glob("__consumer_offsets-0/*.log")
            printed = dump(logs, "--offsets-decoder")
        share_out([native], range(10, 15), "classic")
    for field in ("metadataHash", "assignmentTimestamp", "assignmentEpochs", "supportedProtocols"):
        assert f'"{field}":' in printed
    assert "Error" not in printed
