"""What a stock client sees when its requests fail, are answered late, or are never answered."""

import time

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from kafkalite import Admin, ErrorCode, Fault, InvalidRequestError, KafkaliteError, Producer
from tests.listeners.kafka.client import Client, batch, creating, producing
from tests.support import stock
from tests.support.waiting import eventually


@pytest.fixture
def cluster(kafkalite_cluster):
    kafkalite_cluster.create_topic("t", partitions=6)
    return kafkalite_cluster


def test_a_failed_produce_gives_the_chosen_error_and_stores_nothing(cluster):
    producer = stock.producer(cluster, retries=0)
    with cluster.fail_requests("Produce", "NOT_ENOUGH_REPLICAS") as fault:
        assert stock.error_name(stock.send(producer, "t", b"refused")) == "NOT_ENOUGH_REPLICAS"
    assert stock.send(producer, "t", b"stored").offset() == 0
    assert fault.fired == 1


def test_times_counts_over_all_brokers(cluster):
    assert {cluster.leader("t", index) for index in range(3)} == {0, 1, 2}
    fault = cluster.fail_requests("produce", ErrorCode.MESSAGE_TOO_LARGE, times=2)
    producer = stock.producer(cluster)
    errors = [stock.error_name(stock.send(producer, "t", b"x", partition=index)) for index in range(3)]
    assert errors == ["MSG_SIZE_TOO_LARGE", "MSG_SIZE_TOO_LARGE", None]
    assert fault.fired == 2


def test_an_idempotent_producer_keeps_its_order_through_retried_errors(cluster):
    values = [b"%d" % number for number in range(30)]
    producer = stock.producer(cluster, enable_idempotence=True, batch_num_messages=1, linger_ms=0)
    with cluster.fail_requests("Produce", "NOT_LEADER_OR_FOLLOWER", times=3) as fault:
        reports = stock.send_all(producer, [("t", 0, None, value) for value in values])
    assert [each.error() for each in reports] == [None] * 30
    assert (fault.fired, stock.read(cluster, "t")) == (3, values)


def test_only_the_named_partition_of_one_produce_request_fails(cluster):
    """librdkafka sends a request for each partition, so this one is made by hand."""
    leader = cluster.leader("t", 0)
    sibling = next(index for index in range(1, 6) if cluster.leader("t", index) == leader)
    request = producing("t", batch(b"refused"))
    request["topic_data"][0]["partition_data"] += [{"index": sibling, "records": batch(b"stored")}]
    with (
        cluster.fail_requests("Produce", "KAFKA_STORAGE_ERROR", topic="t", partition=0),
        Client(cluster.broker(leader).kafka_address) as client,
    ):
        [topic] = client.ask("Produce", **request).responses
    assert [(each.index, each.error_code) for each in topic.partition_responses] == [(0, 56), (sibling, 0)]
    assert (stock.read(cluster, "t"), stock.read(cluster, "t", sibling)) == ([], [b"stored"])


def test_a_fetch_fails_for_one_partition_even_if_it_was_already_waiting(cluster):
    producer = stock.producer(cluster)
    with stock.consumer(cluster, fetch_wait_max_ms=1000, fetch_error_backoff_ms=50) as consumer:
        consumer.assign([TopicPartition("t", index, 0) for index in range(6)])
        stock.send(producer, "t", b"before")
        assert stock.poll(consumer).value() == b"before"
        with cluster.fail_requests("Fetch", "TOPIC_AUTHORIZATION_FAILED", topic="t", partition=0):
            stock.send_all(producer, [("t", index, None, b"during") for index in range(6)])
            seen = {}
            while len(seen) < 6:
                message = stock.poll(consumer)
                seen.setdefault(message.partition(), stock.error_name(message))
            assert seen == {0: "TOPIC_AUTHORIZATION_FAILED"} | dict.fromkeys(range(1, 6))
        assert (
            eventually(lambda: (each := stock.poll(consumer)).error() is None and each.value()) == b"during"
        )


def test_a_commit_fails_for_one_partition_of_one_group(cluster):
    offsets = [TopicPartition("t", index, 7) for index in (0, 1)]
    cluster.fail_requests("OffsetCommit", "OFFSET_METADATA_TOO_LARGE", topic="t", partition=1, group="g")
    with stock.consumer(cluster, "g") as consumer, stock.consumer(cluster, "other") as other:
        with pytest.raises(KafkaException, match="OFFSET_METADATA_TOO_LARGE"):
            consumer.commit(offsets=offsets, asynchronous=False)
        assert [each.offset for each in consumer.committed(offsets)] == [7, -1001]
        other.commit(offsets=offsets, asynchronous=False)
        assert [each.offset for each in other.committed(offsets)] == [7, 7]


