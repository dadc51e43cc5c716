"""`kafkalite up`: says where a local cluster is, and what becomes of its processes."""

import signal
import time
from collections.abc import Iterable

from kafkalite.cli import report
from kafkalite.cluster.cluster import Cluster
from kafkalite.cluster.processes import Process
from kafkalite.model.errors import ConfigError, UnavailableError

_CHECK_INTERVAL_S = 0.25


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes NAME=VALUE, not {assignment!r}")
        settings[name.strip()] = value
    return settings


def watch(cluster: Cluster, *, is_temporary: bool) -> None:
    """Returns on Ctrl-C or SIGTERM. The cluster goes on for as long as it has a broker."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    count = len(cluster.brokers)
    print(
        f"Kafka clients  {cluster.bootstrap_servers}",
        f"gRPC clients   {cluster.grpc_servers}",
        f"ZooKeeper      {cluster.zookeeper}",
        f"Data and logs  {cluster.data_dir}{' (deleted on exit)' if is_temporary else ''}",
        f"Ready with {count} broker{'s' * (count > 1)}. Ctrl-C stops the cluster.",
        sep="\n",
        flush=True,
    )
    running: dict[str, Process] = {f"Broker {broker.id}": broker for broker in cluster.brokers}
    if cluster.local_zookeeper:
        running["ZooKeeper"] = cluster.local_zookeeper
    while not signals:
        for name, process in list(running.items()):
            if not process.is_running:
                del running[name]
                report(f"{name} (pid {process.pid}) has exited. Its log is {process.log_file}")
        if running.keys() <= {"ZooKeeper"}:
            raise UnavailableError("No broker is left")
        time.sleep(_CHECK_INTERVAL_S)
