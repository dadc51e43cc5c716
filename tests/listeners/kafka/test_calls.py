"""What clients expect of single calls. The differential test compares the rest with Apache Kafka."""

import struct

import pytest
import snappy

from kafkalite import Admin
from kafkalite.api.admin import CreateTopicRequest
from kafkalite.api.errors import ErrorCode
from kafkalite.faults.kinds import Fault
from kafkalite.records.batch import COMPRESSION_MASK, HEADER
from kafkalite.records.compression import Compression
from kafkalite.wire.kafka.messages.cluster import API_VERSIONS
from tests.listeners.kafka.client import (
    APPEND,
    BROKER,
    CALLS,
    DELETE,
    SET,
    SUBTRACT,
    TOPIC,
    Client,
    batch,
    committing,
    creating,
    joining,
    listing,
    values_in,
)
from tests.records.samples import altered
from tests.support.waiting import eventually


def settings_of(client, topic):
    resource = {"resource_type": TOPIC, "resource_name": topic, "configuration_keys": None}
    return {
        each.name: each.value
        for each in client.ask("DescribeConfigs", resources=[resource]).results[0].configs
    }


def alter(client, kind, name, setting, operation, value):
    configs = [{"name": setting, "config_operation": operation, "value": value}]
    resource = {"resource_type": kind, "resource_name": name, "configs": configs}
    return client.ask("IncrementalAlterConfigs", resources=[resource]).responses[0].error_code


def test_api_versions_advertises_what_is_served_and_produce_from_0(client):
    response = client.ask("ApiVersions")
    served = {api.key: (api.versions[0], api.versions[-1]) for api in CALLS.values()}
    assert {each.api_key: (each.min_version, each.max_version) for each in response.api_keys} == served | {
        0: (0, 13),
        76: (1, 1),
        88: (0, 1),
    }
    levels = {each.name: each.max_version_level for each in response.finalized_features}
    assert levels == {"group.version": 1, "transaction.version": 2}


def test_too_new_an_api_versions_gets_the_range_in_v0(client):
    frame = bytearray(client.frame("ApiVersions"))
    struct.pack_into(">h", frame, 6, 99)
    client.socket.sendall(frame)
    _, response = client.receive()
    assert response.error_code == ErrorCode.UNSUPPORTED_VERSION
    assert [(each.api_key, each.max_version) for each in response.api_keys] == [
        (18, API_VERSIONS.versions[-1])
    ]
    assert client.ask("ApiVersions", 0).error_code == 0


@pytest.mark.parametrize("client_id", [None, ""])
def test_metadata_v9_may_come_first_and_without_a_client_id(broker, client_id):
    with Client(broker.kafka_address, client_id) as client:
        response = client.ask("Metadata", 9)
    assert [f"{each.host}:{each.port}" for each in response.brokers] == [broker.kafka_address]
    assert response.cluster_id and response.controller_id == broker.id


@pytest.mark.parametrize(("version", "topics", "is_listed"), [(0, [], True), (1, None, True), (1, [], False)])
def test_an_empty_topic_list_means_all_only_in_v0(client, topic, version, topics, is_listed):
    assert (
        topic in [each.name for each in client.ask("Metadata", version, topics=topics).topics]
    ) == is_listed


def test_metadata_creates_a_topic_unless_the_client_declines(client, fresh_name):
    [declined] = client.ask("Metadata", topics=[{"name": fresh_name}], allow_auto_topic_creation=False).topics
    [created] = client.ask("Metadata", 3, topics=[{"name": fresh_name}]).topics
    assert declined.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert (created.error_code, len(created.partitions)) == (0, 1)


