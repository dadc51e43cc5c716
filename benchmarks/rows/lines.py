"""A million lines through `kafkalite produce` and `consume`, beside kcat on Apache Kafka.

Each figure is a whole process, from its start to its exit.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.ours import Ours
from benchmarks.report import Figure
from benchmarks.sides import WAIT_SECONDS, Deployment, Tuning

LINES = 1_000_000
VALUE_BYTES = 100
# As safe as our defaults. Left alone, kcat also waits half a second to learn that it is at the end, and
# a second whenever its queue is full.
KCAT_PRODUCER = (
    "acks=all",
    "enable.idempotence=true",
    "linger.ms=10",
    "queue.buffering.max.messages=2000000",
)
KCAT_CONSUMER = ("fetch.wait.max.ms=10", "queued.min.messages=2000000", "queued.max.messages.kbytes=1000000")


def make_lines(count: int, *, keyed: bool) -> list[bytes]:
    seeded = random.Random(count)
    values = (seeded.randbytes(VALUE_BYTES // 2).hex().encode() for _ in range(count))
    return [
        b"key-%d\t%s" % (seeded.randrange(workloads.KEY_COUNT), each) if keyed else each for each in values
    ]


def commands(cluster: Deployment, topic: str, *, keyed: bool) -> tuple[list[str], list[str]]:
    """To produce from standard input, and to consume to standard output."""
    keys = ["-K", "\t"] if keyed else []
    first = str(workloads.FIRST_OFFSET)
    if isinstance(cluster, Ours):
        ours, shared = [sys.executable, "-m", "kafkalite"], [topic, "--servers", cluster.grpc_servers, *keys]
        return [*ours, "produce", *shared], [*ours, "consume", *shared, "--from", first]
    kcat = ["kcat", "-q", "-b", cluster.bootstrap_servers, "-t", topic, *keys]
    return [*kcat, "-P", *settings(KCAT_PRODUCER)], [*kcat, "-C", "-e", "-o", first, *settings(KCAT_CONSUMER)]


def settings(properties: Sequence[str]) -> list[str]:
    return [word for each in properties for word in ("-X", each)]


def seconds_for(command: list[str], source: Path, sink: Path) -> float:
    with source.open("rb") as stdin, sink.open("wb") as stdout:
        started = time.perf_counter()
        # Waiting on a pipe is exact, where a wait with a timeout alone would poll.
        run = subprocess.run(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, timeout=WAIT_SECONDS
        )
        elapsed = time.perf_counter() - started
    workloads.check(run.returncode == 0, f"{command} failed: {run.stderr.decode()}")
    return elapsed


def measure(turn: Turn) -> Iterator[Figure]:
    cluster, count = turn.cluster, turn.scaled(LINES)
    cluster.warm_up(turn.warm_up_seconds)
    figure = partial(Figure, unit="lines/s", target=2, settings={"kcat": KCAT_PRODUCER + KCAT_CONSUMER})
    for name, keyed in (("plain", False), ("keyed", True)):
        lines = make_lines(count, keyed=keyed)
        with cluster.topic() as topic, tempfile.TemporaryDirectory() as folder:
            sent, received = Path(folder, "sent"), Path(folder, "received")
            sent.write_bytes(b"\n".join(lines) + b"\n")
            with cluster.writer(Tuning.LATENCY) as writer:
                workloads.prime(writer, topic)
            workloads.warm_page_cache(count * VALUE_BYTES)
            produce, consume = commands(cluster, topic, keyed=keyed)
            produce_s = seconds_for(produce, sent, received)
            consume_s = seconds_for(consume, sent, received)
            same = sorted(received.read_bytes().splitlines()) == sorted(lines)
            workloads.check(same, "The lines received are not those sent")
        yield figure(f"produce, {name}", count / produce_s)
        yield figure(f"consume, {name}", count / consume_s)


PARTS = [Part(measure)]
