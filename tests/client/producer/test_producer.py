import asyncio
import itertools
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from kafkalite import (
    Admin,
    ErrorCode,
    InvalidRecordError,
    InvalidRequestError,
    Producer,
    RecordTooLargeError,
    UnknownTopicError,
    aio,
)
from tests.support.producing import numbered, stored, values
from tests.support.waiting import eventually


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


@pytest.fixture
def servers(cluster):
    return cluster.grpc_servers


@pytest.fixture
def topic(servers, fresh_name):
    """Makes the test's topic."""

    def create(partitions=1, **config):
        with Admin(servers) as admin:
            admin.create_topic(
                fresh_name, partitions, config={k.replace("_", "."): v for k, v in config.items()}
            )
        return fresh_name

    return create


class ByLength:
    def configure(self, config):
        self.shift = config["shift"]

    def partition(self, topic, key, value, partition_count):
        return (len(value) + self.shift) % partition_count


def test_a_record_arrives_whole_in_a_topic_that_is_created_for_it(cluster, servers, fresh_name):
    headers = [("trace", b"7"), ("empty", None)]
    with Producer(servers) as producer:
        sent = producer.send(fresh_name, b"paid", key=bytearray(b"k"), headers=headers, timestamp=1234)
        assert sent.result() == (fresh_name, 0, 0, 1234)
        assert sent.done()
        assert sent.exception() is None
        assert producer.send(fresh_name, None, headers=dict(headers)).result().offset == 1
        assert producer.partitions_for(fresh_name) == [0]
    found = [(record.key, record.value, record.headers) for record in stored(cluster, fresh_name)]
    assert found == [(b"k", b"paid", headers), (None, None, headers)]


@pytest.mark.parametrize(
    ("acks", "compression"),
    [("all", None), (-1, "gzip"), (1, "snappy"), ("1", "lz4"), ("0", "zstd"), (0, None)],
)
def test_records_keep_their_order_with_any_acks_and_codec(cluster, servers, topic, acks, compression):
    name = topic()
    with Producer(servers, acks=acks, compression=compression, batch_size=2000) as producer:
        sent = [producer.send(name, value) for value in numbered(5000)]
    assert eventually(lambda: values(cluster, name) == numbered(5000))
    assert [each.result().offset for each in sent] == ([None] * 5000 if acks in (0, "0") else [*range(5000)])


def test_the_result_has_the_brokers_time_where_the_topic_stores_that(cluster, servers, topic):
    name = topic(message_timestamp_type="LogAppendTime")
    with Producer(servers) as producer:
        result = producer.send(name, b"", timestamp=1).result()
    assert result.timestamp == stored(cluster, name)[0].timestamp != 1


def test_keys_go_where_javas_client_puts_them_and_keyless_records_take_turns(servers, topic):
    name = topic(12)
    with Producer(servers) as producer:
        keyed = [producer.send(name, b"", key=key) for key in (b"21", b"foobar", b"abc", b"")]
        keyless = [producer.send(name, b"") for _ in range(24)]
        named = producer.send(name, b"", key=b"21", partition=5)
    assert [each.result().partition for each in keyed] == [0, 6, 3, 9]
    assert [each.result().partition for each in keyless] == [*range(12)] * 2
    assert named.result().partition == 5


@pytest.mark.parametrize("partitioner", [None, "round_robin", ByLength()])
def test_a_table_is_placed_as_its_rows_would_be_one_by_one(cluster, servers, topic, partitioner):
    name = topic(5)
    rows = [
        {"key": b"%d" % n if n % 3 else None, "value": b"v" * n, "partition": None if n % 7 else 4}
        for n in range(100)
    ]
    options = {"partitioner": partitioner, "partitioner_config": {"shift": 2}}
    with Producer(servers, **options) as producer:
        placed = [producer.send(name, **row) for row in rows]
    with Producer(servers, **options) as producer:
        producer.send_arrow(name, pa.Table.from_pylist(rows[:33]))
        producer.send_arrow(name, pa.RecordBatch.from_pylist(rows[33:]))
    expected = {(row["value"], sent.result().partition): 2 for row, sent in zip(rows, placed, strict=True)}
    assert Counter((record.value, record.partition) for record in stored(cluster, name)) == expected


def test_a_users_partitioner_is_configured_and_sees_serialized_bytes(servers, topic):
    name = topic(5)
    options = {
        "partitioner_config": {"shift": 1},
        "value_serializer": lambda value: json.dumps(value).encode(),
    }
    with Producer(servers, partitioner=ByLength(), **options) as producer:
        assert producer.send(name, [1]).result().partition == 4


def test_the_random_partitioner_spreads_one_key(cluster, servers, topic):
    name = topic(3)
    with Producer(servers, partitioner="random") as producer:
        producer.send_arrow(name, pa.table({"key": ["k"] * 200, "value": ["table"] * 200}))
        for _ in range(200):
            producer.send(name, b"record", key=b"k")
    assert len({(record.value, record.partition) for record in stored(cluster, name)}) == 6


