import asyncio
import subprocess
import sys

import pyarrow as pa
import pytest

from kafkalite import (
    Admin,
    ConfigError,
    ErrorCode,
    FencedError,
    InvalidRequestError,
    KafkaliteError,
    Producer,
    TransactionAbortedError,
    aio,
)
from kafkalite.client.producer import transactor
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name, 2)


@pytest.fixture
def producer(topic):
    with transactional(topic) as producer:
        yield producer


def described(topic):
    with Admin(topic.servers) as admin:
        return admin.describe_transaction(topic.name)


def test_a_block_commits_on_success_and_aborts_on_an_exception(topic, producer):
    with producer.transaction():
        send(producer, topic, 1)
        send(producer, topic, 2, partition=1)
    with pytest.raises(ZeroDivisionError), producer.transaction():
        send(producer, topic, 3)
        producer.flush()
        raise ZeroDivisionError
    with producer.transaction():
        producer.send_arrow(topic.name, pa.table({"value": ["4", "5"], "partition": [0, 1]}))
    assert visible(topic) == [1, 4, 2, 5]
    assert visible(topic, isolation_level="read_uncommitted") == [1, 3, 4, 2, 5]


def test_the_explicit_calls_do_the_same(topic, producer):
    producer.init_transactions()
    for value, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        producer.begin_transaction()
        send(producer, topic, value)[0].result()
        end()
    producer.abort_transaction()
    assert visible(topic) == [1, 3]


def test_asyncio_commits_and_aborts_and_a_cancellation_aborts(topic):
    async def run():
        async def write(value, then):
            async with producer.transaction():
                await (await producer.send(topic.name, value, partition=0))
                await then()

        async def cancel():
            asyncio.current_task().cancel()
            await asyncio.Future()

        async with aio.Producer(topic.servers, transactional_id=topic.name) as producer:
            await write(b"1", producer.flush)
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(write(b"2", cancel))
            await write(b"3", producer.abort_transaction)
            await write(b"4", producer.flush)

    asyncio.run(run())
    assert visible(topic) == [1, 4]


def test_a_default_cluster_of_one_broker_takes_transactions(start_cluster):
    topic = Topic(start_cluster(brokers=1), "alone").fill([1])
    with transactional(topic) as producer, topic.member(enable_auto_commit=False) as consumer:
        with producer.transaction(consumer):
            send(producer, topic, len(consumer.poll(30)) + 1)
        assert consumer.committed(topic.partitions[0]) == 1
    assert visible(topic) == [1, 2]


def test_calls_out_of_turn_are_refused_and_change_nothing(topic, producer):
    def refuses_records():
        with pytest.raises(InvalidRequestError, match="No transaction is open"):
            send(producer, topic, 0)
        with pytest.raises(InvalidRequestError, match="No transaction is open"):
            producer.send_arrow(topic.name, pa.table({"value": ["0"]}))
        with pytest.raises(InvalidRequestError, match="No transaction is open"):
            producer.commit_transaction()

    refuses_records()
    with producer.transaction():
        send(producer, topic, 1)
        with pytest.raises(InvalidRequestError, match="do not nest"), producer.transaction():
            pass
    refuses_records()
    with pytest.raises(ZeroDivisionError), producer.transaction():
        raise ZeroDivisionError
    refuses_records()
    assert visible(topic) == [1]


def test_settings_that_cannot_work_are_refused(topic):
    for settings in ({"acks": 1}, {"acks": 0}, {"transactional_id": ""}, {"transaction_timeout_ms": 0}):
        with pytest.raises(ConfigError, match="transaction"):
            transactional(topic, **settings)
    with Producer(topic.servers) as plain, pytest.raises(InvalidRequestError, match="transactional_id"):
        plain.begin_transaction()
    with (
        transactional(topic, transaction_timeout_ms=2**30) as producer,
        pytest.raises(InvalidRequestError, match=r"transaction\.max\.timeout\.ms"),
    ):
        producer.init_transactions()


def test_an_abort_fails_the_records_that_have_not_left(topic):
    with transactional(topic, linger_ms=60_000) as producer:
        producer.begin_transaction()
        [sent] = send(producer, topic, 1)
        producer.abort_transaction()
        assert isinstance(sent.exception(0), TransactionAbortedError)
        with producer.transaction():
            send(producer, topic, 2)
    assert visible(topic, isolation_level="read_uncommitted") == [2]


