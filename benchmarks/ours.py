"""Our side: a kafkalite cluster, driven by the native client."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from benchmarks.confluent import CONSUMER_PROTOCOL_BROKER
from benchmarks.sides import BROKERS, PARTITIONS, Deployment, Pair, Placement, Setup, Tuning, unique_name
from kafkalite import Acl, Admin, Cluster, Consumer, Producer
from kafkalite.api.acls import CreateAclsRequest
from kafkalite.api.quotas import DEFAULT, LIMITS
from kafkalite.api.request import ANONYMOUS
from tests.support.guarded import AUTHORIZER

SETUP_CONFIG = {
    Setup.EAGER_CLEANER: {"log.cleaner.backoff.ms": "100"},
    Setup.QUICK_HEARTBEATS: CONSUMER_PROTOCOL_BROKER,
    Setup.GUARDED: AUTHORIZER,
}


class NativeWriter:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def send(self, topic: str, value: bytes, partition: int) -> None:
        self._producer.send(topic, value, partition=partition)

    def send_pairs(self, topic: str, pairs: Sequence[Pair]) -> None:
        send = self._producer.send
        for key, value in pairs:
            send(topic, value, key=key)

    def send_table(self, topic: str, table: pa.Table) -> None:
        self._producer.send_arrow(topic, table)

    def flush(self) -> None:
        self._producer.flush()


class NativeReader:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer

    def assign(self, topic: str, offset: int, partitions: int = PARTITIONS) -> None:
        assigned = [(topic, index) for index in range(partitions)]
        if assigned != self._consumer.assignment():
            self._consumer.assign(assigned)
        for partition in assigned:
            self._consumer.seek(partition, offset)

    def poll_pairs(self, wanted: int) -> list[Pair]:
        return [(record.key, record.value) for record in self._consumer.poll(timeout=1.0)]

    def poll_table(self, wanted: int) -> pa.Table:
        return self._consumer.poll_arrow(timeout=1.0)


class NativeMember:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic

    def poll(self, timeout: float) -> bool:
        return bool(self._consumer.poll(timeout=timeout))

    def owned(self) -> list[int]:
        return [index for _, index in self._consumer.assignment()]

    def commit(self, offset: int) -> None:
        self._consumer.commit({(self._topic, 0): offset})

    def committed(self) -> int | None:
        return self._consumer.committed((self._topic, 0))


class Ours(Deployment):
    side = "ours"

    def __init__(self, cluster: Cluster, admin: Admin, settings: dict[str, object]) -> None:
        self._cluster = cluster
        self._admin = admin
        self._security = cluster.security
        self.settings = settings
        self.stock_settings = cluster.access().confluent

    def log_dir(self, broker: int) -> Path:
        return self._cluster.broker(broker).log_dir

    @property
    def grpc_servers(self) -> str:
        return self._cluster.grpc_servers

    def pids(self) -> list[int]:
        return list(self._cluster.pids())

    def controller(self) -> int:
        return self._cluster.controller()

    def kill(self, broker: int) -> None:
        self._cluster.broker(broker).kill()

    def start(self, broker: int) -> None:
        self._cluster.broker(broker).start()

    def create_topic(self, name: str, partitions: int, config: dict[str, str]) -> None:
        self._admin.create_topic(name, partitions=partitions, replication_factor=BROKERS, config=config)

    def delete_topic(self, name: str) -> None:
        self._admin.delete_topic(name)

    def placements(self, topic: str) -> list[Placement]:
        partitions = self._admin.describe_topic(topic).partitions
        return [Placement(each.leader, len(each.isr)) for each in partitions]

    @contextmanager
    def writer(self, tuning: Tuning, compression: str = "none") -> Iterator[NativeWriter]:
        linger = {} if tuning is Tuning.THROUGHPUT else {"linger_ms": 0}
        with Producer(
            self.grpc_servers, compression=compression, security=self._security, **linger
        ) as producer:
            yield NativeWriter(producer)

    @contextmanager
    def committer(self) -> Iterator[Callable[[str, Sequence[Pair]], None]]:
        with Producer(self._cluster.grpc_servers, transactional_id=unique_name()) as producer:

            def commit(topic: str, pairs: Sequence[Pair]) -> None:
                with producer.transaction():
                    NativeWriter(producer).send_pairs(topic, pairs)

            yield commit

    @contextmanager
    def reader(self, isolation_level: str = "read_committed") -> Iterator[NativeReader]:
        servers = self._cluster.grpc_servers
        with Consumer(
            servers, enable_auto_commit=False, isolation_level=isolation_level, security=self._security
        ) as consumer:
            yield NativeReader(consumer)

    @contextmanager
    def member(self, group: str, topic: str) -> Iterator[NativeMember]:
        servers = self._cluster.grpc_servers
        with Consumer(servers, group_id=group, enable_auto_commit=False) as consumer:
            consumer.subscribe([topic])
            yield NativeMember(consumer, topic)

    def warm_up(self, seconds: float) -> None:
        """There is no JIT to warm."""


def guard(cluster: Cluster, admin: Admin) -> None:
    """The clients are no super users, and their quotas are counted but never reached."""
    acls = [Acl(ANONYMOUS, "ALL", kind, "bench-", "PREFIXED") for kind in ("TOPIC", "GROUP")]
    acls.append(Acl(ANONYMOUS, "ALTER_CONFIGS", "CLUSTER", "kafka-cluster"))
    patterns = ("LITERAL", "PREFIXED")
    acls += [
        Acl(f"User:team-{n % 500}", "READ", "TOPIC", f"team-{n}.{'x' * (n % 20)}", patterns[n % 2])
        for n in range(10_000 - len(acls) - 1)
    ]
    cluster.broker(0).ask(CreateAclsRequest((Acl(ANONYMOUS, "ALTER", "CLUSTER", "kafka-cluster"),)))
    admin.create_acls(acls)
    admin.alter_quota(dict.fromkeys(LIMITS, 10**11), user=DEFAULT)


@contextmanager
def deploy(setup: Setup) -> Iterator[Ours]:
    config = SETUP_CONFIG.get(setup, {})
    security = "SSL" if setup is Setup.TLS else None
    synced = setup is Setup.SYNCED
    client = "defaults; linger_ms=0 where one record is in flight"
    with ExitStack() as stack:
        data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory())) if synced else None
        cluster = stack.enter_context(
            Cluster(brokers=BROKERS, data_dir=data_dir, config=config, security=security)
        )
        admin = stack.enter_context(Admin(cluster.grpc_servers, security=cluster.security))
        if setup is Setup.GUARDED:
            guard(cluster, admin)
        yield Ours(cluster, admin, {"broker": config, "synced": synced, "client": client})