def test_a_topic_whose_id_is_not_in_kafkas_form_can_be_found_by_id(broker, client, fresh_name, monkeypatch):
    def with_own_id(name, _, *rest):
        return CreateTopicRequest(name, "my.own.id")

    monkeypatch.setattr("kafkalite.api.admin.CreateTopicRequest", with_own_id)
    with Admin(broker.grpc_address) as admin:
        admin.create_topic(fresh_name)
        assert admin.describe_topic(fresh_name).id == "my.own.id"
    [named] = client.ask("Metadata", topics=[{"name": fresh_name}]).topics
    assert client.ask("Metadata", topics=[{"name": None, "topic_id": named.topic_id}]).topics == [named]


@pytest.mark.parametrize("version", CALLS["Fetch"].versions)
def test_a_fetch_has_empty_records_with_an_error_and_its_first_batch_whole(client, topic, version):
    client.produce(topic, batch(b"a", b"b"))
    client.produce(topic, batch(b"c"))
    beyond = client.fetch(topic, 9, version)
    first = client.fetch(topic, 0, version, partition_max_bytes=1, max_bytes=1, isolation_level=1)
    assert (beyond.error_code, beyond.records) == (ErrorCode.OFFSET_OUT_OF_RANGE, b"")
    assert values_in(first.records) == [b"a", b"b"]
    assert (first.high_watermark, first.last_stable_offset, first.aborted_transactions) == (3, 3, [])


@pytest.mark.parametrize(
    ("call", "code", "since", "older"),
    [
        ("Produce", ErrorCode.KAFKA_STORAGE_ERROR, 4, ErrorCode.NOT_LEADER_OR_FOLLOWER),
        ("Fetch", ErrorCode.KAFKA_STORAGE_ERROR, 6, ErrorCode.NOT_LEADER_OR_FOLLOWER),
        ("Fetch", ErrorCode.OFFSET_NOT_AVAILABLE, 11, ErrorCode.NOT_LEADER_OR_FOLLOWER),
        ("ListOffsets", ErrorCode.OFFSET_NOT_AVAILABLE, 5, ErrorCode.LEADER_NOT_AVAILABLE),
    ],
)
def test_older_versions_get_older_error_codes(broker, client, topic, call, code, since, older):
    ask = {
        "Produce": lambda version: client.produce(topic, batch(b"a"), version),
        "Fetch": lambda version: client.fetch(topic, 0, version),
        "ListOffsets": lambda version: (
            client.ask(call, version, **listing(topic, -1)).topics[0].partitions[0]
        ),
    }[call]
    with broker.inject(Fault(f"{call}Request", "fail", code=code)):
        assert (ask(since - 1).error_code, ask(since).error_code) == (older, code)


def test_a_batch_that_breaks_a_rule_gets_kafkas_code(client, fresh_name):
    config = {"cleanup.policy": "compact", "max.message.bytes": "500"}
    client.ask("CreateTopics", **creating(fresh_name, config=config))
    assert client.produce(fresh_name, batch(bytes(500))).error_code == ErrorCode.MESSAGE_TOO_LARGE
    assert client.produce(fresh_name, batch(b"a", key=None)).error_code == ErrorCode.INVALID_RECORD
    assert client.produce(fresh_name, None).error_code == ErrorCode.INVALID_RECORD
    assert client.produce(fresh_name, batch(b"a")).base_offset == 0


@pytest.mark.parametrize("framing", ["raw", "xerial"])
def test_both_framings_of_snappy_are_read(client, topic, framing):
    plain = batch(b"a" * 500, b"b" * 500)
    body = snappy.compress(plain[HEADER.size :])
    if framing == "xerial":
        body = b"\x82SNAPPY\0" + struct.pack(">iii", 1, 1, len(body)) + body
    assert not client.produce(topic, bytes(altered(plain, body, attributes=Compression.SNAPPY))).error_code
    stored = client.fetch(topic).records
    assert stored[22] & COMPRESSION_MASK == Compression.SNAPPY
    assert values_in(stored) == [b"a" * 500, b"b" * 500]


