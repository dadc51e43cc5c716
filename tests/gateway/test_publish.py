import pytest

from kafkalite import Admin, Consumer, Producer
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.gateway.tokens import WINDOW, Token
from tests.gateway.caller import numbered, refused
from tests.gateway.stubs import records, topics
from tests.support.waiting import eventually


def places(response):
    return list(zip(response.partitions, response.offsets, strict=True))


def test_null_and_empty_stay_apart_on_the_way_in_and_out(shared_cluster, callers, topic):
    headers = [{"key": "h"}, {"key": "h", "value": b""}, {"key": "", "value": b"x"}]
    sent = [{"timestamp_ms": 0}, {"key": b"", "value": b"", "headers": headers, "timestamp_ms": 7}]
    assert places(callers[1].publish(topic, sent)) == [(0, 0), (0, 1)]

    assert callers[2].read(topic) == [records.StoredRecord(offset=n, **each) for n, each in enumerate(sent)]
    with Consumer(shared_cluster.grpc_servers) as consumer:
        consumer.assign([(topic, 0)])
        assert [(r.key, r.value, r.headers, r.timestamp) for r in consumer.poll(30)] == [
            (None, None, [], 0),
            (b"", b"", [("h", None), ("h", b""), ("", b"x")], 7),
        ]


def test_keys_go_where_the_native_producer_sends_them(shared_cluster, caller, fresh_name):
    caller.create(fresh_name, partitions=5)
    keys = [b"", *(b"key-%d" % number for number in range(40))]
    response = caller.publish(fresh_name, [{"key": key} for key in keys])

    with Producer(shared_cluster.grpc_servers) as producer:
        sent = [producer.send(fresh_name, None, key=key) for key in keys]
    assert list(response.partitions) == [each.result().partition for each in sent]
    stored = {(p, record.offset): record.key for p in range(5) for record in caller.read(fresh_name, p)}
    assert [stored[place] for place in places(response)] == keys


def test_requests_without_keys_take_the_partitions_in_turn(caller, fresh_name):
    caller.create(fresh_name, partitions=3)
    assert {caller.publish(fresh_name, [{}]).partitions[0] for _ in range(3)} == {0, 1, 2}
    assert list(caller.publish(fresh_name, [{"partition": 2}, {"partition": 0}]).partitions) == [2, 0]


def test_without_a_token_the_same_request_is_stored_again(caller, fresh_name):
    assert [places(caller.publish(fresh_name, [{}])) for _ in range(3)] == [[(0, 0)], [(0, 1)], [(0, 2)]]


def test_a_retry_through_any_broker_gets_the_first_answer(callers, fresh_name):
    callers[0].create(fresh_name, partitions=3)
    token = callers[0].token(fresh_name)
    batch = [*numbered(3), *({"key": b"%d" % number} for number in range(9))]
    sequences = [*range(WINDOW, 0, -1)]  # within the window, any order will do
    first = [callers[0].publish(fresh_name, batch, token=token, sequence=n) for n in sequences]

    for caller in callers:
        assert [caller.publish(fresh_name, batch, token=token, sequence=n) for n in sequences] == first
    assert sum(len(callers[0].read(fresh_name, p)) for p in range(3)) == WINDOW * len(batch)


def test_a_retry_that_is_too_old_or_differs_is_refused_and_not_stored(caller, topic):
    token = caller.token(topic)
    for sequence in (1, 2, 1 + WINDOW):
        caller.publish(topic, [{}], token=token, sequence=sequence)

    with refused("FAILED_PRECONDITION", "16 or more later"):
        caller.publish(topic, [{}], token=token, sequence=1)
    with refused("FAILED_PRECONDITION", "other records"):
        caller.publish(topic, [{}, {}], token=token, sequence=2)
    for other in ({"key": b""}, {"value": b"new"}, {"headers": [{}]}):
        with refused("FAILED_PRECONDITION", "other records"):
            caller.publish(topic, [other], token=token, sequence=2)
    assert len(caller.read(topic)) == 3


def test_sequences_go_on_past_the_last_epoch(caller, topic):
    token, last = caller.token(topic), WINDOW * (2**15 - 2)
    for offset, sequence in enumerate([last, last + WINDOW, last + 2 * WINDOW, 2**64 - 1]):
        for _ in range(2):
            assert places(caller.publish(topic, [{}], token=token, sequence=sequence)) == [(0, offset)]


def test_a_retry_goes_to_the_same_partitions_after_the_topic_has_grown(caller, topic):
    token, batch = caller.token(topic), [{"key": b"%d" % number} for number in range(20)]
    first = caller.publish(topic, batch, token=token, sequence=1)
    caller.topics.UpdateTopic(topics.UpdateTopicRequest(name=topic, partitions=3))

    def retry():
        again = caller.publish(topic, batch, token=token, sequence=1)
        assert places(again) == places(first)
        return again.next_token

    second = caller.publish(topic, batch, token=eventually(retry), sequence=2)
    assert (set(second.partitions), second.next_token) == ({0, 1, 2}, "")


