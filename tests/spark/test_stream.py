from contextlib import ExitStack

import pytest

from kafkalite import Cluster, ConfigError, Producer, UnknownTopicError
from pyspark_kafkalite.ranges import DataLossError
from tests.spark.tasks import Query, read_offsets, source_of
from tests.support.consuming import Topic
from tests.support.ports import reserve_port

ALL = list(range(10))


@pytest.fixture
def append(shared_cluster):
    def send(topic, count, partition=0):
        with Producer(shared_cluster.grpc_servers) as producer:
            for _ in range(count):
                producer.send(topic, b"x", partition=partition)

    return send


def test_a_stream_starts_at_the_latest_and_resumes_from_its_checkpoint(shared_cluster, topic, append):
    query = Query(shared_cluster, subscribe=topic)
    assert query.run() == {}
    assert query.plan() == query.checkpoint  # or Spark would run empty batches
    append(topic, 2)
    assert query.run() == {(topic, 0): [10, 11]}
    append(topic, 1, partition=1)

    again = Query(shared_cluster, query.checkpoint, subscribe=topic, startingOffsets="earliest")

    assert again.run() == {(topic, 1): [10]}


def test_a_first_batch_that_runs_again_begins_where_it_began(shared_cluster, topic, append):
    options = {"subscribe": topic, "startingOffsets": {topic: {0: -1, 1: 8}}}
    planned = Query(shared_cluster, **options).plan()
    append(topic, 1)

    again = Query(shared_cluster, **options)

    assert again.run(planned) == {(topic, 1): [8, 9]}
    assert again.run() == {(topic, 0): [10]}


def test_new_partitions_and_topics_are_read_from_their_start(shared_cluster, shared_admin, topic, append):
    query = Query(shared_cluster, subscribePattern=rf"^{topic}(\.new)?$")
    query.run()
    shared_admin.add_partitions(topic, 3)
    append(topic, 2, partition=2)
    append(f"{topic}.new", 1)

    assert query.run() == {(topic, 2): [0, 1], (f"{topic}.new", 0): [0]}


def test_the_limit_is_shared_by_backlog_in_the_first_batch_and_after_a_restart(shared_cluster, topic, append):
    append(topic, 20)
    options = {"subscribe": topic, "startingOffsets": "earliest", "maxOffsetsPerTrigger": 4}
    query = Query(shared_cluster, **options)
    assert query.run() == {(topic, 0): [0, 1, 2], (topic, 1): [0]}

    again = Query(shared_cluster, query.checkpoint, **options)
    assert again.run() == {(topic, 0): [3, 4, 5], (topic, 1): [1]}
    append(topic, 100)
    assert again.run() == {(topic, 0): [6, 7, 8], (topic, 1): [2]}  # the small one does not starve


def test_available_now_stops_at_what_was_there_when_it_began(shared_cluster, topic, append):
    limits = {"maxOffsetsPerTrigger": 16, "minOffsetsPerTrigger": 16}
    query = Query(shared_cluster, subscribe=topic, startingOffsets="earliest", **limits)
    query.reader.prepareForTriggerAvailableNow()
    append(topic, 5)

    assert query.run() == {(topic, 0): ALL[:8], (topic, 1): ALL[:8]}
    assert query.run() == {(topic, 0): [8, 9], (topic, 1): [8, 9]}
    assert query.plan() == query.checkpoint


@pytest.mark.parametrize(("delay", "batches"), [("1h", [[], [10, 11]]), ("0", [[10], [11]])])
def test_a_small_batch_waits_for_more_until_its_delay(shared_cluster, topic, append, delay, batches):
    query = Query(shared_cluster, subscribe=topic, minOffsetsPerTrigger=2, maxTriggerDelay=delay)
    query.run()
    for expected in batches:
        append(topic, 1)
        assert query.run().get((topic, 0), []) == expected


@pytest.mark.parametrize("available_now", [False, True])
@pytest.mark.parametrize(
    ("change", "loss", "left"),
    [
        ("trim", "Offsets 10 to 16 of {}-0", [17, 18]),
        ("delete", "Offsets from 10 of {}-0 .* was deleted, or", []),
        ("make again", "Offsets from 10 of {}-0 .* made again", [0, 1]),
    ],
)
def test_what_goes_between_batches_is_a_loss(
    shared_cluster, shared_admin, topic, append, change, loss, left, available_now
):
    first = Query(shared_cluster, subscribe=topic)
    first.run()
    append(topic, 10)
    if change == "trim":
        shared_admin.delete_records({(topic, 0): 17})
    else:
        shared_admin.delete_topic(topic)
    if change == "make again":
        append(topic, 30)  # past the checkpoint, so only the topic's id can tell
    strict, lenient = (
        Query(shared_cluster, first.checkpoint, subscribe=topic, maxOffsetsPerTrigger=2, failOnDataLoss=fail)
        for fail in (True, False)
    )
    if available_now:
        strict.reader.prepareForTriggerAvailableNow()
        lenient.reader.prepareForTriggerAvailableNow()

    with pytest.raises(DataLossError, match=loss.format(topic)):
        strict.run()
    assert lenient.run().get((topic, 0), []) == left


def test_progress_reaches_the_group_only_once_its_batch_is_done(shared_cluster, shared_admin, topic):
    options = {"startingOffsets": "earliest", "maxOffsetsPerTrigger": 6, "progressGroup": topic}
    query = Query(shared_cluster, subscribe=topic, **options)
    query.run()
    assert shared_admin.group_offsets(topic) == {}

    query.plan()

    assert shared_admin.group_lag(topic) == {(topic, 0): 7, (topic, 1): 7}


def test_a_group_that_refuses_progress_does_not_stop_the_stream(shared_cluster, fresh_name, caplog):
    topic = Topic(shared_cluster, fresh_name).fill([0])
    query = Query(shared_cluster, subscribe=fresh_name, progressGroup=fresh_name)
    query.run()
    with topic.member() as member:
        assert member.poll(30)
        topic.fill([1])

        assert query.run() == {(fresh_name, 0): [1]}
    assert "progress was not committed" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endingOffsets": "latest"}, "a stream has no end"),
        ({"maxOffsetsPerTrigger": 0}, "1 or more"),
        ({"maxOffsetsPerTrigger": 1, "minOffsetsPerTrigger": 2}, "is more than"),
        ({"maxTriggerDelay": "soon"}, "a time such as"),
        ({"progressGroup": " "}, "must be a name"),
        ({"checkpoint": {"orders": {"0": 3}}}, "of another source"),
    ],
)
def test_what_a_stream_cannot_follow_is_refused(shared_cluster, options, cause):
    with pytest.raises(ConfigError, match=cause):
        Query(shared_cluster, subscribe="orders", **options).plan()


def test_a_stream_needs_its_topic_to_exist_and_a_batch_has_no_progress(shared_cluster):
    with pytest.raises(UnknownTopicError, match="absent"):
        Query(shared_cluster, subscribe="absent", failOnDataLoss=False).plan()
    source = source_of(shared_cluster, subscribe="orders", progressGroup="job")
    with pytest.raises(ConfigError, match="only a stream"):
        source.reader(source.schema())


def test_kept_clients_do_not_mistake_a_new_cluster_for_the_one_before():
    with ExitStack() as stack:
        port = reserve_port(stack)
        for count in (1, 2):
            with Cluster(brokers=1, grpc_port=port) as cluster:
                Topic(cluster, "orders").fill(range(count))
                assert read_offsets(cluster, subscribe="orders") == {0: ALL[:count]}
