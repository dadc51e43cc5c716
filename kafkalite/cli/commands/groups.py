"""`kafkalite groups`."""

from typing import TYPE_CHECKING, Any

import click

from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.cli.commands.arguments import (
    POSITIONS,
    CommandGroup,
    Position,
    PositionType,
    Target,
    examples,
    group_argument,
    json_option,
    partitions_option,
    target_options,
    topic_argument,
)
from kafkalite.cli.terminal import counted, report, show_facts, show_json, show_result, show_table

if TYPE_CHECKING:
    from kafkalite import Admin


@click.group(
    cls=CommandGroup,
    epilog=examples(
        "kafkalite groups",
        "kafkalite groups describe billing",
        "kafkalite groups reset billing orders --to 2h",
    ),
)
def groups() -> None:
    """Show consumer groups and their lag, and reset their offsets."""


@groups.command("list", epilog=examples("kafkalite groups list --json"))
@json_option
@target_options
def list_groups(target: Target, as_json: bool) -> None:
    """List the groups, each with its total lag. This is the default."""
    rows = []
    with target.admin() as admin:
        for name in admin.list_groups():
            try:
                group = _described(admin, name)
            except KafkaliteError as error:
                if error.code == ErrorCode.GROUP_ID_NOT_FOUND:  # it has gone since it was listed
                    continue
                raise
            topics = sorted({row["topic"] for row in group.pop("offsets")})
            rows.append(group | {"members": len(group["members"]), "topics": topics})
    if as_json:
        show_json(rows)
    else:
        show_table(rows, "group type state members lag topics", if_empty="There are no groups.")
        for row in rows:
            _report_held(row)


@groups.command(epilog=examples("kafkalite groups describe billing"))
@group_argument
@json_option
@target_options
def describe(target: Target, group: str, as_json: bool) -> None:
    """Show a group's members, and its offset and lag in each partition."""
    with target.admin() as admin:
        described = _described(admin, group)
    if as_json:
        show_json(described)
        return
    show_facts(
        {
            key.title(): described[key]
            for key in ("group", "type", "state", "coordinator", "generation", "lag")
        }
    )
    for key, columns in (
        ("offsets", "topic partition offset end_offset lag member"),
        ("members", "member client_id host partitions"),
    ):
        if described[key]:
            print()
            show_table(described[key], columns)
    _report_held(described)


@groups.command(
    epilog=f"{POSITIONS}\n\n"
    + examples(
        "kafkalite groups reset billing orders --to earliest",
        "kafkalite groups reset billing orders --to 2030-01-31T09:00Z --dry-run",
        "kafkalite groups reset billing orders --partition 2 --to 1500",
    )
)
@group_argument
@topic_argument
@click.option("--to", "position", type=PositionType(), required=True, help="Where the group will go on.")
@partitions_option
@click.option("--dry-run", is_flag=True, help="Show the new offsets, and change nothing.")
@json_option
@target_options
def reset(
    target: Target,
    group: str,
    topic: str,
    position: Position,
    partitions: tuple[int, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Move the offsets of a group that has no members."""
    with target.admin() as admin, target.consumer() as consumer:
        from kafkalite.cli.positions import chosen_partitions, offsets_at

        offsets = offsets_at(consumer, chosen_partitions(consumer, topic, partitions), position)
        before = admin.group_offsets(group)
        is_new = not before and group not in admin.list_groups()
        if not dry_run:
            admin.reset_offsets(group, topic, {p.partition: offset for p, offset in offsets.items()})
    rows = [
        {"topic": topic, "partition": p.partition, "old_offset": before.get(p), "new_offset": offset}
        for p, offset in sorted(offsets.items())
    ]
    if as_json:
        show_json(rows)
    else:
        show_table(rows, "topic partition old_offset new_offset")
    if is_new:
        report(f"There was no group {group!r}, so this {'would create' if dry_run else 'has created'} it")
    for partition, offset in sorted(offsets.items()):
        if isinstance(position, int) and position >= 0 and offset != position:
            edge = "ends" if offset < position else "starts"
            report(f"{partition} {edge} at offset {offset}, which is taken in place of {position}")
    if dry_run:
        report("This was a dry run: nothing has changed")


@groups.command(epilog=examples("kafkalite groups delete billing"))
@group_argument
@json_option
@target_options
def delete(target: Target, group: str, as_json: bool) -> None:
    """Delete a group that has no members, with its offsets."""
    with target.admin() as admin:
        admin.delete_group(group)
    show_result({"group": group, "deleted": True}, f"Deleted group {group}.", as_json=as_json)


def _report_held(group: dict[str, Any]) -> None:
    if group["held"]:
        names = ", ".join(map(repr, group["transactions"]))
        holder = f"the open transaction of {names}" if names else "an open transaction"
        report(f"Group {group['group']!r} has {counted(group['held'], 'more record')} held back by {holder}")


def _described(admin: "Admin", name: str) -> dict[str, Any]:
    """A lag is None where a partition has no leader, or nothing tells what the group reads."""
    from kafkalite.api.lag import holders, total_lag

    group, lags = admin.describe_group(name), admin.describe_lag(name)
    owners = {partition: member.member_id for member in group.members for partition in member.partitions}
    return {
        "group": name,
        "type": group.type,
        "state": group.state,
        "coordinator": group.coordinator,
        "generation": group.generation,
        "lag": total_lag(lags.values()),
        "held": sum(each.held for each in lags.values()),
        "transactions": holders(lags.values()),
        "offsets": [
            {
                "topic": p.topic,
                "partition": p.partition,
                "offset": each.committed,
                "end_offset": each.bounds and each.bounds.stable_offset,
                "lag": each.lag,
                "member": owners.get(p),
            }
            for p, each in lags.items()
        ],
        "members": [
            {
                "member": member.member_id,
                "instance_id": member.instance_id,
                "client_id": member.client_id,
                "host": member.client_host,
                "partitions": [str(partition) for partition in member.partitions],
            }
            for member in group.members
        ],
    }
