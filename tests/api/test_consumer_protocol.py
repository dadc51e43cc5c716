import pytest

from kafkalite import InvalidRequestError, TopicPartition
from kafkalite.api.consumer_protocol import (
    Assignment,
    Subscription,
    decode_assignment,
    decode_sticky_data,
    decode_subscription,
    encode_assignment,
    encode_sticky_data,
    encode_subscription,
)

OWNED = (TopicPartition("t", 1), TopicPartition("t", 2))
OWNED_HEX = "00000001 0001 74 00000002 00000001 00000002"
FIELDS_HEX = ["00000001 0001 74 00000001 ff", OWNED_HEX, "00000007", "0001 72", "abcdef"]


def subscription_of(version):
    return bytes.fromhex(f"{version:04x}" + "".join(FIELDS_HEX[: version + 1]))


@pytest.mark.parametrize("version", range(5))
def test_a_subscription_of_any_version_gives_the_fields_that_it_has(version):
    assert decode_subscription(subscription_of(version)) == Subscription(
        ("t",), b"\xff", *[OWNED, 7, "r"][:version]
    )


def test_payloads_are_laid_out_as_kafka_lays_them_out():
    assert encode_subscription(Subscription(("t",), b"\xff", OWNED, 7, "r")) == subscription_of(3)
    assert encode_assignment(Assignment(OWNED)) == bytes.fromhex(f"0003 {OWNED_HEX} ffffffff")
    assert encode_sticky_data(OWNED, 7) == bytes.fromhex(f"{OWNED_HEX} 00000007")


@pytest.mark.parametrize(
    ("data", "expected"),
    [(OWNED_HEX, (OWNED, None)), (OWNED_HEX + "00000007", (OWNED, 7)), ("00000007", ((), 7))],
)
def test_each_form_of_sticky_data_is_read(data, expected):
    assert decode_sticky_data(bytes.fromhex(data)) == expected


def test_an_empty_assignment_has_no_partitions():
    assert decode_assignment(b"").partitions == ()


def test_a_payload_that_is_cut_anywhere_is_refused():
    for decode, whole in [
        (decode_subscription, subscription_of(3)),
        (decode_assignment, encode_assignment(Assignment(OWNED))),
    ]:
        for size in range(1, len(whole)):
            with pytest.raises(InvalidRequestError, match="cut short"):
                decode(whole[:size])


@pytest.mark.parametrize("data", ["ffff", "0000 7fffffff", "0000 00000001 ffff", "0000 00000001 0001 ff"])
def test_nonsense_is_refused(data):
    with pytest.raises(InvalidRequestError, match="malformed"):
        decode_subscription(bytes.fromhex(data))
