import pyspark
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions

from kafkalite import Producer
from tests.support.consuming import Topic
from tests.support.transacting import visible


@pytest.fixture
def load(spark, shared_cluster):
    return lambda **options: spark.read.format("kafkalite").load(
        servers=shared_cluster.grpc_servers, **options
    )


def test_rows_have_the_columns_of_sparks_kafka_connector(load, shared_cluster, shared_admin, fresh_name):
    stamped = f"{fresh_name}.stamped"
    shared_admin.create_topic(stamped, config={"message.timestamp.type": "LogAppendTime"})
    with Producer(shared_cluster.grpc_servers, compression="zstd") as producer:
        producer.send(fresh_name, b"\xff", key=b"k", timestamp=1234, headers=[("a", b"1"), ("a", None)])
        producer.send(fresh_name, None, key=b"", timestamp=0)
        appended = producer.send(stamped, b"", timestamp=1).result().timestamp

    frame = load(subscribe=f"{fresh_name},{stamped}", INCLUDEHEADERS=True)

    assert frame.schema.simpleString() == (
        "struct<key:binary,value:binary,topic:string,partition:int,offset:bigint,timestamp:timestamp,"
        "timestampType:int,headers:array<struct<key:string,value:binary>>>"
    )
    assert frame.withColumn("timestamp", functions.unix_millis("timestamp")).collect() == [
        (b"k", b"\xff", fresh_name, 0, 0, 1234, 0, [("a", b"1"), ("a", None)]),
        (b"", None, fresh_name, 0, 1, 0, 0, None),
        (None, b"", stamped, 0, 0, appended, 1, None),
    ]


def test_a_partition_splits_across_tasks(load, topic):
    frame = load(assign=f'{{"{topic}": [1]}}', maxRecordsPerPartition=4)

    assert "headers" not in frame.columns
    assert frame.select(functions.spark_partition_id(), "offset").collect() == list(
        zip([0, 0, 0, 1, 1, 1, 2, 2, 2, 2], range(10), strict=True)
    )


def test_each_action_sees_the_topic_as_it_is_then(load, shared_cluster, shared_admin, fresh_name):
    shared_admin.create_topic(fresh_name)
    frame = load(subscribe=fresh_name, groupIdPrefix=fresh_name)
    assert frame.count() == 0

    shared_admin.add_partitions(fresh_name, 2)
    with Producer(shared_cluster.grpc_servers) as producer:
        for partition in range(2):
            producer.send(fresh_name, b"later", partition=partition)

    assert frame.select("partition", "offset").collect() == [(0, 0), (1, 0)]
    assert not [name for name in shared_admin.list_groups() if name.startswith(fresh_name)]


def test_a_table_is_read_and_written_with_its_own_options(spark, shared_cluster, fresh_name):
    first, second = (Topic(shared_cluster, f"{fresh_name}.{end}") for end in ("first", "second"))
    using = f"USING kafkalite OPTIONS (servers '{first.servers}'"
    spark.sql(f"CREATE TABLE first {using}, subscribe '{first.name}', includeHeaders true) COMMENT 'Orders'")
    spark.sql(f"CREATE TABLE second {using}, topic '{second.name}', includeHeaders true)")

    spark.sql("INSERT INTO first (value) VALUES (binary('7'))")
    spark.sql("INSERT INTO second SELECT * FROM first")
    with pytest.raises(PySparkException, match="has no AS SELECT"):
        spark.sql(f"CREATE TABLE third {using}, topic '{second.name}') AS SELECT * FROM first")

    assert visible(first) == [7]
    assert spark.sql("SELECT topic, string(value) FROM second").collect() == [(second.name, "7")]


def test_errors_reach_the_driver_with_their_cause(load, shared_admin, topic):
    with pytest.raises(PySparkException, match="the nearest is 'subscribe'"):
        load(subscibe=topic)

    frame = load(subscribe=topic, freezeOffsets=True)
    assert frame.count() == 20
    shared_admin.delete_records({(topic, 1): 4})
    with pytest.raises(PySparkException, match=f"Offsets 0 to 3 of {topic}-1 cannot be read"):
        frame.collect()


def test_a_task_whose_input_breaks_off_commits_nothing(spark, shared_cluster, fresh_name):
    out = Topic(shared_cluster, fresh_name)
    rows = spark.range(30_000, numPartitions=1)
    failing = rows.selectExpr("if(id = 25000, raise_error('bad row'), string(id)) AS value")
    with pytest.raises(PySparkException, match="bad row"):
        failing.write.format("kafkalite").mode("append").save(servers=out.servers, topic=out.name)

    for transactional in (True, False):
        writer = rows.selectExpr("string(id) AS value").write.format("kafkalite").mode("append")
        writer.save(servers=out.servers, topic=out.name, transactional=transactional)

    assert visible(out) == [*range(30_000)] * 2


def test_a_stream_resumes_and_a_micro_batch_that_runs_again_adds_nothing(
    spark, shared_cluster, fresh_name, tmp_path
):
    source, copy = Topic(shared_cluster, fresh_name), Topic(shared_cluster, f"{fresh_name}.copy")

    def copy_what_is_new():
        reading = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 30, "progressGroup": source.name}
        stream = spark.readStream.format("kafkalite").load(
            servers=source.servers, subscribe=source.name, **reading
        )
        writer = stream.writeStream.format("kafkalite").trigger(availableNow=True)
        query = writer.start(servers=copy.servers, topic=copy.name, checkpointLocation=str(tmp_path))
        assert query.awaitTermination(120)
        return [(each.batchId, each.numInputRows) for each in query.recentProgress]

    source.fill(range(50))
    assert copy_what_is_new() == [(0, 30), (1, 20)]
    for record_of_commit in (tmp_path / "commits").glob("*1*"):  # as if the driver had died just before it
        record_of_commit.unlink()
    source.fill(range(50, 70))

    assert copy_what_is_new() == [(1, 20), (2, 20)]
    assert visible(copy) == list(range(70))
    assert source.committed() == {0: 70}


def test_local_workers_import_the_installed_pyspark_and_not_its_zip(spark):
    in_a_worker = spark.sparkContext.parallelize([0], 1).map(lambda _: __import__("pyspark").__file__)
    assert in_a_worker.collect() == [pyspark.__file__]
