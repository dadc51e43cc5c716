"""The same requests go to Apache Kafka and to kafkalite. The answers differ only as the docs say."""

import itertools
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import pytest

from kafkalite import Cluster
from kafkalite.listeners.kafka.handlers.versions import FEATURES
from kafkalite.records.batch import CONTROL, HEADER, TRANSACTIONAL, assemble, read_header
from kafkalite.wire.kafka.messages import APIS
from tests.apache import ApacheKafka, require_maven
from tests.listeners.kafka.client import CALLS, Client, creating, listing, plain, with_ids
from tests.support.waiting import eventually
from tests.system.interop.differential import SCRIPTS
from tests.system.interop.differential.configs import KAFKAS_TOPIC_SETTINGS
from tests.system.interop.differential.consumer_groups import Consumer

pytestmark = pytest.mark.timeout(900)

# Each row of the docs' table of departures, and where it shows, as "call: label: field".
DEPARTURES = {
    "Versions": ["ApiVersions: *: api_keys.min_version"],
    "Created on demand": ["Metadata: created on demand: topics.*"],
    "Refused batches": [
        *(
            f"Produce: {label}: *.log_start_offset"
            for label in ("base offset", "wrong count", "control batch", "keyless", "too old")
        ),
        *(
            f"Produce: idempotent: {label}: *.log_start_offset"
            for label in ("gap", "old epoch", "*not from 0")
        ),
        "Produce: transaction: gap: *.log_start_offset",
        "Produce: transaction: plain batch inside: *.log_start_offset",
    ],
    "Waiting for markers": ["InitProducerId: during a transaction: *"],
    "Forced markers": ["WriteTxnMarkers: live: *.error_code"],
    "Epoch after a timeout": ["InitProducerId: running producer: timed out: producer_epoch"],
    "Nothing to authorize": [
        "Produce: transaction: no id: *.error_code",
        "AddPartitionsToTxn: offsets topic: *.partition_error_code",
        "AddPartitionsToTxn: state topic: *.partition_error_code",
    ],
    "Waiting members": ["ConsumerGroupHeartbeat: *waiting: heartbeat_interval_ms"],
    "Members of a group that is gone": ["ConsumerGroupHeartbeat: unknown group*: error_code"],
    "Resent batches": ["Produce: idempotent: resent: *.log_append_time_ms"],
    "Whole batches": ["Fetch: limit within a batch: *.records"],
    "Default synonyms": ["DescribeConfigs: synonyms: *.synonyms"],
    "Unknown operations": ["IncrementalAlterConfigs: unknown operation: *.error_code"],
    "Electing everywhere": ["ElectLeaders: all: replica_election_results"],
}

CONFIG = {
    "offsets.topic.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.assignment.interval.ms": "0",
}
KAFKA_CONFIG = {
    "group.consumer.assignor.offload.enable": "false",  # or an assignment comes with a later heartbeat
    "log.initial.task.delay.ms": "3600000",  # or retention deletes the records, which are from 1970
    "transaction.state.log.num.partitions": "1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "20",
}
IDS_SINCE = {"OffsetCommit": 10, "Produce": 13, "Fetch": 13, "TxnOffsetCommit": 6}
IGNORED = {"error_message", "batch_index_error_message"}
CHOSEN = {
    "cluster_id",
    "last_timestamp",
    "finalized_features_epoch",
    "leader",
    "total_bytes",
    "usable_bytes",
    "log_append_time_ms",
    "log_dir",
    "member_id",
    "port",
    "producer_id",
    "topic_id",
    "transaction_start_time_ms",
}
IDENTIFYING = (
    "api_key",
    "name",
    "topic",
    "group_id",
    "transactional_id",
    "partition_index",
    "partition_id",
    "partition",
    "index",
    "rack_id",
)
COMPARED_SETTINGS = {
    "consumer.heartbeat.interval.ms",
    "auto.create.topics.enable",
    "log.cleaner.delete.retention.ms",
    "offsets.topic.num.partitions",
    *KAFKAS_TOPIC_SETTINGS,
} - {"min.insync.replicas"}  # which Kafka sets as a default of the cluster


