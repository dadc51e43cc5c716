"""`kafkalite recover --data-dir` brings back all that happened after ZooKeeper's backup."""

import shutil
from types import SimpleNamespace

import pytest

from kafkalite import Admin, Cluster, Consumer, Producer, StartError
from kafkalite.api.data import InitProducerIdRequest
from kafkalite.recovery.zookeeper import Rewrite
from kafkalite_zk.session import Disconnected
from tests.recovery.backups import BEHIND, SMALL, contents, describe_topics, put_back, read, write
from tests.support.probe import submit
from tests.support.waiting import eventually


def producer_ids(cluster):
    return [submit(broker, InitProducerIdRequest()).result().id for broker in cluster.brokers]


def leader_epoch(admin, topic):
    return admin.describe_topic(topic).partitions[0].leader_epoch


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """A stopped cluster, and a backup of its ZooKeeper from before many changes."""
    folder = tmp_path_factory.mktemp("past")
    data, backup = folder / "data", folder / "backup"
    with Cluster(3, data_dir=data, config=SMALL) as cluster, Admin(cluster.grpc_servers) as admin:
        admin.create_topic("moved", assignment=[[0]])
        admin.create_topic("lonely", assignment=[[2]])
        for name in ("elected", "deleted", "remade"):
            admin.create_topic(name)
        for name in admin.list_topics():
            write(cluster, name, b"old")
        shutil.copytree(data / "zookeeper", backup)

        admin.create_topic("new", partitions=3, config={"cleanup.policy": "compact"})
        admin.reassign({("moved", 0): [1]}, wait=True)
        cluster.move_leader("elected", 0)
        admin.alter_topic_config("elected", {"retention.ms": -1})
        admin.add_partitions("elected", 2)
        admin.delete_topic("deleted")
        admin.delete_topic("remade")
        admin.create_topic("remade")
        for name in ("new", "moved", "elected", "remade"):
            write(cluster, name, b"new")
        with Consumer(cluster.grpc_servers, group_id="readers") as consumer:
            consumer.commit({("elected", 0): 1})
        with Producer(cluster.grpc_servers, transactional_id="till") as producer:
            for value, end in (
                (b"aborted", producer.abort_transaction),
                (b"paid", producer.commit_transaction),
            ):
                producer.begin_transaction()
                producer.send("new", value, key=value, partition=0).result()
                end()
        cluster.wait_for_full_isr()
        return SimpleNamespace(
            data=data,
            backup=backup,
            topics=describe_topics(cluster),
            producer_ids=producer_ids(cluster),
            till=admin.describe_transaction("till").producer,
            leader_epoch=leader_epoch(admin, "elected"),
        )


@pytest.fixture
def data(past, tmp_path):
    return shutil.copytree(past.data, tmp_path / "data")


def check_is_back(cluster, past):
    assert describe_topics(cluster) == past.topics
    eventually(lambda: read(cluster, "new") == [b"new", b"paid"])
    assert read(cluster, "moved") == [b"old", b"new"]
    assert read(cluster, "remade") == [b"new"]
    write(cluster, "elected", b"later")
    assert read(cluster, "elected") == [b"old", b"new", b"later"]
    assert min(producer_ids(cluster)) > max(past.producer_ids)
    with Admin(cluster.grpc_servers) as admin:
        assert admin.group_offsets("readers") == {("elected", 0): 1}
        assert admin.describe_transaction("till").producer == past.till
        assert leader_epoch(admin, "elected") > past.leader_epoch


def test_a_backup_is_refused_and_then_brought_up_to_date_only_when_asked(past, data, recover, monkeypatch):
    put_back(past.backup, data / "zookeeper")
    with pytest.raises(StartError, match=BEHIND):
        Cluster(3, data_dir=data, config=SMALL)

    before = contents(data)
    plan = recover("--data-dir", data).out
    assert contents(data) == before
    rows = {line.split()[0]: line.split()[1:] for line in plan.splitlines() if line}
    assert rows["elected"] == ["2", "settings,partitions,replicas", "retention.ms=-1"]
    assert (rows["moved"][1], rows["new"][1], rows["remade"][1]) == ("replicas", "new", "replaced")
    assert "Deleted since the backup: deleted\n" in plan
    assert "Warning" not in plan

    async def lose_the_connection(*_):
        raise Disconnected

    with monkeypatch.context() as patch:
        patch.setattr(Rewrite, "_write_topics", lose_the_connection)
        assert "cut short" in recover("--data-dir", data, "--apply").refusal()
    with pytest.raises(StartError, match="recover that has not finished"):
        Cluster(3, data_dir=data, config=SMALL)

    assert "Recovered" in recover("--data-dir", data, "--apply").out
    with Cluster(3, data_dir=data, config=SMALL) as cluster:
        cluster.wait_for_full_isr()
        check_is_back(cluster, past)
        assert read(cluster, "lonely") == [b"old"]
        assert "in use" in recover("--data-dir", data).refusal()
    assert "Nothing to recover" in recover("--data-dir", data, "--apply").out


def test_a_zookeeper_that_is_gone_is_made_again(past, data, recover):
    shutil.rmtree(data / "zookeeper")
    with pytest.raises(StartError, match=r"holds no cluster.* kafkalite recover"):
        Cluster(3, data_dir=data, config=SMALL)

    assert "Recovered" in recover("--data-dir", data, "--apply").out
    with Cluster(3, data_dir=data, config=SMALL) as cluster:
        cluster.wait_for_full_isr()
        check_is_back(cluster, past)
        assert read(cluster, "lonely") == [b"old"]


def test_a_missing_directory_must_be_named_and_only_what_it_alone_held_stays_offline(past, data, recover):
    for lost in ("zookeeper", "broker-2"):
        shutil.rmtree(data / lost)

    assert "--missing 2" in recover("--data-dir", data, "--apply").refusal()
    plan = recover("--data-dir", data, "--apply", "--missing", 2).out
    assert "stay offline until a missing broker returns, or an unclean election: lonely-0.\n" in plan
    with Cluster(3, data_dir=data, config=SMALL) as cluster, Admin(cluster.grpc_servers) as admin:
        cluster.wait_for_full_isr("elected")
        check_is_back(cluster, past)
        assert admin.describe_topic("lonely").partitions[0].leader is None


@pytest.mark.parametrize(
    ("arguments", "cause", "code"),
    [
        ([], "Give --data-dir", 2),
        (["--data-dir", "nowhere"], "has no broker's directory", 1),
        (["--data-dir", "d", "--report", "r"], "goes with none of", 2),
        (["broker.properties", "--export", "r", "--apply"], "only writes a report", 2),
    ],
)
def test_a_mistaken_command_is_refused_with_its_cause(recover, arguments, cause, code):
    assert cause in recover(*arguments).refusal(code)
