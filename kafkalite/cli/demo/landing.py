"""Runs the demo's Spark job in processes of its own, which start early and keep off the terminal."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Self

from kafkalite.api.errors import KafkaliteError, TimedOutError
from kafkalite.cli.demo.orders import TOPIC

_TIMEOUT_S = 300


class Landing:
    def __init__(self, servers: str, directory: Path) -> None:
        directory.mkdir()
        self._output = directory / "parquet"
        self._log = directory / "spark.log"
        # The user's own Spark settings could point the job at another installation, or at a cluster.
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("SPARK_", "PYSPARK_", "HADOOP_"))
        }
        job = Path(__file__).with_name("spark_job.py")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", job, servers, TOPIC, self._output],
                cwd=directory,
                env=inherited | {"TMPDIR": str(directory)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def run(self) -> Path:
        """Lets the job read the topic as it is now. Gives the directory of the Parquet files."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # its log tells why
            self._process.stdin.write(b"\n")
        try:
            code = self._process.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise TimedOutError(f"Spark did not finish within {_TIMEOUT_S} s") from None
        if code:
            lines = self._log.read_text(errors="replace").splitlines()
            messages = [line for line in lines if line[:1].strip()]  # stack frames are indented
            raise KafkaliteError("\n".join(["Spark failed:", *messages[-20:]]))
        return self._output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            if self._process.returncode is None:  # not yet reaped, so the group is still ours
                os.killpg(self._process.pid, signal.SIGKILL)
