import contextlib
import itertools

import pytest

from kafkalite import Admin, Cluster

_topic_numbers = itertools.count()

# What `make check` runs: the tests in these folders that start no cluster.
_QUICK_FOLDERS = {
    "api",
    "broker",
    "client",
    "config",
    "controller",
    "coordinator",
    "log",
    "records",
    "recovery",
    "replication",
    "wire",
    "world",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        folder = item.nodeid.removeprefix("tests/").partition("/")[0]
        if (
            folder in _QUICK_FOLDERS
            and not any("cluster" in name for name in item.fixturenames)
            and not hasattr(item.module, "Cluster")
        ):
            item.add_marker("quick")


@pytest.fixture
def start_cluster():
    """Starts clusters that end with the test. A failed test shows their brokers' logs."""
    with contextlib.ExitStack() as stack:

        def start(*args, **kwargs):
            cluster = stack.enter_context(Cluster(*args, **kwargs))
            stack.callback(print_logs, cluster)
            return cluster

        yield start


@pytest.fixture
def cluster(start_cluster):
    """Three brokers of this test's own, to do with as it likes."""
    return start_cluster(brokers=3)


@pytest.fixture
def admin(cluster):
    with Admin(cluster.grpc_servers) as admin:
        yield admin


@pytest.fixture(scope="session")
def shared_cluster():
    """For tests that break nothing, and use only topics and groups with fresh names."""
    with Cluster(brokers=3) as cluster:
        yield cluster


@pytest.fixture
def fresh_name():
    return f"name-{next(_topic_numbers)}"


def print_logs(cluster):
    for broker in cluster.brokers:
        if broker.log_file.exists():
            print(f"--- broker {broker.id}\n{broker.log_file.read_text()[-8000:]}")
