"""kafka-go does not ask again when a topic that it has just caused to be created is reported unknown."""

import subprocess

import pytest

from tests.system.interop.clients import DRIVERS
from tests.system.interop.toolchains import go_module

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("kafka_defaults", "first"), [(False, "written"), (True, "Unknown Topic Or Partition")]
)
def test_its_first_write_fails_only_with_kafkas_defaults(start_cluster, kafka_defaults, first):
    program = go_module(DRIVERS / "kafka_go")
    cluster = start_cluster(1, kafka_defaults=kafka_defaults)
    printed = subprocess.check_output([*program, cluster.bootstrap_servers, "new"], text=True, timeout=60)
    assert printed.splitlines() == [first, "written"]
