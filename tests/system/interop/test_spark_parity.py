"""kafkalite's connector and Spark's own, on the same topics, give the same rows or both fail."""

# ruff: noqa: F811

import functools
from collections import defaultdict

import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, functions

from kafkalite import Admin, Consumer, KafkaliteError, Producer
from tests.spark.tasks import Query, as_texts, read_offsets, source_of
from tests.support.consuming import Topic
from tests.support.probe import read_all
from tests.support.transacting import send, transactional, visible
from tests.support.waiting import eventually
from tests.system.interop.test_spark_kafka import spark  # noqa: F401

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("topics")]

PLAIN, COMPACTED, TRANSACTED, EXPIRED, EMPTY, STAMPED = (
    f"parity.{kind}" for kind in ("plain", "compacted", "transacted", "expired", "empty", "stamped")
)
ODD = ",".join([COMPACTED, TRANSACTED, EXPIRED, EMPTY])
UNCOMMITTED = {"kafka.isolation.level": "read_uncommitted"}
LENIENT = {"failOnDataLoss": False}
ONE = {"assign": {PLAIN: [0]}}


def at(topic, *values):
    return {topic: dict(enumerate(values))}


READS = {
    "subscribePattern": {"subscribePattern": r"parity\..*", "includeHeaders": True},
    "a part of a name": {"subscribePattern": r"arity\.(expir|stamp$)"},
    "assign": {"assign": {PLAIN: [1], EMPTY: [0]}},
    "read_uncommitted": {"subscribe": TRANSACTED, **UNCOMMITTED},
    "offsets": {"subscribe": PLAIN, "startingOffsets": at(PLAIN, 3, -2), "endingOffsets": at(PLAIN, -1, 4)},
    "offsets in a gap": {
        "subscribe": f"{COMPACTED},{TRANSACTED}",
        "startingOffsets": at(COMPACTED, 2) | at(TRANSACTED, 1),
        "endingOffsets": at(COMPACTED, 9) | at(TRANSACTED, 7),
    },
    "timestamps": {**ONE, "startingTimestamp": 2500, "endingTimestamp": 5000},
    "timestamps of odd topics": {
        "subscribe": ODD,
        "startingTimestamp": 1,
        "startingOffsetsByTimestampStrategy": "latest",
    },
    "timestamps by partition": {
        "subscribe": PLAIN,
        "startingOffsetsByTimestamp": at(PLAIN, 0, 8000),
        "endingOffsetsByTimestamp": at(PLAIN, 1, 99_000),
    },
    "a timestamp comes first": {
        **ONE,
        "startingTimestamp": 8000,
        "startingOffsetsByTimestamp": at(PLAIN, 0),
        "endingOffsetsByTimestamp": at(PLAIN, 9000),
        "endingOffsets": "latest",
    },
    "a late start": {
        "subscribe": PLAIN,
        "startingOffsetsByTimestamp": at(PLAIN, 99_000, 9000),
        "startingOffsetsByTimestampStrategy": "latest",
    },
    "minPartitions": {"subscribe": ODD, "minPartitions": 5},
    "maxRecordsPerPartition": {"subscribe": f"{COMPACTED},{TRANSACTED}", "maxRecordsPerPartition": 4},
    "a lost start": {"subscribe": EXPIRED, "startingOffsets": at(EXPIRED, 1), **LENIENT},
    "options without effect": {
        "ASSIGN": {PLAIN: [0]},
        "groupIdPrefix": "job",
        "maxOffsetsPerTrigger": 1,
        "fetchOffset.numRetries": 1,
        "kafkaConsumer.pollTimeoutMs": 20_000,
        "kafka.fetch.max.bytes": 1,
    },
}
FAILING_READS = {
    "no topics": {},
    "two ways to name topics": {"subscribe": PLAIN, **ONE},
    "an absent topic": {"subscribe": "parity-absent", "fetchOffset.retryIntervalMs": 1},
    "a start at the latest": {**ONE, "startingOffsets": "latest"},
    "an end at the earliest": {**ONE, "endingOffsets": at(PLAIN, -2)},
    "a partition left out": {"subscribe": PLAIN, "startingOffsets": at(PLAIN, 0)},
    "a start after the end": {**ONE, "startingOffsets": at(PLAIN, 5), "endingOffsets": at(PLAIN, 4)},
    "a late start": {**ONE, "startingTimestamp": 99_000, "fetchOffset.retryIntervalMs": 1},
    "a lost start": {"subscribe": EXPIRED, "startingOffsets": at(EXPIRED, 1)},
    "an end beyond the log": {**ONE, "endingOffsets": at(PLAIN, 15), "kafkaConsumer.pollTimeoutMs": 500},
    "no tasks": {**ONE, "minPartitions": 0},
    "empty tasks": {**ONE, "maxRecordsPerPartition": 0},
    "a reset policy": {**ONE, "kafka.auto.offset.reset": "latest"},
}
STREAMS = {
    "limited": {"subscribePattern": r"parity\..*", "startingOffsets": "earliest", "maxOffsetsPerTrigger": 30},
    "latest": {"subscribe": PLAIN},
    "offsets": {"subscribe": PLAIN, "startingOffsets": at(PLAIN, -1, 7)},
    "timestamp": {"subscribe": f"{PLAIN},{TRANSACTED}", "startingTimestamp": 8000, **UNCOMMITTED},
    "a lost start": {"subscribe": EXPIRED, "startingOffsets": at(EXPIRED, 1), **LENIENT},
}
FAILING_STREAMS = {
    "an end": {**ONE, "endingOffsets": "latest"},
    "limits that cross": {**ONE, "minOffsetsPerTrigger": 2, "maxOffsetsPerTrigger": 1},
    "a lost start": {"subscribe": EXPIRED, "startingOffsets": at(EXPIRED, 1)},
}
SPARK_ERRORS = (PySparkException, Py4JJavaError)


