"""Apache Kafka's own tools for ACLs, quotas and throttles."""

import contextlib
import json

import javaproperties
import pytest

from kafkalite import Admin, Cluster, Producer
from kafkalite.api.quotas import Quota
from tests.apache.jars import KAFKA
from tests.support.guarded import GUARDED, shop_may
from tests.support.waiting import eventually
from tests.system.interop.clients import DRIVERS, GSON
from tests.system.interop.drivers.process import DriverProcess
from tests.system.interop.test_tools import REASSIGN
from tests.system.interop.toolchains import java_source


@pytest.fixture(scope="module")
def cluster():
    with Cluster(2, **GUARDED) as cluster:
        yield cluster


@pytest.fixture
def admin(cluster):
    with Admin(cluster.grpc_servers, security=cluster.security) as admin:
        yield admin


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    login = tmp_path_factory.mktemp("tools") / "client.properties"
    with contextlib.closing(DriverProcess(java_source(DRIVERS / "Tools.java", *KAFKA, GSON))) as tools:

        def run(tool, line, user="admin", status=0):
            login.write_text(javaproperties.dumps(cluster.access(user).java))
            arguments = ["--bootstrap-server", cluster.bootstrap_servers, "--command-config", str(login)]
            exited_with, printed = tools.run(tool=tool, arguments=[*arguments, *line.split()], stdin="")
            assert exited_with == status, printed
            return printed

        yield run


def test_acls(run, admin):
    consuming = "--allow-principal User:shop --consumer --topic orders --group billing"
    run("AclCommand", f"--add {consuming}")
    denying = "--deny-principal User:shop --deny-host ::1 --operation Read"
    run("AclCommand", f"--add {denying} --topic ord --resource-pattern-type prefixed")
    denied = shop_may("READ", "TOPIC", "ord", pattern_type="PREFIXED", permission="DENY", host="::1")
    allowed = [("DESCRIBE", "TOPIC", "orders"), ("READ", "GROUP", "billing"), ("READ", "TOPIC", "orders")]
    assert set(admin.list_acls()) == {denied, *(shop_may(*each) for each in allowed)}

    listed = run("AclCommand", "--list --topic orders --resource-pattern-type match")
    assert listed.count("principal=User:shop") == 3
    assert "ClusterAuthorizationException" in run("AclCommand", "--list", "shop", status=1)
    run("AclCommand", f"--remove --force {consuming}")
    assert admin.list_acls() == [denied]


def test_quotas(run, admin):
    entity = "--entity-type users --entity-name shop --entity-type clients --entity-default"
    run("ConfigCommand", f"--alter {entity} --add-config producer_byte_rate=1048576,request_percentage=50")
    assert "producer_byte_rate=1048576.0" in run("ConfigCommand", f"--describe {entity}")
    run("ConfigCommand", f"--alter {entity} --delete-config producer_byte_rate")
    run("ConfigCommand", "--alter --client app --add-config consumer_byte_rate=2048")
    assert "'app' are consumer_byte_rate=2048.0" in run("ConfigCommand", "--describe --entity-type clients")
    assert admin.list_quotas() == [
        Quota(None, "app", {"consumer_byte_rate": 2048}),
        Quota("shop", "", {"request_percentage": 50}),
    ]


def test_a_throttled_reassignment(run, cluster, admin, tmp_path):
    admin.create_topic("moved", assignment=[[0]])
    with Producer(cluster.grpc_servers, security=cluster.security) as producer:
        for _ in range(3):
            producer.send("moved", bytes(500_000)).result()
    plan = tmp_path / "plan.json"
    plan.write_text(
        json.dumps({"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [1]}]})
    )

    run(REASSIGN, f"--execute --throttle 1000 --reassignment-json-file {plan}")
    assert "still in progress" in run(REASSIGN, f"--verify --reassignment-json-file {plan}")
    assert admin.describe_logs(1)["moved", 0].end_offset <= 1

    run(REASSIGN, f"--execute --additional --throttle 100000000 --reassignment-json-file {plan}")
    eventually(lambda: not admin.reassignments())
    assert "Clearing broker-level throttles" in run(REASSIGN, f"--verify --reassignment-json-file {plan}")
    assert "throttled" not in run("ConfigCommand", "--describe --entity-type brokers --entity-name 1")
