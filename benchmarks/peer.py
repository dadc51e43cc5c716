"""The peer's side: Apache Kafka, driven by confluent-kafka."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaError, KafkaException, libversion
from confluent_kafka.cimpl import NewTopic

from benchmarks import confluent, workloads
from benchmarks.confluent import CONSUMER_PROTOCOL_BROKER
from benchmarks.sides import (
    BROKERS,
    WAIT_SECONDS,
    Deployment,
    Member,
    Placement,
    Reader,
    Setup,
    Tuning,
    Writer,
    wait_until,
)
from kafkalite.cluster.security import Secrets
from tests.apache import KAFKA_VERSION, ApacheKafka
from tests.apache.cluster import JVM_FLAGS

CONFIG = {
    "group.initial.rebalance.delay.ms": "0",
    "auto.create.topics.enable": "false",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    "replica.socket.receive.buffer.bytes": "-1",
    # A deleted topic's dirty pages would otherwise be written back during later cases.
    "log.segment.delete.delay.ms": "500",
    "log.initial.task.delay.ms": "500",
}
SETUP_CONFIG = {
    Setup.QUICK_HEARTBEATS: CONSUMER_PROTOCOL_BROKER,
    Setup.EAGER_CLEANER: {"log.cleaner.backoff.ms": "100"},
    # The cleaner's map alone takes 128 MB by default.
    Setup.SMALL_HEAP: {"log.cleaner.dedupe.buffer.size": str(2 << 20)},
    Setup.SHORT_TIMEOUTS: {
        "broker.heartbeat.interval.ms": "200",
        "broker.session.timeout.ms": "1000",
        "controller.quorum.fetch.timeout.ms": "800",
        "controller.quorum.election.timeout.ms": "300",
        "controller.quorum.election.backoff.max.ms": "300",
        "replica.fetch.backoff.ms": "50",
    },
}
METADATA_SECONDS = 10
SMALL_HEAP = "64M"  # with 32M a node runs out of memory as it starts, and with 48M it may stall under load


class Peer(Deployment):
    side = "peer"

    def __init__(self, kafka: ApacheKafka, settings: dict[str, object]) -> None:
        self._kafka = kafka
        self._is_warm = False
        self.settings = settings
        self.stock_settings = kafka.client_settings

    def log_dir(self, broker: int) -> Path:
        return self._kafka.log_dir(broker)

    def pids(self) -> list[int]:
        return self._kafka.pids()

    def controller(self) -> int:
        return self._kafka.controller()

    def kill(self, broker: int) -> None:
        self._kafka.kill(broker)

    def start(self, broker: int) -> None:
        self._kafka.start(broker)

    def create_topic(self, name: str, partitions: int, config: dict[str, str]) -> None:
        topic = NewTopic(name, partitions, BROKERS, config=config)
        self._kafka.admin.create_topics([topic])[name].result(WAIT_SECONDS)
        wait_until(lambda: len(self.placements(name)) == partitions, f"{name} to appear")

    def delete_topic(self, name: str) -> None:
        self._kafka.admin.delete_topics([name])[name].result(WAIT_SECONDS)

    def placements(self, topic: str) -> list[Placement]:
        """Empty if the client has asked a broker that has just been killed."""
        try:
            partitions = self._kafka.admin.list_topics(timeout=METADATA_SECONDS).topics.get(topic)
        except KafkaException as error:
            if error.args[0].code() not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
                raise
            return []
        found = sorted(partitions.partitions.items()) if partitions else []
        return [Placement(each.leader if each.leader >= 0 else None, len(each.isrs)) for _, each in found]

    def writer(self, tuning: Tuning, compression: str = "none") -> AbstractContextManager[Writer]:
        return confluent.Clients(self.stock_settings).writer(tuning, compression)

    def reader(self) -> AbstractContextManager[Reader]:
        return confluent.Clients(self.stock_settings).reader()

    def member(self, group: str, topic: str) -> AbstractContextManager[Member]:
        return confluent.member(self.bootstrap_servers, group, topic)

    def warm_up(self, seconds: float) -> None:
        """The JIT compiles by call count, so first send many small requests, plain and compressed."""
        if not self._is_warm:
            self._is_warm = True
            for codec in ("none", "lz4"):
                self._exercise(codec, until=time.monotonic() + seconds / 2)
        # The compiler's backlog would compete with the next case for the cores.
        deadline = time.monotonic() + seconds / 5
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(0.25)
            if self.cpu_seconds() - before < 0.1:
                break

    def _exercise(self, codec: str, until: float) -> None:
        pairs = workloads.to_pairs(workloads.synthetic(100, 100))
        settings = {**self.stock_settings, "linger.ms": 1, "compression.type": codec}
        writer = confluent.ConfluentWriter(settings)
        with self.topic() as topic, closing(writer), self.reader() as reader:
            reader.assign(topic, 0)
            while time.monotonic() < until:
                writer.send_pairs(topic, pairs)
                writer.flush()
                workloads.read_pairs(reader, len(pairs))


@contextmanager
def deploy(setup: Setup) -> Iterator[Peer]:
    config = CONFIG | SETUP_CONFIG.get(setup, {})
    heap = SMALL_HEAP if setup is Setup.SMALL_HEAP else "1G"
    settings: dict[str, object] = {
        "kafka": KAFKA_VERSION,
        "heap": heap,
        "jvm": JVM_FLAGS,
        "broker": config,
        "librdkafka": libversion()[0],
        "client": confluent.SETTINGS,
    }
    with TemporaryDirectory() as folder:
        tls, client = tls_settings(Path(folder)) if setup is Setup.TLS else ({}, {})
        with ApacheKafka(BROKERS, config | tls, heap, client) as kafka:
            yield Peer(kafka, settings)


def tls_settings(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """For brokers and for clients: TLS to clients and between brokers, with the certificates that we use."""
    secrets = Secrets(folder, "SSL", None, {})
    return {name: text for name, text in secrets.properties.items() if name.startswith("ssl.")} | {
        "ssl.keystore.type": "PEM",
        "ssl.truststore.type": "PEM",
        "listener.security.protocol.map": "CLIENT:SSL,CONTROLLER:PLAINTEXT",
    }, secrets.access("", "", user=None, mechanism=None, token_lifetime_s=0).confluent