def test_a_forwarded_request_shows_even_an_error_that_the_broker_would_retry(cluster):
    admin = stock.admin(cluster)
    with cluster.fail_requests("CreateTopics", "NOT_ENOUGH_REPLICAS", topic="a") as fault:
        created = admin.create_topics([NewTopic("a", 1), NewTopic("b", 1)])
        assert created["a"].exception().args[0].name() == "NOT_ENOUGH_REPLICAS"
        assert created["b"].result() is None
    with cluster.fail_requests("DeleteTopics", "POLICY_VIOLATION", topic="t"):
        deleted = admin.delete_topics(["t", "b"])
        assert deleted["t"].exception().args[0].name() == "POLICY_VIOLATION"
        assert deleted["b"].result() is None
    assert fault.fired == 1


def test_metadata_fails_for_one_topic(cluster):
    with cluster.fail_requests("Metadata", "LEADER_NOT_AVAILABLE", topic="t"):
        topics = stock.admin(cluster).list_topics(timeout=30).topics
    assert topics["t"].error.name() == "LEADER_NOT_AVAILABLE"
    assert topics["__consumer_offsets"].error is None


def test_a_failed_end_of_a_transaction_reaches_its_producer(cluster):
    producer = stock.producer(cluster, transactional_id="tx")
    producer.init_transactions(30)
    producer.begin_transaction()
    stock.send(producer, "t", b"x")
    with cluster.fail_requests("EndTxn", "PRODUCER_FENCED"), pytest.raises(KafkaException) as raised:
        producer.commit_transaction(30)
    assert raised.value.args[0].fatal() and raised.value.args[0].name() == "_FENCED"


def test_a_delayed_reply_comes_late_and_lifting_the_fault_ends_the_wait(cluster):
    producer, reports = stock.producer(cluster), []
    with cluster.delay_replies("Produce", 0.3, topic="t", times=1):
        started = time.monotonic()
        assert stock.send(producer, "t", b"late").error() is None
        assert time.monotonic() - started >= 0.29
    with cluster.delay_replies("Produce", 3600) as fault:
        producer.produce("t", b"held", partition=0, on_delivery=lambda error, _: reports.append(error))
        fault.wait()
        assert stock.read(cluster, "t") == [b"late", b"held"]
        assert producer.flush(0) == 1
    assert (producer.flush(30), reports) == (0, [None])


@pytest.mark.parametrize(("idempotent", "stored"), [(False, [b"x", b"x"]), (True, [b"x"])])
def test_a_lost_reply_is_retried_and_only_idempotence_stores_the_record_once(cluster, idempotent, stored):
    with cluster.lose_replies("Produce", topic="t", times=1) as fault:
        assert stock.send(stock.producer(cluster, enable_idempotence=idempotent), "t", b"x").error() is None
    assert (fault.fired, stock.read(cluster, "t")) == (1, stored)


def test_a_commit_whose_reply_is_lost_is_stored(cluster):
    offsets = [TopicPartition("t", 0, 7)]
    with cluster.lose_replies("OffsetCommit") as fault, stock.consumer(cluster) as consumer:
        consumer.commit(offsets=offsets, asynchronous=True)
        fault.wait()
        with Admin(cluster.grpc_servers) as admin:
            assert admin.group_offsets("g") == {("t", 0): 7}
        fault.lift()  # or closing would wait for the commit's retries


def test_the_same_faults_act_through_grpc(cluster):
    with Producer(cluster.grpc_servers) as producer, Admin(cluster.grpc_servers) as admin:
        with cluster.lose_replies("Produce", times=1) as lost:
            assert producer.send("t", b"once", partition=0).result().offset == 0
        with cluster.fail_requests("DeleteTopics", 44), pytest.raises(KafkaliteError) as raised:
            admin.delete_topic("t")
    assert (lost.fired, raised.value.code) == (1, ErrorCode.POLICY_VIOLATION)
    assert stock.read(cluster, "t") == [b"once"]


def test_a_fault_and_its_count_outlast_restarts_and_pauses(cluster):
    broker = cluster.broker((cluster.controller() + 1) % 3)
    fault = cluster.fail_requests("Produce", "POLICY_VIOLATION", broker=broker.id)
    for disturb in (lambda: None, broker.restart):
        disturb()
        with Client(broker.kafka_address) as client:
            assert client.produce("t", batch(b"x")).error_code == 44
    broker.pause()
    assert fault.fired == 2
    cluster.heal()
    with Client(broker.kafka_address) as client:
        assert client.produce("t", batch(b"x")).error_code != 44
    assert cluster.faults == []


@pytest.mark.parametrize(
    ("arguments", "scope", "message"),
    [
        (("Prodce", "NOT_ENOUGH_REPLICAS"), {}, "Did you mean Produce"),
        (("Produce", "NOT_ENOUGH_REPLICA"), {}, "Did you mean NOT_ENOUGH_REPLICAS"),
        (("Produce", 0), {}, "0 is not one of Kafka's errors"),
        (("Heartbeat", 27), {"topic": "t"}, "Heartbeat cannot be limited to a topic"),
        (("Produce", 6), {"group": "g"}, "Produce cannot be limited to a group"),
        (("Produce", 6), {"partition": 0}, "with its topic"),
        (("Produce", 6), {"times": 0}, "times must be"),
        (("Produce", 6), {"user": 7}, "user must be a string"),
        (("Envelope", 6), {}, "not an API that the brokers serve"),
        (("Produce", 6), {"broker": 3}, "There is no broker 3"),
    ],
)
def test_a_fault_that_could_never_fire_is_refused(kafkalite_cluster, arguments, scope, message):
    with pytest.raises(InvalidRequestError, match=message):
        kafkalite_cluster.fail_requests(*arguments, **scope)
    assert kafkalite_cluster.faults == []


