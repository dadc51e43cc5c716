"""The writers as Spark's workers call them, without a JVM, so that a test can act between their steps."""

import pickle
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyspark.sql import types

from kafkalite import ConfigError, FencedError, InvalidRecordError, KafkaliteError, TransactionAbortedError
from pyspark_kafkalite import DefaultSource
from pyspark_kafkalite.sink import writers
from tests.spark.receipts import leave_receipt
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible

VALUES = types.StructType().add("value", "string")


@pytest.fixture
def out(shared_cluster, fresh_name, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    monkeypatch.setattr(writers, "_context", None)
    yield Topic(shared_cluster, fresh_name)
    for kept in tmp_path.iterdir():
        kept.unlink()


def batch_of(numbers, **columns):
    return pa.record_batch({**columns, "value": pa.array(map(str, numbers), pa.string())})


class Job:
    """A batch job, or with `batch_id` a micro-batch of the query that is named like the topic."""

    def __init__(self, out, batch_id=None, schema=VALUES, **options):
        given = {"servers": out.servers, "topic": out.name} | options
        source = DefaultSource({name: value for name, value in given.items() if value})
        self._batch_id = () if batch_id is None else (batch_id,)
        self._properties = {"sql.streaming.queryId": out.name, "streaming.sql.batchId": str(batch_id)}
        make = source.streamWriter if self._batch_id else source.writer
        self._in_tasks = pickle.loads(pickle.dumps(make(schema, False)))
        self._on_driver = make(schema, False) if self._batch_id else self._in_tasks

    def attempt(self, *batches, task=0):
        context = SimpleNamespace(partitionId=lambda: task, getLocalProperty=self._properties.get)
        writers._context = lambda: context
        rows = iter(batches)
        message = self._in_tasks.write(rows)
        assert not list(rows)
        return pickle.loads(pickle.dumps(message))

    def commit(self, *messages):
        self._on_driver.commit(list(messages), *self._batch_id)

    def abort(self, *messages):
        self._on_driver.abort(list(messages), *self._batch_id)

    def run(self, *tasks):
        self.commit(*(self.attempt(batch_of(numbers), task=task) for task, numbers in enumerate(tasks)))


def test_only_the_attempts_that_spark_chose_land_whatever_their_rows(out, tmp_path):
    job = Job(out)
    _, retry, _ = (job.attempt(batch_of(numbers)) for numbers in ([0, 1], [2, 3], [4]))
    job.commit(retry, job.attempt(batch_of([5]), task=1), job.attempt(task=2))
    job.attempt(batch_of([6]))  # a speculative twin that comes after the end

    assert visible(out) == [2, 3, 5]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("batch_id", [None, 0])
def test_an_abort_frees_readers_even_of_attempts_that_spark_never_heard_from(out, batch_id, tmp_path):
    job = Job(out, batch_id, **{"kafka.transaction.timeout.ms": "900000"})
    unheard = job.attempt(batch_of([0]))
    job.abort(None)

    assert visible(out) == []
    assert not list(tmp_path.iterdir())
    with pytest.raises(TransactionAbortedError):
        job.attempt(batch_of([1]))
    with pytest.raises(TransactionAbortedError, match="No row was written"):
        job.commit(unheard)


def test_a_job_that_fails_after_its_commit_took_effect_says_so(out):
    job = Job(out)
    job.run([0])
    with pytest.raises(KafkaliteError, match="do not run it again"):
        job.abort(None)


def test_a_micro_batch_lands_once_whichever_of_two_drivers_commits_first(out):
    slow, quick = Job(out, 0), Job(out, 0)
    prepared = slow.attempt(batch_of([0, 1]))
    quick.run([2], [3])
    slow.commit(prepared)
    Job(out, 0).run([4], [5], [6])
    Job(out, 1).run([2], [3])

    assert visible(out) == [2, 3, 2, 3]


def test_a_checkpoint_that_was_wound_back_writes_only_under_a_new_name(out):
    Job(out, 5).run([0])
    with pytest.raises(FencedError, match="give the option txnAppId a new value"):
        Job(out, 4).run([1])
    Job(out, 4, txnAppId="again").run([2])

    assert visible(out) == [0, 2]


def test_a_batch_job_with_a_version_lands_once_in_each_topic(out, shared_cluster):
    other = Topic(shared_cluster, f"{out.name}.other")
    for number, version in enumerate("112"):
        for topic in (out, other):
            Job(topic, txnAppId=out.name, txnVersion=version).run([number])

    assert visible(out) == visible(other) == [0, 2]


@pytest.mark.parametrize(
    ("batch_id", "tasks", "added"),
    [
        pytest.param(0, [[7], [8, 9]], [], id="all had landed, and look different now"),
        pytest.param(0, [[7, 8, 9], [6]], [7, 8, 9, 6], id="nothing shows which had landed"),
        pytest.param(1, [[7, 8, 9]], [7, 8, 9], id="the next micro-batch"),
    ],
)
def test_a_stream_goes_on_from_the_receipts_of_version_0_1(out, batch_id, tasks, added):
    leave_receipt(out, out.name)
    with transactional(out, transactional_id=f"spark-write-{out.name}-1") as dead:
        dead.begin_transaction()
        send(dead, out, 3)[0].result()
        Job(out, batch_id).run(*tasks)
        assert visible(out) == [0, 1, 2, *added]


def test_rows_go_to_their_own_topics_all_or_none(out, shared_cluster):
    other = Topic(shared_cluster, f"{out.name}.other")
    job = Job(out, schema=types.StructType().add("topic", "string").add("value", "string"), topic=None)
    mixed = batch_of(range(4), topic=[other.name, out.name] * 2)
    with pytest.raises(InvalidRecordError, match="topic is null"):
        job.attempt(mixed, batch_of([4], topic=pa.array([None], pa.string())))

    job.commit(job.attempt(mixed))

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
        ({"topic": "t", "txnAppId": "load"}, VALUES, "go together"),
        ({"topic": "t", "kafka.compression.type": "zip"}, VALUES, "none or gzip"),
    ],
)
def test_a_bad_write_is_refused_before_any_task_runs(options, schema, cause):
    with pytest.raises(ConfigError, match=cause):
        DefaultSource({"servers": "127.0.0.1:1"} | options).writer(schema, overwrite=False)


def test_a_topic_cannot_be_overwritten():
    with pytest.raises(ConfigError, match="append"):
        DefaultSource({"servers": "127.0.0.1:1", "topic": "t"}).writer(VALUES, overwrite=True)
