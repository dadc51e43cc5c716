import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions

from kafkalite import Producer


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


def test_a_frame_keeps_the_offsets_of_its_first_action(load, shared_cluster, shared_admin, fresh_name):
    shared_admin.create_topic(fresh_name)
    frame = load(subscribe=fresh_name)
    assert frame.count() == 0

    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(fresh_name, b"later")

    assert frame.count() == 0
    assert load(subscribe=fresh_name).count() == 1


def test_errors_reach_the_driver_with_their_cause(load, shared_admin, topic):
    with pytest.raises(PySparkException, match="the nearest is 'subscribe'"):
        load(subscibe=topic)

    frame = load(subscribe=topic)
    assert frame.count() == 20
    shared_admin.delete_records({(topic, 1): 4})
    with pytest.raises(PySparkException, match=f"Offsets 0 to 3 of {topic}-1 cannot be read"):
        frame.collect()
