import json
import signal
import stat
import tempfile
import urllib.request

import psutil
import pytest

from kafkalite import Admin, ConfigError
from kafkalite.cli.discovery import Up, announced, find_servers, find_up, private_folder
from kafkalite.cluster.control.client import Endpoint
from tests.cli.commands import ON_FREE_PORTS, printed, run_here
from tests.support.waiting import eventually


@pytest.fixture
def run_beside_up(environment, monkeypatch, capfdbinary):
    monkeypatch.setattr(tempfile, "tempdir", environment["TMPDIR"])
    monkeypatch.delenv("KAFKALITE_SERVERS", raising=False)
    return lambda *arguments: run_here(arguments, capfdbinary)


def leader_according_to(address, topic):
    """A new client's first question goes to the broker that it was given."""
    with Admin(address) as admin:
        return admin.describe_topic(topic).partitions[0].leader


def test_the_brokers_of_up_are_killed_paused_and_started_again(kafkalite, environment, run_beside_up):
    run = run_beside_up
    up = kafkalite("up", *ON_FREE_PORTS, env=environment)
    servers = printed(up, "gRPC clients")
    run("topics", "create", "orders")
    run("topics", "create", "lone", "-r", 1)
    assert run("status", "--json").json["healthy"]
    folder = find_up(None).folder
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "control")] == [0o700, 0o600]

    leader = int(run("broker", "leader", "lone").out)
    pid = run("broker", "--json").json[leader]["pid"]
    assert run("broker", "kill", leader).out == f"Broker {leader} is stopped.\n"
    assert not psutil.pid_exists(pid)
    up.await_text(f"Broker {leader} (pid {pid}) has exited")
    assert run("broker", "leader", "orders", 0, "--json").json["id"] != leader
    assert run("broker", "controller", "--json").json["id"] != leader
    survivors = [address for id, address in enumerate(servers.split(",")) if id != leader]
    eventually(lambda: all(leader_according_to(each, "lone") is None for each in survivors))
    assert json.loads(run("status", "--json").data)["offline"] == 1
    status = run("status")
    assert status.code == 3
    assert b"1 broker down, 1 partition offline" in status.data
    assert run("topics", "describe", "lone", "--json").json["partitions"][0]["end_offset"] is None
    assert "is not running" in run("broker", "pause", leader).refusal()
    assert "the ids are 0 to 2" in run("broker", "kill", 3).refusal()

    other = (leader + 1) % 3
    paused = run("broker", "pause", other, "--servers", servers, "--json").json
    eventually(lambda: psutil.Process(paused["pid"]).status() == psutil.STATUS_STOPPED)
    assert run("broker", "list", "--json").json[other]["state"] == "paused"
    assert run("broker", "resume", other).out == f"Broker {other} is running.\n"

    assert run("broker", "stop", other, "--json").json["state"] == "stopped"
    run("broker", "kill", (leader + 2) % 3)
    assert [row["state"] for row in run("broker", "--json").json] == ["stopped"] * 3
    assert [run("broker", "start", id, "--json").json["state"] for id in range(3)] == ["running"] * 3
    eventually(lambda: run("status").code == 0)

    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        printed(up, "Watch it at")
    ) as page:
        assert b"<html" in page.read().lower()
    assert up.end_with(signal.SIGINT) == 0
    assert not folder.exists()
    assert "No kafkalite up" in run("broker", "start", 0).refusal()


def test_a_secured_up_prints_what_commands_need(kafkalite, environment, run_beside_up, monkeypatch):
    up = kafkalite("up", "--brokers", 1, "--security", "sasl_ssl", "--no-ui", *ON_FREE_PORTS, env=environment)
    up.await_text("Ready")
    for line in up.out.splitlines():
        if line.startswith("export "):
            monkeypatch.setenv(*line.removeprefix("export ").split("=", 1))

    assert run_beside_up("topics", "--json").json == []
    assert up.end_with(signal.SIGINT) == 0


def test_any_other_cluster_answers_queries_and_takes_no_faults(run, shared_cluster, shared_admin, fresh_name):
    shared_admin.create_topic(fresh_name, 2)

    assert [row["grpc"] for row in run("broker", "--json").json] == shared_cluster.grpc_servers.split(",")
    assert int(run("broker", "controller").out) == shared_cluster.controller()
    assert int(run("broker", "leader", fresh_name, 1).out) == shared_cluster.leader(fresh_name, 1)
    assert f"no {fresh_name}-2" in run("broker", "leader", fresh_name, 2).refusal()
    assert "no other way to kill" in run("broker", "kill", 0).refusal()


def test_ui_serves_any_cluster_until_ctrl_c(kafkalite, shared_cluster):
    ui = kafkalite("ui", "--servers", shared_cluster.grpc_servers)
    ui.await_text("Watch it at http://127.0.0.1:")

    assert ui.end_with(signal.SIGINT) == 0
    assert ui.err == ""


def test_a_killed_up_is_not_found_and_of_two_neither_is_guessed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    control = Endpoint("never-called", "token")
    with private_folder() as first, announced(Up("127.0.0.1:1", first, "", control)):
        (killed := tmp_path / "kafkalite-up-killed").mkdir(0o700)
        (killed / "servers").write_text("127.0.0.1:2\n")
        assert find_servers() == "127.0.0.1:1"
        with private_folder() as second, announced(Up("127.0.0.1:3,127.0.0.1:4", second, "", control)):
            with pytest.raises(ConfigError, match=r"More than one.*127\.0\.0\.1:3"):
                find_servers()
            assert find_up("localhost:4").folder == second
            second.chmod(0o777)
            assert find_up("localhost:4") is None
    assert not list(tmp_path.iterdir())
