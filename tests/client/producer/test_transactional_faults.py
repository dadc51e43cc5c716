import contextlib
from unittest import mock

import pytest

from kafkalite import Fault, FencedError, InvalidRequestError, TimedOutError, TransactionAbortedError
from kafkalite.api.errors import ErrorCode
from kafkalite.api.ids import TRANSACTIONS_TOPIC, coordinator_partition
from kafkalite.client.producer import topics, transactor
from tests.support.consuming import Topic, read
from tests.support.transacting import numbers, send, transactional, visible
from tests.support.waiting import eventually

END = "EndTransactionRequest"


@pytest.fixture
def topic(cluster):
    return Topic(cluster, "output", 3, replication_factor=3)


@pytest.fixture
def coordinator(cluster, admin, topic):
    count = len(admin.describe_topic(TRANSACTIONS_TOPIC).partitions)
    return cluster.broker(cluster.leader(TRANSACTIONS_TOPIC, coordinator_partition(topic.name, count)))


@pytest.fixture
def consumer(cluster):
    with Topic(cluster, "input").fill(range(6)).member(enable_auto_commit=False) as consumer:
        yield consumer


@contextlib.contextmanager
def impatient(topic, **settings):
    """Its max_block_ms counts only while `unanswered`, so a call that should succeed has time to."""
    with (
        mock.patch.object(topics, "_MIN_WAIT_S", 30),
        mock.patch.object(transactor, "_MIN_WAIT_S", 30),
        transactional(topic, max_block_ms=1000, **settings) as producer,
    ):
        producer.init_transactions()
        yield producer


@contextlib.contextmanager
def unanswered(coordinator, point=END):
    with coordinator.inject(Fault(point, "drop")), mock.patch.object(transactor, "_MIN_WAIT_S", 0):
        yield


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def test_a_late_abort_leaves_the_next_transaction_untouched(topic, coordinator):
    with transactional(topic) as producer:
        with coordinator.inject(Fault(END, "hold", times=1)) as late:
            producer.begin_transaction()
            send(producer, topic, 1)[0].result()
            producer.abort_transaction()  # by its second attempt
            assert late.fired == 1
            producer.begin_transaction()
            send(producer, topic, 2)[0].result()
        send(producer, topic, 3, partition=1)
        producer.commit_transaction()
    assert visible(topic) == [2, 3]


def test_an_abort_does_not_wait_for_a_write_and_the_write_joins_no_later_transaction(cluster, topic):
    with transactional(topic) as producer:
        producer.begin_transaction()
        with cluster.broker(cluster.leader(topic.name, 0)).inject(Fault("ProduceRequest", times=1)) as late:
            [sent] = send(producer, topic, 1)
            late.wait()
            producer.abort_transaction()
            assert isinstance(sent.exception(0), TransactionAbortedError)
        with producer.transaction():
            send(producer, topic, 2)
    assert visible(topic, isolation_level="read_uncommitted") == [2]


@pytest.mark.parametrize("point", [END, f"{END}.reply"])
def test_a_commit_that_timed_out_is_no_abort_and_can_be_repeated(topic, coordinator, point):
    with impatient(topic) as producer:
        with unanswered(coordinator, point):
            with pytest.raises(TimedOutError, match="may have committed"), producer.transaction():
                send(producer, topic, 1)
            with pytest.raises(InvalidRequestError, match="commit_transaction"):
                producer.abort_transaction()
            with pytest.raises(InvalidRequestError):
                send(producer, topic, 2)
        producer.commit_transaction()
    assert visible(topic) == [1]


def test_the_next_begin_says_once_that_a_commit_in_doubt_has_committed(topic, coordinator):
    with impatient(topic) as producer:
        with unanswered(coordinator), pytest.raises(TimedOutError), producer.transaction():
            send(producer, topic, 1)
        with pytest.raises(InvalidRequestError, match="has committed"):
            producer.begin_transaction()
        with producer.transaction():
            send(producer, topic, 2)
    assert visible(topic) == [1, 2]


@pytest.mark.parametrize("expires", [False, True])
def test_the_loop_with_a_consumer_stays_exact_through_commits_in_doubt(
    admin, topic, coordinator, consumer, expires
):
    def turn():
        values = numbers(read(consumer, 2))
        with producer.transaction(consumer):
            send(producer, topic, *values)

    with impatient(topic, transaction_timeout_ms=2000 if expires else 60_000) as producer:
        with unanswered(coordinator):
            assert raises(TimedOutError, turn)
            assert raises(TimedOutError, turn)
            eventually(lambda: not expires or admin.describe_transaction(topic.name).state == "CompleteAbort")
        assert raises(TransactionAbortedError, turn) == expires
        while any(consumer.lag().values()):
            turn()
    assert visible(topic) == [*range(6)]


def test_an_abort_that_cannot_be_sent_is_finished_by_the_next_begin(topic, coordinator):
    with impatient(topic) as producer:
        with unanswered(coordinator):
            with pytest.raises(ZeroDivisionError), producer.transaction():
                send(producer, topic, 1)[0].result()
                raise ZeroDivisionError
            with pytest.raises(TransactionAbortedError), producer.transaction():
                pass
        with producer.transaction():
            send(producer, topic, 2)
    assert visible(topic) == [2]


def test_a_timeout_inside_the_block_is_not_mistaken_for_a_commit_in_doubt(cluster, topic):
    with (
        transactional(topic, delivery_timeout_ms=300) as producer,
        cluster.broker(cluster.leader(topic.name, 0)).inject(Fault("ProduceRequest.reply", "drop")),
        pytest.raises(TransactionAbortedError, match="Gave up on output-0"),
        producer.transaction(),
    ):
        send(producer, topic, 1)
        producer.flush()
    assert visible(topic) == []


def test_offsets_that_are_refused_abort_the_commit(cluster, admin, topic, consumer):
    refusal = Fault("CommitTransactionOffsetsRequest", "fail", code=ErrorCode.ILLEGAL_GENERATION)
    values = numbers(read(consumer, 2))
    with (
        transactional(topic) as producer,
        cluster.broker(admin.describe_group("input").coordinator).inject(refusal),
        pytest.raises(TransactionAbortedError),
        producer.transaction(consumer),
    ):
        send(producer, topic, *values)
    assert visible(topic) == []
    assert numbers(read(consumer, 2)) == values


def test_a_producer_fenced_in_doubt_leaves_its_consumer_at_the_groups_offsets(topic, coordinator, consumer):
    with impatient(topic) as producer, transactional(topic) as newer:
        with (
            unanswered(coordinator, f"{END}.reply"),
            pytest.raises(TimedOutError),
            producer.transaction(consumer),
        ):
            send(producer, topic, *numbers(read(consumer, 2)))
        newer.init_transactions()
        with pytest.raises(FencedError):
            producer.commit_transaction()
    assert (visible(topic), numbers(read(consumer, 1))) == ([0, 1], [2])


@pytest.mark.parametrize("blow", ["kill", "pause"])
def test_a_transaction_commits_through_the_loss_of_its_coordinator(topic, coordinator, blow):
    with transactional(topic) as producer, producer.transaction():
        for partition in range(3):
            send(producer, topic, partition, partition=partition)
        producer.flush()
        getattr(coordinator, blow)()
    if blow == "pause":
        coordinator.resume()
    assert visible(topic) == [0, 1, 2]
