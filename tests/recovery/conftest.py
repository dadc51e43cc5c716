import pytest

from tests.cli.commands import run_here


@pytest.fixture
def recover(capfdbinary):
    return lambda *arguments: run_here(["recover", *arguments], capfdbinary)