def test_tables_and_records_keep_their_order_through_a_small_buffer(cluster, servers, topic):
    name = topic()
    expected = numbered(20_002, 100)
    with Producer(servers, buffer_memory=50_000, linger_ms=60_000) as producer:
        producer.send(name, expected[0])
        producer.send_arrow(name, pa.table({"value": expected[1:-1]}))
        producer.send_arrow(name, pa.table({"value": pa.array([], pa.binary())}))
        producer.send(name, expected[-1])
    assert values(cluster, name) == expected


@pytest.mark.parametrize(
    ("record", "error", "cause"),
    [
        ({"partition": 2}, UnknownTopicError, "no partition 2"),
        ({"partition": -1}, UnknownTopicError, "no partition -1"),
        ({"partition": "0"}, InvalidRequestError, "whole number"),
        ({"key": b"k" * 1000}, RecordTooLargeError, "max.message.bytes of 1000"),
        ({"timestamp": 1.5}, InvalidRecordError, "milliseconds"),
        ({"headers": [("a", "text")]}, InvalidRecordError, "header value"),
        ({"headers": iter([])}, InvalidRecordError, "list of pairs"),
        ({"on_delivery": 7}, InvalidRequestError, "on_delivery"),
    ],
)
def test_a_bad_record_is_refused_at_once_and_harms_no_other(cluster, servers, topic, record, error, cause):
    name = topic(2, max_message_bytes=1000)
    with Producer(servers, linger_ms=60_000) as producer:
        producer.send(name, b"before", partition=0)
        with pytest.raises(error, match=cause):
            producer.send(name, b"bad", **{"partition": 0} | record)
        producer.send(name, b"after", partition=0)
    assert values(cluster, name) == [b"before", b"after"]


def test_a_table_with_a_bad_row_is_refused_whole(cluster, servers, topic):
    name = topic(max_message_bytes=1000)
    with Producer(servers) as producer, pytest.raises(RecordTooLargeError, match="row 100 "):
        producer.send_arrow(name, pa.table({"value": [*numbered(100, 100), b"x" * 1000]}))
    assert values(cluster, name) == []


def test_batches_are_split_when_the_limit_has_been_lowered(cluster, servers, topic):
    name = topic()
    with (
        Admin(servers) as admin,
        Producer(servers, compression="lz4", linger_ms=60_000, batch_size=30_000) as producer,
    ):
        producer.partitions_for(name)
        admin.alter_topic_config(name, {"max.message.bytes": 500})
        sent = [producer.send(name, value, headers={"n": value}) for value in numbered(3000, 20)]
    assert [each.result().offset for each in sent] == [*range(3000)]
    assert [record.headers for record in stored(cluster, name)] == [[("n", n)] for n in numbered(3000, 20)]


def test_a_partition_that_was_just_added_can_be_named(servers, topic):
    name = topic()
    with Admin(servers) as admin, Producer(servers) as producer:
        producer.send(name, b"")
        admin.add_partitions(name, 2)
        assert producer.send(name, b"", partition=1).result().partition == 1


def test_added_partitions_come_into_use(servers, topic):
    name = topic()
    with Admin(servers) as admin, Producer(servers, metadata_max_age_ms=50) as producer:
        producer.send(name, b"")
        admin.add_partitions(name, 2)
        assert eventually(lambda: producer.send(name, b"").result().partition == 1)


def test_a_topic_that_is_made_again_takes_records_again(cluster, servers, topic):
    name = topic()
    with Admin(servers) as admin, Producer(servers) as producer:
        producer.send(name, b"old").result()
        admin.delete_topic(name)
        admin.create_topic(name, 1)
        assert producer.send(name, b"new").result().offset == 0
        admin.delete_topic(name)
        assert producer.send(name, b"newer").result().offset == 0
    assert values(cluster, name) == [b"newer"]


def test_flush_raises_once_for_a_lost_record_and_later_ones_are_delivered(cluster, servers, topic):
    name = topic(cleanup_policy="compact")
    with Producer(servers, batch_size=0) as producer:
        sent = [producer.send(name, value, key=None if value == b"3" else value) for value in numbered(10)]
        with pytest.raises(InvalidRecordError, match=r"1 record was not delivered.*no key"):
            producer.flush()
        assert isinstance(sent[3].exception(), InvalidRecordError)
    assert values(cluster, name) == [value for value in numbered(10) if value != b"3"]


def test_flush_raises_for_a_record_that_was_lost_before_it_began(servers, topic):
    name = topic(cleanup_policy="compact")
    with Producer(servers) as producer:
        producer.send(name, b"no key")
        eventually(lambda: not producer._accumulator.held())
        with pytest.raises(InvalidRecordError, match="1 record was not delivered"):
            producer.flush()
        producer.flush()


