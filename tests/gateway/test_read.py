import asyncio
import contextlib

import pytest

from kafkalite import Admin, Producer
from kafkalite.aio import Consumer
from kafkalite.gateway.bounded_consumer import BoundedConsumer
from kafkalite.gateway.status import Refusal
from tests.gateway.caller import numbered, refused
from tests.gateway.stubs import records


def test_a_read_starts_where_it_is_told_and_ends_with_the_partition(caller, topic):
    assert caller.read(topic) == []
    caller.publish(topic, [{"value": b"%d" % n, "timestamp_ms": 10 * n} for n in range(4)])

    assert caller.values(topic) == [b"0", b"1", b"2", b"3"]
    assert caller.values(topic, offset=1, max_records=2) == [b"1", b"2"]
    assert caller.values(topic, timestamp_ms=15) == [b"2", b"3"]
    for start in ({"offset": 4}, {"timestamp_ms": 31}, {"from_end": True}):
        assert caller.read(topic, **start) == []


def test_a_read_that_follows_gets_new_records_until_its_deadline(caller, topic):
    request = records.ReadRequest(topic=topic, follow=True)
    call = caller.records.Read(request)
    for offset in range(3):
        caller.publish(topic, [{}])
        assert [record.offset for record in next(call).records] == [offset]
    call.cancel()

    with refused("DEADLINE_EXCEEDED"):
        list(caller.records.Read(request, timeout=0.2))


def test_what_is_not_there_is_an_error(shared_cluster, caller, topic):
    caller.publish(topic, numbered(3))
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.delete_records({(topic, 0): 2})

    assert caller.values(topic) == [b"2"]
    for fields in ({"offset": 1}, {"offset": 4}, {"offset": 4, "follow": True}):
        with refused("OUT_OF_RANGE"):
            caller.read(topic, **fields)
    for name, partition in [(topic, 1), ("no-such-topic", 0)]:
        with refused("NOT_FOUND"):
            caller.read(name, partition)
    for fields in ({"offset": -1}, {"partition": -1}, {"max_records": -1}, {"timestamp_ms": -1}):
        with refused("INVALID_ARGUMENT"):
            caller.read(topic, **fields)


def test_aborted_records_are_left_out(shared_cluster, caller, topic):
    with Producer(shared_cluster.grpc_servers, transactional_id=topic) as producer:
        with contextlib.suppress(LookupError), producer.transaction():
            producer.send(topic, b"aborted").result()
            raise LookupError
        with producer.transaction():
            producer.send(topic, b"kept")
    assert caller.values(topic, follow=True, max_records=1) == [b"kept"]


def test_no_message_passes_a_clients_default_limit_however_well_it_was_compressed(
    shared_cluster, caller, topic
):
    with Producer(shared_cluster.grpc_servers, compression="zstd") as producer:
        for _ in range(24):
            producer.send(topic, bytes(500_000))
    assert [record.offset for record in caller.read(topic)] == list(range(24))


def test_a_log_that_expands_is_read_whole_and_in_small_messages(shared_cluster, caller, topic):
    values = [b"%d" % number * 400_000 for number in range(20)]
    with Producer(shared_cluster.grpc_servers, compression="zstd") as producer:
        for value in values:
            producer.send(topic, value).result()

    responses = list(caller.records.Read(records.ReadRequest(topic=topic)))
    assert [record.value for each in responses for record in each.records] == values
    assert max(each.ByteSize() for each in responses) < 2 << 20


def test_a_reader_is_refused_while_others_hold_too_much_and_loses_nothing(shared_cluster, caller, topic):
    caller.publish(topic, numbered(3))
    held = {"another": 128 << 20}

    async def read():
        consumer = Consumer(shared_cluster.grpc_servers)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((reader := BoundedConsumer(consumer, held)).close)
            await consumer.assign([(topic, 0)])
            await consumer.seek((topic, 0), 0)
            with pytest.raises(Refusal, match="yet to read"):
                await reader.poll_some(30, 10)
            held.clear()
            assert len(await reader.poll_some(30, 10)) == 3
            assert held[reader] > 0

    asyncio.run(read())
    assert held == {}
