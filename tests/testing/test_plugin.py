"""The fixtures, as a project that has only installed the package finds them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]

SHARING = """
import socket, struct
import pytest
from confluent_kafka import Consumer, Producer
from kafkalite import Admin

pids, leaked = [], []

def test_makes_a_mess(kafkalite_cluster, kafkalite_topic):
    cluster, servers = kafkalite_cluster, {"bootstrap.servers": kafkalite_cluster.bootstrap_servers}
    pids.append(cluster.pids()[0])
    # Left open, a producer would create its topic again the next time that it asks for metadata.
    leaked.append(producer := Producer(servers | {"transactional.id": "open",
        "allow.auto.create.topics": False}))
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(kafkalite_topic, b"x")
    producer.flush()
    leaked.append(consumer := Consumer(servers | {"group.id": "g", "isolation.level": "read_uncommitted",
        "auto.offset.reset": "earliest", "enable.auto.commit": False, "heartbeat.interval.ms": 30000}))
    consumer.subscribe([kafkalite_topic])
    consumer.commit(consumer.poll(60), asynchronous=False)
    cluster.fail_requests("DeleteTopics", "POLICY_VIOLATION")
    cluster.broker(0).kill()
    cluster.broker(1).pause()
    cluster.isolate(2)

def test_finds_the_same_cluster_clean(kafkalite_cluster):
    cluster = kafkalite_cluster
    assert (cluster.pids()[0], len(cluster.pids()), cluster.faults) == (pids[0], 5, [])
    with Admin(cluster.grpc_servers) as admin:
        assert admin.list_topics() == admin.list_groups() == []
        assert admin.describe_transaction("open").state != "Ongoing"
    leaked[1].close()
    cluster.add_broker()

def test_gets_a_new_one_after_a_broker_was_added_and_fails(kafkalite_cluster):
    assert len(kafkalite_cluster.brokers) == 3
    kafkalite_cluster.create_topic("seen-in-the-log")
    kafkalite_cluster.hold_follower(0)
    with socket.create_connection(kafkalite_cluster.broker(1).kafka_address.split(":")) as client:
        client.sendall(struct.pack(">ihhih", 10, 78, 1, 1, -1))
        assert not client.recv(1)
    pytest.fail("on purpose")
"""

PARALLEL = """
import pytest

@pytest.mark.parametrize("number", range(4))
def test_has_a_cluster_to_itself(kafkalite_cluster_factory, number):
    cluster = kafkalite_cluster_factory(brokers=1)
    cluster.create_topic("the-same-name")
"""


UNDER_CHAOS = """
import pytest

def test_survives(kafkalite_session_cluster):
    kafkalite_session_cluster.produce("orders", range(5))

@pytest.fixture
def stormy(kafkalite_session_cluster):
    with kafkalite_session_cluster.chaos(seed=41, faults=["lose_replies"]):
        yield kafkalite_session_cluster

@pytest.mark.kafkalite_no_chaos
def test_is_left_alone_and_fails_under_chaos_of_its_own(stormy):
    assert len(stormy.records("orders")) == 5
    pytest.fail("on purpose")

def test_fails(kafkalite_cluster_factory):
    kafkalite_cluster_factory(brokers=1)
    pytest.fail("on purpose")
"""


def run_pytest(project, source, *options):
    (project / "test_it.py").write_text(source)
    (temporary := project / "tmp").mkdir()
    run = subprocess.run(
        [sys.executable, "-m", "pytest", f"--basetemp={project / 'base'}", *options],
        cwd=project,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        | {"TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
    )
    assert list(temporary.iterdir()) == []
    assert processes_under(temporary) == []
    return run.stdout


def processes_under(temporary):
    return [
        each
        for each in psutil.process_iter(["environ"])
        if (each.info["environ"] or {}).get("TMPDIR") == str(temporary)
    ]


def test_a_cluster_is_shared_healed_and_emptied_and_a_failure_shows_its_logs(tmp_path):
    output = run_pytest(tmp_path, SHARING)
    assert "1 failed, 2 passed" in output and "Failed: on purpose" in output, output
    assert len(re.findall("Log of broker", output)) == 3
    assert "Created seen-in-the-log" in output and "serves on" not in output
    assert "the hold on follower 0" in output
    assert re.search(r"Asked for, and not supported .*\n.*\(ShareFetch\) is not supported", output)


def test_a_suite_runs_under_chaos_and_a_failure_shows_the_seed_and_the_timeline(tmp_path):
    output = run_pytest(tmp_path, UNDER_CHAOS, "--kafkalite-chaos-seed=3")
    assert "2 failed, 1 passed" in output and output.count("Failed: on purpose") >= 2, output
    assert len(re.findall(r"Timeline of chaos -+\nChaos with seed=\d+:\n.* begins: ", output)) == 2, output
    assert "seed=41:" in output and "--kafkalite-chaos-seed=3" in output
    assert len(re.findall("Log of broker", output)) == 4


def test_each_xdist_worker_has_clusters_of_its_own(tmp_path):
    assert "4 passed" in run_pytest(tmp_path, PARALLEL, "-n2")


def test_a_suite_that_does_not_use_the_fixtures_loads_next_to_nothing(tmp_path):
    source = """
import sys
def test_it():
    ours = {name for name in sys.modules if name.startswith(("kafkalite", "grpc", "kazoo"))}
    assert ours == {"kafkalite", "kafkalite.testing", "kafkalite.testing.plugin"}
"""
    output = run_pytest(tmp_path, source)
    assert "1 passed" in output, output


def test_the_examples_that_use_the_fixtures_pass_in_an_empty_project(tmp_path):
    pages = "".join((ROOT / name).read_text() for name in ("README.md", "docs/testing.md"))
    examples = [
        code for code in re.findall(r"```python\n(.*?)```", pages, re.DOTALL) if "(kafkalite_" in code
    ]
    output = run_pytest(tmp_path, source := "\n".join(examples))
    assert f" {source.count('def test_')} passed in" in output, output
