import contextlib
import itertools
import socket

import pytest

from tests.cli.commands import Command, reserve_port


@pytest.fixture
def kafkalite(tmp_path):
    """Starts commands that end with the test."""
    started = []
    numbers = itertools.count()

    def start(*arguments, **options):
        started.append(Command(arguments, tmp_path / f"command-{next(numbers)}", **options))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.wait()
        print(command.out, command.err)


@pytest.fixture
def free_port():
    with contextlib.ExitStack() as stack:
        yield lambda: reserve_port(stack)


@pytest.fixture
def used_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
