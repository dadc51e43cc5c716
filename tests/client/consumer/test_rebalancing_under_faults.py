"""Members join, leave and are killed while brokers are killed too."""

import json
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from kafkalite import Consumer, Producer
from kafkalite.api.ids import OFFSETS_TOPIC, coordinator_partition
from tests.support.waiting import eventually

OFFSETS_PARTITION = (OFFSETS_TOPIC, coordinator_partition("g", 50))


class Members:
    def __init__(self, servers, assignor, directory):
        self.command = [sys.executable, Path(__file__).with_name("group_member.py"), servers, assignor]
        self.directory = directory
        self.processes = []

    def start(self):
        notes = self.directory / f"{len(self.processes)}.notes"
        self.processes.append(subprocess.Popen([*self.command, notes]))
        return self.processes[-1]

    def notes(self, kind):
        lines = [
            line for path in self.directory.glob("*.notes") for line in path.read_text().split("\n")[:-1]
        ]
        return [note for note in map(json.loads, lines) if kind in note]

    def processed(self):
        return {value for note in self.notes("processed") for value in note["processed"]}


@pytest.fixture(params=["range", "cooperative-sticky"])
def members(cluster, request, tmp_path):
    members = Members(cluster.grpc_servers, request.param, tmp_path)
    yield members
    for process in members.processes:
        process.kill()
        process.wait()


@pytest.fixture
def traffic(cluster, admin):
    """Sends 0, 1, 2... Gives the values acknowledged so far, and a function that stops it."""
    admin.create_topic("orders", partitions=6)
    acknowledged, stopping = [], threading.Event()

    def send():
        with Producer(cluster.grpc_servers) as producer:
            while not stopping.wait(0.02):
                values = range(len(acknowledged), len(acknowledged) + 12)
                for value in values:
                    producer.send("orders", str(value).encode(), partition=value % 6)
                producer.flush()
                acknowledged.extend(values)

    def stop():
        stopping.set()
        sender.join()

    sender = threading.Thread(target=send)
    sender.start()
    yield acknowledged, stop
    stop()


def commit_history(servers):
    """Every commit that was ever stored, as (partition, offset), from the offsets topic itself."""
    with Consumer(servers) as consumer:
        consumer.assign([OFFSETS_PARTITION])
        consumer.seek(OFFSETS_PARTITION, 0, end_offset=consumer.end_offsets()[OFFSETS_PARTITION])
        commits = [record for record in consumer if record.key.startswith(b"\0\1")]
    return [(int.from_bytes(commit.key[-4:]), int.from_bytes(commit.value[2:10])) for commit in commits]


def test_every_record_is_processed_with_one_owner_at_a_time_and_commits_never_go_back(
    cluster, admin, members, traffic
):
    acknowledged, stop_traffic = traffic

    def await_group_of(size):
        def is_whole():
            group = admin.describe_group("g")
            shared = sum(len(member.partitions) for member in group.members)
            return (group.state, len(group.members), shared) == ("Stable", size, 6)

        eventually(lambda: "g" in admin.list_groups() and is_whole())
        wanted = set(range(len(acknowledged) + 12))
        eventually(lambda: wanted <= members.processed())

    def kill_while(victim, *changes):
        for change in changes:
            change()
        cluster.broker(victim).kill()
        return cluster.broker(victim)

    def restart(broker):
        broker.start()
        topics = ("orders", OFFSETS_TOPIC)
        eventually(lambda: all(len(p.isr) == 3 for t in topics for p in admin.describe_topic(t).partitions))

    first, second = members.start(), members.start()
    await_group_of(2)
    for find_victim, changes, size in [
        (lambda: cluster.leader(*OFFSETS_PARTITION), [members.start], 3),
        (cluster.controller, [first.kill, members.start], 3),
        (lambda: cluster.leader(*OFFSETS_PARTITION), [second.terminate], 2),
    ]:
        broker = kill_while(find_victim(), *changes)
        await_group_of(size)
        restart(broker)
    stop_traffic()

    eventually(lambda: members.processed() == set(acknowledged))
    eventually(lambda: sum(admin.group_offsets("g").values()) == len(acknowledged))
    assert (first.wait(30), second.wait(30)) == (-9, 0)
    assert [process.poll() for process in members.processes[2:]] == [None, None]
    owners = Counter(
        (n["generation"], p) for n in members.notes("owns") if n["generation"] for p in n["owns"]
    )
    assert set(owners.values()) == {1}
    history = commit_history(cluster.grpc_servers)
    for partition in range(6):
        committed = [offset for number, offset in history if number == partition]
        assert committed == sorted(committed)
        assert committed[-1] == len(acknowledged) // 6
