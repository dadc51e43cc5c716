import contextlib
import itertools
import os
import socket

import pytest

from kafkalite import Admin, Consumer
from tests.cli.commands import Command, run_here
from tests.support.ports import reserve_port


@pytest.fixture
def environment(tmp_path):
    """In which only this test's `kafkalite up` can be found."""
    (scratch := tmp_path / "scratch").mkdir()
    return {k: v for k, v in os.environ.items() if k != "KAFKALITE_SERVERS"} | {"TMPDIR": str(scratch)}


@pytest.fixture
def run(shared_cluster, monkeypatch, capfdbinary):
    """Runs a command against the shared cluster in this process, which spares it a start-up."""
    monkeypatch.setenv("KAFKALITE_SERVERS", shared_cluster.grpc_servers)
    return lambda *arguments: run_here(arguments, capfdbinary)


@pytest.fixture
def shared_admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


@pytest.fixture
def kafkalite(tmp_path):
    """Starts commands that end with the test."""
    started = []
    numbers = itertools.count()

    def start(*arguments, **options):
        started.append(Command(arguments, tmp_path / f"command-{next(numbers)}", **options))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.wait()
        print(command.out, command.err)


@pytest.fixture
def free_port():
    with contextlib.ExitStack() as stack:
        yield lambda: reserve_port(stack)


@pytest.fixture
def used_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def topic(shared_admin, fresh_name):
    shared_admin.create_topic(fresh_name, 1)
    return fresh_name


@pytest.fixture
def produce(run, topic, tmp_path):
    def send(content, *options):
        (path := tmp_path / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        return run("produce", topic, path, *options)

    return send


@pytest.fixture
def stored(shared_cluster, topic):
    def read():
        with Consumer(shared_cluster.grpc_servers) as consumer:
            consumer.assign(consumer.partitions_for(topic))
            count, records = sum(consumer.end_offsets().values()), []
            while len(records) < count:
                records += consumer.poll()
        return records

    return read
