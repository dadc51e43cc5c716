"""`kafkalite status`."""

import sys
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.cli.commands.arguments import Target, examples, json_option, target_options
from kafkalite.cli.commands.broker import live_brokers
from kafkalite.cli.commands.control import ask_up
from kafkalite.cli.commands.topics import summary
from kafkalite.cli.terminal import UNHEALTHY, counted, show_facts, show_json, show_table

if TYPE_CHECKING:
    from kafkalite.api.metadata import Metadata, TopicMetadata


@click.command(epilog=examples("kafkalite status", "until kafkalite status > /dev/null; do sleep 1; done"))
@json_option
@target_options
def status(target: Target, as_json: bool) -> None:
    """Show a cluster's brokers, its health, and any records that a broker has set aside.

    The exit code is 3 if a broker is down, or a partition is offline or under-replicated.
    """
    with target.admin() as admin:
        cluster, topics = admin.describe_cluster(), admin.describe_topics()
        set_aside = [
            {
                "broker": id,
                "partition": each.partition,
                "bytes": each.size_bytes,
                "until": datetime.fromtimestamp(each.until_ms // 1000, UTC).isoformat(),
                "path": each.path,
                "reason": each.reason,
            }
            for id, entries in admin.describe_set_aside().items()
            for each in entries
        ]
    brokers = _brokers(cluster, topics, ask_up(target.given, "brokers") or [])
    summaries = [summary(topic) for topic in topics]
    ailing = [row for row in summaries if row["under_replicated"] or row["offline"]]
    down = [row["id"] for row in brokers if row["state"] != "running"]
    controller = next((row["id"] for row in brokers if row["controller"]), None)
    own = [row for row in summaries if row["topic"] not in INTERNAL_TOPICS]
    facts = {
        "cluster_id": cluster.cluster_id,
        "healthy": not (down or ailing) and controller is not None,
        "controller": controller,
        "topics": len(own),
        "partitions": sum(row["partitions"] for row in own),
        "under_replicated": sum(row["under_replicated"] for row in ailing),
        "offline": sum(row["offline"] for row in ailing),
    }
    if as_json:
        show_json(facts | {"brokers": brokers, "unhealthy_topics": ailing, "set_aside": set_aside})
    else:
        _show(facts, brokers, ailing, len(down))
        if set_aside:
            print("\nRecords that were set aside:")
            show_table(set_aside, "broker partition bytes until path reason")
    if not facts["healthy"]:
        sys.stdout.flush()
        sys.exit(UNHEALTHY)


def _brokers(
    cluster: "Metadata", topics: "list[TopicMetadata]", local: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A broker that is down is known by the replicas that it holds, or to the `up` that ran it."""
    partitions = [partition for topic in topics for partition in topic.partitions]
    leads = Counter(partition.leader for partition in partitions)
    holds = Counter(id for partition in partitions for id in partition.replicas)
    rows = {
        id: {"id": id, "state": "down", "controller": False, "kafka": None, "grpc": None}
        for id in holds.keys() | {row["id"] for row in local}
    } | {row["id"]: row for row in live_brokers(cluster)}
    for row in local:
        if row["state"] != "running":
            rows[row["id"]] |= {key: row[key] for key in ("state", "controller", "kafka", "grpc")}
    return [rows[id] | {"leaders": leads[id], "replicas": holds[id]} for id in sorted(rows)]


def _show(facts: dict[str, Any], brokers: list[Any], ailing: list[Any], down: int) -> None:
    troubles = {
        "no controller": facts["controller"] is None,
        f"{counted(down, 'broker')} down": down,
        f"{counted(facts['offline'], 'partition')} offline": facts["offline"],
        f"{counted(facts['under_replicated'], 'partition')} under-replicated": facts["under_replicated"],
    }
    show_facts(
        {
            "Cluster": facts["cluster_id"],
            "Health": ", ".join(text for text, is_so in troubles.items() if is_so) or "healthy",
            "Topics": f"{facts['topics']:,}, with {counted(facts['partitions'], 'partition')}",
        }
    )
    print()
    show_table(brokers, "id state controller leaders replicas kafka grpc")
    if ailing:
        print()
        show_table(ailing, "topic partitions under_replicated offline")
