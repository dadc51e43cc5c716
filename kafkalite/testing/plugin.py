"""The pytest fixtures. Every test run imports this, so it loads the rest only when one of them is used."""

import itertools
import re
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster
    from kafkalite.testing.pool import Loan, Pool

_LOANS = pytest.StashKey[list["Loan"]]()
_topic_numbers = itertools.count()


@pytest.fixture(scope="session")
def _kafkalite_pool() -> Iterator["Pool"]:
    from kafkalite.testing.pool import Pool

    pool = Pool()
    yield pool
    pool.close()


@pytest.fixture
def kafkalite_cluster_factory(
    request: pytest.FixtureRequest, _kafkalite_pool: "Pool"
) -> Callable[..., "Cluster"]:
    """Takes the arguments of kafkalite.Cluster, and gives a running one with no topics or groups."""
    loans = request.node.stash[_LOANS] = []

    def borrow(brokers: int = 3, **arguments: Any) -> "Cluster":
        loans.append(loan := _kafkalite_pool.lend({"brokers": brokers, **arguments}))
        request.addfinalizer(lambda: _kafkalite_pool.take_back(loan))
        return loan.cluster

    return borrow


@pytest.fixture
def kafkalite_cluster(kafkalite_cluster_factory: Callable[..., "Cluster"]) -> "Cluster":
    """A running kafkalite.Cluster of three brokers. After the test it is healed and emptied for the next."""
    return kafkalite_cluster_factory()


@pytest.fixture
def kafkalite_topic(request: pytest.FixtureRequest, kafkalite_cluster: "Cluster") -> str:
    """The name of a new topic on kafkalite_cluster, with the cluster's default partitions and replicas."""
    name = f"{re.sub(r'[^a-zA-Z0-9]+', '-', request.node.name)[:100].strip('-')}-{next(_topic_numbers)}"
    kafkalite_cluster.create_topic(name)
    return name


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        for loan in item.stash.get(_LOANS, []):
            loan.has_failed = True
            report.sections.extend(loan.logs())
