import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyspark.sql import types

from kafkalite import ConfigError, InvalidRecordError, TransactionAbortedError
from pyspark_kafkalite import DefaultSource
from pyspark_kafkalite.sink import rows, transaction
from pyspark_kafkalite.sink.options import WriteOptions
from pyspark_kafkalite.sink.receipts import Task
from pyspark_kafkalite.sink.transaction import abort_open, write_once
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible
from tests.support.waiting import eventually

VALUES = types.StructType().add("value", "string")


@pytest.fixture
def out(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name)


def batch_of(numbers, **columns):
    return pa.record_batch({**columns, "value": pa.array(map(str, numbers), pa.string())})


def attempt(out, *batches, run="first", batch_id=0, **changes):
    options = WriteOptions.parse({"servers": out.servers, "topic": out.name}, VALUES)
    task = Task(name=out.name, run=run, batch_id=batch_id)
    write_once(dataclasses.replace(options, **changes), task, batches)


def after_the_first_send(monkeypatch, act):
    """Runs `act` once, inside a transaction whose rows have reached the brokers."""
    pending = [act]

    def send_and_act(producer, topic, batches):
        rows.send(producer, topic, batches)
        producer.flush()
        if pending:
            pending.pop()()

    monkeypatch.setattr(transaction, "send", send_and_act)


def test_a_task_that_fails_before_its_last_row_has_sent_nothing(out):
    def failing():
        yield batch_of([0])
        raise ZeroDivisionError

    options = WriteOptions.parse({"servers": out.servers, "topic": out.name}, VALUES)
    with pytest.raises(ZeroDivisionError):
        write_once(options, Task(name=out.name, run="first", batch_id=0), failing())

    assert visible(out, isolation_level="read_uncommitted") == []


def test_a_retry_aborts_what_a_dead_attempt_left_open_and_so_does_a_failed_job(out):
    for recover in (lambda: abort_open(out.servers, out.name), lambda: attempt(out, batch_of([0, 1]))):
        with transactional(out, transaction_timeout_ms=900_000) as dead:
            dead.begin_transaction()
            send(dead, out, 0)[0].result()
            recover()
            seen = visible(out)

    assert seen == [0, 1]


@pytest.mark.parametrize(
    ("numbers", "second", "added"),
    [
        pytest.param([0, 1], {}, [], id="a retry"),
        pytest.param([1, 0], {}, [], id="a retry, shuffled otherwise"),
        pytest.param([0, 1, 2], {}, [0, 1, 2], id="a retry with more rows"),
        pytest.param([0, 1], {"run": "second"}, [], id="the micro-batch again"),
        pytest.param([0, 2], {"run": "second"}, [0, 2], id="the micro-batch again, with other rows"),
        pytest.param([0, 1], {"batch_id": 6}, [0, 1], id="the next micro-batch, with equal rows"),
        pytest.param([3], {"batch_id": 4}, [], id="a straggler from the one before"),
        pytest.param([3], {"batch_id": 4, "run": "second"}, [3], id="a checkpoint wound back"),
    ],
)
def test_an_attempt_writes_unless_a_receipt_shows_its_work_is_done(out, numbers, second, added):
    attempt(out, batch_of([0, 1]), batch_id=5)
    attempt(out, batch_of(numbers), **{"batch_id": 5} | second)

    assert visible(out) == [0, 1, *added]


def test_an_attempt_that_its_twin_overtakes_succeeds_and_adds_nothing(out, monkeypatch):
    after_the_first_send(monkeypatch, lambda: attempt(out, batch_of([1, 0])))

    attempt(out, batch_of([0, 1]))

    assert visible(out) == [1, 0]


def test_of_twins_that_race_one_writes(out):
    together = threading.Barrier(3)

    def twin(_):
        together.wait()
        attempt(out, batch_of(range(1000)), transaction_timeout_ms=5000)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(twin, range(3)))

    assert visible(out) == list(range(1000))


def test_a_transaction_that_times_out_is_sent_again_with_longer(out, shared_admin, monkeypatch):
    def outlive():
        eventually(lambda: shared_admin.describe_transaction(out.name).state == "CompleteAbort")

    after_the_first_send(monkeypatch, outlive)
    with pytest.raises(TransactionAbortedError, match=r"raise kafka\.transaction\.timeout\.ms"):
        attempt(out, batch_of([0, 1]), transaction_timeout_ms=300)

    monkeypatch.setattr(transaction, "_FIRST_TIMEOUT_MS", 300)
    after_the_first_send(monkeypatch, outlive)
    attempt(out, batch_of([0, 1]))

    assert visible(out) == [0, 1]
    assert shared_admin.describe_transaction(out.name).timeout_ms > 300


def test_rows_beyond_the_memory_bound_wait_on_disk_in_order(out, monkeypatch):
    monkeypatch.setattr(rows, "_MEMORY_BYTES", 2000)
    batches = [batch_of(range(start, start + 100)) for start in range(0, 2000, 100)]
    with rows.Spool() as spool:
        before = pa.total_allocated_bytes()
        for batch in batches:
            spool.add(batch)
        assert pa.total_allocated_bytes() - before < spool.size_bytes / 4
        assert list(spool) == list(spool) == batches


def test_rows_go_to_their_own_topics_all_or_none(out, shared_cluster):
    other = Topic(shared_cluster, f"{out.name}.other")
    mixed = batch_of(range(4), topic=[other.name, out.name] * 2)
    with pytest.raises(InvalidRecordError, match="topic is null"):
        attempt(out, mixed, batch_of([4], topic=pa.array([None], pa.string())), topic=None)

    attempt(out, mixed, topic=None)

    assert (visible(out), visible(other)) == ([1, 3], [0, 2])


@pytest.mark.parametrize(
    ("options", "schema", "cause"),
    [
        ({"topik": "t"}, VALUES, "the nearest is 'topic'"),
        ({}, VALUES, "the option topic, or a column"),
        ({"topic": "t"}, types.StructType().add("key", "string"), "needs a column named value"),
        ({"topic": "t"}, types.StructType().add("value", "long"), "value must be binary or string"),
        ({"topic": "t"}, types.StructType(VALUES.fields * 2), "more than one column"),
        ({"topic": "t", "kafka.acks": "1"}, VALUES, "needs transactional=false"),
        ({"topic": "t", "kafka.partitioner.class": "Mine"}, VALUES, "a column named partition"),
        ({"topic": "t", "kafka.compression.type": "zip"}, VALUES, "none or gzip"),
    ],
)
def test_a_bad_write_is_refused_before_any_task_runs(options, schema, cause):
    with pytest.raises(ConfigError, match=cause):
        DefaultSource({"servers": "127.0.0.1:1"} | options).writer(schema, overwrite=False)


def test_a_topic_cannot_be_overwritten():
    with pytest.raises(ConfigError, match="append"):
        DefaultSource({"servers": "127.0.0.1:1", "topic": "t"}).writer(VALUES, overwrite=True)
