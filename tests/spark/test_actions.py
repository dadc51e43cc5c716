import pickle
from types import SimpleNamespace

import pytest
from pyspark import TaskContext
from pyspark.sql.datasource import InputPartition

from kafkalite import CommittedOffset, ConfigError, Producer
from pyspark_kafkalite import DefaultSource
from pyspark_kafkalite.ranges import DataLossError
from pyspark_kafkalite.tables import read_options, write_options
from tests.spark.tasks import reader_of


@pytest.fixture(params=["local mode", "executors"])
def frame(request, shared_cluster, fresh_name, tmp_path, monkeypatch):
    """Plans a read. What it gives runs some of the tasks as a part of the action with some number."""

    def load(**options):
        monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
        reader = reader_of(shared_cluster, groupIdPrefix=fresh_name, **options)
        tasks = pickle.loads(pickle.dumps(reader.partitions() or [InputPartition(None)]))
        if request.param == "executors":
            monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path / "elsewhere"))

        def run(action, which=slice(None)):
            context = SimpleNamespace(getLocalProperty=lambda _: str(action))
            monkeypatch.setattr(TaskContext, "get", lambda: context)
            rows = [row for task in tasks[which] for batch in reader.read(task) for row in batch.to_pylist()]
            return [(row["partition"], row["offset"]) for row in rows]

        return run

    return load


@pytest.fixture
def append(shared_cluster):
    def send(topic, partition, count=1):
        with Producer(shared_cluster.grpc_servers) as producer:
            for _ in range(count):
                producer.send(topic, b"x", partition=partition)

    return send


def rows(*offsets):
    return [(partition, offset) for partition, some in enumerate(offsets) for offset in some]


def test_a_new_action_sees_what_has_changed_and_a_retry_does_not(frame, shared_admin, topic, append):
    run = frame(subscribe=topic, maxRecordsPerPartition=4)
    assert run(1) == rows(range(10), range(10))
    shared_admin.add_partitions(topic, 3)
    append(topic, 0, 2)
    append(topic, 2)

    assert run(1) == rows(range(10), range(10))
    shared_admin.delete_records({(topic, 1): 5})
    assert run(2) == rows(range(12), range(5, 10), [0])
    append(topic, 2)
    assert run(2) == rows(range(12), range(5, 10), [0])
    with pytest.raises(DataLossError, match=f"Offsets 0 to 2 of {topic}-1"):
        run(1)


def test_tasks_of_several_actions_give_each_row_once(frame, topic, append):
    run = frame(assign={topic: [0]}, minPartitions=2)
    cached = run(1, slice(1))
    append(topic, 0, 10)

    assert cached + run(2, slice(1, None)) == rows(range(20))


def test_a_topic_that_is_new_or_made_again_is_read_whole(frame, shared_admin, topic, append):
    of_none, of_one = frame(subscribePattern=rf"^{topic}\.new$"), frame(subscribe=topic, minPartitions=4)
    assert of_none(1) == []
    append(f"{topic}.new", 0, 2)
    shared_admin.delete_topic(topic)
    append(topic, 0, 7)

    assert of_none(2) == rows(range(2))
    assert of_one(2) == rows(range(7))


def test_a_topic_that_goes_during_an_action_is_a_loss(frame, shared_admin, topic, append):
    append(other := f"{topic}.other", 0)
    run = frame(subscribe=f"{topic},{other}")
    run(1, slice(1))
    shared_admin.delete_topic(other)

    with pytest.raises(DataLossError, match="topic was deleted"):
        run(1)


def test_a_retry_takes_no_new_topic_for_the_one_that_it_read(frame, shared_admin, topic, append):
    run = frame(subscribe=topic)
    run(1)
    shared_admin.delete_topic(topic)
    append(topic, 0, 20)

    with pytest.raises(DataLossError, match="topic was deleted"):
        run(1)


def test_frozen_offsets_are_those_of_the_plan(frame, topic, append):
    run = frame(subscribe=topic, freezeOffsets=True)
    append(topic, 0)

    assert run(1) == rows(range(10), range(10))


@pytest.mark.parametrize("frame", ["executors"], indirect=True)
def test_a_retry_keeps_its_end_though_a_task_beside_it_stored_another(frame, shared_admin, topic, append):
    run = frame(assign={topic: [0]})
    run(1)
    append(topic, 0)
    group = min(name for name in shared_admin.list_groups() if name.startswith(f"{topic}-"))
    [first] = shared_admin.group_commits(group)
    shared_admin.commit_offsets(group, [CommittedOffset(first.partition, 11, 0, first.metadata)])

    assert run(1) == rows(range(10))


def table(**options):
    declared = {f"option.{name}": text for name, text in options.items()}
    return DefaultSource({"provider": "kafkalite", "owner": "ann"} | options | declared).schema()


def test_a_table_gives_reads_and_writes_each_their_own_options():
    schema = table(servers="a:1", subscribe="orders", minpartitions="2", transactional="false")

    assert read_options({"minpartitions": "3"}, schema) == {
        "servers": "a:1",
        "subscribe": "orders",
        "minpartitions": "3",
    }
    assert write_options({"servers": "b:1"}, schema) == {"servers": "b:1"}
    with pytest.raises(
        ConfigError, match="servers must be set"
    ):  # the columns are a query's, not the target's
        write_options({}, schema)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"subscribe": "orders"}, "servers must be set"),
        ({"servers": "a:1", "subscibe": "orders"}, "the nearest is 'subscribe'"),
        ({"servers": "a:1", "kafka.sasl.jaas.config": "secret"}, "would show the secret"),
    ],
)
def test_a_table_with_wrong_options_is_not_created(options, cause):
    with pytest.raises(ConfigError, match=cause):
        table(**options)
