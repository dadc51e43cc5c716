"""Whatever is built on the clients has its user's rights, and no more."""

import shutil

import grpc
import pytest

from kafkalite import Admin, AuthorizationError, Producer, StartError
from kafkalite.gateway.schema import message
from kafkalite.testing.pool import Loan
from kafkalite.ui import serving
from tests.cli.commands import run_here
from tests.recovery.backups import BEHIND, put_back
from tests.spark.tasks import read_offsets
from tests.support.guarded import GUARDED, shop_may
from tests.support.waiting import eventually
from tests.ui.visitor import Visitor


@pytest.fixture
def two_topics(root, client_of):
    """The shop may read one, and may not even describe the other."""
    with client_of("admin", Producer) as producer:
        for name in ("seen", "unseen"):
            producer.send(name, b"value of " + name.encode())
    root.create_acls([shop_may("READ", "TOPIC", "seen")])


@pytest.fixture
def act_as(guarded_cluster, monkeypatch):
    def act_as(user):
        for name, value in guarded_cluster.access(user).environment.items():
            monkeypatch.setenv(name, value)

    return act_as


def test_the_page_shows_and_reads_only_what_its_user_may(guarded_cluster, two_topics, act_as):
    act_as("shop")
    with serving(guarded_cluster.grpc_servers) as link:
        visitor = Visitor(link)
        eventually(lambda: '"seen"' in visitor.ask("/api/state").text)
        assert "unseen" not in visitor.ask("/api/state").text
        assert "value of seen" in visitor.ask("/api/record", topic="seen", partition=0, offset=0).text
        refused = visitor.ask("/api/record", topic="unseen", partition=0, offset=0)
        assert (refused.status, "not allowed DESCRIBE on TOPIC 'unseen'" in refused.text) == (403, True)


def test_spark_reads_only_what_its_user_may(guarded_cluster, two_topics):
    options = guarded_cluster.access("shop").spark
    assert read_offsets(guarded_cluster, **options, subscribePattern=".*seen") == {0: [0]}
    with pytest.raises(AuthorizationError, match="DESCRIBE on TOPIC 'unseen'"):
        read_offsets(guarded_cluster, **options, subscribe="unseen")


def test_plain_grpc_acts_with_its_callers_rights(guarded_cluster, two_topics):
    def call(method, request, response, **fields):
        ask = channel.unary_unary(
            f"/kafkalite.api.v1.{method}", message(request).SerializeToString, message(response).FromString
        )
        return ask(message(request)(**fields), metadata=guarded_cluster.access("shop").security.metadata())

    with grpc.insecure_channel(guarded_cluster.broker(0).grpc_address) as channel:
        assert call("Topics/ListTopics", "ListTopicsRequest", "ListTopicsResponse").names == ["seen"]
        with pytest.raises(grpc.RpcError, match="WRITE on TOPIC 'seen'") as refusal:
            call(
                "Records/Publish",
                "PublishRequest",
                "PublishResponse",
                topic="seen",
                records=[{"value": b"a"}],
            )
    assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_the_command_line_changes_lists_and_checks_acls(root, act_as, capfdbinary):
    def run(line):
        return run_here(["acls", *line.split()], capfdbinary)

    act_as("admin")
    assert len(run("allow shop read write --topic shop. --prefixed --json").json) == 2
    assert "DENY" in run("deny * write --topic shop.audit").out
    assert [acl["principal"] for acl in run("--topic shop.audit --json").json] == [
        "User:*",
        *["User:shop"] * 2,
    ]
    assert run("check shop write --topic shop.orders").out == "TOPIC shop.orders: allowed\n"
    assert run("check shop write --topic shop.audit").code == 1
    assert "must be one of" in run("allow shop reed --topic a").refusal()
    assert len(run("delete shop write --json").json) == len(run("delete * --deny --json").json) == 1
    assert root.list_acls() == [shop_may("READ", "TOPIC", "shop.", pattern_type="PREFIXED")]


def test_a_failed_tests_report_lists_its_denials(guarded_cluster, client_of):
    loan = Loan(guarded_cluster, None, None)
    with pytest.raises(AuthorizationError):
        client_of("shop").create_topic("mine")
    [text] = [text for title, text in loan.logs() if title.startswith("Denied by ACLs")]
    assert text == "User:shop is not allowed CREATE on TOPIC 'mine', for CreateTopics from 127.0.0.1 (1x)"


def test_a_zookeeper_from_before_a_right_was_taken_away_does_not_give_it_back(
    start_cluster, tmp_path, capfdbinary
):
    data, backup, taken = tmp_path / "data", tmp_path / "backup", shop_may("READ", "TOPIC", "*")
    denial = shop_may("WRITE", "TOPIC", "wages", permission="DENY")

    def change(work):
        cluster = start_cluster(1, data_dir=data, **GUARDED)
        with cluster, Admin(cluster.grpc_servers, security=cluster.security) as admin:
            return work(admin)

    change(lambda admin: admin.create_acls([taken]))
    shutil.copytree(data / "zookeeper", backup)
    change(lambda admin: (admin.delete_acls([taken]), admin.create_acls([denial])))
    put_back(backup, data / "zookeeper")
    with pytest.raises(StartError, match=BEHIND):
        change(Admin.list_acls)
    assert run_here(["recover", "--data-dir", str(data), "--apply"], capfdbinary).out
    assert change(Admin.list_acls) == [denial]