@pytest.fixture(scope="module")
def topics(shared_cluster):
    servers = shared_cluster.grpc_servers
    eager = {"cleanup.policy": "compact", "segment.bytes": 14, "min.cleanable.dirty.ratio": 0}
    compacted = Topic(shared_cluster, COMPACTED, config=eager)
    Topic(shared_cluster, EMPTY)
    Topic(shared_cluster, PLAIN, partitions=2)
    Topic(shared_cluster, EXPIRED).fill(range(10))
    Topic(shared_cluster, STAMPED, config={"message.timestamp.type": "LogAppendTime"}).fill([0])
    with Producer(servers, compression="lz4") as producer, Admin(servers) as admin:
        admin.delete_records({(EXPIRED, 0): 4})
        for key in [b"kept", *[b"rewritten"] * 8, b"last"]:
            producer.send(COMPACTED, b"x", key=key).result()
        for n in range(20):
            key, value = [None, b"", b"\xff"][n % 3], [b"%d" % n, None, b"", b"\0"][n % 4]
            headers = [("a", b"1"), ("a", None)][: n % 3]
            producer.send(PLAIN, value, key=key, headers=headers, partition=n % 2, timestamp=n // 2 * 1000)
    transacted = Topic(shared_cluster, TRANSACTED)
    with transactional(transacted, transaction_timeout_ms=900_000) as producer, Consumer(servers) as consumer:
        for end in (
            producer.abort_transaction,
            producer.commit_transaction,
            producer.abort_transaction,
            None,
        ):
            producer.begin_transaction()
            send(producer, transacted, 0, 1)
            producer.flush()
            if end:
                end()
        eventually(lambda: consumer.end_offsets(transacted.partitions)[TRANSACTED, 0] == 9)
        eventually(lambda: read_offsets(shared_cluster, subscribe=compacted.name) == {0: [0, 8, 9]}, 60)
        yield


@pytest.fixture
def addresses(shared_cluster):
    """By format. The two differ in their default isolation level."""
    return {
        "kafkalite": {"servers": shared_cluster.grpc_servers},
        "kafka": {
            "kafka.bootstrap.servers": shared_cluster.bootstrap_servers,
            "kafka.isolation.level": "read_committed",
        },
    }


def load(reader, name, addresses, options):
    return reader.format(name).options(**addresses[name] | as_texts(options)).load()


def union_of(make_reader, addresses, cases):
    frames = [
        load(make_reader(), name, addresses, options).select(
            functions.lit(name).alias("format"),
            functions.lit(case).alias("case"),
            functions.to_json(functions.struct("*")).alias("row"),
        )
        for name in addresses
        for case, options in cases.items()
    ]
    return functools.reduce(DataFrame.union, frames)


def by_format(rows):
    found = {"kafkalite": defaultdict(list), "kafka": defaultdict(list)}
    for name, case, row in sorted(rows):
        found[name][case].append(row)
    return found["kafkalite"], found["kafka"]


def test_a_batch_read_gives_the_same_columns_and_rows(spark, addresses):
    schemas = [load(spark.read, name, addresses, READS["subscribePattern"]).schema for name in addresses]
    assert schemas[0] == schemas[1]

    ours, theirs = by_format(union_of(lambda: spark.read, addresses, READS).collect())

    assert ours == theirs
    assert ours.keys() == READS.keys()


@pytest.mark.parametrize("options", FAILING_READS.values(), ids=FAILING_READS)
def test_a_batch_read_fails_with_both(spark, shared_cluster, addresses, options):
    with pytest.raises(KafkaliteError):
        read_offsets(shared_cluster, **options)
    with pytest.raises(SPARK_ERRORS):
        load(spark.read, "kafka", addresses, options).collect()


def drain(frame, checkpoint):
    """Each row, with the number of its micro-batch."""
    rows = []
    writer = frame.writeStream.foreachBatch(
        lambda batch, id: rows.extend((id, row) for row in batch.collect())
    )
    assert writer.trigger(availableNow=True).start(checkpointLocation=str(checkpoint)).awaitTermination(240)
    return rows


def test_a_stream_gives_the_same_rows_in_the_same_micro_batches(spark, addresses, tmp_path):
    rows = drain(union_of(lambda: spark.readStream, addresses, STREAMS), tmp_path)

    ours, theirs = by_format((name, case, (batch_id, row)) for batch_id, (name, case, row) in rows)

    assert ours == theirs
    assert ours.keys() == STREAMS.keys() - {"latest"}
    assert ours["limited"][-1][0] > 0


@pytest.mark.parametrize("options", FAILING_STREAMS.values(), ids=FAILING_STREAMS)
def test_a_stream_fails_with_both(spark, shared_cluster, addresses, tmp_path, options):
    with pytest.raises(KafkaliteError):
        Query(shared_cluster, **options).run()
    with pytest.raises(SPARK_ERRORS):
        drain(load(spark.readStream, "kafka", addresses, options), tmp_path)


def test_a_write_stores_the_same_records(spark, shared_cluster, addresses, fresh_name):
    stored = {}
    for name, address in addresses.items():
        even, odd, named = (Topic(shared_cluster, f"{fresh_name}.{name}.{n}", partitions=3) for n in range(3))
        frame = spark.range(60, numPartitions=1).selectExpr(
            f"if(id % 2 = 0, '{even.name}', '{odd.name}') AS topic",
            "if(id % 5 = 0, int(id % 3), NULL) AS partition",
            "if(id % 10 = 0, NULL, string(id % 7)) AS key",
            "binary(string(id)) AS value",
            "if(id % 4 = 0, NULL, array(struct('n' key, if(id % 3 = 0, NULL, X'ff') value))) AS headers",
            "timestamp_millis(0) AS timestamp",
            "id AS other",
        )
        for options in ({}, {"topic": named.name, "kafka.compression.type": "zstd", "kafka.linger.ms": 5}):
            frame.write.format(name).mode("append").save(**address, **options)
        assert [len(visible(topic)) for topic in (even, odd, named)] == [30, 30, 60]
        stored[name] = [
            [
                (r.partition, r.key, r.value, r.headers, r.timestamp > 0)
                for r in sorted(read_all(shared_cluster, t.name), key=lambda r: r.partition)
            ]
            for t in (even, odd, named)
        ]

    assert stored["kafkalite"] == stored["kafka"]


@pytest.mark.parametrize(
    "columns",
    [
        ["'t' AS topic", "'k' AS key"],
        ["'v' AS value"],
        ["'t' AS topic", "1 AS value"],
        ["'t' AS topic", "'v' AS value", "1 AS key"],
        ["'t' AS topic", "'v' AS value", "0L AS partition"],
        ["'t' AS topic", "'v' AS value", "map('a', 'b') AS headers"],
        ["1 AS topic", "'v' AS value"],
    ],
    ids=", ".join,
)
def test_a_write_fails_with_both(spark, shared_cluster, addresses, columns):
    frame = spark.range(1).selectExpr(*columns)
    with pytest.raises(KafkaliteError):
        source_of(shared_cluster).writer(frame.schema, overwrite=False)
    with pytest.raises(SPARK_ERRORS):
        frame.write.format("kafka").save(**addresses["kafka"])
