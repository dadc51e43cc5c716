"""Kafka Connect in distributed mode, with exactly-once sources, and MirrorMaker 2 running in it."""

import contextlib
import json
import urllib.request

import javaproperties
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from kafkalite import Admin, Cluster, Fault
from tests.apache import LOGGING, ApacheKafka, classpath, require_maven
from tests.apache.jars import QUIET
from tests.support.ports import reserve_port
from tests.system.interop.pipelines import CONFIG, Workers, read_when_stable, restart, transaction_home
from tests.system.interop.toolchains import QUICK_JVM

pytestmark = pytest.mark.timeout(600)

JARS = [f"org.apache.kafka:connect-{name}:4.3.0" for name in ("runtime", "mirror", "json", "file")]
BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"


class Connect(Workers):
    """One worker, which keeps all its state in the cluster."""

    def __init__(self, cluster, port, folder):
        settings = {
            "bootstrap.servers": cluster.bootstrap_servers,
            "group.id": "connect",
            "listeners": f"http://127.0.0.1:{port}",
            "exactly.once.source.support": "enabled",
            "plugin.discovery": "service_load",
            "key.converter": BYTES,
            "value.converter": BYTES,
            "offset.flush.interval.ms": "200",
            **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
        }
        (file := folder / "worker.properties").write_text(javaproperties.dumps(settings))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        super().__init__(
            {"worker": ["java", QUIET, *QUICK_JVM, "-cp", classpath(*JARS, LOGGING), main, file]}
        )
        self._url = settings["listeners"]
        self._open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def ask(self, method, path, body=None):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(
            self._url + path, data, {"Content-Type": "application/json"}, method=method
        )
        with self._open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.ask("GET", "/health")["status"] == "healthy"

    @contextlib.contextmanager
    def running(self, name, config):
        self.until(self.is_ready)
        self.ask("PUT", f"/connectors/{name}/config", config)
        yield
        self.ask("DELETE", f"/connectors/{name}")


@pytest.fixture(scope="module")
def home():
    require_maven()
    with Cluster(config=CONFIG) as cluster, Admin(cluster.grpc_servers) as admin:
        yield cluster, admin


@pytest.fixture(scope="module")
def connect(home, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(Connect(home[0], reserve_port(stack), tmp_path_factory.mktemp("connect")))


def test_mirror_maker_brings_a_topic_from_apache_kafka_with_its_settings(home, connect):
    cluster, admin = home
    settings = {
        "retention.ms": "777777",
        "cleanup.policy": "compact,delete",
        "remote.log.copy.disable": "true",
    }
    written = [(index % 2, b"key-%d" % index, b"value-%d" % index) for index in range(100)]
    with ApacheKafka(1, heap="256M") as kafka:
        kafka.admin.create_topics([NewTopic("orders", 2, config=settings)])["orders"].result(60)
        producer = Producer(kafka.client_settings | {"log_level": 0})
        for partition, key, value in written:
            producer.produce("orders", value, key, partition)
        assert producer.flush(60) == 0
        mirror = {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "topics": "orders",
            "source.cluster.alias": "old",
            "source.cluster.bootstrap.servers": kafka.bootstrap_servers,
            "target.cluster.alias": "new",
            "target.cluster.bootstrap.servers": cluster.bootstrap_servers,
            "replication.factor": "3",
            "offset-syncs.topic.location": "target",
            "sync.topic.configs.interval.seconds": "1",
            "refresh.topics.interval.seconds": "1",  # it syncs only the topics that it has seen in the target
        }
        with connect.running("mirror", mirror):
            connect.until(lambda: "old.orders" in admin.list_topics())
            connect.until(lambda: len(read_when_stable(cluster, "old.orders")) >= len(written))
            mirrored = read_when_stable(cluster, "old.orders")
            assert sorted((each.partition, each.key, each.value) for each in mirrored) == sorted(written)
            assert admin.topic_config("old.orders", defaults=False) == settings

            change = ConfigEntry("retention.ms", None, incremental_operation=AlterConfigOpType.DELETE)
            resource = ConfigResource("topic", "orders", incremental_configs=[change])
            kafka.admin.incremental_alter_configs([resource])[resource].result(60)
            del settings["retention.ms"]
            connect.until(lambda: admin.topic_config("old.orders", defaults=False) == settings)


def test_a_source_writes_each_line_once_through_its_coordinators_death(home, connect, tmp_path):
    cluster, admin = home
    file, lines = tmp_path / "lines", []

    def write_lines():
        lines.extend(added := [b"%d" % number for number in range(len(lines), len(lines) + 500)])
        with file.open("ab") as out:
            out.write(b"\n".join(added) + b"\n")

    def await_lines():
        connect.until(lambda: len(read_when_stable(cluster, "lines")) >= len(lines))
        assert [each.value for each in read_when_stable(cluster, "lines")] == lines

    # The broker that dies also leads the partition.
    victim = cluster.broker(cluster.leader(*transaction_home("connect-lines-0")))
    admin.create_topic("lines", assignment=[[(victim.id + step) % 3 for step in range(3)]])
    write_lines()
    source = {
        "connector.class": "org.apache.kafka.connect.file.FileStreamSourceConnector",
        "file": str(file),
        "topic": "lines",
        "exactly.once.support": "required",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    }
    with connect.running("lines", source):
        await_lines()
        held = victim.inject(Fault("EndTransactionRequest.reply"))
        write_lines()
        connect.until(lambda: held.fired)
        victim.kill()
        await_lines()
        restart(admin, victim)

        # A new task finds its place in the file by the offsets that were committed with the records.
        connect.ask("POST", "/connectors/lines/tasks/0/restart")
        write_lines()
        await_lines()
        assert [task["state"] for task in connect.ask("GET", "/connectors/lines/status")["tasks"]] == [
            "RUNNING"
        ]
