"""A refused batch says which of its records were at fault (KIP-467)."""

import pytest
from confluent_kafka import Producer

from kafkalite.api.errors import ErrorCode
from tests.listeners.kafka.client import batch, creating


@pytest.fixture
def strict_topic(client, fresh_name):
    config = {"cleanup.policy": "compact", "message.timestamp.before.max.ms": "3600000"}
    assert not client.ask("CreateTopics", **creating(fresh_name, config=config.items())).topics[0].error_code
    return fresh_name


def test_a_stock_producer_learns_which_records_spoiled_its_batch(broker, client, strict_topic):
    producer = Producer({"bootstrap.servers": broker.kafka_address, "linger.ms": 60_000})
    producer.list_topics(strict_topic, 30)
    errors = []
    for key, timestamp in [(b"k", 0), (b"k", 1000), (None, 0), (b"k", 0), (None, 1000)]:  # 0 means now
        producer.produce(
            strict_topic, b"v", key, 0, timestamp=timestamp, on_delivery=lambda error, _: errors.append(error)
        )
    assert producer.flush(30) == 0
    at_fault = [error.code() == ErrorCode.INVALID_RECORD for error in errors]
    assert at_fault == [False, True, True, False, True]
    assert not client.fetch(strict_topic).records


@pytest.mark.parametrize(
    ("key", "code", "reason"),
    [(None, ErrorCode.INVALID_RECORD, "no key"), (b"key", ErrorCode.INVALID_TIMESTAMP, "timestamp")],
)
def test_each_record_at_fault_is_listed_with_its_reason(client, strict_topic, key, code, reason):
    refusal = client.produce(strict_topic, batch(b"a", b"b", key=key))
    assert refusal.error_code == code
    assert [each.batch_index for each in refusal.record_errors] == [0, 1]
    assert all(reason in each.batch_index_error_message for each in refusal.record_errors)


def test_too_many_records_at_fault_are_not_listed_in_part(client, strict_topic):
    refusal = client.produce(strict_topic, batch(*[b""] * 50_001, key=None))
    assert (refusal.error_code, refusal.record_errors) == (ErrorCode.INVALID_RECORD, [])
    assert "no key" in refusal.error_message
