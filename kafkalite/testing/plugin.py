"""The pytest fixtures. Every test run imports this, so it loads the rest only when one of them is used."""

import contextlib
import itertools
import random
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster
    from kafkalite.testing.pool import Loan, Pool

_LOANS = pytest.StashKey[list["Loan"]]()
_SEED = pytest.StashKey[int]()  # of a run under --kafkalite-chaos
_UNDER_CHAOS = pytest.StashKey[contextlib.ExitStack]()  # while the body of a test runs under it
_topic_numbers = itertools.count()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kafkalite")
    group.addoption("--kafkalite-chaos", action="store_true", help="Run every test under cluster.chaos().")
    group.addoption("--kafkalite-chaos-seed", type=int, metavar="N", help="The same, with this seed.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kafkalite_no_chaos: --kafkalite-chaos leaves this test alone")
    if (seed := config.getoption("kafkalite_chaos_seed")) is not None:
        config.stash[_SEED] = seed
    elif config.getoption("kafkalite_chaos"):
        config.stash[_SEED] = random.SystemRandom().randrange(10**6)


@pytest.fixture(scope="session")
def _kafkalite_pool() -> Iterator["Pool"]:
    from kafkalite.testing.pool import Pool

    pool = Pool()
    yield pool
    pool.close()


@pytest.fixture(scope="session")
def kafkalite_session_cluster() -> Iterator["Cluster"]:
    """One kafkalite.Cluster of three brokers for the whole run. Nothing is undone between tests."""
    from kafkalite.cluster.cluster import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def kafkalite_cluster_factory(
    request: pytest.FixtureRequest, _kafkalite_pool: "Pool"
) -> Callable[..., "Cluster"]:
    """Takes the arguments of kafkalite.Cluster, and gives a running one with no topics or groups."""
    loans = request.node.stash.setdefault(_LOANS, [])

    def borrow(brokers: int = 3, **arguments: Any) -> "Cluster":
        loans.append(loan := _kafkalite_pool.lend({"brokers": brokers, **arguments}))
        request.addfinalizer(lambda: _kafkalite_pool.take_back(loan))
        _begin_chaos(request.node, loan.cluster)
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


def _begin_chaos(item: pytest.Item, cluster: "Cluster") -> None:
    """A test's seed comes from its name, so it meets the same faults when it is run alone."""
    if (stack := item.stash.get(_UNDER_CHAOS, None)) and not cluster.is_closed:
        stack.enter_context(cluster.chaos(zlib.crc32(f"{item.config.stash[_SEED]} {item.nodeid}".encode())))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    fixtures = getattr(item, "funcargs", {})
    loans = item.stash.setdefault(_LOANS, [])
    if (session_cluster := fixtures.get("kafkalite_session_cluster")) and not session_cluster.is_closed:
        from kafkalite.testing.pool import Loan

        loans.append(Loan(session_cluster, None, None))  # only for its logs
    if _SEED not in item.config.stash or item.get_closest_marker("kafkalite_no_chaos"):
        yield
        return
    from kafkalite.cluster.cluster import Cluster

    stack = item.stash[_UNDER_CHAOS] = contextlib.ExitStack()
    own = [each for each in fixtures.values() if isinstance(each, Cluster)]
    for cluster in dict.fromkeys([*own, *(loan.cluster for loan in loans)]):
        _begin_chaos(item, cluster)
    outcome = yield
    del item.stash[_UNDER_CHAOS]
    try:
        stack.close()
    except Exception as error:  # the cluster did not recover
        if outcome.excinfo is None:
            outcome.force_exception(error)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    runs = getattr(sys.modules.get("kafkalite.cluster.chaos.run"), "untold", [])
    if report.failed:
        for loan in item.stash.get(_LOANS, []):
            loan.has_failed = True
            report.sections.extend(loan.logs())
        report.sections.extend(("Timeline of chaos", str(run)) for run in runs)
        if _SEED in item.config.stash:
            report.sections.append(
                ("To meet the same faults", f"--kafkalite-chaos-seed={item.config.stash[_SEED]}")
            )
    if report.when == "teardown":
        for run in [run for run in runs if run.has_ended]:
            runs.remove(run)
