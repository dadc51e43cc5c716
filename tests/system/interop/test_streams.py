"""Kafka Streams with exactly_once_v2, a repartition topic and a RocksDB store."""

import random
from collections import Counter, defaultdict

import pytest

from kafkalite import Admin, Consumer, Fault, Producer
from tests.apache import KAFKA_VERSION, LOGGING
from tests.system.interop.pipelines import (
    CONFIG,
    WORKERS,
    Workers,
    read_when_stable,
    restart,
    transaction_home,
    unending,
)
from tests.system.interop.toolchains import java_source

pytestmark = pytest.mark.timeout(600)

WORDS = [b"word-%d" % number for number in range(30)]
REPARTITION, CHANGELOG = "words-totals-repartition", "words-totals-changelog"


class Counts:
    """Each word's counts must run 1, 2, 3... up to the number of times that it was written."""

    def __init__(self, producer, consumer):
        self.written, self.read = Counter(), defaultdict(list)
        self._producer, self._consumer, self._random = producer, consumer, random.Random(0)
        consumer.assign(consumer.partitions_for("counts"))

    def write_lines(self):
        for number in range(100):
            words = self._random.choices(WORDS, k=5)
            self._producer.send("lines", b" ".join(words), partition=number % 3)
            self.written.update(words)
        self._producer.flush()

    def write_repartitioned(self):
        for word in WORDS:
            self._producer.send(REPARTITION, word, key=word)
        self.written.update(WORDS)
        self._producer.flush()

    def are_complete(self):
        for record in self._consumer.poll(0.05):
            self.read[record.key].append(int(record.value))
            assert self.read[record.key][-1] == len(self.read[record.key]) <= self.written[record.key]
        return {word: len(counts) for word, counts in self.read.items()} == self.written


def test_counts_stay_exact_across_a_brokers_death_and_the_applications_own(start_cluster, tmp_path):
    jars = f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}", LOGGING
    java, *arguments = java_source(WORKERS / "WordCount.java", *jars)
    cluster = start_cluster(config=CONFIG)
    # RocksDB unpacks its library there, and a JVM that is killed leaves it behind.
    command = [
        java,
        f"-Djava.io.tmpdir={tmp_path}",
        *arguments,
        cluster.bootstrap_servers,
        tmp_path / "state",
    ]
    with (
        Admin(cluster.grpc_servers) as admin,
        Producer(cluster.grpc_servers) as producer,
        Consumer(cluster.grpc_servers) as consumer,
    ):
        for topic in ("lines", "counts"):
            admin.create_topic(topic, partitions=3)
        counts = Counts(producer, consumer)
        counts.write_lines()
        with Workers({"words": command}) as application:
            application.until(counts.are_complete)
            [name] = [each.transactional_id for each in admin.list_transactions()]

            def coordinator():
                return cluster.broker(cluster.leader(*transaction_home(name)))

            victim = coordinator()
            held = victim.inject(Fault("EndTransactionRequest.reply"))
            counts.write_lines()
            application.until(lambda: held.fired)
            victim.kill()
            assert coordinator() is not victim
            application.until(counts.are_complete)
            restart(admin, victim)

            def dies_with_uncommitted_counts():
                """Words that skip the first stage are counted at once, unless a transaction is ending."""
                with unending(coordinator()) as refusals:
                    counts.write_repartitioned()
                    application.until(lambda: refusals.fired)
                    if CHANGELOG not in dict(admin.describe_transaction(name).partitions):
                        return False
                    application.kill("words")
                    assert admin.describe_transaction(name).state == "Ongoing"
                    return True

            application.until(dies_with_uncommitted_counts)
            counts.write_lines()
            application.start("words")
            application.until(counts.are_complete)

            total = counts.written.total()
            assert len(read_when_stable(cluster, "counts")) == total
            assert len(read_when_stable(cluster, "counts", "read_uncommitted")) > total
            changelog = read_when_stable(cluster, CHANGELOG)
            assert {each.key: int.from_bytes(each.value[-8:]) for each in changelog} == counts.written
            read_when_stable(cluster, REPARTITION)
