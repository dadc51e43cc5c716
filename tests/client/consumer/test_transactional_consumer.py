import asyncio
import contextlib

import pytest

from examples import exactly_once
from kafkalite import (
    Admin,
    ConfigError,
    Consumer,
    InvalidRequestError,
    RebalanceError,
    TransactionAbortedError,
    aio,
)
from tests.support.consuming import Topic, poll_until, read, settle
from tests.support.transacting import numbers, send, transactional, visible
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name)


@pytest.fixture
def output(shared_cluster, fresh_name):
    return Topic(shared_cluster, f"{fresh_name}.out")


@pytest.fixture
def producer(topic):
    with transactional(topic) as producer:
        yield producer


@pytest.fixture
def consumer(topic):
    with topic.fill(range(10)).member(enable_auto_commit=False) as consumer:
        yield consumer


def write(producer, topic, *values, commit):
    producer.begin_transaction()
    send(producer, topic, *values)
    producer.flush()
    (producer.commit_transaction if commit else producer.abort_transaction)()


@contextlib.contextmanager
def failing(transaction):
    with pytest.raises(ZeroDivisionError), transaction:
        yield
        raise ZeroDivisionError


@pytest.mark.parametrize("as_table", [False, True])
def test_polls_leave_out_aborted_records_and_positions_pass_them_and_the_markers(topic, producer, as_table):
    for value in range(5):
        write(producer, topic, value, value, commit=value % 2)
    found = []
    with topic.reader() as consumer:
        while consumer.position(topic.partitions[0]) < 15:
            if as_table:
                found += map(int, consumer.poll_arrow(0.01)["value"].to_pylist())
            else:
                found += numbers(consumer.poll(0.01, max_records=1))
        assert consumer.lag() == {topic.partitions[0]: 0}
    assert found == [1, 1, 3, 3]


def test_a_read_that_starts_inside_an_aborted_transaction_leaves_out_its_rest(topic, producer):
    write(producer, topic, 0, 1, 2, commit=False)
    write(producer, topic, 3, commit=True)
    with topic.reader() as consumer:
        consumer.seek(topic.partitions[0], 1)
        assert numbers(read(consumer, 1)) == [3]


def test_read_committed_ends_where_the_oldest_open_transaction_begins(topic, producer):
    [partition] = topic.fill([0]).partitions
    with topic.reader() as careful, topic.reader(isolation_level="read_uncommitted") as eager:
        with producer.transaction(), Admin(topic.servers) as admin:
            send(producer, topic, 1)[0].result()
            topic.fill([2])
            assert [each.end_offsets()[partition] for each in (careful, eager)] == [1, 3]
            assert [each.lag()[partition] for each in (careful, eager)] == [1, 3]
            assert numbers(read(eager, 3)) == [0, 1, 2]
            assert numbers(careful.poll(30)) == [0]
            careful.seek_to_end()
            assert careful.position(partition) == 1
            assert admin.reset_offsets(topic.name, topic.name, "latest") == {partition: 1}
            assert admin.group_lag(topic.name) == {partition: 0}
        assert numbers(read(careful, 2)) == [1, 2]


def test_a_group_that_has_read_everything_has_no_lag_from_the_last_marker(topic, producer):
    write(producer, topic, 0, commit=True)
    with topic.member() as consumer:
        assert numbers(read(consumer, 1)) == [0]
    with Admin(topic.servers) as admin:
        assert admin.group_lag(topic.name) == {topic.partitions[0]: 0}


def test_an_unknown_isolation_level_is_refused(topic):
    with pytest.raises(ConfigError, match="'read_committed' or 'read_uncommitted'"):
        Consumer(topic.servers, isolation_level="serializable")


def test_positions_commit_with_the_transaction_and_not_before(topic, producer, consumer):
    with producer.transaction():
        read(consumer, 4)
        producer.send_offsets(consumer)
        assert topic.committed() == {}
    assert consumer.committed(topic.partitions[0]) == 4
    with producer.transaction(consumer):
        read(consumer, 2)
    assert consumer.committed(topic.partitions[0]) == 6


def test_explicit_offsets_stand_and_an_abort_goes_back_to_them(topic, producer, consumer):
    with producer.transaction(consumer):
        read(consumer, 5)
        producer.send_offsets(consumer, {topic.partitions[0]: 3})
    with failing(producer.transaction(consumer)):
        read(consumer, 1)
    assert consumer.committed(topic.partitions[0]) == consumer.position(topic.partitions[0]) == 3


def test_an_abort_rewinds_over_polls_from_before_the_transaction_and_over_a_seek(topic, producer, consumer):
    with producer.transaction(consumer):
        read(consumer, 2)
    read(consumer, 2)
    with failing(producer.transaction(consumer)):
        consumer.seek(topic.partitions[0], 7)
        read(consumer, 1)
        producer.send_offsets(consumer)
    assert consumer.committed(topic.partitions[0]) == 2
    assert numbers(read(consumer, 8)) == [*range(2, 10)]


