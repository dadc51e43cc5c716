"""The kafkalite command: its arguments, and how it ends.

Each command imports its work when it runs, so that `--help` loads none of it.
"""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter

from kafkalite.model.errors import KafkaliteError

FAILED = 1
MISUSED = 2


def _version() -> str:
    from importlib.metadata import version

    from kafkalite.records import COMPILED

    codec = "compiled codec" if COMPILED else "interpreted codec, far slower: reinstall with a C compiler"
    return f"kafkalite {version('kafkalite')} ({codec})"


app = App(
    name="kafkalite",
    help="A real, replicated Kafka cluster that installs with pip.",
    version=_version,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


@app.command(name="up")
def _up(
    *,
    brokers: int = 3,
    data_dir: Path | None = None,
    zookeeper: Annotated[str | None, Parameter(metavar="HOSTS")] = None,
    settings: Annotated[
        tuple[str, ...], Parameter(name="--set", metavar="NAME=VALUE", show_default=False)
    ] = (),
    kafka_port: int = 9092,
    grpc_port: int = 50051,
) -> None:
    """Run a local cluster until Ctrl-C.

    Parameters
    ----------
    brokers
        How many brokers.
    data_dir
        Keep the data here. Without it, the data is deleted on exit.
    zookeeper
        Use this ensemble (host:port,.../chroot) instead of starting a ZooKeeper.
    settings
        A broker setting, such as num.partitions=6. May be repeated.
    kafka_port
        Broker N serves Kafka clients on this port plus N. 0 takes free ports.
    grpc_port
        Broker N serves gRPC clients on this port plus N. 0 takes free ports.
    """
    from kafkalite.cli.discovery import announced
    from kafkalite.cli.up import parse_assignments, watch
    from kafkalite.cluster.cluster import Cluster

    logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns of every attempt to connect
    config = parse_assignments(settings)
    cluster = Cluster(
        brokers,
        data_dir=data_dir,
        zookeeper=zookeeper,
        config=config,
        kafka_port=kafka_port,
        grpc_port=grpc_port,
    )
    with cluster, announced(cluster.grpc_servers):
        watch(cluster, is_temporary=data_dir is None)


@app.command(name="serve")
def _serve(properties: Path, /) -> None:
    """Run one broker of a real deployment. SIGTERM hands its leaderships over, then stops it.

    Parameters
    ----------
    properties
        The broker's settings, as a Java properties file.
    """
    from kafkalite.cli.serve import read_config, run_broker

    run_broker(read_config(properties))


@app.command(name="ingest")
def _ingest(
    topic: str,
    /,
    *,
    to: Annotated[str, Parameter(metavar="DIR")],
    servers: Annotated[str | None, Parameter(env_var="KAFKALITE_SERVERS", metavar="HOSTS")] = None,
    master: Annotated[str | None, Parameter(metavar="URL")] = None,
    schema: Annotated[str | None, Parameter(metavar="DDL|FILE")] = None,
    partition_by_date: bool = False,
    reject_unknown_fields: bool = False,
    accept_loss: bool = False,
) -> None:
    """Land what is new in a topic as Parquet, exactly once, on Spark.

    Parameters
    ----------
    topic
        The topic to read.
    to
        A local or shared directory, for this topic alone.
    servers
        The brokers' gRPC addresses. Without it, those of the kafkalite up that is running.
    master
        A Spark master. Without it, Spark runs on this machine.
    schema
        Turn JSON values into these columns: Spark DDL such as 'id BIGINT, name STRING', or a file of it.
    partition_by_date
        A folder for each UTC date of the records' timestamps.
    reject_unknown_fields
        Reject a value that has a field which the schema lacks, instead of leaving that field out.
    accept_loss
        Go on although records were deleted before they were landed.
    """
    from kafkalite.cli.discovery import find_servers

    servers = servers or find_servers()

    from kafkalite.cli.ingest import progress, show_summary, spark_kept_quiet
    from pyspark_kafkalite.ingest import ingest

    with spark_kept_quiet(), progress(topic) as on_progress:
        summary = ingest(
            topic,
            to,
            servers=servers,
            master=master,
            schema=schema,
            partition_by_date=partition_by_date,
            reject_unknown_fields=reject_unknown_fields,
            accept_loss=accept_loss,
            on_progress=on_progress,
        )
    show_summary(summary)


@app.command(name="demo")
def _demo() -> None:
    """Send orders, kill their leader, land them in Parquet with Spark, and check that none was lost."""
    from kafkalite.cli.demo import run_demo

    if not run_demo():
        sys.exit(FAILED)


def report(error: object) -> None:
    print(f"kafkalite: {error}", file=sys.stderr, flush=True)


def _leave(number: int, _: object) -> NoReturn:
    """Unwinds the command, so that what it started is stopped. The code is the shell's for that signal."""
    raise SystemExit(128 + number)


def main() -> NoReturn:
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or gRPC notes every peer that closes a connection
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as error:
        report(f"{' '.join(str(error).split())} See kafkalite --help.")
        sys.exit(MISUSED)
    except KafkaliteError as error:
        report(error)
        sys.exit(FAILED)
    sys.exit(0)
