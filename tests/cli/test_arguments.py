import subprocess
import sys
from importlib.metadata import version

import pytest

from kafkalite.records import COMPILED


def test_the_version_says_how_the_codec_runs(kafkalite):
    command = kafkalite("--version")

    assert command.wait() == 0
    codec = "compiled" if COMPILED else "interpreted"
    assert command.out.startswith(f"kafkalite {version('kafkalite')} ({codec} codec")


def test_help_lists_the_commands_and_loads_none_of_them():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kafkalite", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )

    assert {"up", "serve", "ingest", "demo"} <= set(run.stdout.split())
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert not loaded & {"grpc", "kazoo", "pyarrow", "pyspark", "uvloop", "kafkalite.cluster"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["srve"], "srve"),
        (["serve"], "PROPERTIES"),
        (["ingest", "orders"], "--to"),
        (["up", "--brokers", "many"], "--brokers"),
    ],
)
def test_misuse_is_one_line_and_exit_code_2(kafkalite, arguments, cause):
    assert cause in kafkalite(*arguments).refusal(2)
