import json
import uuid

import pytest
from pyspark.errors import PySparkException

from tests.spark.receipts import OFFSETS, leave_receipt
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible
from tests.support.waiting import eventually

LONG_TIMEOUT = {"kafka.transaction.timeout.ms": 900_000}  # so only an abort can free readers


@pytest.fixture
def out(shared_cluster, fresh_name):
    return Topic(shared_cluster, f"{fresh_name}.out")


@pytest.fixture
def source(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name, 2).fill(range(3), [0]).fill(range(3, 6), [1])


def read(spark, source, **options):
    reader = spark.readStream.format("kafkalite").option("startingOffsets", "earliest")
    return reader.load(servers=source.servers, subscribe=source.name, **options)


def start(stream, out, checkpoint, **options):
    writer = stream.writeStream.format("kafkalite").trigger(availableNow=True)
    return writer.start(servers=out.servers, topic=out.name, checkpointLocation=str(checkpoint), **options)


def held_back(rows, gate):
    """The task that has the value 5 waits until the file exists."""

    def wait(batches):
        import time

        for batch in batches:
            while b"5" in batch["value"].to_pylist() and not gate.exists():
                time.sleep(0.05)
            yield batch

    return rows.mapInArrow(wait, rows.schema).select("value")


def is_open(admin, out):
    return any(each.open_joints and out.name in each.transactional_id for each in admin.list_transactions())


def test_a_job_whose_last_task_fails_leaves_nothing(spark, out):
    rows = spark.range(3, numPartitions=3).selectExpr(
        "if(id = 2, raise_error('bad row'), string(id)) AS value"
    )
    with pytest.raises(PySparkException, match="bad row"):
        rows.write.format("kafkalite").mode("append").save(
            servers=out.servers, topic=out.name, **LONG_TIMEOUT
        )

    assert visible(out) == []
    assert visible(out, isolation_level="read_uncommitted")


@pytest.mark.long
def test_a_stopped_micro_batch_leaves_nothing_and_a_replay_with_other_rows_and_tasks_adds_nothing(
    spark, source, out, shared_admin, tmp_path
):
    query = start(held_back(read(spark, source), tmp_path / "never"), out, tmp_path, **LONG_TIMEOUT)
    eventually(lambda: is_open(shared_admin, out), timeout=120)
    query.stop()
    assert visible(out) == []

    for tasks in (2, 3):
        rows = read(spark, source).repartition(tasks).selectExpr("uuid() AS key", "value")
        query = start(rows, out, tmp_path)
        assert query.awaitTermination(120)
        assert [(each.batchId, each.numInputRows) for each in query.recentProgress] == [(0, 6)]
        for record_of_commit in (tmp_path / "commits").glob("*0*"):  # as if the driver had died before it
            record_of_commit.unlink()

    assert sorted(visible(out)) == list(range(6))


@pytest.mark.long
def test_a_micro_batch_outlasts_its_timeout_beside_a_job_that_writes_the_same_topic(
    spark, source, out, shared_admin, tmp_path
):
    gate, timeout_ms = tmp_path / "gate", 5000
    rows = held_back(read(spark, source), gate)
    query = start(rows, out, tmp_path / "state", **{"kafka.transaction.timeout.ms": timeout_ms})
    eventually(lambda: is_open(shared_admin, out), timeout=120)
    with transactional(out, transaction_timeout_ms=timeout_ms + 500) as witness:  # which nothing renews
        witness.begin_transaction()
        send(witness, out, 7)[0].result()
        other = spark.range(6, 7, numPartitions=1).selectExpr("string(id) AS value")
        other.write.format("kafkalite").mode("append").save(servers=out.servers, topic=out.name)
        eventually(lambda: shared_admin.describe_transaction(out.name).state == "CompleteAbort")
    gate.touch()

    assert query.awaitTermination(120)
    assert sorted(visible(out)) == list(range(7))


def test_a_micro_batch_that_version_0_1_left_half_written_is_finished(
    spark, source, shared_cluster, shared_admin, tmp_path
):
    out, query = Topic(shared_cluster, "plain"), str(uuid.uuid4())
    leave_receipt(out, query)
    (tmp_path / "metadata").write_text(json.dumps({"id": query}))
    (tmp_path / "offsets").mkdir()
    topic_id = shared_admin.describe_topic(source.name).id
    (tmp_path / "offsets" / "0").write_text(OFFSETS.replace("ID", topic_id).replace("NAME", source.name))
    source.fill([6], [0])

    assert start(read(spark, source).selectExpr("value AS key", "value"), out, tmp_path).awaitTermination(120)

    assert visible(out) == list(range(7))


def test_a_write_to_a_kafka_address_points_to_sparks_own_connector(spark, shared_cluster, topic):
    rows = spark.range(1, numPartitions=1).selectExpr("string(id) as value")
    with pytest.raises(Exception, match=r'own connector: format\("kafka"\)'):
        rows.write.format("kafkalite").mode("append").save(
            servers=shared_cluster.bootstrap_servers, topic=topic
        )
