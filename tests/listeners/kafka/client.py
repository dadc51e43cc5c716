"""A bare Kafka connection, which sends exactly what a test says."""

import itertools
import socket
import ssl
import typing

from kafkalite.records.builder import build_batch, stamp_producer
from kafkalite.records.reader import read_records
from kafkalite.wire.kafka.codec.schema import Struct
from kafkalite.wire.kafka.messages import APIS

CALLS = {api.name: api for api in APIS.values()}
# Later versions take lists of keys, name topics by their ids, or belong to transactions v2.
USUAL_VERSIONS = {
    "FindCoordinator": 3,
    "OffsetFetch": 7,
    "OffsetCommit": 9,
    "AddPartitionsToTxn": 3,
    "DeleteTopics": 5,
    "EndTxn": 3,
    "Fetch": 12,
    "Produce": 9,
    "TxnOffsetCommit": 3,
}
SOFTWARE = {"client_software_name": "test", "client_software_version": "1.0"}
TOPIC, BROKER, GROUP = 2, 4, 32  # what has settings
SET, DELETE, APPEND, SUBTRACT = range(4)


def build(kind, value):
    """The message that nested dicts stand for."""
    if isinstance(value, list | dict) and type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if isinstance(value, list):
        return [build(typing.get_args(kind)[0], item) for item in value]
    if isinstance(value, dict):
        return kind(**{name: build(kind.__annotations__[name], item) for name, item in value.items()})
    return value


def plain(value):
    if isinstance(value, Struct):
        return {name: plain(item) for name, item in vars(value).items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return bytes(value) if isinstance(value, memoryview) else value


class Client:
    def __init__(self, address, client_id="test"):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout=30)
        self.client_id = client_id
        self._input = self.socket.makefile("rb")
        self._ids = itertools.count(1)
        self._sent = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._input.close()
        self.socket.close()

    def start_tls(self, ca_file):
        context = ssl.create_default_context(cafile=ca_file)
        self._input.close()
        self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._input = self.socket.makefile("rb")

    def frame(self, call, version=None, /, **fields):
        """A request's bytes, by default at the usual or highest version. Its id is then `last_id`."""
        api = CALLS[call]
        version = USUAL_VERSIONS.get(call, api.versions[-1]) if version is None else version
        self.last_id = next(self._ids)
        self._sent[self.last_id] = api, version
        request = build(api.request, SOFTWARE | fields if call == "ApiVersions" else fields)
        return b"".join(api.write_request(version, self.last_id, request, client_id=self.client_id))

    def send(self, call, version=None, /, **fields):
        self.socket.sendall(self.frame(call, version, **fields))
        return self.last_id

    def next_frame(self):
        """None if the broker has closed the connection."""
        try:
            length = self._input.read(4)
        except ConnectionResetError:
            return None
        return memoryview(self._input.read(int.from_bytes(length))) if length else None

    def receive(self):
        """The next reply's id and response, or None if the broker has closed the connection."""
        if (frame := self.next_frame()) is None:
            return None
        api, version = self._sent.pop(int.from_bytes(frame[:4]))
        return api.read_response(version, frame)

    def ask(self, call, version=None, /, **fields):
        sent = self.send(call, version, **fields)
        if (reply := self.receive()) is None:
            return None
        assert reply[0] == sent
        return reply[1]

    def produce(self, topic, records, version=None, **options):
        [topic] = self.ask("Produce", version, **producing(topic, records, **options)).responses
        return topic.partition_responses[0]

    def fetch(self, topic, offset=0, version=None, **options):
        asked = fetching(topic, offset, **options)
        asked = with_ids(self, asked) if (version or 0) >= 13 else asked
        return self.ask("Fetch", version, **asked).responses[0].partitions[0]


def topic_id(client, name):
    """An id that no topic has, if none has the name."""
    [topic] = client.ask("Metadata", topics=[{"name": name}], allow_auto_topic_creation=False).topics
    return b"?" * 16 if topic.error_code else topic.topic_id


def with_ids(client, fields):
    """A request's fields with each topic's id beside its name, for the versions that take ids."""
    return fields | {
        key: [
            each | {"topic_id": topic_id(client, each.get("name") or each["topic"])} for each in fields[key]
        ]
        for key in fields.keys() & {"topics", "topic_data", "forgotten_topics_data"}
    }


def batch(*values, key=b"key", timestamp_ms=1000, producer=None):
    """`producer` is an id, an epoch and a sequence, and then True inside a transaction."""
    records = build_batch([(key, value) for value in values], timestamp_ms)
    if producer:
        stamp_producer(records, *producer)
    return bytes(records)


def values_in(records):
    return [record.value for record in read_records(bytes(records), "", 0, 0, None)]


def producing(topic, records, partition=0, acks=-1, timeout_ms=20_000):
    data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
    return {"acks": acks, "timeout_ms": timeout_ms, "topic_data": data}


def fetching(topic, offset=0, partition=0, partition_max_bytes=50 << 20, leader_epoch=-1, **fields):
    position = {
        "partition": partition,
        "fetch_offset": offset,
        "partition_max_bytes": partition_max_bytes,
        "current_leader_epoch": leader_epoch,
    }
    return {"max_wait_ms": 0, "min_bytes": 1, "topics": [{"topic": topic, "partitions": [position]}]} | fields


def listing(topic, timestamp, partition=0, leader_epoch=-1):
    query = {"partition_index": partition, "timestamp": timestamp, "current_leader_epoch": leader_epoch}
    return {"replica_id": -1, "topics": [{"name": topic, "partitions": [query]}]}


def creating(name, partitions=1, replicas=1, config=(), assignment=(), **fields):
    topic = {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": replicas,
        "assignments": [{"partition_index": i, "broker_ids": ids} for i, ids in dict(assignment).items()],
        "configs": [{"name": name, "value": value} for name, value in dict(config).items()],
    }
    return {"topics": [topic]} | fields


def joining(group, member_id="", protocols=("range",), **fields):
    return {
        "group_id": group,
        "member_id": member_id,
        "session_timeout_ms": 30_000,
        "rebalance_timeout_ms": 30_000,
        "protocol_type": "test",
        "protocols": [{"name": name, "metadata": b"\xff opaque"} for name in protocols],
    } | fields


def committing(group, topic, offset, partition=0, metadata="", leader_epoch=-1, **fields):
    committed = {
        "partition_index": partition,
        "committed_offset": offset,
        "committed_metadata": metadata,
        "committed_leader_epoch": leader_epoch,
    }
    return {"group_id": group, "topics": [{"name": topic, "partitions": [committed]}]} | fields
