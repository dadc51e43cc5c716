"""Native and stock consumers share one group, whichever of them assigns the partitions."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from kafkalite import Consumer
from kafkalite.api.ids import OFFSETS_TOPIC
from kafkalite.coordinator.groups.rules.records import GroupRecord, decode
from tests.support.consuming import Topic
from tests.support.probe import read_all
from tests.support.waiting import eventually
from tests.system.interop.clients import NEWEST_JAVA
from tests.system.interop.drivers.text import row_of

KINDS = ["native", "confluent-kafka", NEWEST_JAVA]
PARTITIONS = 6


class Native:
    def __init__(self, cluster):
        self.servers = cluster.grpc_servers

    def open_consumer(self, servers, group, topic, assignor):
        self.consumer = Consumer(self.servers, group_id=group, assignor=assignor)
        self.consumer.subscribe([topic])

    def poll(self):
        return [row_of(record) for record in self.consumer.poll(0.05)]

    def assignment(self):
        return [each.partition for each in self.consumer.assignment()]

    def commit(self):
        self.consumer.commit()

    def close_consumer(self):
        self.consumer.close()


@contextlib.contextmanager
def closing_together():
    """Closed in turn, a member could wait for a rebalance that nobody polls the others through."""
    members = []
    try:
        yield members
    finally:
        with ThreadPoolExecutor(len(KINDS)) as pool:
            list(pool.map(lambda member: member.close_consumer(), members))


def settle(members):
    """Polls until the members have equal shares, and gives those."""

    def shares():
        assert [row for member in members for row in member.poll()] == []
        owned = [set(member.assignment()) for member in members]
        is_even = all(len(each) == PARTITIONS // len(members) for each in owned)
        return is_even and set().union(*owned) == set(range(PARTITIONS)) and owned

    return eventually(shares, timeout=60)


def leaders_of(cluster, group):
    """The leader of each generation that had members, as the coordinator stored it."""
    records = [decode(each.key, each.value, each.headers) for each in read_all(cluster, OFFSETS_TOPIC)]
    stored = [each.value for each in records if isinstance(each, GroupRecord) and each.group_id == group]
    return {each.leader_id for each in stored if each.members}


@pytest.mark.parametrize("leader", KINDS)
@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_each_record_goes_to_one_member(shared_cluster, native, driver_of, fresh_name, assignor, leader):
    topic = Topic(shared_cluster, fresh_name, partitions=PARTITIONS)
    kinds = sorted(KINDS, key=lambda kind: kind != leader)
    members = [Native(shared_cluster) if kind == "native" else driver_of(kind) for kind in kinds]
    joining = {"group": fresh_name, "topic": fresh_name, "assignor": assignor}
    with closing_together() as joined:
        shares = []
        for member in members:
            member.open_consumer(servers=shared_cluster.bootstrap_servers, **joining)
            joined.append(member)
            earlier, shares = shares, settle(joined)
            if not earlier:
                [founder] = native.describe_group(fresh_name).members
            if assignor == "cooperative-sticky":
                assert all(now <= before for before, now in zip(earlier, shares, strict=False))
        assert native.describe_group(fresh_name).protocol == assignor
        assert leaders_of(shared_cluster, fresh_name) == {founder.member_id}

        topic.fill(range(20))
        consumed = [[] for _ in members]

        def has_all():
            for rows, member in zip(consumed, members, strict=True):
                rows += [(partition, offset) for partition, offset, *_ in member.poll()]
            return sum(map(len, consumed)) >= 20 * PARTITIONS

        eventually(has_all)
        for rows, share in zip(consumed, shares, strict=True):
            assert sorted(rows) == [(partition, n) for partition in sorted(share) for n in range(20)]

        # Before any member leaves: closed in a rebalance, librdkafka leaves first and so cannot commit.
        for member in members:
            member.commit()
        eventually(lambda: topic.committed() == dict.fromkeys(range(PARTITIONS), 20))
