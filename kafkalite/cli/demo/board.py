"""Draws a snapshot: a column for each broker, a row for each partition, and a bar for each replica's log."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.api.lag import total_lag
from kafkalite.ui.watch import BrokerView, GroupView, PartitionView, Snapshot

_GAP = 2
_MAX_BAR = 16
_LAST_COLUMN = "committed"

LEGEND = Text.assemble(
    "ISR: the in-sync replicas   ", ("█", "green"), " committed   ", ("░", "yellow"), " uncommitted"
)


def board(snapshot: Snapshot, groups: Sequence[GroupView], width: int) -> RenderableType:
    rows = {id: view for id, view in snapshot.partitions.items() if id.topic not in INTERNAL_TOPICS}
    longest = max([1, *(log.end_offset for view in rows.values() for log in view.logs.values())])
    digits = len(f"{longest:,}")
    names = max([0, *(len(str(id)) for id in rows)])
    cell = (width - names - len(_LAST_COLUMN) - _GAP) // len(snapshot.brokers) - _GAP
    bar = max(0, min(_MAX_BAR, cell - len("leader  ") - digits))

    table = Table(box=None, padding=(0, _GAP // 2), pad_edge=False, header_style="")
    table.add_column(no_wrap=True)
    for broker in snapshot.brokers.values():
        table.add_column(_heading(broker, snapshot), no_wrap=True, width=max(1, min(cell, _MAX_BAR + 14)))
    table.add_column(_LAST_COLUMN, justify="right", no_wrap=True)
    for id, view in rows.items():
        cells = [_replica(view, broker, longest, digits, bar) for broker in snapshot.brokers.values()]
        is_offline = view.health == "offline"
        table.add_row(
            str(id), *cells, Text("offline", "bold red") if is_offline else f"{view.high_watermark or 0:,}"
        )
    return Group(table, *(line for group in groups for line in _members(group)))


def _heading(broker: BrokerView, snapshot: Snapshot) -> Text:
    if not broker.is_answering:
        state = ("silent" if broker.is_registered else "dead", "bold red")
    elif not broker.is_registered:
        state = ("not registered", "bold yellow")
    else:
        state = ("controller", "bold magenta") if broker.id == snapshot.controller else ("up", "dim")
    return Text.assemble((f"broker {broker.id}\n", "bold"), state)


def _replica(view: PartitionView, broker: BrokerView, longest: int, digits: int, bar: int) -> Text:
    if broker.id not in view.state.replicas:
        return Text()
    if broker.id == view.state.leader:
        role = ("leader ", "bold green")
    else:
        role = ("in ISR ", "") if broker.id in view.state.isr else ("out    ", "red")
    log = view.logs.get(broker.id)
    end, committed = (log.end_offset, min(log.end_offset, view.high_watermark or 0)) if log else (0, 0)
    if log and broker.id not in view.state.isr:  # what it holds past its own watermark may be another history
        committed = min(committed, log.high_watermark)
    filled, solid = (-(-bar * offset // longest) for offset in (end, committed))
    text = Text.assemble(
        role, f"{end:>{digits},} ", ("█" * solid, "green"), ("░" * (filled - solid), "yellow")
    )
    if not broker.is_answering:
        text.stylize("dim")
    return text


def _members(view: GroupView) -> list[Text]:
    def numbers(partitions: Sequence[TopicPartition]) -> str:
        return ",".join(str(id.partition) for id in sorted(partitions)) or "-"

    group = view.description
    members = sorted(group.members, key=lambda member: member.client_id)
    shares = "  ".join(f"{member.client_id} {numbers(member.partitions)}" for member in members)
    lag = total_lag(view.lags.values())
    state = f"{group.state}, generation {group.generation}, lag {'unknown' if lag is None else f'{lag:,}'}"
    return [Text.assemble((f"group {group.group_id}  ", "bold"), shares, (f"  {state}", "dim"))]
