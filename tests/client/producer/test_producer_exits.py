"""A producer that ends with its process."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.consuming import Topic
from tests.support.producing import numbered, values


def run(topic, way):
    command = [sys.executable, Path(__file__).with_name("ending.py"), topic.servers, topic.name, *way.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=50)


STATUS_OF_WAY = {
    "send_and_raise": 1,
    "send_from_a_daemon_thread": 0,
    "closing_in_a_daemon_thread": 0,
    "exit_handler": 0,
    "raw_fork": 0,
    "process fork": 0,
    "process forkserver": 0,
    "process spawn": 0,
    "process fork send_and_raise": 1,
    "process fork send_from_asyncio": 0,
    "process fork send_after_the_main_thread": 0,
    "pool fork": 0,
    "pool spawn": 0,
    "executor fork": 0,
    "signalled SIGTERM": -signal.SIGTERM,
    "signalled SIGHUP send_from_a_daemon_thread": -signal.SIGHUP,
    "signalled SIGTERM send_from_asyncio": -signal.SIGTERM,
    "own_handler": 7,
    "terminating_its_children": 0,
}


@pytest.mark.parametrize(("way", "status"), STATUS_OF_WAY.items())
def test_it_is_flushed_and_the_process_ends_as_it_would_have(shared_cluster, fresh_name, way, status):
    ended = run(Topic(shared_cluster, fresh_name), way)

    assert ended.returncode == status, ended.stderr
    assert "ZeroDivisionError" in ended.stderr if status == 1 else not ended.stderr
    assert values(shared_cluster, fresh_name) == numbered(3)


def test_every_send_that_returned_before_a_signal_ended_the_process_is_stored(shared_cluster, fresh_name):
    ended = run(Topic(shared_cluster, fresh_name), "signalled_while_sending")

    assert (ended.returncode, ended.stderr) == (-signal.SIGTERM, "")
    assert values(shared_cluster, fresh_name) == numbered(len(ended.stdout))


@pytest.mark.parametrize("way", ["send", "process fork", "pool fork"])
def test_what_it_could_not_deliver_is_counted_on_stderr(shared_cluster, fresh_name, way):
    ended = run(Topic(shared_cluster, fresh_name, config={"cleanup.policy": "compact"}), way)

    assert ended.stderr.count("3 records were not delivered") == 1
    assert "has no key" in ended.stderr
    assert ended.returncode == (0 if way == "pool fork" else 120)  # a pool ignores its workers' statuses


def test_a_loss_fails_the_process_only_after_its_handlers_and_files_are_done(shared_cluster, fresh_name):
    ended = run(
        Topic(shared_cluster, fresh_name, config={"cleanup.policy": "compact"}), "with_unfinished_output"
    )

    assert (ended.returncode, sorted(ended.stdout.split())) == (120, ["buffered", "handled"])
    assert len(ended.stderr.splitlines()) == 1


def test_a_signal_ends_the_process_though_its_records_cannot_be_delivered(shared_cluster, fresh_name):
    topic = Topic(shared_cluster, fresh_name, replication_factor=1, config={"min.insync.replicas": 2})
    ended = run(topic, "signalled SIGTERM")

    assert ended.returncode == -signal.SIGTERM
    assert "3 records were not delivered" in ended.stderr
