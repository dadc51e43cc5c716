"""A well-behaved client in a process of its own, which times small writes while a trial runs."""

import contextlib
import json
import select
import statistics
import subprocess
import sys
import time

from tests.listeners.kafka.client import Client, batch

_PACE_S = 0.01


class Bystander:
    """`waits_ms` has how long each write took, once the `with` block has ended."""

    def __init__(self, broker, topic):
        self._command = [sys.executable, "-m", __name__, broker.kafka_address, topic]

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout.readline()
        return self

    def __exit__(self, *_):
        self.waits_ms = json.loads(self._process.communicate(timeout=60)[0])

    @property
    def p99_ms(self):
        return statistics.quantiles(self.waits_ms * 2, n=100, method="inclusive")[-1]


def _write_until_input_closes(address, topic):
    waits_ms, records = [], batch(b"small")
    with contextlib.closing(Client(address, "bystander")) as client:
        client.produce(topic, records, acks=1)
        print("ready", flush=True)
        while not waits_ms or not select.select([sys.stdin], [], [], _PACE_S)[0]:
            start_s = time.monotonic()
            assert not client.produce(topic, records, acks=1).error_code
            waits_ms.append(1000 * (time.monotonic() - start_s))
    print(json.dumps(waits_ms))


if __name__ == "__main__":
    _write_until_input_closes(*sys.argv[1:])
