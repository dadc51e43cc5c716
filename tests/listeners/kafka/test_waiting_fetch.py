"""Which requests a Fetch that is waiting for records gives way to."""

import select

import pytest

from tests.listeners.kafka.client import Client, batch, fetching, listing, values_in
from tests.listeners.kafka.fetching import Reader

FOR_EVER_MS = 600_000


def values_of(reply):
    return values_in(reply[1].responses[0].partitions[0].records)


def let_the_broker_work(broker):
    with Client(broker.kafka_address) as other:
        for _ in range(3):
            other.ask("Metadata", topics=[])


@pytest.mark.parametrize("in_session", [True, False])
@pytest.mark.parametrize("is_waiting_already", [True, False])
def test_it_gives_way_to_another_call_and_the_next_fetch_waits_again(
    broker, client, topic, in_session, is_waiting_already
):
    with Reader(broker, topic, in_session=in_session) as reader:
        reader.read({0: 0})
        reader.start({0: 0}, max_wait_ms=FOR_EVER_MS)
        if is_waiting_already:
            let_the_broker_work(broker)
        behind = reader.send("ListOffsets", **listing(topic, -1))

        assert not any(each.records or each.error_code for each in reader.finish().values())
        assert reader.receive()[0] == behind

        reader.start({0: 0}, max_wait_ms=FOR_EVER_MS)
        let_the_broker_work(broker)
        client.produce(topic, batch(b"news"))
        assert values_in(reader.finish()[0].records) == [b"news"]


def test_it_gives_way_to_a_call_that_came_in_the_same_write(client, topic):
    fetch = client.frame("Fetch", **fetching(topic, max_wait_ms=FOR_EVER_MS))
    client.socket.sendall(fetch + client.frame("Metadata", topics=[]))

    assert values_of(client.receive()) == []
    assert client.receive()[0] == client.last_id


@pytest.mark.parametrize("is_first", [False, True])
def test_it_gives_way_to_the_fetch_that_ends_its_session(broker, topic, is_first):
    with Reader(broker, topic, in_session=True) as reader:
        if not is_first:
            reader.read({0: 0})
        reader.start({0: 0}, max_wait_ms=FOR_EVER_MS)
        ending = {"session_id": reader.session_id, "session_epoch": -1, "topics": []}
        reader.send("Fetch", 18, max_wait_ms=FOR_EVER_MS, min_bytes=1, **ending)

        assert not any(each.records for each in reader.finish().values())
        assert reader.finish() == {}
        assert reader.session_id == 0


@pytest.mark.parametrize("case", ["a further fetch", "it asks for many bytes", "Kafka's own answers"])
def test_it_waits_on(start_cluster, broker, topic, case):
    if case == "Kafka's own answers":
        (cluster := start_cluster(1, kafka_defaults=True)).create_topic(topic)
        broker = cluster.broker(0)
    with Client(broker.kafka_address) as reader, Client(broker.kafka_address) as writer:
        min_bytes = 2 if case == "it asks for many bytes" else 1
        reader.send("Fetch", **fetching(topic, max_wait_ms=FOR_EVER_MS, min_bytes=min_bytes))
        if case == "a further fetch":
            reader.send("Fetch", **fetching(topic, session_epoch=-1))
        else:
            reader.send("Metadata", topics=[])
        let_the_broker_work(broker)

        assert not select.select([reader.socket], [], [], 0)[0]
        writer.produce(topic, batch(b"news"))
        assert values_of(reader.receive()) == [b"news"]


@pytest.mark.parametrize("version", [12, 999])
def test_a_bad_fetch_behind_it_is_refused_in_its_turn(broker, client, topic, version):
    client.send("Fetch", **fetching(topic, max_wait_ms=FOR_EVER_MS))
    bad = bytearray(client.frame("Fetch", **fetching(topic))[4:-9])
    bad[2:4] = version.to_bytes(2)
    client.socket.sendall(len(bad).to_bytes(4) + bad)
    let_the_broker_work(broker)
    with Client(broker.kafka_address) as writer:
        writer.produce(topic, batch(b"news"))

    assert values_of(client.receive()) == [b"news"]
    assert client.receive() is None
