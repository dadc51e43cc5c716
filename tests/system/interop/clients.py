"""The clients under test. Each has a driver with the same calls, which all take keyword arguments.

- `open_producer(servers, codec, durable)`. `durable` asks for what the client needs to outlast a leader.
- `send(topic, partition, pairs, headers)` waits until every pair is acknowledged, and gives the last offset.
- `open_consumer(servers, group, topic)`, `commit()`, and `poll()`, which gives rows of partition, offset,
  key, value and headers. A driver that can join a mixed group also takes `assignor` or `protocol`, and has
  `assignment()`.
- A driver in test_client_transactions.py takes a `transactional_id` for its producer, and has
  `begin_transaction()` and `end_transaction(commit)`.
- `open_admin(servers)`, and the calls in test_client_admin.py.
- `close_producer()`, `close_consumer()` and `close_admin()`.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.apache import KAFKA_VERSION, LOGGING
from tests.support.waiting import eventually
from tests.system.interop.drivers.aio_kafka import AioKafka
from tests.system.interop.drivers.confluent import Confluent
from tests.system.interop.drivers.kafka_python import KafkaPython
from tests.system.interop.drivers.kcat import Kcat
from tests.system.interop.drivers.process import DriverProcess
from tests.system.interop.toolchains import go_module, java_source, node_script

DRIVERS = Path(__file__).parent / "drivers"
GSON = "com.google.code.gson:gson:2.11.0"
NEWEST_JAVA = f"java-{KAFKA_VERSION}"


@dataclass(frozen=True)
class Client:
    start: Callable[[], object]
    codecs: tuple[str, ...] = ("none", "gzip", "snappy", "lz4", "zstd")
    is_idempotent: bool = True  # when it is asked to be durable


def java(version):
    jars = f"org.apache.kafka:kafka-clients:{version}", LOGGING, GSON
    return Client(lambda: DriverProcess(java_source(DRIVERS / "JavaClient.java", *jars)))


CLIENTS = {
    "confluent-kafka": Client(Confluent),
    "kafka-python": Client(KafkaPython),
    "aiokafka": Client(AioKafka),
    "kcat": Client(Kcat),
    "java-3.9.2": java("3.9.2"),
    NEWEST_JAVA: java(KAFKA_VERSION),
    "sarama": Client(lambda: DriverProcess(go_module(DRIVERS / "sarama")), is_idempotent=False),
    "kafkajs": Client(
        lambda: DriverProcess(node_script(DRIVERS / "kafka_js.cjs", "kafkajs@2.2.4")),
        codecs=("none", "gzip"),
        is_idempotent=False,
    ),
    "platformatic": Client(
        lambda: DriverProcess(
            node_script(DRIVERS / "platformatic.cjs", "@platformatic/kafka@2.15.0", since=(22, 22))
        )
    ),
}


@contextlib.contextmanager
def opened(driver, role, cluster, **arguments):
    """The driver's producer, consumer or admin, for the length of a block."""
    getattr(driver, f"open_{role}")(servers=cluster.bootstrap_servers, **arguments)
    try:
        yield
    finally:
        getattr(driver, f"close_{role}")()


def read(driver, count):
    """At least this many rows, by partition and then in the order they came."""
    rows = []
    eventually(lambda: rows.extend(driver.poll()) or len(rows) >= count, timeout=60)
    return sorted(rows, key=lambda row: row[0])
