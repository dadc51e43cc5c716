import pytest

from tests.gateway.caller import callers_of


@pytest.fixture
def callers(shared_cluster):
    with callers_of(shared_cluster) as callers:
        yield callers


@pytest.fixture
def caller(callers):
    return callers[0]


@pytest.fixture
def topic(caller, fresh_name):
    """With one partition."""
    return caller.create(fresh_name, partitions=1).name
