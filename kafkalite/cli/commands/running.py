"""The commands that run something: a cluster, a broker, the page, the demo."""

import sys
from pathlib import Path
from typing import Any

import click

from kafkalite.cli.commands.arguments import (
    Target,
    Whole,
    examples,
    registry_option,
    settings_option,
    target_options,
)
from kafkalite.cli.demo import SCENARIOS, run_demo
from kafkalite.cli.terminal import FAILED

_PORT = Whole(0, 65_535)


def quieten_kazoo() -> None:
    import logging

    logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns of every attempt to connect


@click.command(
    epilog=examples(
        "kafkalite up",
        "kafkalite up --brokers 5 --data-dir /var/tmp/orders --set num.partitions=6",
        "kafkalite up --json --exit-with-stdin --kafka-port 0 --grpc-port 0   # for a test suite",
    )
)
@click.option("--brokers", type=Whole(0), default=3, help="How many brokers.")
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep the data here. Without it, the data is deleted on exit.",
)
@click.option(
    "--zookeeper", metavar="HOSTS", help="Use this ensemble (host:port,.../chroot) and start no ZooKeeper."
)
@settings_option("A broker setting, such as num.partitions=6. May be repeated.")
@click.option(
    "--kafka-port", type=_PORT, default=9092, help="Broker 0's port for Kafka clients. 0 takes free ports."
)
@click.option(
    "--grpc-port", type=_PORT, default=50051, help="Broker 0's port for gRPC clients. 0 takes free ports."
)
@click.option(
    "--security",
    type=click.Choice(["SSL", "MTLS", "SASL_PLAINTEXT", "SASL_SSL"], case_sensitive=False),
    help="Secure the listeners with new certificates and passwords, and print how a client finds them.",
)
@click.option(
    "--metrics-port",
    type=_PORT,
    default=0,
    help="Broker 0's port for Prometheus metrics. 0 takes free ports.",
)
@click.option(
    "--registry-port",
    type=_PORT,
    help="The schema registry's port. Default: 8081, or a free one if that is taken or --kafka-port is 0.",
)
@click.option("--ui-port", type=_PORT, default=0, help="The cluster page's port. 0 takes a free one.")
@click.option(
    "--kafka-defaults",
    is_flag=True,
    help="Use Kafka's own defaults and answers where kafkalite's are kinder.",
)
@click.option("--no-ui", is_flag=True, help="Serve no cluster page.")
@click.option("--json", "as_json", is_flag=True, help="When ready, print one line of JSON and nothing else.")
@click.option(
    "--exit-with-stdin", is_flag=True, help="Stop when standard input closes, as when a parent dies."
)
def up(
    brokers: int,
    settings: dict[str, str],
    ui_port: int,
    no_ui: bool,
    as_json: bool,
    exit_with_stdin: bool,
    **options: Any,
) -> None:
    """Run a local cluster until Ctrl-C.

    Broker N listens on the given ports plus N.
    """
    from kafkalite.cli.properties import report_ignored
    from kafkalite.cli.up import run_up, start_default_registry
    from kafkalite.cluster.cluster import Cluster

    if exit_with_stdin and sys.stdin is None:
        raise click.UsageError("Standard input is closed: --exit-with-stdin needs a pipe")
    quieten_kazoo()
    with Cluster(brokers, config=settings, **options) as cluster:
        if options["registry_port"] is None and options["kafka_port"]:
            start_default_registry(cluster)
        report_ignored(settings)
        run_up(
            cluster,
            is_temporary=options["data_dir"] is None,
            is_secured=options["security"] is not None,
            page_port=None if no_ui else ui_port,
            as_json=as_json,
            exit_with_stdin=exit_with_stdin,
        )


@click.command(
    epilog=examples(
        "kafkalite serve broker.properties", "kafkalite serve shared.properties --set broker.id=2"
    )
)
@click.argument("properties", type=click.Path(path_type=Path), required=False)
@settings_option("A setting, in place of the file's. May be repeated.")
def serve(properties: Path | None, settings: dict[str, str]) -> None:
    """Run one broker of a real deployment.

    PROPERTIES is a Java properties file of its settings. SIGTERM hands its leaderships over, then stops it.
    """
    if properties is None and not settings:
        raise click.UsageError("Give PROPERTIES, or the settings with --set")

    from kafkalite.cli.properties import read_config

    config = read_config(properties, settings)

    from kafkalite.cli.serve import run_broker

    run_broker(config)


@click.command(epilog=examples("kafkalite ui --servers broker0:50051 --zookeeper zk1:2181/kafkalite"))
@click.option("--zookeeper", metavar="HOSTS", help="Also show this ensemble's tree.")
@click.option("--port", type=_PORT, default=0, help="The page's port, on loopback. 0 takes a free one.")
@registry_option
@target_options
def ui(target: Target, zookeeper: str | None, port: int, schema_registry: str | None) -> None:
    """Serve a live page of any cluster until Ctrl-C."""
    import time

    from kafkalite.cli.up import stop_signals
    from kafkalite.ui import serving

    quieten_kazoo()
    with target.admin() as admin:
        admin.describe_cluster()
    registry = target.registry_url(schema_registry)
    with serving(target.servers, zookeeper=zookeeper, port=port or None, schema_registry=registry) as link:
        signals = stop_signals()
        print(f"Watch it at {link}", flush=True)
        while not signals:
            time.sleep(0.25)


@click.command(
    short_help="Watch a fault on a real cluster, and check what was lost.",
    help="Play a fault on a real cluster, explain each step, and audit the records.\n\n"
    + "\b\nSCENARIO is one of:\n"
    + "\n".join(f"  {name:<11} {story}" for name, story in SCENARIOS.items())
    + "\n\nThe first is the default, and the only one that runs Spark.",
    epilog=examples("kafkalite demo", "kafkalite demo unclean --step"),
)
@click.argument(
    "scenario",
    type=click.Choice(list(SCENARIOS), case_sensitive=False),
    default="failover",
    metavar="[SCENARIO]",
)
@click.option("--step", is_flag=True, help="Wait for Enter before each step. Needs a terminal.")
def demo(scenario: str, step: bool) -> None:
    if step and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("--step needs a terminal")
    if not run_demo(scenario, by_step=step):
        sys.exit(FAILED)
