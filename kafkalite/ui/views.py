"""What the watcher knows, as the JSON that the page draws. Only one page of partitions is sent in full."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.ui.browse import visible
from kafkalite.ui.buttons import OFFERED
from kafkalite.ui.watch import BrokerView, Event, GroupView, PartitionView, Snapshot, Watcher
from kafkalite.ui.watch.probe import wall_ms

Json = dict[str, Any]

ROWS_PER_PAGE = 12
_SHOWN_EVENTS = 100
_SHOWN_GROUP_ROWS = 100
_JUST_ELECTED_MS = 8000
_NOTHING = Snapshot("", None, {}, {})


@dataclass(frozen=True, slots=True)
class Selection:
    topic: str  # empty for all but the internal ones
    only_troubled: bool
    page: int
    with_groups: bool


def state(watcher: Watcher, conditions: Mapping[int, str], selection: Selection) -> Json:
    snapshot, now_ms = watcher.snapshot or _NOTHING, wall_ms()
    chosen = [
        (id, view)
        for id, view in snapshot.partitions.items()
        if (id.topic == selection.topic if selection.topic else selection.only_troubled or _is_users(id))
        and not (selection.only_troubled and view.health == "healthy")
    ]
    page = min(selection.page, max(0, len(chosen) - 1) // ROWS_PER_PAGE)
    rows = chosen[page * ROWS_PER_PAGE :][:ROWS_PER_PAGE]
    elected = {
        (id, event.broker)
        for event in watcher.events
        if event.kind == "election" and now_ms - event.time_ms < _JUST_ELECTED_MS
        for id in event.partitions
    }
    health = Counter(view.health for view in snapshot.partitions.values())
    users = [view for id, view in snapshot.partitions.items() if _is_users(id)]
    return {
        "version": watcher.version,
        "now": now_ms,
        "problem": watcher.problem,
        "brokers": _brokers(snapshot, conditions),
        "topics": list(Counter(id.topic for id in snapshot.partitions).items()),
        "health": {"all": health, "users": Counter(view.health for view in users)},
        "overview": "".join(view.health[0] for _, view in chosen),
        "page": page,
        "pageSize": ROWS_PER_PAGE,
        "partitions": [_partition(id, view, (id, view.state.leader) in elected) for id, view in rows],
        "events": [_event(event) for event in reversed(watcher.events[-_SHOWN_EVENTS:])],
        "samples": [
            [s.time_ms, round(s.records_per_s, 1), s.replica_lag, s.group_lag] for s in watcher.samples
        ],
        "groupCount": watcher.group_count,
        "groups": [_group(group, snapshot) for group in watcher.groups if selection.with_groups],
    }


def _is_users(partition: TopicPartition) -> bool:
    return partition.topic not in INTERNAL_TOPICS


def _brokers(snapshot: Snapshot, conditions: Mapping[int, str]) -> list[Json]:
    leads = Counter(view.state.leader for id, view in snapshot.partitions.items() if _is_users(id))
    return [
        {
            "id": id,
            "address": broker.address,
            "status": _status(broker, conditions.get(id)),
            "isController": id == snapshot.controller and broker.is_registered,
            "leads": leads[id],
            "actions": OFFERED[conditions[id]] if id in conditions else (),
        }
        for id in sorted(snapshot.brokers.keys() | conditions.keys())
        for broker in [snapshot.brokers.get(id) or BrokerView(id, None, False, False)]
    ]


def _status(broker: BrokerView, condition: str | None) -> str:
    """The launcher knows what was done to a broker. Of any other cluster we know only what shows."""
    if condition not in (None, "running"):
        return str(condition)
    if broker.is_registered:
        return "live" if broker.is_answering else "not answering"
    if condition:
        return "joining"
    return "isolated" if broker.is_answering else "down"


def _partition(id: TopicPartition, view: PartitionView, is_just_elected: bool) -> Json:
    state = view.state
    return {
        "topic": id.topic,
        "index": id.partition,
        "health": view.health,
        "leader": state.leader,
        "epoch": state.leader_epoch,
        "isJustElected": is_just_elected,
        "highWatermark": view.high_watermark,
        "replicas": [
            {
                "broker": broker,
                "isInSync": broker in state.isr,
                "end": log and log.end_offset,
                "problem": log and log.problem,
            }
            for broker in state.replicas
            for log in [view.logs.get(broker)]
        ],
    }


def _event(event: Event) -> Json:
    return {
        "time": event.time_ms,
        "kind": event.kind,
        "text": visible(event.text[:400]),
        "detail": event.detail,
        "tookMs": event.took_ms,
    }


def _group(view: GroupView, snapshot: Snapshot) -> Json:
    group, lag = view.description, view.lag(snapshot)
    owned = {id for member in group.members for id in member.partitions}
    members = [
        (
            each.instance_id or each.member_id,
            f"{each.client_id} on {each.client_host.lstrip('/')}",
            sorted(each.partitions),
        )
        for each in group.members
    ]
    if unowned := sorted(view.committed.keys() - owned):
        members.append(("", "", unowned))
    return {
        "id": visible(group.group_id),
        "state": group.state,
        "protocol": visible(group.protocol),
        "generation": group.generation,
        "coordinator": group.coordinator,
        "lag": sum(lag.values()),
        "members": [
            {
                "id": visible(name),
                "client": visible(client),
                "partitionCount": len(partitions),
                "partitions": [
                    {"name": visible(str(id)), "committed": view.committed.get(id), "lag": lag.get(id)}
                    for id in partitions[: max(1, _SHOWN_GROUP_ROWS // len(members))]
                ],
            }
            for name, client, partitions in members
        ],
    }
