"""A coordinator that moves just as a member asks where to start."""

import pytest
from confluent_kafka import TopicPartition

from kafkalite import Fault
from tests.support import stock


def test_librdkafka_follows_a_coordinator_that_moves_while_it_asks(cluster):
    cluster.create_topic("t")
    stock.send(stock.producer(cluster), "t", b"waiting")
    old = cluster.broker(cluster.coordinator("g"))
    with stock.consumer(cluster) as consumer:
        with old.inject(Fault("FetchOffsetsRequest")) as held:
            consumer.assign([TopicPartition("t", 0)])
            held.wait()
            cluster.move_coordinator("g")
        assert stock.poll(consumer).value() == b"waiting"


@pytest.mark.parametrize("error", ["NOT_COORDINATOR", "COORDINATOR_NOT_AVAILABLE"])
def test_librdkafka_asks_again_for_offsets_that_a_former_coordinator_refused(
    kafkalite_cluster, kafkalite_topic, error
):
    stock.send(stock.producer(kafkalite_cluster), kafkalite_topic, b"waiting")
    with (
        kafkalite_cluster.fail_requests("OffsetFetch", error, times=1) as refusal,
        stock.member(kafkalite_cluster, kafkalite_topic) as (consumer, _),
    ):
        message = stock.poll(consumer)
    assert (stock.error_name(message), message.value(), refusal.fired) == (None, b"waiting", 1)
