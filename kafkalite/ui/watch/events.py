"""What must have happened between two snapshots. Partitions that share a fate make one event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import PartitionMetadata
from kafkalite.ui.watch.snapshot import SERVICE_TOPICS, GroupView, Snapshot

# In the order in which a failover's story is told.
Kind = Literal[
    "action", "failure", "gap", "silent", "answering", "left", "joined", "controller",
    "isr-shrank", "isr-grew", "offline", "election", "topic", "rebalance",
]  # fmt: skip
_STORY: tuple[Kind, ...] = ("isr-shrank", "isr-grew", "offline", "election")
_NAMED = 3
_MERGED_WITHIN_MS = 2000


@dataclass(frozen=True)
class Event:
    time_ms: int  # when it was seen
    kind: Kind
    text: str
    broker: int | None = None  # the one it is about; in an election, the winner
    partitions: tuple[TopicPartition, ...] = ()
    took_ms: int | None = None  # from the predecessor's falling silent until the successor was seen

    @cached_property
    def detail(self) -> str:
        """The partitions, in a few words."""
        named = [str(each) for each in self.partitions if each.topic not in SERVICE_TOPICS]
        internal = len(self.partitions) - len(named)
        words = named[:_NAMED]
        if len(named) > _NAMED:
            words.append(f"{len(named) - _NAMED:,} more")
        if internal:
            words.append(f"{internal:,} internal")
        return ", ".join(words)


def changes(
    before: Snapshot, after: Snapshot, now_ms: int, silent_since_ms: Mapping[int, int]
) -> list[Event]:
    def took(predecessor: int | None) -> int | None:
        if predecessor is None or predecessor not in silent_since_ms:
            return None
        return None if after.brokers[predecessor].is_registered else now_ms - silent_since_ms[predecessor]

    events = list(_broker_changes(before, after, now_ms))
    if after.controller not in (None, before.controller):
        text = f"Broker {after.controller} is the new controller"
        events.append(Event(now_ms, "controller", text, after.controller, took_ms=took(before.controller)))

    fates: dict[tuple[Kind, str, int | None, int | None], list[TopicPartition]] = defaultdict(list)
    for id, view in after.partitions.items():
        old = before.partitions.get(id)
        if old and old.topic_id == view.topic_id and old.state is not view.state:
            for fate in _fates(old.state, view.state):
                fates[fate].append(id)
    for fate in sorted(fates, key=lambda fate: _STORY.index(fate[0])):
        kind, text, broker, predecessor = fate
        events.append(Event(now_ms, kind, text, broker, tuple(fates[fate]), took(predecessor)))
    return events + [Event(now_ms, "topic", text) for text in _topic_changes(before, after)]


def continued(story: Sequence[Event], news: Iterable[Event]) -> list[Event]:
    """The story with the news added. An ISR change that arrives in instalments is told once."""
    events = list(story)
    for event in news:
        last = events[-1] if events else None
        if event.kind == "answering":  # worth telling only if nothing else came of the silence
            told = [
                e.kind for e in events if e.broker == event.broker and e.kind in ("silent", "left", "joined")
            ]
            if told[-1:] != ["silent"]:
                continue
        elif (
            last
            and event.kind in ("isr-grew", "isr-shrank")
            and last.text == event.text
            and event.time_ms - last.time_ms < _MERGED_WITHIN_MS
        ):
            event = replace(event, partitions=tuple(sorted({*events.pop().partitions, *event.partitions})))
        events.append(event)
    return sorted(events, key=lambda event: event.time_ms)  # a button's event is told once it has worked


def rebalances(before: Sequence[GroupView], after: Iterable[GroupView], now_ms: int) -> list[Event]:
    def settled(group: GroupView) -> tuple[str, int, str]:
        return group.description.group_id, group.description.generation, group.description.state

    known = set(map(settled, before))
    return [
        Event(now_ms, "rebalance", f"Group {group.group_id} has {counted(len(group.members), 'member')}")
        for view in after
        if (group := view.description).state in ("Stable", "Empty") and settled(view) not in known
    ]


def _broker_changes(before: Snapshot, after: Snapshot, now_ms: int) -> Iterator[Event]:
    for id, broker in after.brokers.items():
        old = before.brokers.get(id)
        if old and old.is_answering and not broker.is_answering:
            yield Event(now_ms, "silent", f"Broker {id} stopped answering", id)
        elif old and not old.is_answering and broker.is_answering and broker.is_registered:
            yield Event(now_ms, "answering", f"Broker {id} answers again", id)
        if broker.is_registered and not (old and old.is_registered):
            yield Event(now_ms, "joined", f"Broker {id} joined the cluster", id)
        elif old and old.is_registered and not broker.is_registered:
            yield Event(now_ms, "left", f"Broker {id} is out of the cluster", id)


def _fates(
    old: PartitionMetadata, new: PartitionMetadata
) -> Iterator[tuple[Kind, str, int | None, int | None]]:
    """Each is a kind, a text, the broker concerned and the leader that it replaces."""
    for broker in sorted(set(old.isr) - set(new.isr)):
        yield "isr-shrank", f"Broker {broker} left the ISR", broker, None
    for broker in sorted(set(new.isr) - set(old.isr)):
        yield "isr-grew", f"Broker {broker} joined the ISR", broker, None
    if new.leader is None:
        if old.leader is not None:
            yield "offline", f"No leader is left after broker {old.leader}", old.leader, None
    elif old.leader is None:
        yield "election", f"Broker {new.leader} is elected leader", new.leader, None
    elif new.leader != old.leader:
        yield "election", f"Broker {new.leader} takes over from broker {old.leader}", new.leader, old.leader
    elif new.leader_epoch > old.leader_epoch:  # however briefly another led, the epoch tells
        yield "election", f"Broker {new.leader} leads in a new epoch", new.leader, None


def _topic_changes(before: Snapshot, after: Snapshot) -> Iterator[str]:
    old, new = (
        {(id.topic, view.topic_id): id.partition + 1 for id, view in snapshot.partitions.items()}
        for snapshot in (before, after)
    )
    for name, _ in sorted(old.keys() - new.keys()):
        yield f"Topic {name} was deleted"
    for topic, count in new.items():
        if count != old.get(topic):
            verb = "grew to" if topic in old else "was created with"
            yield f"Topic {topic[0]} {verb} {counted(count, 'partition')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
