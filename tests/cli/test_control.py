"""`up --json --exit-with-stdin`, the control API and its commands."""

import http.client
import inspect
import json
import subprocess
import tempfile
from pathlib import Path

import psutil

from kafkalite import Cluster, Producer
from kafkalite.api.controls import CONTROLS
from kafkalite.cluster.control.controls import Controls
from kafkalite.cluster.disruptions import Disruptions
from kafkalite.cluster.processes import LocalBroker
from tests.cli.commands import ON_FREE_PORTS, have_ended, run_here


def test_every_operation_is_a_control_with_the_methods_arguments_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    assert {name for name in dir(Disruptions) if name[0] != "_"} - set(CONTROLS) == {"broker"}
    for name, control in CONTROLS.items():
        assert f"`{name}`" in manual
        if not hasattr(Controls, name):
            method = getattr(Cluster, name, None) or getattr(LocalBroker, name)
            taken = set(inspect.signature(method).parameters) - {"self", "scope"}
            assert taken <= {*control.required.split(), *control.optional.split()}


def test_a_suite_works_up_over_http_or_by_commands_and_ends_it_by_its_input(
    kafkalite, environment, monkeypatch, capfdbinary
):
    up = kafkalite(
        "up", "--json", "--exit-with-stdin", *ON_FREE_PORTS, env=environment, stdin=subprocess.PIPE
    )
    up.await_text("}\n")
    facts = json.loads(up.out)
    monkeypatch.setattr(tempfile, "tempdir", environment["TMPDIR"])

    def post(name, body="", **headers):
        connection = http.client.HTTPConnection(facts["control_url"].removeprefix("http://"))
        headers = {"Authorization": f"Bearer {facts['control_token']}"} | headers
        connection.request("POST", f"/{name}", body if isinstance(body, str) else json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, text

    def result(name, /, **arguments):
        status, text = post(name, arguments)
        assert status == 200, text
        return json.loads(text)["result"]

    def command(*words):
        return run_here(["control", *words, "--servers", facts["grpc_servers"]], capfdbinary)

    assert facts["control_url"].startswith("http://127.0.0.1:") and facts["schema_registry_url"]
    assert post("kill", {"process": 0}, Authorization="Bearer wrong")[0] == 401
    assert post("kill", {"process": 0}, Origin="http://elsewhere.invalid")[0] == 403
    assert [each["kafka"] for each in result("brokers")] == facts["bootstrap_servers"].split(",")
    assert result("describe", process=0)["state"] == "running"
    for name, body, status, cause in [
        ("close", "", 400, "is not a control"),
        ("kill", "{", 400, "not JSON"),
        ("kill", "[]", 400, "JSON object"),
        ("kill", {}, 400, "needs process"),
        ("kill", {"process": True}, 400, "must be a whole number"),
        ("kill", {"process": 9}, 400, "no broker 9"),
        ("heal", {"timeuot": 1}, 400, "takes timeout"),
        ("heal", '{"timeout": NaN}', 400, "finite"),
        ("lift", {"fault": 9}, 400, "no fault 9"),
        ("leader", {"topic": "absent", "partition": 0}, 404, "absent"),
        ("wait_for_zero_lag", {"group": "idle", "timeout": 0}, 504, "idle"),
    ]:
        answer = post(name, body)
        assert answer[0] == status and cause in json.loads(answer[1])["message"], answer

    assert command("create-topic", "7", "--config", '{"retention.ms": 60000}').out == ""
    fault = command("fail-requests", "Produce", "NOT_ENOUGH_REPLICAS", "--topic", "7", "--times", 1).json
    with Producer(facts["grpc_servers"]) as producer:
        producer.send("7", b"paid")
    assert result("wait_for_fault", fault=fault["fault"])["fired"] == 1
    heir = command("move-leader", "7", 0).json
    assert result("leader", topic="7", partition=0) == heir
    assert "must be a whole number" in command("heal", "--timeout", "soon").refusal()
    result("isolate", id=heir)
    result("rejoin", id=heir)
    assert [each["fault"] for each in result("faults")] == [fault["fault"]]
    assert result("kill", process=heir)["state"] == "stopped"
    assert command("pause", "zookeeper").json["state"] == "paused"
    result("heal")
    result("empty")
    assert (result("faults"), post("leader", {"topic": "7", "partition": 0})[0]) == ([], 404)

    children = psutil.Process(up.process.pid).children(recursive=True)
    up.process.stdin.close()
    assert up.wait() == 0
    assert have_ended(children) and not Path(facts["data_dir"]).exists()
    assert len(up.out.splitlines()) == 1
