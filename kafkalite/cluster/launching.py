"""Starts the supervisor, and a ZooKeeper under it. Each lasts until `resources` closes."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import TextIO

from kafkalite.api.errors import StartError, UnavailableError
from kafkalite.cluster.channel import Channel
from kafkalite.cluster.ports import reserve_port
from kafkalite.cluster.processes import START_TIMEOUT_S, LocalZooKeeper
from kafkalite_zk.local import NotInstalled, server_command


def start_supervisor(resources: ExitStack, lock: TextIO, tally_descriptor: int) -> tuple[Channel, int]:
    """Also gives its pid. It holds the data directory's `lock` until its last child has gone."""
    ours, theirs = Pipe()
    with theirs:
        descriptors = [theirs.fileno(), tally_descriptor]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "kafkalite.cluster.supervisor", *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[*descriptors, lock.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the launcher, which then stops the rest in order
        )
    supervisor = Channel(ours, "The cluster")

    def end() -> None:
        with ours, suppress(UnavailableError):
            supervisor.call("close", timeout_s=START_TIMEOUT_S)
        process.wait()

    resources.callback(end)
    return supervisor, process.pid


def start_zookeeper(
    resources: ExitStack, supervisor: Channel, directory: Path, *, sync: bool
) -> tuple[LocalZooKeeper, str]:
    """Also gives its address, which is on loopback."""
    host = "127.0.0.1"
    port = reserve_port(resources, host)
    try:
        command = server_command(directory, port, sync=sync, host=host)
    except NotInstalled as error:
        raise StartError(str(error)) from None
    zookeeper = LocalZooKeeper(supervisor, command, directory)
    zookeeper.start()
    return zookeeper, f"{host}:{port}"
