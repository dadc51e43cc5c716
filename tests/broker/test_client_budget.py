"""No client can keep a broker's memory or a connection by stalling, and a costly request keeps its order."""

import struct

import pytest

from kafkalite import Admin, Cluster, Consumer, Producer
from kafkalite.api.metadata import MetadataRequest
from kafkalite.broker.client_budget import ClientBudget, Stall
from kafkalite.config.broker_config import BrokerConfig
from tests.listeners.kafka.client import Client, batch, producing
from tests.support.waiting import eventually
from tests.system.load.neighbours import packed
from tests.system.load.peers import GrpcClient, check_is_served, connect, frame


class Connection:
    def __init__(self, budget, held_bytes, stall=None):
        self.stall, self.dropped_for, self.resumed = stall, None, 0
        self.account = budget.open(lambda: self.stall, self.drop, self.resume)
        self.account.hold(held_bytes)

    def drop(self, cause):
        self.dropped_for = cause
        self.account.close()

    def resume(self):
        self.resumed += 1


@pytest.fixture
def budget():
    return ClientBudget(BrokerConfig(queued_max_request_bytes=100))


def test_while_the_budget_is_spent_one_large_request_at_a_time_goes_on(budget):
    first, second = Connection(budget, 60), Connection(budget, 60)
    assert (first.account.may_grow(), second.account.may_grow(), first.account.may_grow()) == (
        True,
        False,
        True,
    )
    first.account.end_overdraft()
    assert (second.resumed, second.account.may_grow()) == (1, True)


def test_only_as_many_stalled_clients_go_as_frees_the_budget_and_the_longest_stalled_first(budget):
    oldest = Connection(budget, 50, Stall.READING)
    budget.check(5000)
    assert oldest.dropped_for is None
    later, working, moving = (Connection(budget, 30, stall) for stall in (Stall.REQUEST, None, Stall.READING))
    moving.account.progress += 1
    budget.check(1000)
    assert "queued.max.request.bytes" in oldest.dropped_for
    assert (later.dropped_for, working.dropped_for, moving.dropped_for, budget.used_bytes) == (
        None,
        None,
        None,
        90,
    )


def test_the_time_that_a_client_was_idle_is_not_held_against_its_next_request(budget):
    client = Connection(budget, 0, Stall.IDLE)
    for _ in range(60):
        budget.check(1000)
    client.stall = Stall.REQUEST
    for _ in range(30):
        budget.check(1000)
    assert client.dropped_for is None
    budget.check(2000)
    assert "its request is incomplete" in client.dropped_for


def test_a_client_that_is_held_back_stays_while_the_broker_serves_others_but_not_behind_a_stall(budget):
    held, served = Connection(budget, 120, Stall.REQUEST), Connection(budget, 10)
    assert (served.account.may_grow(), held.account.may_grow()) == (True, False)
    for _ in range(60):  # its one request waits for a follower
        budget.check(1000)
    served.stall = Stall.REQUEST
    for _ in range(60):  # each check finds it in the middle of another
        served.account.progress += 1
        served.account.end_overdraft()
        assert (served.account.may_grow(), held.account.may_grow()) == (True, False)
        budget.check(1000)
    assert (held.dropped_for, served.dropped_for) == (None, None)
    for _ in range(2):
        budget.check(1000)
    assert budget.used_bytes == 0


@pytest.fixture(scope="module")
def impatient_cluster():
    config = {
        "connections.max.stall.ms": 1000,
        "connections.max.idle.ms": 2000,
        "queued.max.request.bytes": 1 << 20,
    }
    with Cluster(brokers=1, config=config) as cluster:
        cluster.create_topic("t")
        yield cluster


def test_stalled_and_idle_connections_are_closed_and_a_native_client_comes_back(impatient_cluster):
    [broker] = impatient_cluster.brokers
    with (
        Producer(broker.grpc_address) as producer,
        connect(broker.kafka_address) as stalled,
        connect(broker.kafka_address) as idle,
    ):
        first = producer.send("t", b"before").result().offset
        with GrpcClient(broker.grpc_address) as native, pytest.raises(Exception, match="it is idle"):
            native.send(frame(MetadataRequest()))
            stalled.sendall(struct.pack(">i", 1000) + bytes(10))
            while True:
                native.receive()
        assert (stalled.recv(1), idle.recv(1)) == (b"", b"")
        assert producer.send("t", b"after").result().offset == first + 1
    assert "its request is incomplete" in broker.log_file.read_text()


def test_requests_that_together_pass_the_budget_are_all_served(impatient_cluster):
    [broker] = impatient_cluster.brokers
    clients = [Client(broker.kafka_address) for _ in range(4)]
    frames = [each.frame("Produce", **producing("t", batch(bytes(900_000)))) for each in clients]
    for part in (slice(None, 500_000), slice(500_000, None)):
        for client, request in zip(clients, frames, strict=True):
            client.socket.sendall(request[part])
    for client in clients:
        with client:
            [topic] = client.receive()[1].responses
            assert not topic.partition_responses[0].error_code
    check_is_served(broker, "t")


def test_small_batches_do_not_overtake_one_that_is_checked_in_a_thread(shared_cluster, fresh_name):
    shared_cluster.create_topic(fresh_name, 1)
    values = [bytes(20 << 20), b"small", bytes(1 << 20), b"last"]
    with Client(shared_cluster.broker(shared_cluster.leader(fresh_name, 0)).kafka_address) as client:
        client.socket.sendall(
            b"".join(client.frame("Produce", **producing(fresh_name, packed([each]))) for each in values)
        )
        assert [client.receive()[1].responses[0].partition_responses[0].base_offset for _ in values] == [
            0,
            1,
            2,
            3,
        ]


def test_a_transaction_that_is_appended_in_slices_lands_whole(shared_cluster, fresh_name):
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.create_topic(fresh_name, 120)
    with (
        Producer(shared_cluster.grpc_servers, transactional_id=fresh_name, linger_ms=500) as producer,
        producer.transaction(),
    ):
        for index in range(120):
            producer.send(fresh_name, b"x", partition=index)
    with Consumer(shared_cluster.grpc_servers) as consumer:
        consumer.assign([(fresh_name, index) for index in range(120)])
        read = []
        eventually(lambda: read.extend(consumer.poll(1)) or len(read) >= 120)
    assert sorted(each.partition for each in read) == list(range(120))


@pytest.mark.parametrize("method", ["poll", "poll_arrow"])
def test_a_poll_decodes_a_bounded_part_of_a_fetch_and_the_next_goes_on_from_there(
    shared_cluster, fresh_name, method
):
    shared_cluster.create_topic(fresh_name, 2, 1)
    with Producer(shared_cluster.grpc_servers, compression="zstd") as producer:
        for number in range(160):
            producer.send(fresh_name, bytes(900_000), partition=number % 2)
    polls = []
    with Consumer(shared_cluster.grpc_servers) as consumer:
        consumer.assign([(fresh_name, 0), (fresh_name, 1)])
        while sum(map(len, polls)) < 160:
            got = getattr(consumer, method)(30)
            rows = got.select(["partition", "offset"]).to_pylist() if method == "poll_arrow" else None
            polls.append(
                [(each.partition, each.offset) for each in got]
                if rows is None
                else [tuple(each.values()) for each in rows]
            )
    assert max(map(len, polls)) <= 40
    for partition in (0, 1):
        assert [offset for poll in polls for each, offset in poll if each == partition] == list(range(80))
