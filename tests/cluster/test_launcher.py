"""Cluster is ready when it returns, says why when it cannot start, and leaves nothing behind."""

import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kafkalite import Admin, Cluster, ConfigError, InvalidRequestError, StartError, UnknownTopicError
from kafkalite.api.metadata import MetadataRequest
from tests.cli.commands import have_ended
from tests.support.probe import commit, create_t, values, zookeeper
from tests.support.waiting import eventually


def test_closing_ends_every_process_and_deletes_the_directory():
    with Cluster(brokers=2) as cluster:
        pids = cluster.pids()
        cluster.broker(1).pause()
        assert cluster.data_dir.stat().st_mode & 0o077 == 0
    assert len(set(pids)) == 4
    assert not any(map(psutil.pid_exists, pids))
    assert not cluster.data_dir.exists()
    assert not cluster.broker(0).is_running
    cluster.close()


def test_no_process_outlives_a_launcher_that_is_killed():
    script = (
        "from kafkalite import Cluster; cluster = Cluster(); cluster.broker(0).pause();"
        "print(cluster.data_dir, *cluster.pids(), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True) as launcher:
        directory, *pids = launcher.stdout.readline().split()
        processes = [psutil.Process(int(pid)) for pid in pids]
        launcher.kill()
    assert len(pids) == 5
    eventually(lambda: have_ended(processes))
    assert not Path(directory).exists()


def test_no_process_outlives_a_supervisor_that_is_killed():
    with Cluster(brokers=1) as cluster:
        processes = [psutil.Process(pid) for pid in cluster.pids()]
        processes[0].kill()
        eventually(lambda: have_ended(processes))
    assert not cluster.data_dir.exists()


def test_everything_listens_on_loopback_only(shared_cluster):
    sockets = [each for pid in shared_cluster.pids() for each in psutil.Process(pid).net_connections()]
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
    assert hosts == {"127.0.0.1"}


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_broker_comes_back_on_its_ports_with_its_data(start_cluster, end):
    cluster = start_cluster(brokers=1)
    [broker] = create_t(cluster)
    commit(broker, b"x")
    pid, servers = broker.pid, cluster.grpc_servers
    getattr(broker, end)()
    assert not psutil.pid_exists(pid)
    getattr(broker, end)()
    broker.start()
    assert broker.pid != pid
    assert (cluster.grpc_servers, values(cluster)) == (servers, [b"x"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"brokers": 0}, "brokers must be"),
        ({"config": {"num.partition": 3}}, "did you mean 'num.partitions'"),
        ({"config": {"num.partitions": "many"}}, "num.partitions must be"),
        ({"config": {"log.retention.ms": "x"}}, "log.retention.ms must be"),
        ({"config": {"broker.id": 3}}, "chooses broker.id itself"),
        ({"zookeeper": "host:port"}, "zookeeper must be"),
    ],
)
def test_a_bad_argument_is_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Cluster(**arguments)


def test_asking_for_what_does_not_exist_is_an_error(shared_cluster):
    with pytest.raises(UnknownTopicError, match="no topic 'nothing'"):
        shared_cluster.leader("nothing", 0)
    with pytest.raises(InvalidRequestError, match="no broker 3"):
        shared_cluster.broker(3)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StartError, match=f"{port}: Address already in use"):
            Cluster(brokers=1, grpc_port=port)


def test_a_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StartError, match="needs Java"):
        Cluster()


def test_a_zookeeper_that_cannot_start_gives_its_reason(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    with pytest.raises(StartError, match="NoSuchOption"):
        Cluster()


def test_a_data_directory_serves_one_cluster_at_a_time_and_only_its_own(start_cluster, tmp_path):
    with Cluster(brokers=2, data_dir=tmp_path / "one"), pytest.raises(StartError, match="in use"):
        Cluster(brokers=2, data_dir=tmp_path / "one")
    with pytest.raises(ConfigError, match="more than 1 brokers"):
        Cluster(brokers=1, data_dir=tmp_path / "one")
    Cluster(brokers=1, data_dir=tmp_path / "two").close()
    (tmp_path / "one" / "broker-1").rename(tmp_path / "two" / "broker-1")
    with pytest.raises(StartError, match=r"Broker 1 cannot start: .* belongs to cluster"):
        Cluster(brokers=2, data_dir=tmp_path / "two")


def test_a_cluster_that_starts_again_is_ready_only_when_its_partitions_have_leaders(tmp_path):
    with Cluster(brokers=2, data_dir=tmp_path) as cluster:
        cluster.create_topic("t")
    with Cluster(brokers=2, data_dir=tmp_path) as cluster:
        for broker in cluster.brokers:
            topics = broker.ask(MetadataRequest(all_topics=True)).topics
            assert {each.leader for topic in topics for each in topic.partitions} <= {0, 1}
            assert len(topics) == 3


def test_a_guest_in_another_zookeeper_displaces_nobody_and_leaves_nothing(shared_cluster, fresh_name):
    with pytest.raises(StartError, match="belongs to another cluster"):
        Cluster(brokers=1, zookeeper=shared_cluster.zookeeper)
    with zookeeper(shared_cluster.zookeeper) as client:
        with Cluster(brokers=2, zookeeper=f"{shared_cluster.zookeeper}/{fresh_name}") as guest:
            with Admin(guest.grpc_servers) as admin:
                admin.create_topic("guest")
                assert admin.describe_topic("guest").partitions[0].replicas == (0, 1)
            assert sorted(client.get_children(f"/{fresh_name}/brokers/ids")) == ["0", "1"]
        assert client.get_children(f"/{fresh_name}") == []
        assert len(client.get_children("/brokers/ids")) == 3