def creating_all(names):
    return creating(names[0]) | {"topics": [creating(name)["topics"][0] for name in names]}


def test_a_fault_acts_once_on_a_request_that_names_several_topics(kafkalite_cluster):
    cluster, names = kafkalite_cluster, ["a", "b", "c"]
    address = cluster.broker(0).kafka_address
    with Client(address) as client, cluster.fail_requests("CreateTopics", 44, times=1) as failed:
        assert [each.error_code for each in client.ask("CreateTopics", **creating_all(names)).topics] == [
            44
        ] * 3
    with Client(address) as client, cluster.lose_replies("CreateTopics") as lost:
        client.send("CreateTopics", **creating_all(names))
        assert client.receive() is None
    with Admin(cluster.grpc_servers) as admin, Client(address) as client:
        assert admin.list_topics() == names
        with cluster.delay_replies("DeleteTopics", 3600) as delayed:
            client.send("DeleteTopics", topic_names=names, timeout_ms=20_000)
            delayed.wait()
            assert admin.list_topics() == []
        assert [each.error_code for each in client.receive()[1].responses] == [0] * 3
    assert (failed.fired, lost.fired, delayed.fired) == (1, 1, 1)


def test_a_fault_of_metadata_creates_nothing_and_touches_no_other_call(cluster):
    with cluster.fail_requests("Metadata", 29), Client(cluster.broker(0).kafka_address) as client:
        [topic] = client.ask("Metadata", topics=[{"name": "new"}], allow_auto_topic_creation=True).topics
        assert topic.error_code == 29
        assert client.ask("DeleteTopics", topic_names=["t"], timeout_ms=20_000).responses[0].error_code == 0
    with Admin(cluster.grpc_servers) as admin:
        assert admin.list_topics() == []


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("ApiVersions", {}),
        ("DescribeCluster", {"include_cluster_authorized_operations": False}),
        ("ListPartitionReassignments", {"timeout_ms": 1000, "topics": None}),
        ("SaslHandshake", {"mechanism": "PLAIN"}),
        ("SaslAuthenticate", {"auth_bytes": b""}),
    ],
)
def test_calls_that_a_listener_answers_itself_take_faults(shared_cluster, api, fields):
    with Client(shared_cluster.broker(0).kafka_address, "faulty") as client:
        with shared_cluster.fail_requests(api, "POLICY_VIOLATION", client_id="faulty"):
            assert client.ask(api, **fields).error_code == 44
        with shared_cluster.lose_replies(api, client_id="faulty"):
            client.send(api, **fields)
            assert client.receive() is None


@pytest.mark.parametrize("code", [ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode.TRANSACTION_ABORTABLE])
def test_an_injected_error_is_not_rewritten_for_librdkafka(cluster, code):
    with Client(cluster.broker(cluster.leader("t", 0)).kafka_address) as client:
        client.ask("ApiVersions", client_software_name="librdkafka")
        with cluster.fail_requests("Produce", code):
            assert client.produce("t", batch(b"x")).error_code == code


def test_a_fault_can_be_limited_to_a_client_id(cluster):
    name, servers = "shöp 1%", cluster.grpc_servers
    with (
        cluster.fail_requests("Produce", "POLICY_VIOLATION", client_id=name) as fault,
        Producer(servers) as other,
    ):
        assert (
            stock.error_name(stock.send(stock.producer(cluster, client_id=name), "t", b"x"))
            == "POLICY_VIOLATION"
        )
        assert stock.send(stock.producer(cluster), "t", b"x").error() is None
        with (
            pytest.raises(InvalidRequestError, match="A fault was injected"),
            Producer(servers, client_id=name) as named,
        ):
            named.send("t", b"x", partition=0)
        assert other.send("t", b"x", partition=0).result().offset == 1
    assert fault.fired == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fault("FetchReqest"), "Did you mean FetchRequest"),
        (Fault("Sync.reply"), "not a point in a broker"),
        (Fault("Sync", "hodl"), "An action is hold, drop or fail"),
        (Fault("ProduceRequest", peer=1), "cannot be limited to a peer"),
        (Fault("ProduceRequest", times=-1), "times must be"),
        (Fault("ProduceRequest", "fail", code=9999), "not one of Kafka's errors"),
        ("Sync", "takes a kafkalite.Fault"),
    ],
)
def test_a_fault_at_a_point_that_could_never_fire_is_refused(shared_cluster, fault, message):
    with pytest.raises(InvalidRequestError, match=message):
        shared_cluster.broker(0).inject(fault)
