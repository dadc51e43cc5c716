"""Topic ids, leader hints, and how a client learns that what it asks for is not served."""

import struct

import pytest

from kafkalite.api.admin import CreateTopicRequest
from kafkalite.api.errors import ErrorCode
from kafkalite.api.ids import topic_uuid
from kafkalite.wire.kafka.messages.unserved import REFUSED
from tests.listeners.kafka.client import Client, batch, fetching, producing, values_in, with_ids
from tests.support.waiting import eventually


def test_a_follower_names_the_leader_and_its_address(shared_cluster, replicated_topic):
    with Client(shared_cluster.broker(1).kafka_address) as client:
        produced = client.ask("Produce", 13, **with_ids(client, producing(replicated_topic, batch(b"a"))))
        fetched = client.ask("Fetch", 18, **with_ids(client, fetching(replicated_topic)))
    answers = produced.responses[0].partition_responses[0], fetched.responses[0].partitions[0]
    for response, answer in zip((produced, fetched), answers, strict=True):
        assert answer.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert vars(answer.current_leader) == {"leader_id": 0, "leader_epoch": 0}
        assert [(each.node_id, f"{each.host}:{each.port}") for each in response.node_endpoints] == [
            (0, shared_cluster.broker(0).kafka_address)
        ]


def test_a_batch_cannot_overtake_one_that_came_before_its_topics_id_was_known(broker, client, fresh_name):
    def write(sequence):
        asked = producing(fresh_name, batch(b"%d" % sequence, producer=(7, 0, sequence)))
        asked["topic_data"][0]["topic_id"] = topic_uuid(fresh_name)
        return client.ask("Produce", 13, **asked).responses[0].partition_responses[0].error_code

    assert write(0) == ErrorCode.UNKNOWN_TOPIC_ID
    broker.ask(CreateTopicRequest(fresh_name, fresh_name))
    assert [write(1), write(0), write(1)] == [ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, 0, 0]
    assert values_in(client.fetch(fresh_name).records) == [b"0", b"1"]


def test_a_move_that_must_keep_the_replication_factor_does(shared_cluster, replicated_topic):
    def move(replicas):
        topics = [{"name": replicated_topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
        answer = client.ask(
            "AlterPartitionReassignments", topics=topics, allow_replication_factor_change=False
        )
        return answer.responses[0].partitions[0].error_code

    with Client(shared_cluster.broker(1).kafka_address) as client:
        assert [move([0, 1]), move([0, 2, 1])] == [ErrorCode.INVALID_REPLICATION_FACTOR, 0]


@pytest.mark.parametrize(("key", "cause"), [(76, "no share groups"), (88, "no streams groups")])
def test_a_kind_of_group_that_is_not_served_is_told_why_and_logged_once(
    broker, client, fresh_name, key, cause
):
    api, _ = REFUSED[key]
    assert key in [each.api_key for each in client.ask("ApiVersions").api_keys]
    for _ in range(2):
        client.socket.sendall(b"".join(api.write_request(1, 5, api.request(), client_id=fresh_name)))
        _, answer = api.read_response(1, client.next_frame())
        assert answer.error_code == ErrorCode.UNSUPPORTED_VERSION
        assert cause in answer.error_message
    [line] = [each for each in broker.log_file.read_text().splitlines() if fresh_name in each]
    assert answer.error_message in line


@pytest.mark.parametrize(
    ("key", "version", "cause"),
    [(55, 0, "API key 55 (DescribeQuorum) is not supported"), (0, 2, "Produce v2 is not supported: use v3")],
)
def test_the_log_names_an_unserved_call_and_its_client(broker, client, key, version, cause):
    client.ask("ApiVersions")
    client.socket.sendall(struct.pack(">ihhih4s", 14, key, version, 1, 4, b"shop"))
    assert client.receive() is None
    eventually(lambda: f"client 'shop' (test) at 127.0.0.1: {cause}" in broker.log_file.read_text())
