"""How the members of a group come to share partitions."""

import asyncio
import threading
from contextlib import closing

import confluent_kafka
import pytest

from kafkalite import (
    Admin,
    Assignor,
    Consumer,
    FencedError,
    InvalidRequestError,
    RebalanceError,
    aio,
)
from tests.support.consuming import Topic, offsets, poll_until, read, settle
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name, 4)


@pytest.fixture
def admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


def noting(events):
    return {
        f"on_{event}": lambda partitions, event=event: events.append((event, [n for _, n in partitions]))
        for event in ("assign", "revoke", "lost")
    }


@pytest.mark.parametrize("assignor", ["range", "roundrobin", "sticky", "cooperative-sticky"])
def test_members_come_and_go_and_each_record_is_read_once(topic, assignor):
    with topic.fill(range(5)).member(assignor=assignor) as first:
        records = read(first, 7)
        with topic.member(assignor=assignor) as second:
            records += settle([2, 2], first, second)
            assert sorted(first.assignment() + second.assignment()) == topic.partitions
            topic.fill(range(5))
            records += read(second, 3)
        records += settle([4], first)
        records += read(first, 40 - len(records))
    assert sorted((r.partition, r.offset) for r in records) == [(n, o) for n in range(4) for o in range(10)]


@pytest.mark.parametrize("assignor", ["range", "roundrobin", "cooperative-sticky"])
@pytest.mark.parametrize("native_leads", [True, False])
def test_a_stock_consumer_can_share_the_group(shared_cluster, topic, assignor, native_leads):
    settings = {
        "bootstrap.servers": shared_cluster.bootstrap_servers,
        "group.id": topic.name,
        "partition.assignment.strategy": assignor,
        "heartbeat.interval.ms": 100,
    }
    with topic.member(assignor=assignor) as native, closing(confluent_kafka.Consumer(settings)) as stock:
        if native_leads:
            settle([4], native)
        stock.subscribe([topic.name])
        eventually(lambda: native_leads or (stock.poll(0.01) is None and stock.assignment()))

        def share():
            stock.poll(0.01)
            return len(native.assignment()) == len(stock.assignment()) == 2

        poll_until(share, native)
        theirs = [(each.topic, each.partition) for each in stock.assignment()]
        assert sorted(native.assignment() + theirs) == topic.partitions


def test_a_spare_member_idles(shared_cluster, fresh_name):
    topic = Topic(shared_cluster, fresh_name)
    with topic.member() as first, topic.member() as second:
        settle([0, 1], first, second)
        records = []
        topic.fill("a")
        eventually(lambda: records.extend(first.poll(0.01) + second.poll(0.01)) or records)
        assert offsets(records) == [0]


@pytest.mark.parametrize(("assignor", "revoked"), [("sticky", [0, 1, 2, 3]), ("cooperative-sticky", [2, 3])])
def test_only_a_cooperative_member_keeps_what_does_not_move(topic, assignor, revoked):
    events = []
    with topic.member(noting(events), assignor=assignor) as first:
        settle([4], first)
        with topic.member(assignor=assignor) as second:
            settle([2, 2], first, second)
            assert first.assignment() == topic.partitions[:2]
            assert [event for event in events if event[0] != "assign"] == [("revoke", revoked)]


def test_a_blocked_poll_wakes_for_a_rebalance(topic):
    slow = {"session_timeout_ms": 300_000, "heartbeat_interval_ms": 100_000, "enable_auto_commit": False}
    with topic.member(**slow) as first, topic.member(**slow) as second:
        settle([4], first)
        poller = threading.Thread(target=first.poll, args=[100])
        poller.start()
        poll_until(lambda: len(second.assignment()) == 2, second)
        topic.fill("a")
        poller.join()


def test_a_join_goes_on_between_polls(topic, admin):
    with topic.member() as consumer:
        consumer.poll(0)
        eventually(
            lambda: topic.name in admin.list_groups() and admin.describe_group(topic.name).state == "Stable"
        )
        consumer.poll(0.1)
        assert settle([4], consumer) == []
        assert consumer.generation() == 1


def test_a_callback_may_seek_and_commit_but_not_poll(topic):
    def on_assign(partitions):
        for partition in partitions:
            assert consumer.position(partition) == 0
            consumer.seek(partition, 2)
        with pytest.raises(InvalidRequestError, match="callback cannot poll"):
            consumer.poll()

    callbacks = {"on_assign": on_assign, "on_revoke": lambda _: consumer.commit()}
    with topic.fill("abc").member(callbacks, enable_auto_commit=False) as consumer:
        assert offsets(read(consumer, 4)) == [2] * 4
    assert topic.committed() == dict.fromkeys(range(4), 3)


