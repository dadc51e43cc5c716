"""`kafkalite verify`."""

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from kafkalite.cli.commands.arguments import Target, complete_topic, examples, json_option, target_options
from kafkalite.cli.progress import progress_bar
from kafkalite.cli.terminal import FAILED, UNHEALTHY, counted, say, show_json, show_table

if TYPE_CHECKING:
    from kafkalite.client.admin import Verification


@click.command(epilog=examples("kafkalite verify", "kafkalite verify orders payments --json"))
@click.argument("topics", nargs=-1, shell_complete=complete_topic)
@json_option
@target_options
def verify(target: Target, topics: tuple[str, ...], as_json: bool) -> None:
    """Check the logs on disk, and compare the replicas.

    It reads every replica of the TOPICS, or of all. A damaged one goes offline, and is refilled from another.

    The exit code is 3 if a replica is damaged or differs, or else 1 if one could not be checked.
    """
    with target.admin() as admin, progress_bar() as bar:
        found = admin.verify(topics or None, on_progress=lambda *done: bar.show("Verifying", *done))
    rows: list[dict[str, Any]] = [
        each.partition._asdict() | {"finding": each.kind, "brokers": each.brokers, "detail": each.detail}
        for each in found.findings
    ]
    if as_json:
        counts = {"partitions": found.partitions, "replicas": found.replicas, "size_bytes": found.size_bytes}
        show_json({"sound": found.is_sound, **counts, "findings": rows})
    else:
        _show(found, rows)
    if rows:
        sys.stdout.flush()
        sys.exit(FAILED if all(row["finding"] == "unchecked" for row in rows) else UNHEALTHY)


def _show(found: "Verification", rows: list[dict[str, Any]]) -> None:
    """A broker that is down gets one line, and not one for each of its replicas."""
    unchecked = Counter(row["detail"] for row in rows if row["finding"] == "unchecked")
    wrong = [row for row in rows if row["finding"] != "unchecked"]
    show_table(wrong, "topic partition finding brokers detail")
    for cause, count in unchecked.items():
        say(f"{counted(count, 'replica')} could not be checked: {cause}")
    checked, partitions = found.replicas - unchecked.total(), counted(found.partitions, "partition")
    verdict = counted(len(wrong), "problem") if wrong else "no damage and no difference"
    say(f"Checked {counted(checked, 'replica')} of {partitions}, {found.size_bytes:,} bytes: {verdict}.")
