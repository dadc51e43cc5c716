"""Small writes that nothing batches, from one client and from 200."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from time import perf_counter

from benchmarks import confluent, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Clients, Tuning

CASES = (("1 client", 1, 1500, 1), ("200 clients", 200, 20, 1.5))  # with rounds and target


def write_rate(turn: Turn, clients: Clients, count: int, rounds: int) -> float:
    """In a round each client sends one record, and all wait. As many rounds again come first, uncounted."""
    values = workloads.synthetic(2 * rounds * count, 100)["value"].to_pylist()
    unsent = iter(values)
    with turn.cluster.topic() as topic, ExitStack() as stack:
        writers = [stack.enter_context(clients.writer(Tuning.LATENCY)) for _ in range(count)]
        for _ in range(2):
            began = perf_counter()
            for _ in range(rounds):
                for index, writer in enumerate(writers):
                    writer.send(topic, next(unsent), index % PARTITIONS)
                for writer in writers:
                    writer.flush()
        seconds = perf_counter() - began
        with turn.cluster.reader() as reader:
            reader.assign(topic, 0)
            received = workloads.read_table(reader, len(values))["value"].to_pylist()
    workloads.check(sorted(received) == sorted(values), "The records received are not those sent")
    return rounds * count / seconds


def measure(turn: Turn, stock: bool = False) -> Iterator[Figure]:
    turn.cluster.warm_up(turn.warm_up_seconds)
    clients = confluent.Clients(turn.cluster.stock_settings) if stock else turn.cluster
    for case, count, rounds, target in CASES:
        rate = write_rate(turn, clients, count, turn.scaled(rounds))
        yield Figure(case, rate, "writes/s", target, "stock client" if stock else "")


PARTS = [Part(measure), Part(partial(measure, stock=True), peer=None)]
