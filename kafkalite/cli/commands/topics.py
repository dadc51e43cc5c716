"""`kafkalite topics`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from kafkalite.api.errors import TopicExistsError
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.cli.commands.arguments import (
    CommandGroup,
    Target,
    Whole,
    examples,
    json_option,
    settings_option,
    target_options,
    topic_argument,
)
from kafkalite.cli.terminal import counted, show_facts, show_json, show_result, show_table

if TYPE_CHECKING:
    from kafkalite.api.metadata import TopicMetadata


@click.group(
    cls=CommandGroup,
    epilog=examples(
        "kafkalite topics",
        "kafkalite topics create orders --partitions 6 --set retention.ms=3600000",
        "kafkalite topics describe orders",
    ),
)
def topics() -> None:
    """List, create, describe, change and delete topics."""


@topics.command("list", epilog=examples("kafkalite topics list --json"))
@click.option("--internal", is_flag=True, help="Include the topics of groups and transactions.")
@json_option
@target_options
def list_topics(target: Target, internal: bool, as_json: bool) -> None:
    """List the topics. This is the default."""
    with target.admin() as admin:
        rows = [summary(t) for t in admin.describe_topics() if internal or t.name not in INTERNAL_TOPICS]
    if as_json:
        show_json(rows)
    else:
        columns = "topic partitions replication_factor under_replicated offline"
        show_table(rows, columns, if_empty="There are no topics.")


@topics.command(epilog=examples("kafkalite topics create prices -p 6 -r 3 --set cleanup.policy=compact"))
@click.argument("topic")
@click.option("-p", "--partitions", type=Whole(1), help="Default: the brokers' num.partitions.")
@click.option("-r", "--replication-factor", type=Whole(1), help="Default: 3, or fewer in a smaller cluster.")
@settings_option("A topic setting, such as retention.ms=60000. May be repeated.")
@click.option("--if-missing", is_flag=True, help="Leave a topic of this name as it is, and succeed.")
@json_option
@target_options
def create(
    target: Target,
    topic: str,
    partitions: int | None,
    replication_factor: int | None,
    settings: dict[str, str],
    if_missing: bool,
    as_json: bool,
) -> None:
    """Create a topic."""
    is_new = True
    with target.admin() as admin:
        try:
            admin.create_topic(topic, partitions, replication_factor, settings)
        except TopicExistsError:
            if not if_missing:
                raise
            is_new = False
        row = summary(admin.describe_topic(topic))
    shape = f"{counted(row['partitions'], 'partition')} of {counted(row['replication_factor'], 'replica')}"
    sentence = f"Created {topic}, with {shape}." if is_new else f"{topic} exists already, with {shape}."
    show_result(row | {"created": is_new}, sentence, as_json=as_json)


@topics.command(epilog=examples("kafkalite topics describe orders --defaults"))
@topic_argument
@click.option("--defaults", is_flag=True, help="Show every setting in force, not only the topic's own.")
@json_option
@target_options
def describe(target: Target, topic: str, defaults: bool, as_json: bool) -> None:
    """Show a topic's settings, and each partition's leader, ISR and offsets."""
    with target.admin() as admin:
        described = admin.describe_topic(topic)
        config = admin.topic_config(topic, defaults=defaults)
    led = led_partitions([described])
    with target.consumer(isolation_level="read_uncommitted") as consumer:
        starts, ends = consumer.beginning_offsets(led), consumer.end_offsets(led)
    rows = [
        {
            "partition": each.partition,
            "leader": each.leader,
            "leader_epoch": each.leader_epoch,
            "replicas": each.replicas,
            "isr": each.isr,
            "start_offset": starts.get(TopicPartition(topic, each.partition)),
            "end_offset": ends.get(TopicPartition(topic, each.partition)),
        }
        for each in described.partitions
    ]
    if as_json:
        show_json({"topic": topic, "id": described.id, "config": config, "partitions": rows})
    else:
        show_facts({"Topic": topic, "Id": described.id} | config)
        print()
        show_table(rows, "partition leader leader_epoch replicas isr start_offset end_offset")


@topics.command(epilog=examples("kafkalite topics alter orders --partitions 12 --unset retention.ms"))
@topic_argument
@click.option("-p", "--partitions", type=Whole(1), help="Grow to this many. Keys then map to other ones.")
@settings_option("A topic setting. May be repeated.")
@click.option("--unset", metavar="NAME", multiple=True, help="Return a setting to its default.")
@json_option
@target_options
def alter(
    target: Target,
    topic: str,
    partitions: int | None,
    settings: dict[str, str],
    unset: tuple[str, ...],
    as_json: bool,
) -> None:
    """Change a topic's settings, or add partitions."""
    changes: dict[str, str | None] = {**dict.fromkeys(unset), **settings}
    if not changes and not partitions:
        raise click.UsageError("Give --partitions, --set or --unset")
    with target.admin() as admin:
        from kafkalite.client.topic_changes import calls_to_change

        for call in calls_to_change(admin, admin.describe_topic(topic), partitions, changes):
            call()
        row = summary(admin.describe_topic(topic)) | {"config": admin.topic_config(topic, defaults=False)}
    show_result(row, f"Changed {topic}.", as_json=as_json)


@topics.command(epilog=examples("kafkalite topics delete orders"))
@topic_argument
@json_option
@target_options
def delete(target: Target, topic: str, as_json: bool) -> None:
    """Delete a topic and its records."""
    with target.admin() as admin:
        admin.delete_topic(topic)
    show_result({"topic": topic, "deleted": True}, f"Deleted {topic}.", as_json=as_json)


def summary(topic: "TopicMetadata") -> dict[str, Any]:
    partitions = topic.partitions
    return {
        "topic": topic.name,
        "partitions": len(partitions),
        "replication_factor": max((len(p.replicas) - len(p.adding_replicas) for p in partitions), default=0),
        "under_replicated": sum(len(p.isr) < len(p.replicas) - len(p.adding_replicas) for p in partitions),
        "offline": sum(p.leader is None for p in partitions),
    }


def led_partitions(described: Iterable["TopicMetadata"]) -> list[TopicPartition]:
    """Those whose offsets can be asked for: a table should not wait for a leader that may not come."""
    return [
        TopicPartition(t.name, p.partition) for t in described for p in t.partitions if p.leader is not None
    ]
