import random

import pytest

from kafkalite import Admin, Consumer, Producer
from tests.gateway.caller import numbered, refused
from tests.gateway.stubs import records, topics
from tests.support.waiting import eventually


@pytest.fixture
def native(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


def test_delivery_stops_at_the_window_and_the_commit_at_the_first_unacknowledged(caller, native, topic):
    caller.publish(topic, numbered(10))
    stream = caller.subscribe(topic, topic, max_unacknowledged=4)
    assert stream.offsets(4) == [0, 1, 2, 3]

    stream.ack(topic, [3, 0, 0, 2, 9, 4])  # 9 and 4 are not delivered yet, so those acks are void
    stream.until(lambda: stream.committed.get(0) == 1)
    assert stream.offsets(3) == [4, 5, 6]
    assert native.group_offsets(topic) == {(topic, 0): 1}

    stream.ack(topic, [1])
    stream.until(lambda: stream.committed[0] == 4)
    assert stream.offsets(1) == [7]
    stream.ack(topic, [5, 4])
    stream.finish()
    assert native.group_offsets(topic) == {(topic, 0): 6}
    assert native.describe_group(topic).members == ()


def test_a_dropped_stream_leaves_at_once_and_its_unacknowledged_records_come_again(callers, topic):
    callers[0].publish(topic, numbered(6))
    for start, caller in enumerate(callers):
        stream = caller.subscribe(topic, topic, session_timeout_ms=600_000)
        assert stream.offsets(6 - start) == list(range(start, 6))
        stream.ack(topic, [start, 5])
        stream.until(lambda: stream.committed.get(0) == start + 1)  # noqa: B023
        stream.call.cancel()


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_rebalance_hands_on_what_is_unacknowledged_though_the_window_is_full(callers, fresh_name, assignor):
    name = callers[0].create(fresh_name, partitions=2).name
    callers[0].publish(name, numbered(3, partition=0) + numbered(3, partition=1))
    first = callers[0].subscribe(name, name, max_unacknowledged=6, assignor=assignor)
    first.take(6)
    for partition in (0, 1):
        first.ack(name, [0], partition)
    first.until(lambda: first.committed == {0: 1, 1: 1})
    callers[0].publish(name, [{"partition": 0}, {"partition": 1}])
    first.take(2)

    second = callers[1].subscribe(name, name, assignor=assignor)
    taken = second.take(3)
    [moved] = second.assigned
    assert taken == [(moved, 1), (moved, 2), (moved, 3)]
    first.until(lambda: first.assigned == [1 - moved])
    first.ack(name, [1, 2, 3], moved)  # too late
    first.finish()
    second.until(lambda: (1 - moved, 1) in second.delivered)
    second.finish()
    assert second.committed == {0: 1, 1: 1}


def test_a_caller_that_does_not_read_holds_up_no_rebalance(shared_cluster, caller, fresh_name):
    name = caller.create(fresh_name, partitions=2).name
    for _ in range(8):
        caller.publish(name, [{"value": bytes(900_000), "partition": n % 2} for n in range(4)])
    stream = caller.subscribe(name, name)
    stream.take(1)

    with Consumer(shared_cluster.grpc_servers, group_id=name) as consumer:
        consumer.subscribe([name])
        assert consumer.poll(60)[0].offset == 0


def test_from_the_latest_a_dropped_stream_still_loses_nothing(caller, topic):
    caller.publish(topic, numbered(3))
    stream = caller.subscribe(topic, topic, offset_reset=records.OFFSET_RESET_LATEST)
    stream.until(lambda: stream.assigned)
    caller.publish(topic, numbered(2))
    assert stream.offsets(2) == [3, 4]
    stream.call.cancel()

    assert caller.subscribe(topic, topic, offset_reset=records.OFFSET_RESET_LATEST).offsets(2) == [3, 4]


def test_acknowledging_everything_in_any_order_leaves_no_lag(shared_cluster, caller, native, fresh_name):
    name, seeded = caller.create(fresh_name, partitions=3).name, random.Random(7)
    with Producer(shared_cluster.grpc_servers, transactional_id=name) as producer, producer.transaction():
        for number in range(600):
            producer.send(name, b"", partition=number % 3)
    stream, held, seen = caller.subscribe(name, name, max_unacknowledged=50), [], []

    while len(seen) < 600:
        seen += (taken := stream.take(1))
        held += taken
        assert len(held) <= 50
        assert all(offset >= stream.committed.get(partition, 0) for partition, offset in held)
        seeded.shuffle(held)
        while len(held) > (0 if len(seen) == 600 else 20):
            partition, offset = held.pop()
            stream.ack(name, [offset], partition)
    assert len(set(seen)) == 600
    stream.until(lambda: stream.committed == {0: 201, 1: 201, 2: 201})  # past the markers
    assert set(native.group_lag(name).values()) == {0}


def test_a_topic_that_is_made_again_is_read_from_its_start(caller, topic):
    caller.publish(topic, numbered(5))
    stream = caller.subscribe(topic, topic)
    stream.ack(topic, stream.offsets(5))
    stream.until(lambda: stream.committed.get(0) == 5)
    caller.topics.DeleteTopic(topics.DeleteTopicRequest(name=topic))
    caller.create(topic, partitions=1)
    caller.publish(topic, numbered(7))

    assert stream.offsets(7) == list(range(7))
    stream.finish()
    assert stream.committed == {0: 0}


def test_an_offset_that_was_removed_is_an_error_unless_a_reset_is_asked_for(caller, native, topic):
    caller.publish(topic, numbered(3))
    native.reset_offsets(topic, topic, {0: 0})
    native.delete_records({(topic, 0): 2})

    with refused("OUT_OF_RANGE"):
        caller.subscribe(topic, topic).take(1)
    assert caller.subscribe(topic, topic, offset_reset=records.OFFSET_RESET_EARLIEST).offsets(1) == [2]


def test_a_bad_subscription_is_told_why(caller, native, topic):
    for start, status, saying in [
        ({"group_id": ""}, "INVALID_ARGUMENT", "group_id"),
        ({"topics": []}, "INVALID_ARGUMENT", "1 to 1000 topics"),
        ({"topics": ["no-such-topic"]}, "NOT_FOUND", "no-such-topic"),
        ({"max_unacknowledged": 100_001}, "INVALID_ARGUMENT", "max_unacknowledged"),
        ({"offset_reset": 9}, "INVALID_ARGUMENT", "offset_reset"),
        ({"assignor": "mine"}, "INVALID_ARGUMENT", "assignor"),
        ({"session_timeout_ms": 9}, "INVALID_ARGUMENT", "ession"),
    ]:
        with refused(status, saying):
            caller.subscribe(topic, topic, **start).take(1)
    with refused("INVALID_ARGUMENT", "must be a start"):
        list(caller.records.Subscribe(iter([records.SubscribeRequest(ack={})])))
    for request, saying in [({"start": {}}, "only acks"), ({"ack": {"offsets": [0]}}, "not subscribed")]:
        stream = caller.subscribe(topic, topic)
        stream.until(lambda: stream.assigned)  # noqa: B023
        stream.send(**request)
        with refused("INVALID_ARGUMENT", saying):
            stream.take(1)
    eventually(lambda: not native.describe_group(topic).members)