def test_what_kafka_streams_asks_for_is_served(client, fresh_name):
    config = {
        "cleanup.policy": "compact,delete",
        "retention.ms": "-1",
        "message.timestamp.type": "CreateTime",
    }
    [created] = client.ask("CreateTopics", **creating(fresh_name, -1, -1, config)).topics
    assert (created.error_code, created.num_partitions, created.replication_factor) == (0, 1, 1)
    assert {each.name: each.value for each in created.configs} == settings_of(client, fresh_name)
    assert config.items() <= settings_of(client, fresh_name).items()

    client.produce(fresh_name, batch(b"a", b"b"))
    topics = [{"name": fresh_name, "partitions": [{"partition_index": 0, "offset": 1}]}]
    assert (
        client.ask("DeleteRecords", topics=topics, timeout_ms=20_000).topics[0].partitions[0].low_watermark
        == 1
    )


def test_a_list_setting_grows_from_its_default_and_shrinks(client, topic):
    assert alter(client, TOPIC, topic, "cleanup.policy", APPEND, "compact") == 0
    assert settings_of(client, topic)["cleanup.policy"] == "delete,compact"
    assert alter(client, TOPIC, topic, "cleanup.policy", SUBTRACT, "delete") == 0
    assert settings_of(client, topic)["cleanup.policy"] == "compact"
    assert alter(client, TOPIC, topic, "retention.ms", APPEND, "1") == ErrorCode.INVALID_CONFIG


def test_a_harmless_setting_is_kept_and_a_false_promise_is_refused(client, topic):
    assert alter(client, TOPIC, topic, "segment.jitter.ms", SET, "5") == 0
    assert settings_of(client, topic)["segment.jitter.ms"] == "5"
    assert alter(client, TOPIC, topic, "remote.storage.enable", SET, "true") == ErrorCode.INVALID_CONFIG
    assert alter(client, BROKER, "0", "max.connections.per.ip", SET, "5") == ErrorCode.INVALID_REQUEST
    assert alter(client, BROKER, "0", "max.connections.per.ip", DELETE, None) == 0


@pytest.mark.parametrize("version", CALLS["JoinGroup"].versions)
def test_a_member_id_is_required_from_v4_and_payloads_stay_opaque(client, fresh_name, version):
    eventually(lambda: not client.ask("OffsetFetch", group_id=fresh_name).error_code)
    joined = client.ask("JoinGroup", version, **joining(fresh_name))
    assert joined.error_code == (ErrorCode.MEMBER_ID_REQUIRED if version >= 4 else 0)
    if joined.error_code:
        joined = client.ask("JoinGroup", version, **joining(fresh_name, joined.member_id))
    member = {"group_id": fresh_name, "generation_id": joined.generation_id, "member_id": joined.member_id}
    synced = client.ask(
        "SyncGroup", 4, **member, assignments=[{"member_id": joined.leader, "assignment": b"\xfe"}]
    )

    assert (joined.members[0].metadata, synced.assignment) == (b"\xff opaque", b"\xfe")
    [described] = client.ask("DescribeGroups", groups=[fresh_name]).groups[0].members
    assert (described.client_id, described.client_host) == ("test", "/127.0.0.1")


def test_offset_fetch_v1_reports_a_groups_error_on_each_partition(broker, client, topic):
    eventually(
        lambda: (
            not client.ask("OffsetCommit", **committing(topic, topic, 4)).topics[0].partitions[0].error_code
        )
    )
    asked = {"group_id": topic, "topics": [{"name": topic, "partition_indexes": [0, 1]}]}
    assert [each.committed_offset for each in client.ask("OffsetFetch", 1, **asked).topics[0].partitions] == [
        4,
        -1,
    ]
    with broker.inject(Fault("FetchOffsetsRequest", "fail", code=ErrorCode.NOT_COORDINATOR)):
        assert (
            client.ask("OffsetFetch", 1, **asked).topics[0].partitions[0].error_code
            == ErrorCode.NOT_COORDINATOR
        )
        assert client.ask("OffsetFetch", 2, **asked).error_code == ErrorCode.NOT_COORDINATOR
