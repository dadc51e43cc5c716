"""Locks a data directory, and starts the supervisor and a ZooKeeper, which last until `resources` closes."""

import fcntl
import os
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TextIO

from kafkalite.api.errors import StartError, TimedOutError, UnavailableError
from kafkalite.cluster.channel import Channel
from kafkalite.cluster.line import line_pair
from kafkalite.cluster.ports import reserve_port
from kafkalite.cluster.processes import START_TIMEOUT_S, LocalZooKeeper
from kafkalite.cluster.waiting import wait_for
from kafkalite_zk.local import NotInstalled, server_command


def lock_data_dir(directory: Path) -> TextIO:
    """Closing the file releases it."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (directory / ".lock").open("a")
    except OSError as error:
        raise StartError(f"Cannot use {directory} as data_dir: {error.strerror}") from error

    def lock() -> bool | None:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return None

    try:
        wait_for(lock, 2, "the lock")  # a cluster whose launcher was killed takes a moment to go
    except TimedOutError:
        file.close()
        raise StartError(f"{directory} is in use by another cluster") from None
    return file


def start_supervisor(resources: ExitStack, lock: TextIO, tally_descriptor: int) -> tuple[Channel, int]:
    """Also gives its pid. It holds the data directory's `lock` until its last child has gone."""
    ours, theirs = line_pair()
    with closing(theirs):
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
        with closing(ours), suppress(UnavailableError):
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
