"""What the controller logs of a change: a line for each thing that happened, however many topics it hit."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kafkalite.api.control import PartitionState, Registration, Topic
from kafkalite.api.ids import INTERNAL_TOPICS

logger = logging.getLogger(__name__)

_NAMED_TOPICS = 5
_NAMED_PARTITIONS = 8


def log_brokers(old: Mapping[int, Registration], new: Mapping[int, Registration]) -> None:
    lost = [id for id in old if new.get(id) != old[id]]
    logger.info("Live brokers: %s%s", sorted(new), f", after the end of {lost}" if lost else "")


def log_changes(changes: Iterable[tuple[Topic | None, Topic]]) -> None:
    """Logs what changed. Each pair is a topic as it was, and the same with only its changed states."""
    events: dict[tuple[int, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for old, change in changes:
        if old is None:
            logger.info("Created %s, with %d partitions", change.name, len(change.partitions))
            continue
        for state in change.partitions:
            if state.index < len(old.partitions):
                for event in _events(old.partitions[state.index], state):
                    events[event][change.name].append(state.index)
    for (level, text), partitions in sorted(events.items(), key=lambda each: "ISR" in each[0][1]):
        logger.log(level, "%s: %s", text, _described(partitions))


def _events(old: PartitionState, new: PartitionState) -> Iterator[tuple[int, str]]:
    if new.leader is None and old.leader is not None:
        yield logging.WARNING, f"Offline, with no safe replica to follow leader {old.leader}"
    elif new.leader != old.leader:
        passage = f"Leader {'none' if old.leader is None else old.leader} -> {new.leader}"
        if new.unclean:
            yield logging.WARNING, f"{passage}, by an unclean election that may lose records"
        else:
            yield logging.INFO, passage
    for id in sorted(old.isr.keys() - new.isr.keys()):
        yield logging.INFO, f"Broker {id} left the ISR"
    for id in sorted(new.isr.keys() - old.isr.keys()):
        yield logging.INFO, f"Broker {id} joined the ISR"


def _described(partitions: Mapping[str, list[int]]) -> str:
    own = [name for name in partitions if name not in INTERNAL_TOPICS]
    parts = [
        f"{name} {indexes if len(indexes) <= _NAMED_PARTITIONS else f'({len(indexes)} partitions)'}"
        for name in own[:_NAMED_TOPICS]
        for indexes in [partitions[name]]
    ]
    if others := sum(len(partitions[name]) for name in own[_NAMED_TOPICS:]):
        parts.append(f"{others} of other topics")
    if internal := sum(len(partitions.get(name, ())) for name in INTERNAL_TOPICS):
        parts.append(f"{internal} of internal topics")
    return ", ".join(parts)
