"""Joining, rebalancing and committing: confluent-kafka on both sides and protocols, and our native client."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from statistics import median
from threading import Event
from time import perf_counter

from benchmarks import confluent, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Member, Setup, Tuning, unique_name, wait_until

Join = Callable[[str, str], AbstractContextManager[Member]]

MEMBERS = 10
PARTITIONS = 20  # enough that every member owns some
POLL_SECONDS = 0.005


def first_record_ms(join: Join, topic: str) -> float:
    began = perf_counter()
    with join(unique_name(), topic) as member:
        wait_until(lambda: member.poll(1.0), "a first record", pause_seconds=0)
        return (perf_counter() - began) * 1000


def rebalance_ms(join: Join, topic: str) -> float:
    """From the start of a tenth member until each partition has one owner, and each member a partition."""
    group, done = unique_name(), Event()
    owned: list[list[int]] = [[] for _ in range(MEMBERS)]

    def take_part(index: int) -> None:
        with join(group, topic) as member:
            while not done.is_set():
                member.poll(POLL_SECONDS)
                owned[index] = member.owned()

    def is_settled() -> bool:
        for future in futures:
            if future.done():
                future.result()
        shares = owned[: len(futures)]
        return all(shares) and sorted(each for share in shares for each in share) == list(range(PARTITIONS))

    with ThreadPoolExecutor(MEMBERS) as pool:
        try:
            futures = [pool.submit(take_part, index) for index in range(MEMBERS - 1)]
            wait_until(is_settled, "nine members to settle")
            began = perf_counter()
            futures.append(pool.submit(take_part, MEMBERS - 1))
            wait_until(is_settled, "ten members to settle", pause_seconds=0.001)
            return (perf_counter() - began) * 1000
        finally:
            done.set()


def commit_rate(join: Join, topic: str, count: int) -> float:
    """Commits a second, each awaited, after as many again that are not counted."""
    with join(unique_name(), topic) as member:
        wait_until(lambda: member.poll(1.0), "a first record", pause_seconds=0)
        for offset in range(count):
            member.commit(offset)
        began = perf_counter()
        for offset in range(count + 1, 2 * count + 1):
            member.commit(offset)
        seconds = perf_counter() - began
        workloads.check(member.committed() == 2 * count, "The last commit is not the one stored")
    return count / seconds


def measure(turn: Turn, native: bool = False, protocol: str = "classic") -> Iterator[Figure]:
    cluster = turn.cluster
    cluster.warm_up(turn.warm_up_seconds)
    join: Join = (
        cluster.member if native else partial(confluent.member, cluster.bootstrap_servers, protocol=protocol)
    )
    variant = "native client" if native else "" if protocol == "classic" else "consumer protocol"
    figure = partial(Figure, target=2, variant=variant)
    with cluster.topic(PARTITIONS) as topic:
        with cluster.writer(Tuning.LATENCY) as writer:
            workloads.prime(writer, topic, PARTITIONS)
        # First, so that the offsets topic exists and the coordinator is warm before a join is timed.
        yield figure("commits", commit_rate(join, topic, turn.scaled(600)), "commits/s")
        joins = [first_record_ms(join, topic) for _ in range(turn.scaled(7))]
        yield figure("first join to first record", median(joins), "ms")
        rebalances = [rebalance_ms(join, topic) for _ in range(turn.scaled(3))]
        yield figure("rebalance of 10 members", median(rebalances), "ms")


PARTS = [
    Part(partial(measure, native=True), peer=None),
    Part(measure),
    Part(partial(measure, protocol="consumer"), Setup.QUICK_HEARTBEATS, Setup.QUICK_HEARTBEATS),
]
