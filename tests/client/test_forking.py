"""Clients in a forked child. Each parent is a process of its own, since this one has used gRPC."""

import subprocess
import sys

import pytest

from tests.support.consuming import Topic
from tests.support.producing import values

PRELUDE = """
import os, signal, sys
from kafkalite import Admin, Consumer, InvalidRequestError, Producer
servers, topic = sys.argv[1:]

def in_a_child(*calls):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(30)
    for call in calls:
        try:
            print(call(), flush=True)
        except InvalidRequestError as error:
            print(error, flush=True)
    os._exit(0)
"""


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name)


def lines_from(script, topic):
    command = [sys.executable, "-c", PRELUDE + script, topic.servers, topic.name]
    return subprocess.check_output(command, text=True).splitlines()


def test_the_child_of_a_connected_parent_is_refused_at_once_and_the_parent_goes_on(shared_cluster, topic):
    script = """
with Producer(servers, linger_ms=60_000) as producer, Consumer(servers) as consumer:
    producer.send(topic, b"before")
    consumer.assign([(topic, 0)])
    send = lambda: producer.send(topic, b"child")
    in_a_child(send, producer.flush, consumer.poll, producer.close, lambda: Admin(servers))
    producer.send(topic, b"after")
"""
    *inherited, closed, new = lines_from(script, topic)

    assert inherited == [
        f"This {kind} belongs to the process that this one was forked from"
        for kind in ("Producer", "Producer", "Consumer")
    ]
    assert closed == "None"
    assert "forked after a client of its parent connected" in new
    assert values(shared_cluster, topic.name) == [b"before", b"after"]


def test_a_child_has_clients_of_its_own_only_if_it_was_forked_before_its_parent_connected(topic):
    script = """
send = lambda: Producer(servers).send(topic, b"").result().offset
with Admin(servers) as admin:
    in_a_child(send)
    admin.list_topics()
in_a_child(send)
"""
    early, late = lines_from(script, topic)

    assert early == "0"
    assert "forked after a client of its parent connected" in late
