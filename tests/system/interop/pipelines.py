"""What the tests of exactly-once pipelines share: workers to kill, and the audit afterwards."""

import contextlib
import signal
import subprocess
from pathlib import Path

from kafkalite import Consumer, ErrorCode, Fault, TopicPartition
from kafkalite.api.ids import TRANSACTIONS_TOPIC, coordinator_partition
from tests.support.consuming import poll_until
from tests.support.waiting import eventually

WORKERS = Path(__file__).parent / "workers"
CONFIG = {"group.min.session.timeout.ms": 1000, "auto.leader.rebalance.enable": False}


def transaction_home(transactional_id):
    return TopicPartition(TRANSACTIONS_TOPIC, coordinator_partition(transactional_id, 50))


class Workers(contextlib.AbstractContextManager):
    """Processes by name. Only the test may end one."""

    def __init__(self, commands):
        self._commands = commands
        self._running = {name: subprocess.Popen(command) for name, command in commands.items()}

    def __exit__(self, *_):
        for name in list(self._running):
            self.kill(name)

    def kill(self, name):
        with self._running.pop(name) as process:
            process.kill()

    def start(self, name):
        self._running[name] = subprocess.Popen(self._commands[name])

    @contextlib.contextmanager
    def paused(self):
        for process in self._running.values():
            process.send_signal(signal.SIGSTOP)
        yield
        for process in self._running.values():
            process.send_signal(signal.SIGCONT)

    def until(self, condition):
        def look():
            assert [each.poll() for each in self._running.values()] == [None] * len(self._running)
            return condition()

        return eventually(look, timeout=120)


def unending(coordinator):
    """While this fault lasts, the broker's open transactions stay open, and their producers keep asking."""
    return coordinator.inject(
        Fault("EndTransactionRequest", "fail", code=ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
    )


def restart(admin, broker):
    """Returns when it is in sync everywhere, and leads what it led."""
    broker.start()

    def is_in_sync():
        topics = map(admin.describe_topic, admin.list_topics(include_internal=True))
        return all(len(each.isr) == len(each.replicas) for topic in topics for each in topic.partitions)

    eventually(is_in_sync, timeout=60)
    admin.elect_leaders()


def read_when_stable(cluster, topic, isolation_level="read_committed"):
    """All its records, once the last stable offset of every partition has reached the high watermark."""
    with (
        Consumer(cluster.grpc_servers) as stable,
        Consumer(cluster.grpc_servers, isolation_level="read_uncommitted") as raw,
    ):
        partitions = stable.partitions_for(topic)
        eventually(lambda: stable.end_offsets(partitions) == raw.end_offsets(partitions))
        reader = stable if isolation_level == "read_committed" else raw
        reader.assign(partitions)
        return poll_until(lambda: not any(reader.lag().values()), reader)
