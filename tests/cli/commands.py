"""Runs the kafkalite command as a user does: as a process, on loopback ports that are free."""

import socket
import subprocess
import sys

import psutil

from tests.waiting import eventually

KAFKALITE = [sys.executable, "-m", "kafkalite"]
ON_FREE_PORTS = ["--kafka-port", "0", "--grpc-port", "0"]


class Command:
    def __init__(self, arguments, directory, **options):
        directory.mkdir()
        self._out, self._err = directory / "stdout", directory / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*KAFKALITE, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                **options,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def await_text(self, text):
        eventually(lambda: text in self.out + self.err or self.process.poll() is not None, 90)
        assert text in self.out + self.err

    def wait(self):
        return self.process.wait(170)

    def end_with(self, number):
        self.process.send_signal(number)
        return self.wait()

    def refusal(self, code=1):
        """The one line with which it failed."""
        assert self.wait() == code, self.err
        [line] = self.err.splitlines()
        assert line.startswith("kafkalite: ")
        return line


def reserve_port(stack):
    """Bound and not listening: it refuses connections, and only a server that is given it can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))
