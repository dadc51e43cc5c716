import pytest

from kafkalite import ConfigError, InvalidRecordError, InvalidRequestError, Producer

SERVERS = "127.0.0.1:1"  # never dialled: each call is refused first


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("acks", 2),
        ("acks", True),
        ("compression", "brotli"),
        ("partitioner", "sticky"),
        ("partitioner", len),
        ("value_serializer", "json"),
        ("linger_ms", -1),
        ("linger_ms", 120_000),
        ("batch_size", "large"),
        ("buffer_memory", 0),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ConfigError, match=name):
        Producer(SERVERS, **{name: value})


@pytest.mark.parametrize("topic", ["", "a b", "..", "x" * 250, b"orders", None, ["orders"]])
def test_an_illegal_topic_name_is_refused_without_asking_a_broker(topic):
    with Producer(SERVERS) as producer, pytest.raises(InvalidRequestError, match="name"):
        producer.send(topic, b"")


def test_a_field_that_is_not_bytes_is_refused_with_the_remedy():
    with Producer(SERVERS, key_serializer=str) as producer:
        with pytest.raises(InvalidRecordError, match=r"not str: .* value_serializer"):
            producer.send("orders", "paid")
        with pytest.raises(InvalidRecordError, match="key_serializer returned"):
            producer.send("orders", b"paid", key=7)


def test_a_closed_producer_says_so():
    producer = Producer(SERVERS)
    producer.close()
    producer.close()
    for call in (producer.flush, lambda: producer.send("orders", b"")):
        with pytest.raises(InvalidRequestError, match="closed"):
            call()