def test_nothing_is_read_until_on_assign_has_returned(topic):
    failures = [OSError("the store is down")]

    def on_assign(partitions):
        if failures:
            raise failures.pop()
        consumer.seek_to_end(partitions[1:])

    with topic.fill("a").member({"on_assign": on_assign}) as consumer:
        with pytest.raises(OSError, match="store is down"):
            consumer.poll(30)
        assert [record.partition for record in read(consumer, 1)] == [0]


def test_asyncio_callbacks_are_awaited_and_may_call_their_consumer_while_other_tasks_may_not(topic):
    async def main():
        entered, checked = asyncio.Event(), asyncio.Event()

        async def on_assign(partitions):
            entered.set()
            await checked.wait()
            await asyncio.create_task(consumer.seek_to_end(partitions[:3]))

        async with aio.Consumer(topic.servers, group_id=topic.name) as consumer:
            await consumer.subscribe(topic.name, on_assign=on_assign)
            polling = asyncio.create_task(consumer.poll(30))
            await entered.wait()
            with pytest.raises(InvalidRequestError, match="another thread or task"):
                await consumer.commit()
            checked.set()
            return await polling

    topic.fill("a")
    assert [record.partition for record in asyncio.run(main())] == [3]
    assert topic.committed() == dict.fromkeys(range(4), 1)


def test_a_member_that_misses_its_poll_deadline_loses_its_partitions_and_cannot_commit(topic, admin):
    events = []
    with topic.fill("a", [0]).member(noting(events), max_poll_interval_ms=3000) as consumer:
        read(consumer, 1)
        eventually(lambda: not admin.describe_group(topic.name).members and consumer._member.loss)
        with pytest.raises(RebalanceError, match="max_poll_interval_ms"):
            consumer.commit()
        assert offsets(read(consumer, 1)) == [0]
        assert [event for event, _ in events] == ["assign", "lost", "assign"]


def test_added_partitions_are_shared_out_and_read_from_their_start(topic, admin):
    with topic.member() as first, topic.member() as second:
        settle([2, 2], first, second)
        admin.add_partitions(topic.name, 6)
        topic.fill("a", [4, 5])
        records = settle([3, 3], first, second)
        records += poll_until(lambda: not any([*first.lag().values(), *second.lag().values()]), first, second)
        assert sorted(record.partition for record in records) == [4, 5]


@pytest.mark.parametrize("by_pattern", [True, False])
def test_a_subscription_follows_topics_as_they_come_and_go(shared_cluster, fresh_name, admin, by_pattern):
    early, late = f"{fresh_name}.a", f"{fresh_name}.b"
    Topic(shared_cluster, early)
    Topic(shared_cluster, f"{early}-not-matched")
    with Consumer(shared_cluster.grpc_servers, group_id=fresh_name) as consumer:
        consumer.subscribe(**{"pattern": rf"{fresh_name}\.."} if by_pattern else {"topics": [early, late]})
        settle([1], consumer)
        Topic(shared_cluster, late).fill("ab")
        assert {record.topic for record in read(consumer, 2)} == {late}
        admin.delete_topic(early)
        poll_until(lambda: consumer.assignment() == [(late, 0)], consumer)

        admin.delete_topic(late)
        Topic(shared_cluster, late).fill("xyz")
        assert [record.value for record in read(consumer, 3)] == [b"x", b"y", b"z"]


def test_a_static_member_restarts_without_a_rebalance_and_fences_its_old_self(topic):
    with topic.member(group_instance_id="b") as other:
        with topic.member(group_instance_id="a") as old:
            settle([2, 2], old, other)
            generation = old.generation()
        with topic.member(group_instance_id="a") as new:
            settle([2, 2], new, other)
            assert (new.assignment(), new.generation()) == (topic.partitions[:2], generation)
            with topic.member(group_instance_id="a") as usurper:
                settle([2], usurper)
                for _ in range(2):
                    with pytest.raises(FencedError):
                        new.poll(30)


def test_unsubscribing_hands_everything_to_the_others(topic):
    with topic.member() as first, topic.member() as second:
        settle([2, 2], first, second)
        second.unsubscribe()
        settle([4], first)
        second.subscribe([topic.name])
        settle([2, 2], first, second)
        assert sorted(first.assignment() + second.assignment()) == topic.partitions


def test_a_users_assignor_decides_and_its_failure_reaches_the_poll(topic):
    class OddOnly(Assignor):
        name = "odd-only"
        calls = 0

        def assign(self, members, partition_counts):
            self.calls += 1
            if self.calls == 1:
                raise LookupError("not yet")
            return {min(members): [(topic.name, n) for n in range(1, partition_counts[topic.name], 2)]}

    with topic.member(assignor=OddOnly()) as consumer:
        with pytest.raises(LookupError, match="not yet"):
            consumer.poll(30)
        settle([2], consumer)
        assert consumer.assignment() == topic.partitions[1::2]
        with topic.member() as stranger, pytest.raises(InvalidRequestError, match="supported by all members"):
            stranger.poll(30)