def test_a_request_of_several_batches_keeps_its_order_and_is_safe_to_retry(callers, fresh_name):
    callers[0].create(fresh_name, partitions=1, config={"max.message.bytes": "1000"})
    token, values = callers[0].token(fresh_name), [b"%0200d" % number for number in range(20)]
    for caller in callers:
        response = caller.publish(fresh_name, [{"value": v} for v in values], token=token, sequence=1)
        assert list(response.offsets) == list(range(20))

    with refused("INVALID_ARGUMENT", "more than 5 batches"):
        callers[0].publish(fresh_name, [{"value": v} for v in values * 2])
    with refused("INVALID_ARGUMENT", "Record 1 takes"):
        callers[0].publish(fresh_name, [{}, {"value": bytes(1000)}])
    assert callers[0].values(fresh_name) == values


def test_a_stream_is_answered_in_order_and_stops_at_its_first_failure(caller, topic):
    batches = [numbered(2), [], numbered(1), [{"partition": 9}], numbered(5)]
    call = caller.records.PublishStream(records.PublishRequest(topic=topic, records=b) for b in batches)

    assert [list(next(call).offsets) for _ in range(3)] == [[0, 1], [], [2]]
    with refused("NOT_FOUND", "partition 9"):
        next(call)
    assert len(caller.read(topic)) == 3


@pytest.mark.parametrize(
    ("fields", "status", "saying"),
    [
        ({"sequence": 1}, "INVALID_ARGUMENT", "go together"),
        ({"token": str(Token("A" * 22, 1))}, "INVALID_ARGUMENT", "count from 1"),
        ({"token": "mine", "sequence": 1}, "INVALID_ARGUMENT", "CreateToken"),
        ({"token": str(Token("A" * 22, 1)), "sequence": 1}, "NOT_FOUND", "token is not for"),
        ({"records": [{}, {"partition": -1}]}, "NOT_FOUND", "Record 1"),
        ({"records": [{}, {"timestamp_ms": -2}]}, "INVALID_ARGUMENT", "1970"),
        ({"records": [{}] * 50_001}, "RESOURCE_EXHAUSTED", "50000 records"),
        ({"records": [{"headers": [{}] * 50_001}] * 2}, "RESOURCE_EXHAUSTED", "100000 headers"),
        ({"records": [{"value": bytes(9 << 20)}]}, "RESOURCE_EXHAUSTED", "8388608 bytes"),
        ({"topic": "é" * 5000}, "INVALID_ARGUMENT", "not a legal topic name"),
        *[({"topic": name}, "INVALID_ARGUMENT", "Only brokers") for name in INTERNAL_TOPICS],
    ],
)
def test_a_bad_request_is_told_why_and_stores_nothing(caller, fields, status, saying):
    caller.token("refusals")
    with refused(status, saying):
        caller.records.Publish(records.PublishRequest(**{"topic": "refusals", "records": [{}]} | fields))
    assert caller.read("refusals") == []


def test_a_leaders_refusal_carries_kafkas_name_for_it(caller, fresh_name):
    caller.create(fresh_name, config={"cleanup.policy": "compact"})
    with refused("INVALID_ARGUMENT") as caught:
        caller.publish(fresh_name, [{"value": b"no key"}])
    assert dict(caught.value.trailing_metadata())["kafka-error"] == "INVALID_RECORD"


def test_a_topic_that_is_made_again_takes_records_at_once_but_not_its_old_token(caller, topic):
    token = caller.token(topic)
    for count in (2, 3, 4):
        caller.topics.DeleteTopic(topics.DeleteTopicRequest(name=topic))
        caller.create(topic, partitions=count)
        response = caller.publish(topic, [{"key": b"%d" % number} for number in range(40)])
        assert len(set(response.partitions)) == count

    with refused("NOT_FOUND", "made again"):
        caller.publish(topic, [{}], token=token, sequence=1)


def test_a_request_at_the_limits_is_taken_even_if_its_values_look_like_records(caller, topic):
    record = {"value": b"\x12\x00\x1a\x00", "timestamp_ms": 2**40, "headers": [{}, {}]}
    assert len(caller.publish(topic, [record] * 50_000).offsets) == 50_000


def test_a_retry_is_told_from_another_request_after_its_records_were_deleted(shared_cluster, caller, topic):
    token = caller.token(topic)
    first = [caller.publish(topic, numbered(2), token=token, sequence=n) for n in (1, 2)]
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.delete_records({(topic, 0): 3})
    assert [caller.publish(topic, numbered(2), token=token, sequence=n) for n in (1, 2)] == first
    with refused("FAILED_PRECONDITION", "other records"):
        caller.publish(topic, [{"value": b"other"}] * 2, token=token, sequence=1)
