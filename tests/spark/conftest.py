import pytest

from kafkalite import Admin, Producer
from pyspark_kafkalite.local import local_spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    config = {
        "spark.master": "local[2]",
        "spark.sql.shuffle.partitions": "2",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with local_spark(tmp_path_factory.mktemp("spark"), config) as session:
        yield session


@pytest.fixture
def shared_admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


@pytest.fixture
def topic(shared_cluster, shared_admin, fresh_name):
    """Two partitions of ten records. The one at offset N has the timestamp 1000 * N."""
    shared_admin.create_topic(fresh_name, partitions=2)
    with Producer(shared_cluster.grpc_servers) as producer:
        for partition in range(2):
            for offset in range(10):
                producer.send(fresh_name, b"%d" % offset, partition=partition, timestamp=1000 * offset)
    return fresh_name
