import pytest

from kafkalite import Producer
from pyspark_kafkalite.ingest import ingest
from tests.spark.delta.lakes import Lake
from tests.spark.delta.s3 import s3_server
from tests.spark.landed import replace_spark


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def lake(request, tmp_path, fresh_name):
    """A directory, unless it is parametrized with "s3"."""
    if getattr(request, "param", None) == "s3":
        return Lake(f"s3://lake/{fresh_name}", request.getfixturevalue("s3"))
    (tmp_path / "a table").mkdir()
    return Lake((tmp_path / "a table").as_uri())


@pytest.fixture
def run(shared_cluster, topic, lake, monkeypatch):
    replace_spark(monkeypatch)
    defaults = {"topic": topic, "servers": shared_cluster.grpc_servers} | lake.arguments
    return lambda **options: ingest(**defaults | options)


@pytest.fixture
def send(shared_cluster, topic):
    with Producer(shared_cluster.grpc_servers) as producer:
        yield lambda value, partition=0, to=topic, **rest: producer.send(
            to, value, partition=partition, **rest
        ).result()


@pytest.fixture
def empty_topic(shared_admin, topic):
    shared_admin.delete_records({(topic, 0): 10, (topic, 1): 10})
