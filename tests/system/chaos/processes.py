"""Programs that the run starts itself, and a ZooKeeper ensemble of three."""

import functools
import signal
import socket
import subprocess
from contextlib import suppress

import psutil

from kafkalite_zk.local import server_command
from tests.support.ports import reserve_port
from tests.support.waiting import eventually


class Program:
    """The calls that it shares with a local cluster's broker mean the same. It dies with the run."""

    def __init__(self, command, directory, log_file):
        self.log_file = log_file
        self._command, self._directory = ["setpriv", "--pdeathsig", "KILL", *command], directory
        self.launch()

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process.poll() is None

    @property
    def is_paused(self):
        return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED

    def launch(self):
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the run, which then ends the rest
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)


class Ensemble:
    def __init__(self, resources, directory, host):
        port = functools.partial(reserve_port, resources, host)
        self._addresses = [(host, port()) for _ in range(3)]
        self.connect = ",".join(f"{host}:{port}" for _, port in self._addresses)
        settings = [f"server.{id}={host}:{port()}:{port()}" for id in range(3)]
        settings += [f"clientPortAddress={host}", "initLimit=20", "syncLimit=6"]
        self.nodes = []
        for id, (_, port) in enumerate(self._addresses):
            home = directory / f"zookeeper-{id}"
            command = server_command(home, port, sync=True)
            with (home / "zoo.cfg").open("a") as file:
                print(*settings, sep="\n", file=file)
            (home / "data").mkdir()
            (home / "data" / "myid").write_text(str(id))
            self.nodes.append(Program(command, home, home.with_suffix(".log")))
            resources.callback(self.nodes[-1].kill)
        eventually(lambda: all(map(self.mode, range(3))), timeout=90)

    def mode(self, id):
        """Whether the node is the "leader" or a "follower". None if it does not serve."""
        with suppress(OSError), socket.create_connection(self._addresses[id], 0.3) as connection:
            connection.sendall(b"srvr")
            with connection.makefile() as lines:
                return next((line.split()[1] for line in lines if line.startswith("Mode:")), None)
        return None
