"""`kafkalite broker`. The queries work on any cluster, and the faults only on this user's `kafkalite up`."""

from typing import TYPE_CHECKING, Any

import click

from kafkalite.api.controls import CONTROLS
from kafkalite.api.errors import UnknownTopicError
from kafkalite.cli.commands.arguments import (
    CommandGroup,
    Target,
    Whole,
    examples,
    json_option,
    servers_option,
    target_options,
    topic_argument,
)
from kafkalite.cli.commands.control import ask_up, tell_up
from kafkalite.cli.terminal import show_json, show_result, show_table

if TYPE_CHECKING:
    from kafkalite.api.metadata import Metadata


@click.group(
    cls=CommandGroup,
    epilog=examples(
        "kafkalite broker",
        "kafkalite broker kill $(kafkalite broker leader orders 0)",
        "kafkalite broker start 1",
    ),
)
def broker() -> None:
    """List brokers, and kill, stop, start, pause or resume one.

    The faults are for the brokers of a kafkalite up that you are running on this machine. kafkalite
    control has more.
    """


@broker.command("list", epilog=examples("kafkalite broker list --json"))
@json_option
@target_options
def list_brokers(target: Target, as_json: bool) -> None:
    """List the brokers. This is the default."""
    columns = "id state controller pid kafka grpc"
    if (rows := ask_up(target.given, "brokers")) is None:
        with target.admin() as admin:
            rows, columns = live_brokers(admin.describe_cluster()), columns.replace(" pid", "")
    if as_json:
        show_json(rows)
    else:
        show_table(rows, columns)


@broker.command(epilog=examples("kafkalite broker kill $(kafkalite broker controller)"))
@json_option
@target_options
def controller(target: Target, as_json: bool) -> None:
    """Print the controller's id. It waits for a live one."""
    if (id := ask_up(target.given, "controller", timeout=target.timeout_s)) is None:
        from kafkalite.cluster.waiting import wait_for

        def find() -> int | None:
            cluster = admin.describe_cluster()
            return next((each.id for each in cluster.brokers if each.id == cluster.controller_id), None)

        with target.admin() as admin:
            id = wait_for(find, target.timeout_s, "a live controller")
    show_result({"id": id}, str(id), as_json=as_json)


@broker.command(epilog=examples("kafkalite broker pause $(kafkalite broker leader orders 2)"))
@topic_argument
@click.argument("partition", type=Whole(0), default=0)
@json_option
@target_options
def leader(target: Target, topic: str, partition: int, as_json: bool) -> None:
    """Print the id of a partition's leader. It waits for a live one.

    PARTITION is 0 unless it is given.
    """
    timeout_s = target.timeout_s
    if (id := ask_up(target.given, "leader", topic=topic, partition=partition, timeout=timeout_s)) is None:
        from kafkalite.cluster.waiting import wait_for

        def find() -> int | None:
            if partition >= len(partitions := admin.describe_topic(topic).partitions):
                raise UnknownTopicError(f"There is no {topic}-{partition}")
            return partitions[partition].leader

        with target.admin() as admin:
            id = wait_for(find, timeout_s, f"a live leader of {topic}-{partition}")
    show_result({"id": id}, str(id), as_json=as_json)


def _add_action(action: str) -> None:
    @broker.command(
        action,
        help=CONTROLS[action].summary.replace("process", "broker"),
        epilog=examples(f"kafkalite broker {action} 1"),
    )
    @click.argument("id", type=Whole(0))
    @json_option
    @servers_option
    def act(id: int, servers: str | None, as_json: bool) -> None:
        row = tell_up(servers, action, process=id)
        show_result(row, f"Broker {id} is {row['state']}.", as_json=as_json)


for _action in ("kill", "stop", "start", "pause", "resume"):
    _add_action(_action)


def live_brokers(cluster: "Metadata") -> list[dict[str, Any]]:
    return [
        {
            "id": each.id,
            "state": "running",
            "controller": each.id == cluster.controller_id,
            "kafka": ",".join(e.address for e in each.endpoints if not e.speaks_grpc),
            "grpc": ",".join(e.address for e in each.endpoints if e.speaks_grpc),
        }
        for each in sorted(cluster.brokers, key=lambda each: each.id)
    ]
