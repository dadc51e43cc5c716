"""From kill -9 to the next acknowledged write: the worst of ten kills, shared out among the runs."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import BROKERS, PARTITIONS, Deployment, Setup, Tuning, wait_until

KILLS = 10
ROLES = ("leader", "follower", "controller")


def balanced_topic(cluster: Deployment) -> str:
    """A new topic on which every broker leads. One made while a broker is still rejoining leaves it out."""
    topics = []

    def try_another() -> bool:
        topics.append(cluster.new_topic())
        return {each.leader for each in cluster.placements(topics[-1])} == set(range(BROKERS))

    wait_until(try_another, "every broker to lead", pause_seconds=0.5)
    cluster.await_isr(topics[-1], BROKERS)
    return topics[-1]


def choose(cluster: Deployment, topic: str, role: str) -> tuple[int, int]:
    """The broker to kill and the partition to write to. A controller leads that partition as well."""
    victim = cluster.controller() if role == "controller" else cluster.bystander()
    leads = [placement.leader == victim for placement in cluster.placements(topic)]
    return victim, leads.index(role != "follower")


def outage_ms(cluster: Deployment, topic: str, victim: int, partition: int) -> float:
    with cluster.writer(Tuning.FAILOVER) as writer:
        workloads.prime(writer, topic)
        began = perf_counter()
        cluster.kill(victim)
        writer.send(topic, b"after", partition)
        writer.flush()
        return (perf_counter() - began) * 1000


def check_nothing_lost(cluster: Deployment, topic: str) -> None:
    with cluster.reader() as reader:
        reader.assign(topic, 0)
        values = workloads.read_table(reader, PARTITIONS + 1)["value"].to_pylist()
    workloads.check(sorted(values) == [b"after"] + [b"primer"] * PARTITIONS, f"Read back {values}")


def measure(turn: Turn, variant: str = "", target: float = 60) -> Iterator[Figure]:
    cluster = turn.cluster
    total = max(len(ROLES), turn.runs, turn.scaled(KILLS))
    kills = range(total * turn.run // turn.runs, total * (turn.run + 1) // turn.runs)
    for kill in kills:
        role = ROLES[kill % len(ROLES)]
        topic = balanced_topic(cluster)
        victim, partition = choose(cluster, topic, role)
        outage = outage_ms(cluster, topic, victim, partition)
        check_nothing_lost(cluster, topic)
        for case in ("worst of all", f"{role} killed"):
            yield Figure(case, outage, "ms", target, variant, worst=True)
        if kill != kills[-1]:
            cluster.start(victim)
            cluster.await_isr(topic, BROKERS)


PARTS = [
    Part(measure),
    Part(partial(measure, variant="Kafka tuned", target=10), ours=None, peer=Setup.SHORT_TIMEOUTS),
]
