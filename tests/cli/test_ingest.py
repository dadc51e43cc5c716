import json
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from pyarrow import csv

from kafkalite import Admin, Cluster, Producer
from kafkalite.cli.ingest import progress
from pyspark_kafkalite.ingest.target import Target
from tests.cli.commands import ON_FREE_PORTS, all_shown, have_ended, printed
from tests.cli.sessions import check_sessions
from tests.spark.landed import replace_spark, table_in
from tests.support.flights import flights
from tests.support.waiting import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "ingest.md"


@pytest.mark.timeout(360)
def test_it_finds_a_running_up_lands_a_topic_and_says_only_that(kafkalite, tmp_path, environment):
    out = tmp_path / "[bold]out"
    arguments = ["ingest", "orders", "--to", out, "--schema", "id INT, `[red]é` STRING"]
    up = kafkalite("up", "--brokers", 1, *ON_FREE_PORTS, env=environment)
    servers = printed(up, "gRPC clients")
    with Admin(servers) as admin, Producer(servers) as producer:
        admin.create_topic("orders")
        for value in ('{"id":1,"[red]é":"x","\\u001b[2J":0}', "oops"):
            producer.send("orders", value.encode())

    first = kafkalite(*arguments, env=environment)

    assert first.wait() == 0
    landed, rejected, reason, unknown = first.out.splitlines()
    assert landed.startswith(f"Landed 2 records of orders in {out}: 1 file, ")
    assert rejected.startswith("Rejected by the schema: 1.")
    assert reason.endswith("JSON document (1, such as offset 1 of orders-0: 'oops')")
    assert unknown == r"Not in the schema, and kept in unknown_fields: \x1b[2J (1)."
    assert re.fullmatch(r"(orders: \d of 2 offsets\n)+", first.err)
    assert table_in(out)["[red]é"].to_pylist() == ["x", None]

    # With nothing new it needs no Spark.
    without_java = environment | {"JAVA_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    second = kafkalite(*arguments, env=without_java | {"KAFKALITE_SERVERS": servers})
    assert (second.wait(), second.err) == (0, "")
    assert second.out == f"Nothing is new in orders: {out} is up to date.\n"

    with Producer(servers, transactional_id="slow") as slow, slow.transaction():
        slow.send("orders", b"{}").result()
        assert (held := kafkalite(*arguments, env=environment)).wait() == 0
        assert (as_json := kafkalite(*arguments, "--json", env=environment)).wait() == 0
    assert held.out.splitlines() == [
        "Nothing of orders can land yet.",
        "Held back by an open transaction, of slow: 1 offset of orders-0.",
    ]
    assert json.loads(as_json.out)["held_back"] == [
        {"topic": "orders", "partition": 0, "offsets": 1, "transactional_ids": ["slow"]}
    ]

    third = kafkalite("ingest", "orders", "--to", tmp_path / "new", "--servers", servers, env=without_java)
    assert third.wait() == 1
    assert re.search(r"bin/java: No such file(.*\n)+kafkalite: Spark did not start", third.err)

    assert up.end_with(signal.SIGTERM) == 0
    assert os.listdir(environment["TMPDIR"]) == []
    assert "No kafkalite up is running" in kafkalite(*arguments, env=environment).refusal()


@pytest.mark.timeout(360)
@pytest.mark.long
def test_the_manuals_flights_go_from_avro_to_a_delta_table_by_day(kafkalite, tmp_path, environment):
    csv.write_csv(flights()[:3000], tmp_path / "flights.csv")  # the first days
    up = kafkalite("up", "--brokers", 1, "--no-ui", *ON_FREE_PORTS, env=environment)
    up.await_text("Ready")

    assert check_sessions(MANUAL, environment, tmp_path) == 5

    days = sorted(path.name for path in (tmp_path / "lake" / "flights").glob("time_hour_date=*"))
    assert days == [f"time_hour_date=2013-01-0{day}" for day in range(1, 6)]
    assert up.end_with(signal.SIGINT) == 0


@pytest.mark.timeout(360)
def test_ctrl_c_ends_a_run_quietly_with_its_spark(
    kafkalite, shared_cluster, fresh_name, tmp_path, environment
):
    servers, out = shared_cluster.grpc_servers, tmp_path / "out"
    with Admin(servers) as admin, Producer(servers) as producer:
        admin.create_topic(fresh_name)
        producer.send(fresh_name, b"x")
    command = kafkalite("ingest", fresh_name, "--to", out, "--servers", servers, env=environment)
    command.await_text("0 of 1 offset")
    children = psutil.Process(command.process.pid).children(recursive=True)

    assert command.end_with(signal.SIGINT) == 130

    assert set(command.err.splitlines()) == {f"{fresh_name}: 0 of 1 offset"}
    assert eventually(lambda: have_ended(children))
    assert [path.name for path in out.rglob("*")] == ["_kafkalite", "lock"]


@pytest.mark.timeout(360)
@pytest.mark.long
def test_a_follower_ends_in_order_when_sigterm_goes_to_its_jvm_as_well(
    kafkalite, shared_cluster, produce, topic, tmp_path, environment
):
    produce("a\n")
    arguments = ["ingest", topic, "--to", tmp_path / "out", "--servers", shared_cluster.grpc_servers, "-f"]
    command = kafkalite(*arguments, env=environment)
    command.await_text("Landed 1 record")
    driver = psutil.Process(command.process.pid)
    [jvm] = driver.children()
    jvm.terminate()
    eventually(lambda: have_ended([jvm]), 60)

    assert command.end_with(signal.SIGTERM) == 0

    assert command.out.endswith(f"Stopped, after landing 1 record in {tmp_path / 'out'}.\n")
    assert re.fullmatch(r"(.*: \d of 1 offset\n)+", command.err)
    assert os.listdir(environment["TMPDIR"]) == []


def test_a_scheduler_gets_one_line_of_json_and_an_exit_code_however_a_run_ends(
    run, produce, topic, tmp_path, shared_admin, monkeypatch
):
    replace_spark(monkeypatch)
    out = tmp_path / "out"

    def ingest(*options):
        ended = run("ingest", "--to", out, "--json", *options)
        result = json.loads(ended.data)
        if ended.code:
            assert (result["status"], result["exit_code"]) == ("failed", ended.code)
            assert result["message"] in ended.refusal(ended.code)
        return ended.code, result.get("cause") or result

    produce("a\nb\nc\nd\n")
    code, result = ingest("--pattern", topic, "--start", json.dumps({topic: {0: 1}}), "--end", "-2")
    assert (code, result["status"], result["records"], result["offsets"]) == (0, "done", 1, {"0": 2})
    assert run("ingest", topic, "--to", out, "--start", "2h", "--end", "1h").out.splitlines() == [
        f"Nothing is new in {topic} before the end.",
        "--start was not used: the destination goes on from its checkpoint.",
        "Left for a later run by --end: 2 offsets.",
    ]

    for options in ([], [topic, "--pattern", "x"], ["--pattern", "("], [topic, "--end", "{"], ["--nonsense"]):
        assert ingest(*options) == (2, "usage")
    (table := tmp_path / "table.csv").write_text("id,status\n")
    for options in (["-f", "--interval", "soon"], ["--username", "shop"], ["--command-config", table]):
        assert ingest(topic, *options) == (2, "usage")
    assert ingest(topic, "-f", "--interval", "25h") == (1, "refused")
    assert ingest(topic, "--partition-by-date") == (1, "refused")
    with Target.parse(out).open():
        assert ingest(topic) == (4, "destination_busy")
    shared_admin.delete_records({(topic, 0): 3})
    assert ingest(topic) == (5, "data_loss")


def test_infer_proposes_a_schema_and_with_a_destination_lands_by_it(
    run, produce, topic, tmp_path, monkeypatch
):
    replace_spark(monkeypatch)
    produce('{"id":1}\n{"id":2,"paid":true}\n')

    assert run("ingest", topic, "--schema", "infer").out == "id BIGINT, paid BOOLEAN\n"
    assert run("ingest", topic, "--schema", "infer", "--end", 1, "--json").json["schema"] == "id BIGINT"
    assert "--to" in run("ingest", topic, "--schema", "infer", "--follow").refusal(2)
    landed = run("ingest", topic, "--schema", "infer", "--to", tmp_path / "out")
    assert landed.out.startswith("Schema: id BIGINT, paid BOOLEAN\nLanded 2 records")


def test_a_kafka_address_takes_its_credentials_from_options_or_from_a_clients_properties(
    run, tmp_path, monkeypatch
):
    replace_spark(monkeypatch)
    monkeypatch.chdir(tmp_path)
    with Cluster(1, security="SASL_SSL", users={"shop": "secret"}) as cluster:
        cluster.produce("orders", ["paid"])
        ca_file = cluster.access().environment["KAFKALITE_CA_FILE"]
        properties = [
            f"bootstrap.servers={cluster.bootstrap_servers}",
            "security.protocol=SASL_SSL ",
            "sasl.mechanism=SCRAM-SHA-512",
            'sasl.jaas.config=ScramLoginModule required \\\n  username="shop" password="secret";',
            f"ssl.truststore.location={ca_file}",
            "auto.offset.reset=latest",
        ]
        Path("client.properties").write_text("\n".join(properties), "utf-8-sig", newline="\r\n")
        Path("password").write_text("secret\n")
        options = ["--servers", cluster.bootstrap_servers, "--ca-file", ca_file, "--username", "shop"]
        options += ["--password-file", "password", "--sasl-mechanism", "scram-sha-256"]

        def ingest(to, *arguments):
            return run("ingest", "orders", "--to", to, "--json", *arguments)

        assert ingest("a", *options).json["records"] == 1
        assert ingest("b", "--command-config", "client.properties").json["records"] == 1
        assert "twice" in ingest("c", *options, "--command-config", "client.properties").refusal()
        Path("wrong").write_text("guess")
        assert "password" in ingest("c", *options, "--password-file", "wrong").refusal()


def test_a_terminal_gets_a_bar_in_which_a_name_stays_text(monkeypatch):
    screen, terminal = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w", encoding="utf-8") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with progress("[red]") as report:
            report(1000, 4000)
    shown = all_shown(screen)

    assert b"[red]: 1,000 of 4,000 offsets" in shown
    assert b"25%" in shown
