"""A short run of the whole thing."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(300)
def test_a_short_run_loses_nothing():
    run = subprocess.run(
        [sys.executable, "-m", "tests.system.chaos", "--faults", "12", "--seed", "1"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Faults that fired: 12 " in run.stdout
