"""`kafkalite recover`."""

from pathlib import Path

import click

from kafkalite.cli.commands.arguments import Whole, examples, settings_option
from kafkalite.cli.commands.running import quieten_kazoo

_PATH = click.Path(path_type=Path)


@click.command(
    short_help="Bring back a cluster whose ZooKeeper is lost or behind.",
    epilog=examples(
        "kafkalite recover --data-dir /var/tmp/orders --apply",
        "kafkalite recover broker.properties --export broker-1.json",
        "kafkalite recover broker.properties --report broker-1.json --report broker-2.json",
    ),
)
@click.argument("properties", type=_PATH, required=False)
@click.option(
    "--data-dir", type=_PATH, metavar="DIR", help="That of a local cluster, in place of PROPERTIES."
)
@click.option(
    "--zookeeper", metavar="HOSTS", help="With --data-dir: the ensemble that the cluster was given."
)
@settings_option("A broker setting, in place of the file's. May be repeated.")
@click.option("--export", "target", type=_PATH, metavar="FILE", help="Only write this broker's report.")
@click.option(
    "--report",
    "reports",
    type=_PATH,
    metavar="FILE",
    multiple=True,
    help="Another broker's. May be repeated.",
)
@click.option(
    "--missing", type=Whole(0), metavar="ID", multiple=True, help="Do without this broker's. May be repeated."
)
@click.option("--apply", is_flag=True, help="Carry out the plan. Without it, nothing is changed.")
def recover(
    properties: Path | None,
    data_dir: Path | None,
    zookeeper: str | None,
    settings: dict[str, str],
    target: Path | None,
    reports: tuple[Path, ...],
    missing: tuple[int, ...],
    apply: bool,
) -> None:
    """Rebuild a lost or restored ZooKeeper from the brokers' directories. Stop every broker first.

    For a deployment, PROPERTIES is the file of this machine's broker. Export a report on each of the other
    machines, and give them all here.
    """
    if data_dir and (properties or target or reports):
        raise click.UsageError("--data-dir goes with none of PROPERTIES, --export and --report")
    if not data_dir and (zookeeper or not (properties or settings)):
        raise click.UsageError("Give --data-dir, or a broker's PROPERTIES, which name its ZooKeeper")
    if target and (reports or missing or apply):
        raise click.UsageError("--export only writes a report, so it takes no --report, --missing or --apply")

    from kafkalite.cli.properties import read_config
    from kafkalite.cli.recover import RecoverOptions, export, recover_deployment, recover_local

    quieten_kazoo()
    if data_dir:
        recover_local(data_dir.expanduser().absolute(), zookeeper, settings, RecoverOptions(apply, missing))
    elif target:
        export(read_config(properties, settings), target)
    else:
        recover_deployment(read_config(properties, settings), reports, RecoverOptions(apply, missing))
