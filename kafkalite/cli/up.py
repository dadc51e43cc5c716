"""`kafkalite up`: says where a local cluster is, and what becomes of its processes."""

import contextlib
import json
import os
import shlex
import signal
import sys
import threading
import time

from kafkalite.api.errors import StartError, UnavailableError
from kafkalite.cli.discovery import Up, announced, private_folder
from kafkalite.cli.terminal import counted, printable, report
from kafkalite.client.background import in_background
from kafkalite.cluster.cluster import Cluster
from kafkalite.cluster.control.server import serve
from kafkalite.cluster.processes import Process
from kafkalite.config.container_ports import SCHEMA_REGISTRY
from kafkalite.ui import serving

_CHECK_INTERVAL_S = 0.25


def run_up(
    cluster: Cluster,
    *,
    is_temporary: bool,
    is_secured: bool,
    page_port: int | None,
    as_json: bool = False,
    exit_with_stdin: bool = False,
) -> None:
    """Returns on Ctrl-C or SIGTERM. There is no page without `page_port`, and 0 takes a free port."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(private_folder())
        control = stack.enter_context(in_background(serve(cluster.controls)))
        stack.enter_context(announced(Up(cluster.grpc_servers, folder, cluster.schema_registry_url, control)))
        signals = stop_signals()
        if exit_with_stdin:
            threading.Thread(target=_await_end_of_input, args=[signals], daemon=True).start()
        if not as_json:
            _introduce(cluster, is_temporary=is_temporary, is_secured=is_secured)
        link = None
        if page_port is not None:
            link = stack.enter_context(serving(cluster.grpc_servers, cluster=cluster, port=page_port or None))
        if as_json:
            facts = {
                "bootstrap_servers": cluster.bootstrap_servers,
                "grpc_servers": cluster.grpc_servers,
                "schema_registry_url": cluster.schema_registry_url,
                "control_url": control.url,
                "control_token": control.token,
                "zookeeper": cluster.zookeeper,
                "data_dir": str(cluster.data_dir),
                "page_url": link,
                "environment": cluster.access().environment if is_secured else {},
            }
            print(json.dumps(facts), flush=True)
        elif link:
            print(f"Watch it at {link}", flush=True)
        _watch(cluster, signals)


def _introduce(cluster: Cluster, *, is_temporary: bool, is_secured: bool) -> None:
    metrics = " ".join(broker.metrics_url for broker in cluster.brokers if broker.metrics_url)
    print(
        f"Kafka clients  {cluster.bootstrap_servers}",
        f"gRPC clients   {cluster.grpc_servers}",
        f"Schemas        {cluster.schema_registry_url}",
        f"ZooKeeper      {cluster.zookeeper}",
        *([f"Metrics        {metrics}"] if metrics else ()),
        f"Data and logs  {printable(str(cluster.data_dir))}{' (deleted on exit)' * is_temporary}",
        *(_exports(cluster) if is_secured else ()),
        f"Ready with {counted(len(cluster.brokers), 'broker')}. Ctrl-C stops the cluster.",
        sep="\n",
        flush=True,
    )


def _await_end_of_input(signals: list[int]) -> None:
    """It reads the descriptor, since a thread that is inside `sys.stdin` would abort Python's exit."""
    with contextlib.suppress(OSError):
        while os.read(sys.stdin.fileno(), 1 << 16):
            pass
    signals.append(signal.SIGHUP)


def start_default_registry(cluster: Cluster) -> None:
    """Many programs use 8081, and a cluster that is never asked for a schema must start all the same."""
    try:
        cluster.start_schema_registry(SCHEMA_REGISTRY)
    except StartError:
        cluster.start_schema_registry(0)
        report(f"Port {SCHEMA_REGISTRY} is in use, so the schema registry takes a free one")


def stop_signals() -> list[int]:
    """From now on, Ctrl-C and SIGTERM only add to this list."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    return signals


def _exports(cluster: Cluster) -> list[str]:
    """They name files, and hold no secret."""
    variables = cluster.access().environment
    return [printable(f"export {name}={shlex.quote(value)}") for name, value in variables.items()]


def _watch(cluster: Cluster, signals: list[int]) -> None:
    """It goes on with every broker dead, since they can be started again."""
    processes: dict[str, Process] = {f"Broker {broker.id}": broker for broker in cluster.brokers}
    if cluster.local_zookeeper:
        processes["ZooKeeper"] = cluster.local_zookeeper
    pids: dict[str, int | None] = {name: process.pid for name, process in processes.items()}
    while not signals:
        for name, process in processes.items():
            pid = process.pid if process.is_running else None
            if pid != pids[name]:
                if pids[name]:
                    report(f"{name} (pid {pids[name]}) has exited. Its log is {process.log_file}")
                if pid:
                    report(f"{name} is starting again (pid {pid})")
                pids[name] = pid
        if cluster.local_zookeeper and not any(pids.values()):
            raise UnavailableError("No process of the cluster is left")
        time.sleep(_CHECK_INTERVAL_S)
