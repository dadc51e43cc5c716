"""Spark's own Kafka connector, which is the JVM's and not kafkalite's."""

import os
from pathlib import Path

import pyspark
import pytest

from pyspark_kafkalite.local import local_spark
from tests.apache import classpath, require_maven
from tests.support.consuming import Topic
from tests.support.probe import read_all
from tests.system.interop.drivers.text import row_of
from tests.system.interop.toolchains import QUICK_JVM

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    require_maven()
    jars = Path(classpath(f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}")).parent
    # Spark has its own copies of the connector's other dependencies.
    added = [str(jar) for pattern in ("*kafka*", "commons-pool2*") for jar in jars.glob(pattern)]
    config = {
        "spark.master": "local[2]",
        "spark.driver.extraClassPath": os.pathsep.join(added),
        "spark.driver.extraJavaOptions": " ".join(QUICK_JVM),
    }
    with local_spark(tmp_path_factory.mktemp("spark"), config) as session:
        yield session


@pytest.fixture
def servers(shared_cluster):
    return {"kafka.bootstrap.servers": shared_cluster.bootstrap_servers}


def test_a_batch_is_written_and_read_back(spark, servers, shared_cluster, fresh_name):
    Topic(shared_cluster, fresh_name, partitions=2)
    spark.range(100, numPartitions=1).selectExpr(
        "int(id % 2) AS partition",
        "string(id) AS key",
        "if(id = 7, NULL, concat('value ', id)) AS value",
        "array(named_struct('key', 'from', 'value', binary('spark'))) AS headers",
    ).write.format("kafka").options(**servers, topic=fresh_name).save()

    expected = sorted(
        [n % 2, n // 2, str(n), None if n == 7 else f"value {n}", {"from": "spark"}] for n in range(100)
    )
    assert sorted(map(row_of, read_all(shared_cluster, fresh_name))) == expected
    frame = spark.read.format("kafka").options(**servers, subscribe=fresh_name, includeHeaders=True).load()
    assert sorted(map(row_of, frame.collect())) == expected


def test_a_stream_copies_a_topic_and_resumes_from_its_checkpoint(
    spark, servers, shared_cluster, fresh_name, tmp_path
):
    source, copy = Topic(shared_cluster, fresh_name), Topic(shared_cluster, f"{fresh_name}-copy")
    reading = {"subscribe": source.name, "startingOffsets": "earliest", "maxOffsetsPerTrigger": 30}
    writing = {"topic": copy.name, "checkpointLocation": str(tmp_path)}
    for numbers in range(50), range(50, 70):
        source.fill(numbers)
        stream = spark.readStream.format("kafka").options(**servers, **reading).load().select("value")
        query = stream.writeStream.format("kafka").options(**servers, **writing).trigger(availableNow=True)
        assert query.start().awaitTermination(120)
        assert [int(each.value) for each in read_all(shared_cluster, copy.name)] == list(range(numbers.stop))
