import contextlib

import pytest

from kafkalite import Admin, Cluster
from tests.support.guarded import GUARDED


@pytest.fixture(scope="session")
def guarded_session_cluster():
    with Cluster(3, **GUARDED) as cluster:
        yield cluster


@pytest.fixture
def guarded_cluster(guarded_session_cluster):
    """`admin` is a super user, and `shop` and `audit` have no rights."""
    yield guarded_session_cluster
    guarded_session_cluster.empty()


@pytest.fixture
def client_of(guarded_cluster):
    with contextlib.ExitStack() as stack:

        def make(user, kind=Admin, **settings):
            security = guarded_cluster.access(user).security
            return stack.enter_context(kind(guarded_cluster.grpc_servers, security=security, **settings))

        yield make


@pytest.fixture
def root(client_of):
    return client_of("admin")
