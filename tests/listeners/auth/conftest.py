import pytest

from kafkalite import Cluster
from tests.conftest import print_logs
from tests.listeners.auth.parts import USERS


@pytest.fixture(scope="session")
def _secured():
    with Cluster(3, security="SASL_SSL", users=USERS) as cluster:
        yield cluster


@pytest.fixture
def secured(_secured):
    """TLS and passwords. Tests leave it whole, and use fresh names."""
    yield _secured
    print_logs(_secured)


@pytest.fixture(scope="session")
def _oauth():
    config = {"sasl.enabled.mechanisms": "OAUTHBEARER,PLAIN", "connection.authentication.timeout.ms": 2000}
    with Cluster(1, security="SASL_PLAINTEXT", users=USERS, config=config) as cluster:
        yield cluster


@pytest.fixture
def oauth(_oauth):
    """One broker that takes tokens and passwords."""
    yield _oauth
    print_logs(_oauth)


@pytest.fixture(scope="session")
def mutual():
    with Cluster(2, security="MTLS") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def sasl_only():
    """One broker with no TLS, which is impatient and offers two mechanisms."""
    config = {"connection.authentication.timeout.ms": 3000, "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256"}
    with Cluster(1, security="SASL_PLAINTEXT", users=USERS, config=config) as cluster:
        yield cluster
