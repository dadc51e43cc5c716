import pytest

from kafkalite import Admin, Cluster, Consumer, Producer, TopicPartition
from pyspark_kafkalite.epochs import Position, find_cuts
from pyspark_kafkalite.ranges import DataLossError
from tests.spark.tasks import Query, offsets_in, reader_of
from tests.support.waiting import eventually

ORDERS = TopicPartition("orders", 0)
CUT = "Offsets 4 to 9 of orders-0 were cut from its log"


class Regrown:
    """A log that had 10 records when these were planned, was cut to 4, and now has 12."""

    def __init__(self, cluster):
        self.cluster = cluster
        config = {"unclean.leader.election.enable": True, "min.insync.replicas": 1}
        with Admin(cluster.grpc_servers) as admin:
            admin.create_topic("orders", assignment=[[1, 2]], config=config)
        self.append(4)
        cluster.broker(1).stop()  # so that the records to be lost have an epoch of their own
        self.append(6)
        whole, part = self.query(), self.query(maxOffsetsPerTrigger=3)
        whole.run()
        part.run()
        self.past_the_cut, self.before_the_cut = whole.checkpoint, part.checkpoint
        [self.task] = reader_of(cluster, subscribe="orders").partitions()
        cluster.broker(2).kill()
        cluster.broker(1).start()
        eventually(lambda: cluster.leader(*ORDERS) == 1)
        self.append(8)

    def append(self, count):
        with Producer(self.cluster.grpc_servers) as producer:
            for _ in range(count):
                producer.send("orders", b"x")

    def query(self, checkpoint=None, **options):
        return Query(self.cluster, checkpoint, subscribe="orders", startingOffsets="earliest", **options)


@pytest.fixture(scope="module")
def regrown():
    with Cluster(brokers=3) as cluster:
        yield Regrown(cluster)


def test_each_planned_offset_has_the_epoch_of_the_record_before_it(regrown):
    planned = regrown.task.value
    with Consumer(regrown.cluster.grpc_servers) as consumer:
        cuts = [find_cuts(consumer, {ORDERS: planned.position_at(offset)}) for offset in range(11)]

    assert cuts[:5] == [{}] * 5
    assert [cut[ORDERS].resume for cut in cuts[5:]] == [planned.position_at(4)] * 6


def test_an_epoch_that_the_log_never_had_is_a_cut_even_where_an_older_one_reaches(regrown):
    lost_epoch = regrown.task.value.position_at(10).epoch
    with Consumer(regrown.cluster.grpc_servers) as consumer:
        [cut] = find_cuts(consumer, {ORDERS: Position(3, lost_epoch)}).values()

    assert cut.loss.startswith("The last offsets before 3 of orders-0")
    assert cut.resume == Position(3, 0)


def test_a_stream_fails_on_a_log_that_was_cut_and_has_grown_again(regrown):
    with pytest.raises(DataLossError, match=CUT):
        regrown.query(regrown.past_the_cut).plan()


@pytest.mark.parametrize("available_now", [False, True])
def test_a_lenient_stream_goes_on_from_the_cut(regrown, available_now, caplog):
    query = regrown.query(regrown.past_the_cut, failOnDataLoss=False, maxOffsetsPerTrigger=5)
    if available_now:
        query.reader.prepareForTriggerAvailableNow()
    end = query.plan()

    assert regrown.query(regrown.past_the_cut).run(end) == {ORDERS: [4, 5, 6, 7, 8]}  # as after a restart
    query.run(end)
    assert query.run() == {ORDERS: [9, 10, 11]}
    assert query.plan() == query.checkpoint
    assert caplog.text.count(CUT) == 1


def test_a_cut_beyond_the_checkpoint_is_no_loss(regrown):
    assert regrown.query(regrown.before_the_cut).run() == {ORDERS: list(range(3, 12))}


def test_a_micro_batch_that_runs_again_takes_no_new_record_for_a_lost_one(regrown):
    with pytest.raises(DataLossError, match=CUT):
        regrown.query().run(regrown.past_the_cut)
    lenient = regrown.query(failOnDataLoss=False)

    assert lenient.run(regrown.past_the_cut) == {ORDERS: [0, 1, 2, 3]}
    assert lenient.run() == {ORDERS: list(range(4, 12))}


def test_a_task_takes_no_new_record_for_a_lost_one(regrown):
    with pytest.raises(DataLossError, match=CUT):
        list(reader_of(regrown.cluster, subscribe="orders").read(regrown.task))
    lenient = reader_of(regrown.cluster, subscribe="orders", failOnDataLoss=False)

    assert offsets_in(lenient.read(regrown.task)) == [0, 1, 2, 3]


def test_a_checkpoint_of_version_0_1_goes_on_and_gains_its_epochs(shared_cluster, shared_admin, topic):
    topic_id = shared_admin.describe_topic(topic).id
    origin = {topic: {"id": topic_id, "offsets": {"0": 2, "1": 10}}}
    first_end = {
        "version": 1,
        "topics": {topic: {"id": topic_id, "offsets": {"0": 4, "1": 10}}},
        "origin": origin,
    }
    query = Query(shared_cluster, subscribe=topic)

    assert query.run(first_end) == {(topic, 0): [2, 3]}
    assert query.run() == {(topic, 0): [4, 5, 6, 7, 8, 9]}
    assert query.checkpoint["topics"][topic]["epochs"] == {"0": 0, "1": 0}