@pytest.mark.parametrize("failing_turn", [0, 2])
def test_a_failure_before_send_offsets_skips_no_input(output, producer, consumer, failing_turn):
    turn = 0
    while turn == 0 or any(consumer.lag().values()):
        with contextlib.suppress(ZeroDivisionError, TransactionAbortedError), producer.transaction():
            turn += 1
            send(producer, output, *numbers(read(consumer, 2)))
            if turn - 1 == failing_turn:
                raise ZeroDivisionError
            producer.send_offsets(consumer)
    assert visible(output) == [*range(10)]


def test_records_kept_from_before_an_abort_cannot_be_committed(output, producer, consumer):
    values = numbers(read(consumer, 2))
    with failing(producer.transaction(consumer)):
        send(producer, output, *values)
    with pytest.raises(InvalidRequestError, match="rewound"), producer.transaction(consumer):
        send(producer, output, *values)
    assert visible(output) == []


def test_a_consumer_that_commits_by_itself_is_refused_and_stops_doing_so(topic, producer):
    with topic.fill([0]).member() as consumer:
        read(consumer, 1)
        with pytest.raises(ConfigError, match="enable_auto_commit=False"):
            producer.begin_transaction(consumer)
        with pytest.raises(ConfigError, match="enable_auto_commit=False"), producer.transaction():
            producer.send_offsets(consumer)
    assert topic.committed() == {}


def test_only_a_consumer_with_a_group_has_offsets_to_send(topic, producer):
    with topic.reader() as consumer, pytest.raises(InvalidRequestError, match="group_id"):
        producer.begin_transaction(consumer)
    with pytest.raises(InvalidRequestError, match="Expected a Consumer"):
        producer.begin_transaction("group")


def test_a_member_that_has_lost_its_place_cannot_commit(topic, output, producer):
    with topic.fill(range(3)).member(enable_auto_commit=False, heartbeat_interval_ms=50) as consumer:
        producer.begin_transaction()
        send(producer, output, *numbers(read(consumer, 3)))
        consumer._member.idle_since_s -= 300  # a short max_poll_interval_ms could end its next place too
        eventually(lambda: consumer.generation() is None)
        with pytest.raises(RebalanceError):
            producer.send_offsets(consumer)
        with pytest.raises(TransactionAbortedError):
            producer.commit_transaction()
        with producer.transaction(consumer):
            send(producer, output, *numbers(read(consumer, 3)))
    assert visible(output) == [0, 1, 2]


def test_a_rebalance_between_two_polls_of_a_transaction_aborts_it(topic, output, producer, consumer):
    with pytest.raises(TransactionAbortedError, match="took a partition"), producer.transaction(consumer):
        send(producer, output, *numbers(read(consumer, 3)))
        with topic.member(enable_auto_commit=False) as other:
            settle([0, 1], consumer, other)
    assert (visible(output), topic.committed()) == ([], {})


def test_on_revoke_can_commit_the_transaction(topic, output, producer):
    topic.fill(range(3))
    with topic.member(
        {"on_revoke": lambda _: producer.commit_transaction()}, enable_auto_commit=False
    ) as consumer:
        producer.begin_transaction(consumer)
        send(producer, output, *numbers(read(consumer, 3)))
        consumer.unsubscribe()
        assert consumer.committed(topic.partitions[0]) == 3
    assert visible(output) == [0, 1, 2]


@pytest.mark.parametrize(("end", "start"), [("commit_transaction", 4), ("abort_transaction", 0)])
def test_a_new_owner_waits_for_offsets_that_are_pending(topic, producer, consumer, end, start):
    producer.begin_transaction()
    read(consumer, 4)
    producer.send_offsets(consumer)
    consumer.close()
    with topic.member(enable_auto_commit=False) as heir:
        assert poll_until(heir.assignment, heir) + heir.poll(0.2) == []
        getattr(producer, end)()
        assert numbers(read(heir, 1)) == [start]


def test_asyncio_commits_positions_and_rewinds(topic):
    async def run():
        async with (
            aio.Consumer(topic.servers, group_id=topic.name, enable_auto_commit=False) as consumer,
            aio.Producer(topic.servers, transactional_id=topic.name) as producer,
        ):
            await consumer.assign(topic.partitions)
            async with producer.transaction(consumer):
                await consumer.poll(30, 1)
            async with producer.transaction(consumer):
                await consumer.poll(30, 1)
                await producer.abort_transaction()
            return await consumer.committed(topic.partitions[0]), numbers(await consumer.poll(30, 1))

    topic.fill(range(3))
    assert asyncio.run(run()) == (1, [1])


def test_the_example_invoices_each_order_once(shared_cluster, fresh_name):
    invoices = exactly_once.main(shared_cluster.grpc_servers, fresh_name)
    assert sorted(invoices) == sorted(b"invoice for order %d" % n for n in range(exactly_once.ORDERS))
