"""The room that the plain install takes: the wheel and its dependencies, with bytecode, in an empty venv."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure

LIMIT_MB = 120
ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@functools.cache
def installed_mb() -> float:
    with tempfile.TemporaryDirectory() as folder:
        built, environment = Path(folder, "dist"), Path(folder, "env")
        uv("build", "--python", sys.executable, "--out-dir", built, ROOT)
        uv("venv", "--python", sys.executable, environment)
        uv("pip", "install", "--compile-bytecode", "--python", environment, *built.glob("*.whl"))
        return sum(path.lstat().st_size for path in environment.rglob("*") if path.is_file()) / 1e6


def measure(_: Turn) -> Iterator[Figure]:
    yield Figure(
        f"the wheel into an empty environment, at most {LIMIT_MB}", installed_mb(), "MB", target=None
    )
    workloads.check(installed_mb() <= LIMIT_MB, f"The plain install is over {LIMIT_MB} MB")


PARTS = [Part(measure, peer=None)]