def test_closing_aborts_what_is_open(topic):
    with transactional(topic) as producer:
        producer.begin_transaction()
        send(producer, topic, 1)[0].result()
        send(producer, topic, 2)
    assert visible(topic) == []


def test_exiting_aborts_what_is_open(topic):
    script = f"""
import kafkalite
producer = kafkalite.Producer({topic.servers!r}, transactional_id={topic.name!r})
producer.begin_transaction()
producer.send({topic.name!r}, b"1").result()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
    assert visible(topic) == []


@pytest.mark.parametrize("flushes", [False, True])
def test_a_record_that_failed_aborts_the_commit_even_if_its_error_was_seen(
    shared_cluster, topic, producer, flushes
):
    keyed = Topic(shared_cluster, f"{topic.name}.keyed", config={"cleanup.policy": "compact"})
    with pytest.raises(TransactionAbortedError, match="key"), producer.transaction():
        send(producer, topic, 1)[0].result()
        send(producer, keyed, 2)
        if flushes:
            with pytest.raises(KafkaliteError, match="key"):
                producer.flush()
    with producer.transaction():
        send(producer, topic, 3)
        producer.send(keyed.name, b"4", key=b"k")
    assert (visible(topic), visible(keyed)) == ([3], [4])


def test_a_callback_may_send_into_its_transaction_and_one_that_raises_aborts_it(topic, producer):
    with producer.transaction():
        producer.send(topic.name, b"1", partition=0, on_delivery=lambda *_: send(producer, topic, 2))
    with pytest.raises(TransactionAbortedError, match="division"), producer.transaction():
        producer.send(topic.name, b"3", on_delivery=lambda *_: 1 / 0)
    assert visible(topic) == [1, 2]


@pytest.mark.parametrize("writes_on", [False, True])
def test_a_newer_producer_fences_the_older_and_aborts_its_transaction(topic, producer, writes_on):
    with transactional(topic) as newer:
        with pytest.raises(FencedError), producer.transaction():
            send(producer, topic, 1)[0].result()
            with newer.transaction():
                send(newer, topic, 2)
            if writes_on:
                send(producer, topic, 3)
                producer.flush()
        for call in (producer.begin_transaction, lambda: send(producer, topic, 4)):
            with pytest.raises(FencedError):
                call()
        with newer.transaction():
            send(newer, topic, 5)
    assert visible(topic) == [2, 5]


@pytest.mark.parametrize("partition", [None, 0, 1])
def test_a_transaction_that_outlives_its_timeout_is_aborted_and_its_producer_goes_on(topic, partition):
    with transactional(topic, transaction_timeout_ms=3000) as producer:
        with pytest.raises(TransactionAbortedError), producer.transaction():
            send(producer, topic, 1)[0].result()
            eventually(lambda: described(topic).state == "CompleteAbort")
            if partition is not None:
                send(producer, topic, 2, partition=partition)
                producer.flush()
        with producer.transaction():
            send(producer, topic, 3)
    assert visible(topic) == [3]


def test_each_transaction_has_its_own_epoch_and_an_empty_one_costs_none(topic, producer):
    for value in range(3):
        with producer.transaction():
            send(producer, topic, value)
        with producer.transaction():
            pass
    assert described(topic).producer.epoch == 3


def test_a_worn_epoch_is_renewed_before_the_next_transaction(topic, producer, monkeypatch):
    monkeypatch.setattr(transactor, "WORN_EPOCH", 1)
    for value in range(3):
        with producer.transaction():
            send(producer, topic, value)
    assert described(topic).producer.epoch == 5
    assert visible(topic) == [0, 1, 2]


def test_admin_lists_and_describes_transactions(topic, producer):
    with Admin(topic.servers) as admin:
        with pytest.raises(KafkaliteError, match="no transactional id") as unknown:
            admin.describe_transaction(topic.name)
        assert unknown.value.code == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND
        with producer.transaction():
            send(producer, topic, 1, partition=1)[0].result()
            found = admin.describe_transaction(topic.name)
            assert found in admin.list_transactions()
    assert (found.state, found.timeout_ms, found.partitions) == ("Ongoing", 60_000, ((topic.name, 1),))
