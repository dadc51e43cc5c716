"""A cluster that is being watched, and the moves that the scenarios share."""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import MetadataRequest, PartitionMetadata
from kafkalite.cli.demo.audit import Findings, Row, audit
from kafkalite.cli.demo.orders import OrderEvent, order_events
from kafkalite.cli.demo.screen import Screen
from kafkalite.client.admin import Admin
from kafkalite.client.consumer import Consumer
from kafkalite.client.producer import Producer
from kafkalite.cluster.cluster import Cluster
from kafkalite.cluster.waiting import wait_for
from kafkalite.records.reader import Record
from kafkalite.ui.watch import PartitionView, Watcher, watching

R = TypeVar("R")

BROKERS = 3
BATCH = 100  # events, in the scenarios that count them out
PATIENCE_S = 120
AN_HOUR_MS = 3_600_000

# Only the story's faults may change a leader or an ISR: no timer does, however slow the machine or the class.
_NO_TIMERS = {
    "zookeeper.session.timeout.ms": 600_000,
    "replica.lag.time.max.ms": 24 * AN_HOUR_MS,
    "auto.leader.rebalance.enable": False,
}


class Stage:
    def __init__(self, screen: Screen, cluster: Cluster, admin: Admin, watcher: Watcher) -> None:
        self.screen, self.cluster, self.admin, self.watcher = screen, cluster, admin, watcher
        self.step, self.say = screen.step, screen.say
        self.acknowledged: dict[str, list[OrderEvent]] = defaultdict(list)  # by topic
        self._events = iter(order_events())

    # Looking

    def wait(self, what: str, find: Callable[[], R | None]) -> R:
        """Until `find` gives something that is true."""
        self.screen.await_(f"Waiting for {what}")
        return wait_for(lambda: find() or None, PATIENCE_S, what)

    def views(self, topic: str) -> list[PartitionView]:
        partitions = self.watcher.snapshot.partitions if self.watcher.snapshot else {}
        return [view for id, view in partitions.items() if id.topic == topic]

    def await_views(
        self, topic: str, what: str, holds: Callable[[PartitionView], bool]
    ) -> list[PartitionView]:
        """Until it holds of every partition. Those are then what the board shows."""
        return self.wait(what, lambda: views if all(map(holds, views := self.views(topic))) else None)

    def await_end(self, topic: str, broker: int, offset: int) -> PartitionView:
        """For a topic of one partition."""
        what = f"broker {broker}'s log of {topic} to end at {offset:,}"
        return self.await_views(topic, what, lambda view: end_of(view, broker) == offset)[0]

    def await_copies(self, topic: str) -> list[PartitionView]:
        """Until every replica is in sync, and is seen to hold what its leader holds now."""
        self.screen.await_("Waiting for every replica to be in sync")
        self.cluster.wait_for_full_isr(topic, PATIENCE_S)
        ends = {
            state.partition: self.admin.describe_logs(state.leader)[TopicPartition(topic, state.partition)]
            for state in self.admin.describe_topic(topic).partitions
            if state.leader is not None
        }

        def is_copied(view: PartitionView) -> bool:
            log = ends.get(view.state.partition)
            seen = {view.high_watermark, *(end_of(view, broker) for broker in view.state.replicas)}
            return view.health == "healthy" and log is not None and seen == {log.end_offset}

        return self.await_views(topic, "every replica to be in sync", is_copied)

    def opinion(self, broker: int, topic: str) -> PartitionMetadata:
        """What that broker believes of the topic's first partition, rightly or not."""
        return self.cluster.broker(broker).ask(MetadataRequest((topic,))).topics[0].partitions[0]

    def cast(self) -> tuple[int, int, int]:
        """The brokers, with the controller last."""
        controller = self.cluster.controller(PATIENCE_S)
        first, second = (id for id in range(BROKERS) if id != controller)
        return first, second, controller

    # Doing

    def spread_topic(self, topic: str, partitions: int) -> None:
        self.admin.create_topic(topic, partitions=partitions, replication_factor=BROKERS)
        leaders = [view.state.leader for view in self.await_copies(topic)]
        self.say(
            f"Topic {topic} has {partitions} partitions, each copied to all {BROKERS} brokers. "
            f"Their leaders, which take the writes, are brokers {listed(leaders)}."
        )

    def narrow_topic(
        self, topic: str, replicas: Sequence[int], config: Mapping[str, str] | None = None
    ) -> None:
        """One partition, which the first of `replicas` leads."""
        self.admin.create_topic(topic, config=config, assignment=[replicas])

    def next_events(self, count: int = BATCH) -> list[OrderEvent]:
        return list(itertools.islice(self._events, count))

    @contextlib.contextmanager
    def producer(self, **settings: Any) -> Iterator[Producer]:
        """A write that a fault holds up outlasts the viewer's pause."""
        timeout_ms = AN_HOUR_MS if self.screen.by_step else PATIENCE_S * 1000
        settings.setdefault("delivery_timeout_ms", timeout_ms)
        with Producer(self.cluster.grpc_servers, **settings) as producer:
            try:
                yield producer
            except Exception:
                self.cluster.heal()  # closing waits for the writes that the story's faults hold up
                raise

    def send(self, producer: Producer, topic: str, events: Iterable[OrderEvent]) -> None:
        """Each is in `acknowledged` once the cluster has said so, and by the end of the next flush."""
        acknowledged = self.acknowledged[topic]
        for event in events:

            def note(error: object, _: object, event: OrderEvent = event) -> None:
                if error is None:
                    acknowledged.append(event)

            producer.send(topic, event.value, key=event.key, on_delivery=note)

    def write(self, producer: Producer, topic: str, events: Iterable[OrderEvent]) -> None:
        self.send(producer, topic, events)
        producer.flush()

    def kill(self, broker: int, *topics: str) -> None:
        """Returns when the controller has acted on it."""
        self.cluster.broker(broker).kill()
        for topic in topics:
            what = f"the death of broker {broker} to be noticed"
            self.await_views(topic, what, lambda view: broker not in view.state.isr)

    def start(self, *brokers: int) -> None:
        self.screen.await_(f"Starting broker{'s' * (len(brokers) > 1)} {listed(brokers)}")
        for broker in brokers:
            self.cluster.broker(broker).start()

    def catch_up(self, broker: int, topic: str) -> None:
        """Starts a dead broker, and tells of its return to the ISR."""
        started_s = time.monotonic()
        self.start(broker)
        self.cluster.wait_for_full_isr(topic, PATIENCE_S)
        took = ms_since(started_s)
        held = sum(end_of(view, broker) or 0 for view in self.await_copies(topic))
        self.say(
            f"Broker {broker} starts again as a follower, and copies what it missed. "
            f"After {took} it is back in the ISR, with all {held:,} events."
        )

    def read(self, topic: str) -> list[Row]:
        """All that a new consumer gets."""
        self.screen.await_(f"Reading {topic}")
        rows: list[Row] = []
        with Consumer(self.cluster.grpc_servers, retry_timeout_ms=PATIENCE_S * 1000) as consumer:
            consumer.assign([(topic, index) for index in range(len(self.views(topic)))])
            for partition, end in consumer.end_offsets().items():
                while consumer.position(partition) < end:
                    rows += map(row_of, consumer.poll())
        return rows

    def audit(self, *topics: str) -> dict[str, Findings]:
        self.step("The audit")
        found = {topic: audit(self.acknowledged[topic], self.read(topic)) for topic in topics}
        self.say("A new consumer reads from the start, to compare with what was acknowledged.")
        return found


@contextlib.contextmanager
def open_stage(screen: Screen, config: Mapping[str, object] | None = None) -> Iterator[Stage]:
    screen.step("The cluster")
    screen.await_(f"Starting ZooKeeper and {BROKERS} brokers")
    with (
        Cluster(BROKERS, config={**_NO_TIMERS, **(config or {})}) as cluster,
        Admin(cluster.grpc_servers, timeout=PATIENCE_S) as admin,
        watching(cluster.grpc_servers) as watcher,
        screen.showing(watcher),
    ):
        screen.say(
            f"ZooKeeper and {BROKERS} brokers are up. "
            f"Broker {cluster.controller(PATIENCE_S)} is the controller: the one that elects leaders."
        )
        yield Stage(screen, cluster, admin, watcher)


def row_of(record: Record) -> Row:
    return Row(OrderEvent(record.key, record.value), record.partition, record.offset)


def end_of(view: PartitionView, broker: int) -> int | None:
    return view.logs[broker].end_offset if broker in view.logs else None


def listed(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def ms_since(moment_s: float) -> str:
    return f"{(time.monotonic() - moment_s) * 1000:,.0f} ms"
