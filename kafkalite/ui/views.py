"""What the watcher knows, as the JSON that the page draws. Only one page of partitions is sent in full."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kafkalite.api.ids import TopicPartition
from kafkalite.api.lag import PartitionLag, holders, total_lag
from kafkalite.ui.health import Standing
from kafkalite.ui.shown import Json, visible
from kafkalite.ui.traffic import TOPIC, SampleTraffic
from kafkalite.ui.watch import Event, GroupView, PartitionView, Snapshot, Watcher
from kafkalite.ui.watch.probe import wall_ms
from kafkalite.ui.watch.snapshot import SERVICE_TOPICS

ROWS_PER_PAGE = 12
_SHOWN_EVENTS = 100
_SHOWN_GROUP_ROWS = 8
_NOTABLE_LAG = 1000  # groups are ordered by these, so that two that keep up do not keep changing places
_JUST_ELECTED_MS = 8000
_NOTHING = Snapshot("", None, {}, {})

# By a local broker's condition, the controls that its buttons work.
OFFERED = {
    "running": ("kill", "pause", "isolate", "restart"),
    "isolated": ("kill", "rejoin"),
    "paused": ("kill", "resume"),
    "dead": ("start",),
}


@dataclass(frozen=True, slots=True)
class Selection:
    topic: str  # empty for all but the internal ones
    only_troubled: bool
    page: int
    with_groups: bool
    open_group: str | None  # the one whose partitions are all shown


@dataclass(frozen=True, slots=True)
class LocalFacts:
    """What the page's server knows beside the watcher."""

    conditions: Mapping[int, str]  # of a local cluster's brokers
    busy: Collection[int]  # the brokers on which a button is still at work
    is_zookeeper_silent: bool
    traffic: SampleTraffic | None


def state(watcher: Watcher, local: LocalFacts, selection: Selection) -> Json:
    snapshot, now_ms = watcher.snapshot or _NOTHING, wall_ms()
    standing = Standing(snapshot, local.conditions, watcher.min_isr)
    chosen = [
        id
        for id, health in standing.health.items()
        if (id.topic == selection.topic if selection.topic else selection.only_troubled or _is_users(id))
        and not (selection.only_troubled and health == "healthy")
    ]
    page = min(selection.page, max(0, len(chosen) - 1) // ROWS_PER_PAGE)
    elected = {
        (id, event.broker)
        for event in watcher.events
        if event.kind == "election" and now_ms - event.time_ms < _JUST_ELECTED_MS
        for id in event.partitions
    }
    tone, text = standing.headline(watcher.problem, is_zookeeper_silent=local.is_zookeeper_silent)
    groups = sorted(watcher.groups, key=lambda view: -(_severity(view.lags.values()) // _NOTABLE_LAG))
    return {
        "version": watcher.version,
        "now": now_ms,
        "isCurrent": not watcher.problem,
        "headline": {"tone": tone, "text": text},
        "brokers": _brokers(standing, local),
        "topics": _topics(snapshot),
        "overview": "".join(standing.health[id][0] for id in chosen),
        "page": page,
        "pageSize": ROWS_PER_PAGE,
        "partitions": [
            _partition(id, snapshot.partitions[id], standing, (id, standing.leaders[id]) in elected)
            for id in chosen[page * ROWS_PER_PAGE :][:ROWS_PER_PAGE]
        ],
        "events": [_event(event) for event in reversed(watcher.events[-_SHOWN_EVENTS:])],
        "samples": [
            [s.time_ms, round(s.records_per_s, 1), s.replica_lag, s.group_lag] for s in watcher.samples
        ],
        "groupCount": watcher.group_count,
        "groups": [_group(view, selection.open_group) for view in groups if selection.with_groups],
        "traffic": local.traffic and _traffic(local.traffic, standing),
    }


def _is_users(partition: TopicPartition) -> bool:
    return partition.topic not in SERVICE_TOPICS


def _brokers(standing: Standing, local: LocalFacts) -> list[Json]:
    leads = Counter(leader for id, leader in standing.leaders.items() if _is_users(id))
    return [
        {
            "id": id,
            "address": broker.address,
            "status": standing.statuses[id],
            "isAnswering": id in standing.answering,
            "isController": id == standing.controller,
            "isBusy": id in local.busy,
            "leads": leads[id],
            "actions": OFFERED[local.conditions[id]] if id in local.conditions else (),
        }
        for id, broker in standing.brokers.items()
    ]


def _topics(snapshot: Snapshot) -> list[Json]:
    counts = Counter((id.topic, view.topic_id) for id, view in snapshot.partitions.items())
    return [
        {"name": name, "id": id, "partitionCount": count, "isInternal": name in SERVICE_TOPICS}
        for (name, id), count in counts.items()
    ]


def _partition(id: TopicPartition, view: PartitionView, standing: Standing, is_just_elected: bool) -> Json:
    state = view.state
    return {
        "topic": id.topic,
        "index": id.partition,
        "health": standing.health[id],
        "leader": standing.leaders[id],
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


def _severity(lags: Collection[PartitionLag]) -> int:
    """An unknown lag is the worst."""
    return sum(2**63 if each.lag is None else each.lag + each.held for each in lags)


def _group(view: GroupView, open_group: str | None) -> Json:
    group, lags = view.description, view.lags
    owners = {id: visible(member.client_id) for member in group.members for id in member.partitions}
    worst_first = sorted(lags, key=lambda id: -_severity([lags[id]]))
    is_open = group.group_id == open_group
    return {
        "id": visible(group.group_id),
        "key": group.group_id,
        "isCurrent": view.is_current,
        "type": group.type,
        "state": group.state,
        "protocol": visible(group.protocol),
        "generation": group.generation,
        "coordinator": group.coordinator,
        "lag": total_lag(lags.values()),
        "uncommitted": sum(each.committed is None and bool(each.lag) for each in lags.values()),
        "held": sum(each.held for each in lags.values()),
        "transactions": [visible(name) for name in holders(lags.values())],
        "members": [
            {
                "id": visible(each.instance_id or each.member_id),
                "client": visible(f"{each.client_id} on {each.client_host.lstrip('/')}"),
                "partitionCount": len(each.partitions),
            }
            for each in group.members
        ],
        "isOpen": is_open,
        "partitionCount": len(lags),
        "partitions": [
            {
                "name": str(id),
                "committed": each.committed,
                "end": each.bounds and each.bounds.stable_offset,
                "lag": each.lag,
                "member": owners.get(id),
            }
            for id in worst_first[: None if is_open else _SHOWN_GROUP_ROWS]
            for each in [lags[id]]
        ],
    }


def _traffic(traffic: SampleTraffic, standing: Standing) -> Json:
    """`next` is the button to try: Start on a dead broker, or else Kill on a leader that has an heir."""
    first, audit = TopicPartition(TOPIC, 0), traffic.audit
    dead = [id for id, status in standing.statuses.items() if status == "dead"]
    suggestion = None
    if dead:
        suggestion = {"action": "start", "broker": dead[0]}
    elif standing.health.get(first) == "healthy" and len(standing.brokers) > 1:
        suggestion = {"action": "kill", "broker": standing.leaders[first]}
    figures = ("acknowledged", "read", "missing", "repeated")
    return {
        "topic": TOPIC,
        "isRunning": traffic.is_running,
        "problem": traffic.problem,
        "audit": audit and {name: getattr(audit, name) for name in figures},
        "next": suggestion if traffic.is_running else None,
    }
