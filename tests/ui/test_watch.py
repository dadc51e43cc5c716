import subprocess
import sys

from kafkalite import Consumer, Producer
from kafkalite.api.admin import ReplicaLog
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import PartitionMetadata
from kafkalite.ui.watch import BrokerView, Event, PartitionView, Snapshot, watching
from kafkalite.ui.watch.events import changes, continued
from kafkalite.ui.watch.snapshot import committed_between, with_logs
from tests.support.waiting import eventually

ORDERS = TopicPartition("orders", 0)


def snapshot(*, leader=0, epoch=0, isr=(0, 1), live=(0, 1), partitions=1, mark=None, topic_id="a"):
    return Snapshot(
        "cluster",
        1,
        {id: BrokerView(id, None, id in live, id in live) for id in (0, 1)},
        {
            TopicPartition("orders", index): PartitionView(
                topic_id, PartitionMetadata(index, leader, epoch, (0, 1), isr, (), (), ()), mark
            )
            for index in range(partitions)
        },
    )


def logs(*, end, mark):
    return {ORDERS: ReplicaLog(ORDERS, 0, end, mark, 0, 0, None)}


def test_a_failover_of_thousands_of_partitions_is_a_few_lines():
    after = snapshot(leader=1, epoch=1, isr=(1,), live=(1,), partitions=3000)
    events = changes(snapshot(partitions=3000), after, 1100, {0: 1000})
    assert [event.kind for event in events] == ["silent", "left", "isr-shrank", "election"]
    assert (events[-1].broker, events[-1].took_ms) == (1, 100)
    assert events[-1].detail == "orders-0, orders-1, orders-2, 2,997 more"


def test_an_election_and_its_undoing_between_two_looks_still_show():
    assert [event.kind for event in changes(snapshot(), snapshot(epoch=2), 0, {})] == ["election"]


def test_a_topic_that_is_made_again_has_had_no_election():
    events = changes(snapshot(leader=1, epoch=3), snapshot(topic_id="b"), 0, {})
    assert [event.text for event in events] == [
        "Topic orders was deleted",
        "Topic orders was created with 1 partition",
    ]


def test_an_isr_change_in_instalments_is_told_once():
    def joined(time_ms, index):
        return Event(time_ms, "isr-grew", "Broker 1 joined the ISR", 1, (TopicPartition("orders", index),))

    story = continued([joined(0, 1)], [joined(500, 0), joined(9000, 2)])
    assert [event.detail for event in story] == ["orders-0, orders-1", "orders-2"]


def test_a_new_leaders_trailing_watermark_is_not_counted_as_traffic():
    trailing = with_logs(snapshot(leader=1, mark=100), {1: logs(end=100, mark=90)})
    caught_up = with_logs(trailing, {1: logs(end=105, mark=105)})
    assert committed_between(trailing, caught_up) == 5


def test_an_unclean_election_takes_the_watermark_back():
    told = {0: logs(end=100, mark=100), 1: logs(end=40, mark=40)}
    assert with_logs(snapshot(leader=1, mark=100), told).partitions[ORDERS].high_watermark == 40


def test_watching_loads_no_web_code():
    check = "import sys, kafkalite.ui.watch; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_watcher_believes_neither_a_cut_off_controller_nor_waits_for_a_paused_broker(cluster, admin):
    old = cluster.controller()
    heir, bystander = (id for id in range(3) if id != old)
    admin.create_topic("orders", assignment=[[old, heir, bystander]])

    def orders(watcher):
        return watcher.snapshot.partitions[ORDERS]

    with watching(cluster.grpc_servers) as watcher, Producer(cluster.grpc_servers) as producer:
        eventually(lambda: watcher.samples)
        with Consumer(cluster.grpc_servers, group_id="billing") as consumer:
            consumer.assign([ORDERS])
            consumer.commit({ORDERS: 0})
        for _ in range(7):
            producer.send("orders", b"paid")
        producer.flush()
        eventually(lambda: watcher.samples[-1].group_lag == 7)
        assert any(sample.records_per_s for sample in watcher.samples)

        cluster.isolate(old)
        eventually(lambda: orders(watcher).state.leader == heir)
        assert watcher.snapshot.controller != old
        eventually(lambda: watcher.snapshot.brokers[old].is_answering)
        assert not watcher.snapshot.brokers[old].is_registered
        with watching(cluster.broker(old).grpc_address) as latecomer:
            eventually(lambda: latecomer.snapshot and orders(latecomer).state.leader == heir)

        cluster.broker(old).pause()
        eventually(lambda: not watcher.snapshot.brokers[old].is_answering)
        with Producer(cluster.broker(heir).grpc_address) as another:
            another.send("orders", b"paid").result()
        eventually(lambda: orders(watcher).high_watermark == 8)
        assert orders(watcher).logs[old].end_offset == 7
        elections = [event for event in watcher.events if event.kind == "election"]
        assert [event.broker for event in elections if ORDERS in event.partitions] == [heir]
