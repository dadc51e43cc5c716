import pytest

from kafkalite import ConfigError, InvalidRecordError, Producer, UnknownTopicError
from pyspark_kafkalite.ranges import DataLossError
from tests.spark.tasks import offsets_in, read_offsets, reader_of

ALL = range(10)


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({}, ALL, ALL),
        ({"startingOffsets": "earliest", "endingOffsets": "latest", "minPartitions": 7}, ALL, ALL),
        ({"startingOffsets": {0: 3, 1: -2}, "endingOffsets": {0: -1, 1: 4}}, range(3, 10), range(4)),
        ({"startingOffsets": {0: 10, 1: 9}}, [], [9]),
        ({"startingTimestamp": 2500, "endingTimestamp": 5000}, [3, 4], [3, 4]),
        ({"endingTimestamp": 99_000}, ALL, ALL),
        (
            {"startingOffsetsByTimestamp": {0: 0, 1: 8000}, "endingOffsetsByTimestamp": {0: 1, 1: 9999}},
            [0],
            [8, 9],
        ),
        ({"startingTimestamp": 9000, "startingOffsetsByTimestamp": {0: 0, 1: 0}}, [9], [9]),
        ({"startingOffsetsByTimestamp": {0: 9000, 1: 9000}, "startingOffsets": "earliest"}, [9], [9]),
        ({"startingTimestamp": 99_000, "startingOffsetsByTimestampStrategy": "latest"}, [], []),
    ],
)
def test_a_read_covers_its_start_up_to_its_end(shared_cluster, topic, options, first, second):
    offsets = read_offsets(shared_cluster, subscribe=topic, **of_topic(topic, options))

    assert (offsets.get(0, []), offsets.get(1, [])) == (list(first), list(second))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"startingOffsets": {0: 3}}, "lacks .*-1"),
        ({"endingOffsets": {0: 3, 1: 3, 2: 3}}, "-2, which is not among those read"),
        ({"startingOffsets": {0: 5, 1: 0}, "endingOffsets": {0: 4, 1: 4}}, "after its end at 4"),
        ({"startingTimestamp": 99_000}, "no record at or after 99000"),
    ],
)
def test_bounds_that_do_not_fit_the_topic_are_refused(shared_cluster, topic, options, cause):
    with pytest.raises(ConfigError, match=cause):
        reader_of(shared_cluster, subscribe=topic, **of_topic(topic, options)).partitions()


def of_topic(topic, options):
    return {name: {topic: value} if isinstance(value, dict) else value for name, value in options.items()}


def test_topics_are_chosen_by_name_by_pattern_or_by_partition(shared_cluster, topic):
    def partitions(**options):
        return [tuple(task.value.partition) for task in reader_of(shared_cluster, **options).partitions()]

    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(other := f"{topic}.other", b"x")

    everything = [(topic, 0), (topic, 1), (other, 0)]
    assert partitions(subscribe=f"{other},{topic}") == everything
    assert partitions(subscribePattern=rf"{topic}\b") == everything
    assert partitions(subscribePattern=f"^{topic}$") == everything[:2]
    assert partitions(subscribePattern="__.*") == []
    assert partitions(assign={topic: [1]}) == [(topic, 1)]


def test_what_does_not_exist_is_an_error_and_is_not_created(shared_cluster, shared_admin, topic):
    with pytest.raises(UnknownTopicError, match="absent"):
        read_offsets(shared_cluster, subscribe="absent")
    with pytest.raises(UnknownTopicError, match=f"{topic}-2"):
        read_offsets(shared_cluster, assign={topic: [2]})
    assert "absent" not in shared_admin.list_topics()


def test_a_task_that_runs_again_reads_the_same_rows(shared_cluster, topic):
    reader = reader_of(shared_cluster, assign={topic: [0]})
    [task] = reader.partitions()
    first = list(reader.read(task))
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(topic, b"later", partition=0)

    assert offsets_in(reader.read(task)) == offsets_in(first) == list(ALL)


@pytest.mark.parametrize(
    ("bounds", "loss", "left"),
    [
        ({"startingOffsets": {0: 1}}, "Offsets 1 to 3 of {}-0", range(4, 10)),
        ({"startingOffsets": {0: 1}, "endingOffsets": {0: 3}}, "Offsets 1 to 2 of {}-0", []),
        ({"endingOffsets": {0: 15}}, "Offsets 10 to 14 of {}-0", range(4, 10)),
    ],
)
def test_offsets_that_the_log_lacks_are_a_loss(
    shared_cluster, shared_admin, topic, caplog, bounds, loss, left
):
    shared_admin.delete_records({(topic, 0): 4})
    options = {"assign": {topic: [0]}, **of_topic(topic, bounds)}

    with pytest.raises(DataLossError, match=loss.format(topic)):
        read_offsets(shared_cluster, **options)
    assert read_offsets(shared_cluster, **options, failOnDataLoss=False).get(0, []) == list(left)
    assert loss.format(topic) in caplog.text


def test_records_deleted_before_the_earliest_was_asked_for_are_no_loss(shared_cluster, shared_admin, topic):
    shared_admin.delete_records({(topic, 0): 4, (topic, 1): 4})

    assert read_offsets(shared_cluster, subscribe=topic, endingOffsets={topic: {0: 6, 1: 2}}) == {0: [4, 5]}


@pytest.mark.parametrize(
    ("change", "last_lost", "left"), [("trim", 3, range(4, 10)), ("delete", 9, []), ("make again", 9, [])]
)
def test_what_goes_after_planning_is_a_loss(shared_cluster, shared_admin, topic, change, last_lost, left):
    strict = reader_of(shared_cluster, assign={topic: [0]})
    lenient = reader_of(shared_cluster, assign={topic: [0]}, failOnDataLoss=False)
    [task] = strict.partitions()
    if change == "trim":
        shared_admin.delete_records({(topic, 0): 4})
    else:
        shared_admin.delete_topic(topic)
    if change == "make again":
        with Producer(shared_cluster.grpc_servers) as producer:
            for _ in ALL:
                producer.send(topic, b"other")

    with pytest.raises(DataLossError, match=f"Offsets 0 to {last_lost} of {topic}-0"):
        list(strict.read(task))
    assert offsets_in(lenient.read(task)) == list(left)


def test_a_timestamp_that_spark_cannot_hold_is_an_error_and_does_not_wrap(
    shared_cluster, shared_admin, topic
):
    shared_admin.alter_topic_config(topic, {"message.timestamp.after.max.ms": 2**63 - 1})
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(topic, b"nanoseconds", partition=0, timestamp=17 * 10**17)

    with pytest.raises(InvalidRecordError, match=f"timestamp of {topic}-0"):
        read_offsets(shared_cluster, subscribe=topic)
