import pytest

from kafkalite import Admin, Cluster
from tests.listeners.kafka.client import Client, creating


@pytest.fixture(scope="package")
def lone_cluster():
    """One broker, so that it leads and coordinates everything."""
    with Cluster(brokers=1, config={"socket.request.max.bytes": 20 << 20}) as cluster:
        yield cluster


@pytest.fixture
def broker(lone_cluster):
    yield lone_cluster.brokers[0]
    assert lone_cluster.brokers[0].is_running, lone_cluster.brokers[0].log_file.read_text()[-4000:]


@pytest.fixture
def client(broker):
    with Client(broker.kafka_address) as client:
        yield client


@pytest.fixture
def topic(client, fresh_name):
    assert not client.ask("CreateTopics", **creating(fresh_name)).topics[0].error_code
    return fresh_name


@pytest.fixture
def replicated_topic(shared_cluster, fresh_name):
    """Broker 0 of the shared cluster leads it."""
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.create_topic(fresh_name, assignment=[[0, 1, 2]])
    return fresh_name
