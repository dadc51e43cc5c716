import pytest

from kafkalite import Cluster
from kafkalite.registry import RegistryClient
from kafkalite.registry.server import RegistryServer


@pytest.fixture(scope="package")
def one_broker():
    with Cluster(brokers=1) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def server(one_broker):
    with RegistryServer(one_broker.grpc_servers) as server:
        yield server


@pytest.fixture
def registry(server):
    """A client of a registry that is empty."""
    server.empty()
    return RegistryClient(server.url, timeout=30)
