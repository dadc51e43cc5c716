"""The image's commands as plain processes, in a network namespace that has nothing but loopback.

The test stays outside. It reaches the processes only through published ports, and they cannot reach those.
So an address that is advertised to the wrong side fails here, as it would on an engine.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.commands import PATH

ROOT = Path(__file__).parents[3]
DOCKERFILE = (ROOT / "compose" / "Dockerfile").read_text()
ENTRYPOINT, COMMAND, HEALTH_CHECK = (
    json.loads(re.search(rf"^{start} (\[.*\])$", DOCKERFILE, re.MULTILINE)[1])
    for start in ("ENTRYPOINT", "CMD", "HEALTHCHECK .* CMD")
)
_NAMESPACES = ["--user", "--net", "--mount", "--uts"]
_UNSHARE = ["unshare", *_NAMESPACES, "--map-root-user"]


def published_port():
    return socket.create_server(("127.0.0.1", 0))


class Network(contextlib.ExitStack):
    """`listeners` has a `published_port` for each port inside. Every name means 127.0.0.2."""

    def __init__(self, folder, listeners, names=()):
        super().__init__()
        if subprocess.run(["env", *_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("This machine does not let a test make its own network namespace with unshare")
        self.folder = folder
        self.published = {port: each.getsockname()[1] for port, each in listeners.items()}
        hosts = folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost\n127.0.0.2 container {' '.join(names)}\n")
        pairs = [f"{each.fileno()}:{port}" for port, each in listeners.items()]
        holder = subprocess.Popen(
            [*_UNSHARE, sys.executable, "-I", Path(__file__).with_name("forwarder.py"), hosts, *pairs],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[each.fileno() for each in listeners.values()],
        )
        self.enter_context(holder)
        for each in listeners.values():
            each.close()
        assert holder.stdout.readline() == b"ready\n"
        self.entry = ["nsenter", f"--target={holder.pid}", *_NAMESPACES, "--preserve-credentials"]


class Container:
    """Its working directory stands for /data. It has its own /tmp, and none of the test's environment."""

    def __init__(self, network, name, command, environment=None):
        self._network, self._command = network, [*ENTRYPOINT, *command]
        self.data, temporary = network.folder / name / "data", network.folder / name / "tmp"
        self.data.mkdir(parents=True)
        temporary.mkdir()
        self._log = network.folder / name / "log"
        self._environment = {"PATH": PATH, "TMPDIR": str(temporary), "HOME": str(temporary)}
        self._environment |= {
            name: os.environ[name] for name in os.environ.keys() & {"JAVA_HOME", "PYTHONPATH"}
        }
        self._environment |= environment or {}

    def start(self):
        with self._log.open("a") as log:
            self.process = self._popen(self._command, log)
        self._network.callback(self.process.wait)
        self._network.callback(self.process.kill)
        self._network.callback(lambda: print(f"--- {self._log}\n{self.log[-4000:]}"))
        return self

    @property
    def log(self):
        return self._log.read_text()

    def exec(self, command):
        """The exit code, and both outputs together."""
        code, output, warnings = self.exec_apart(command)
        return code, output + warnings

    def exec_apart(self, command):
        with self._popen(command, subprocess.PIPE) as process:
            streams = process.communicate()
        return process.returncode, *streams

    def passes(self, check):
        assert self.process.poll() is None, self.log
        return self.exec(check)[0] == 0

    def _popen(self, command, output):
        return subprocess.Popen(
            [*self._network.entry, "env", f"--chdir={self.data}", *command],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