def test_leaving_the_block_raises_for_a_lost_record_but_masks_no_exception(servers, topic):
    name = topic(cleanup_policy="compact")
    with pytest.raises(InvalidRecordError), Producer(servers) as producer:
        producer.send(name, b"keyless")
    with pytest.raises(ZeroDivisionError) as raised, Producer(servers) as producer:
        producer.send(name, b"keyless")
        raise ZeroDivisionError
    assert "not delivered" in raised.value.__notes__[0]


def test_callbacks_run_in_order_before_flush_returns(servers, topic):
    name, seen = topic(), []
    with Producer(servers, batch_size=200) as producer:
        for value in numbered(1000):
            producer.send(name, value, on_delivery=lambda error, result: seen.append(error or result.offset))
        producer.flush()
        assert seen == [*range(1000)]


def test_what_a_callback_sends_is_delivered_by_close_though_the_buffer_is_full(cluster, servers, topic):
    name = topic(2)
    with Producer(servers, buffer_memory=10_000) as producer:

        def forward(error, result):
            producer.send(name, b"%0200d" % result.offset, partition=1)

        for value in numbered(300, 200):
            producer.send(name, value, partition=0, on_delivery=forward)
    assert values(cluster, name) == numbered(300, 200) * 2


def test_an_exception_in_a_callback_is_raised_by_flush_and_stops_no_other(servers, topic):
    name, seen = topic(), []
    with Producer(servers) as producer:
        producer.send(name, b"", on_delivery=lambda *_: producer.flush())
        producer.send(name, b"", on_delivery=lambda error, result: seen.append(result.offset))
        with pytest.raises(InvalidRequestError, match="on_delivery cannot call flush"):
            producer.flush()
    assert seen == [1]


def test_threads_share_a_producer(cluster, servers, topic):
    name = topic(2)

    def write(key):
        return [producer.send(name, value, key=key) for value in numbered(5000)]

    with Producer(servers, buffer_memory=50_000) as producer, ThreadPoolExecutor(4) as threads:
        handles = dict(zip(numbered(4), threads.map(write, numbered(4)), strict=True))
    found = {
        (record.partition, record.offset): (record.key, record.value) for record in stored(cluster, name)
    }
    assert len(found) == 20_000
    for key, sent in handles.items():
        places = [each.result()[1:3] for each in sent]
        assert places == sorted(places)
        assert [found[place] for place in places] == list(zip(itertools.repeat(key), numbered(5000)))


@pytest.mark.parametrize(
    "script",
    [
        "Producer(servers, linger_ms=60_000).send(topic, b'last')",
        "asyncio.run(aio.Producer(servers, linger_ms=60_000).send(topic, b'last', on_delivery=print))",
    ],
)
def test_a_producer_that_is_never_closed_is_flushed_at_exit(cluster, servers, topic, script):
    name = topic()
    prelude = f"import asyncio; from kafkalite import Producer, aio; servers, topic = {servers!r}, {name!r}"
    done = subprocess.run([sys.executable, "-c", f"{prelude}\n{script}"], capture_output=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, b"")
    assert values(cluster, name) == [b"last"]


def test_the_asyncio_producer_awaits_results_and_calls_back_on_its_loop(cluster, servers, fresh_name):
    seen = []

    async def note(error, result):
        await asyncio.sleep(0)
        seen.append((result.offset, threading.current_thread()))

    async def write():
        async with aio.Producer(servers, buffer_memory=10_000) as producer:
            sent = [await producer.send(fresh_name, value, on_delivery=note) for value in numbered(500)]
            assert [result.offset for result in await asyncio.gather(*sent)] == [*range(500)]
            await producer.flush()
            assert seen == [(offset, threading.current_thread()) for offset in range(500)]
            await producer.send_arrow(fresh_name, pa.table({"value": numbered(1000)[500:]}))

    asyncio.run(write())
    assert values(cluster, fresh_name) == numbered(1000)


def test_a_cancelled_wait_does_not_withdraw_the_record(servers, fresh_name):
    async def write():
        async with aio.Producer(servers, linger_ms=60_000) as producer:
            sent = await producer.send(fresh_name, b"")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(sent, 0.01)
        return await sent

    assert asyncio.run(write()).offset == 0


def test_a_timestamp_over_an_hour_ahead_is_refused(cluster, servers, topic):
    name, now_ms = topic(), time.time_ns() // 1_000_000
    with pytest.raises(InvalidRecordError) as raised, Producer(servers) as producer:
        producer.send(name, b"59 minutes", timestamp=now_ms + 59 * 60_000).result()
        producer.send(name, b"70 minutes", timestamp=now_ms + 70 * 60_000)
    assert raised.value.code == ErrorCode.INVALID_TIMESTAMP
    assert values(cluster, name) == [b"59 minutes"]
