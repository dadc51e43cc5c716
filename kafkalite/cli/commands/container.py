"""`kafkalite container`: what the image runs."""

import json
from pathlib import Path

import click

from kafkalite.api.errors import UnavailableError
from kafkalite.cli.commands.arguments import CommandGroup, Whole, examples, settings_option
from kafkalite.cli.commands.running import quieten_kazoo

_DIRECTORY = click.Path(path_type=Path)
_host_option = click.option("--host", default="127.0.0.1", help="The address to listen on.")


@click.group(cls=CommandGroup, epilog=examples("kafkalite container cluster --brokers 5"))
def container() -> None:
    """The commands that run inside the image."""


@container.command(epilog=examples("kafkalite container cluster --await-addresses"))
@click.option("--brokers", type=Whole(1, 64), default=3, help="How many brokers.")
@_host_option
@click.option("--data-dir", type=_DIRECTORY, metavar="DIR", help="Keep and sync the data here.")
@settings_option("A broker setting, such as num.partitions=6. May be repeated.")
@click.option(
    "--await-addresses", "awaits", is_flag=True, help="First wait for kafkalite container advertise."
)
def cluster(brokers: int, host: str, data_dir: Path | None, settings: dict[str, str], awaits: bool) -> None:
    """Run ZooKeeper and some brokers, as up does.

    For the host, broker N listens on 9092 (Kafka) and 9192 (gRPC), plus N. Unless it awaits other addresses,
    it advertises them as 127.0.0.1:9092 and 127.0.0.1:50051, plus N. Other containers use 19092 and 19192.
    The schema registry is on 8081.

    KAFKA_* variables are settings. If they give an id, listeners or ZooKeeper, it runs that one broker.
    """
    from kafkalite.cli.in_container import (
        Published,
        await_addresses,
        become_broker,
        describes_a_broker,
        start_cluster,
    )
    from kafkalite.cli.properties import read_variables, report_ignored
    from kafkalite.cli.up import run_up

    variables, ignored = read_variables()
    settings = variables | settings
    if describes_a_broker(variables) and not awaits:
        become_broker(settings, ignored, data_dir)
    quieten_kazoo()
    published = await_addresses() if awaits else Published.as_up_has_them(brokers)
    with start_cluster(brokers, host, published, settings, data_dir) as started:
        report_ignored(settings, ignored)
        print(f"From the host  {','.join(published.kafka)} (Kafka), {','.join(published.grpc)} (gRPC)")
        print("Inside the container:")
        run_up(started, is_temporary=data_dir is None, is_secured=False, page_port=None)


@container.command(epilog=examples("kafkalite container advertise 127.0.0.1:32768 127.0.0.1:32769"))
@click.argument("kafka")
@click.argument("grpc")
def advertise(kafka: str, grpc: str) -> None:
    """Tell a waiting cluster its published addresses.

    KAFKA and GRPC are each host:port,... with one address for each broker, in order of id.
    """
    from kafkalite.cli.in_container import Published, hand_over

    hand_over(Published(kafka.split(","), grpc.split(",")))


@container.command(hidden=True, epilog=examples("""kafkalite container call kill '{"process":1}'"""))
@click.argument("name")
@click.argument("arguments", type=json.loads)
def call(name: str, arguments: dict[str, object]) -> None:
    """Pass one of KafkaliteContainer's calls to the control API, and print its answer."""
    from kafkalite.cli.discovery import find_up

    if not isinstance(arguments, dict):
        raise click.UsageError("ARGUMENTS must be a JSON object")
    if not (up := find_up(None)) or not up.control:
        raise UnavailableError("The container's cluster is not running")
    print(json.dumps(up.control.post(name, arguments)))


@container.command(epilog=examples("kafkalite container zookeeper --data-dir zookeeper"))
@_host_option
@click.option("--data-dir", type=_DIRECTORY, metavar="DIR", required=True, help="Keep the data here.")
def zookeeper(host: str, data_dir: Path) -> None:
    """Run one ZooKeeper server, on port 2181.

    It does not authenticate: whoever reaches it can change the cluster's metadata.
    """
    from kafkalite.cli.in_container import become_zookeeper

    become_zookeeper(host, data_dir)
