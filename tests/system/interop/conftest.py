import contextlib
import functools

import pytest

from kafkalite import Admin
from tests.system.interop.clients import CLIENTS
from tests.system.interop.drivers.process import DriverProcess


@pytest.fixture(scope="session")
def driver_of():
    """Starts a client's driver on first use, and keeps it for the session."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(name):
            driver = CLIENTS[name].start()
            if isinstance(driver, DriverProcess):
                stack.callback(driver.close)
            return driver

        yield start


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def driver(driver_of, client):
    return driver_of(client)


@pytest.fixture
def native(shared_cluster):
    """kafkalite's own view of the shared cluster, to check a stock client's against."""
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin
