"""Takes the place of Docker's client under testcontainers, and runs a container's command as a process."""

import tempfile
from pathlib import Path
from unittest import mock

from docker.errors import APIError
from docker.models.containers import ExecResult
from docker.utils import convert_port_bindings
from testcontainers.core.config import ConnectionMode

from tests.testing.containers.processes import Container, Network, published_port


class StandInContainer:
    id = short_id = "stand-in"

    def __init__(self, folder, command, ports, environment):
        self.bindings = convert_port_bindings(ports)
        self.network = Network(folder, {int(port): published_port() for port in ports}, ["kafka"])
        self.inside = Container(self.network, "cluster", command, environment)

    def reload(self):
        self.status = "running" if self.inside.process.poll() is None else "exited"

    def exec_run(self, cmd, demux=False, **_):
        if self.inside.process.poll() is not None:
            raise APIError("409 Conflict", explanation="container is not running")
        code, output, warnings = self.inside.exec_apart(cmd)
        warnings += b"A library's warning, as the process exits\n" * (cmd[0] == "kafkalite")
        return ExecResult(code, (output or None, warnings or None) if demux else output + warnings)

    def logs(self, stdout=True, stderr=True):
        return self.inside.log.encode() if stdout else b""

    def remove(self, **_):
        self.network.close()


class StandInClient:
    def __init__(self, folder):
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self.client = mock.Mock(["close"])

    def create(self, image, command, environment, ports, **_):
        self._container = StandInContainer(self._folder, command, ports, environment)
        return self._container

    def start(self, container):
        container.inside.start()

    def port(self, container_id, port):
        return str(self._container.network.published[port])

    def get_connection_mode(self):
        return ConnectionMode.docker_host

    def host(self):
        return "localhost"
