"""Runs the kafkalite command as a user does: as a process, on loopback ports that are free."""

import contextlib
import json
import os
import re
import subprocess
import sys
from typing import NamedTuple

import psutil

from kafkalite.cli import run
from tests.support.waiting import eventually

KAFKALITE = [sys.executable, "-m", "kafkalite"]
PATH = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # on which a shell finds kafkalite
ON_FREE_PORTS = ["--kafka-port", "0", "--grpc-port", "0"]


class Command:
    def __init__(self, arguments, directory, program=KAFKALITE, **options):
        directory.mkdir()
        self._out, self._err = directory / "stdout", directory / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*program, *map(str, arguments)],
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | options,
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
        return Ended(self.wait(), b"", self.err).refusal(code)


class Ended(NamedTuple):
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        assert self.code == 0, self.err
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def refusal(self, code=1):
        assert self.code == code, self.err
        [line] = self.err.splitlines()
        assert line.startswith("kafkalite: ")
        return line


def run_here(arguments, capture):
    capture.readouterr()
    with open(os.dup(1), "w", encoding="utf-8") as out, contextlib.redirect_stdout(out):
        try:
            code = run(list(map(str, arguments)))
        except SystemExit as end:
            code = end.code
    out, err = capture.readouterr()
    return Ended(code, out, err.decode())


def on_a_terminal(arguments, **options):
    """The exit code, and all that a terminal is sent."""
    screen, terminal = os.openpty()
    command = [*KAFKALITE, *map(str, arguments)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, **options) as process:
        os.close(terminal)
        shown = all_shown(screen)
    return process.returncode, shown.decode().replace("\r\n", "\n")


def all_shown(screen):
    """Reads a pseudo-terminal until its other end is closed."""
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # how a terminal ends
        while chunk := file.read(4096):
            shown += chunk
    return shown


def printed(up, label):
    up.await_text("Ready")
    up.await_text(label)
    return re.search(rf"^{label} +(\S+)", up.out, re.MULTILINE)[1]


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))