class Side:
    """One broker under one script at one version, and the answers that it has given."""

    def __init__(self, address, call, version):
        self.version = version
        self.answers = {}
        self._address = address
        self._call = call
        self._prefix = f"{call}-{version}-"
        self._numbers = itertools.count()
        self._client = Client(address)

    def run(self):
        try:
            assert SCRIPTS[self._call]
            for script in SCRIPTS[self._call]:
                script(self)
        finally:
            self._client.close()
        return self.answers

    def name(self):
        return f"{self._prefix}{next(self._numbers)}"

    def topic(self, partitions=1, config=()):
        name = self.name()
        self.ask("CreateTopics", **creating(name, partitions, config=config))
        for index in range(partitions):
            eventually(partial(self._leads, name, index))
        self._await_coordinator(name)
        return name

    def ask(self, call, version=None, /, **fields):
        return self._client.ask(call, version, **fields)

    def note(self, label, call=None, /, **fields):
        if not call and self.version >= IDS_SINCE.get(self._call, 99):
            fields = with_ids(self, fields)
        response = self.ask(call or self._call, None if call else self.version, **fields)
        if response is None:
            self._client.close()
            self._client = Client(self._address)
        self.answers[label] = self._comparable("", plain(response)) if response else "closed"
        return response

    def _leads(self, topic, index):
        return not self.ask("ListOffsets", **listing(topic, -1, index)).topics[0].partitions[0].error_code

    def _await_coordinator(self, topic):
        """Kafka's group coordinator learns of a topic later than its leader does."""
        probe = Consumer(self, f"probe-{topic}", "probe")
        probe.join(None, topic)
        eventually(lambda: probe.owned or (probe.beat() and probe.owned))
        probe.beat(member_epoch=-1)

    def _comparable(self, field, value):
        """Without what each cluster chooses for itself, and in an order where the protocol has none."""
        if isinstance(value, dict):
            return {name: self._comparable(name, item) for name, item in value.items() if name not in IGNORED}
        if isinstance(value, list):
            items = [self._comparable("", item) for item in value]
            if key := {"groups": "group_id", "transaction_states": "transactional_id"}.get(field):
                items = [each for each in items if each[key].startswith(self._prefix) or not each[key]]
            if field == "api_keys":
                items = [each for each in items if each["api_key"] in APIS]
            if field.endswith("_features"):
                items = [each for each in items if each["name"] in FEATURES]
            if field == "configs":
                items = [entry for entry in items if entry["name"] in COMPARED_SETTINGS]
            return sorted(items, key=repr if field in ("entries", "entity") else identity)
        if field == "records" and value and self._call == "Fetch":
            return without_producers(value)
        if field == "session_id":
            return bool(value)
        if field in CHOSEN:
            return value if value in (-1, "", None, bytes(16)) else "chosen"
        return value


def without_producers(records):
    """Each side chooses a transaction's producer id and its marker's time, and the checksum covers both."""
    parts = []
    while len(records) >= HEADER.size and (size := 12 + int.from_bytes(records[8:12])) <= len(records):
        one, records = records[:size], records[size:]
        header = read_header(one)
        if header.attributes & TRANSACTIONAL:
            times = {"base_timestamp": 0, "max_timestamp": 0} if header.attributes & CONTROL else {}
            one = bytes(assemble(header._replace(producer_id=0, **times), one[HEADER.size :]))
        parts.append(one)
    return b"".join(parts) + records


def identity(item):
    return [str(item.get(name)) for name in IDENTIFYING] if isinstance(item, dict) else item


def differences(kafka, ours, path=""):
    if isinstance(kafka, dict) and isinstance(ours, dict):
        for name in kafka:
            yield from differences(kafka[name], ours[name], f"{path}.{name}".lstrip("."))
    elif isinstance(kafka, list) and isinstance(ours, list) and len(kafka) == len(ours):
        for pair in zip(kafka, ours, strict=True):
            yield from differences(*pair, path)
    elif kafka != ours:
        yield path, kafka, ours


def await_coordinators(address):
    """Kafka creates its internal topics when they are first needed."""
    with Client(address) as client:
        eventually(lambda: not client.ask("FindCoordinator", key="any").error_code)
        eventually(lambda: not client.ask("OffsetFetch", group_id="any").error_code)
        eventually(lambda: not client.ask("FindCoordinator", key="any", key_type=1).error_code)
        starting = {"transactional_id": "any", "transaction_timeout_ms": 1000}
        eventually(lambda: not client.ask("InitProducerId", **starting).error_code)


def answers_of(address, versions):
    await_coordinators(address)
    return {
        (call, version): Side(address, call, version).run() for call in versions for version in versions[call]
    }


def shared_versions(address):
    with Client(address) as client:
        served = {each.api_key: each for each in client.ask("ApiVersions", 0).api_keys}
    return {
        call: [v for v in api.versions if served[api.key].min_version <= v <= served[api.key].max_version]
        for call, api in CALLS.items()
    }


@pytest.fixture(scope="module")
def found():
    """Each difference by its place, as "call: label: field"."""
    require_maven()
    with ApacheKafka(1, CONFIG | KAFKA_CONFIG, heap="256M") as kafka:
        versions = shared_versions(kafka.bootstrap_servers)
        expected = answers_of(kafka.bootstrap_servers, versions)
    assert all(versions.values())
    with Cluster(brokers=1, config=CONFIG) as cluster:
        actual = answers_of(cluster.bootstrap_servers, versions)
    return {
        f"{call}: {label}: {field}": f"at v{version} Kafka gave {theirs!r}, and kafkalite {ours!r}"
        for (call, version), answers in expected.items()
        for label, answer in answers.items()
        for field, theirs, ours in differences(answer, actual[call, version][label])
    }


@pytest.mark.parametrize("call", CALLS)
def test_the_answers_agree_at_every_shared_version(found, call):
    allowed = [pattern for patterns in DEPARTURES.values() for pattern in patterns]
    assert not [
        f"{place}: {difference}"
        for place, difference in found.items()
        if place.startswith(f"{call}: ") and not any(fnmatchcase(place, pattern) for pattern in allowed)
    ]


@pytest.mark.parametrize("departure", DEPARTURES)
def test_each_departure_is_real_and_documented(found, departure):
    assert all(any(fnmatchcase(place, pattern) for place in found) for pattern in DEPARTURES[departure])
    assert f"\n| {departure} |" in (Path(__file__).parents[3] / "docs/kafka-clients.md").read_text()
