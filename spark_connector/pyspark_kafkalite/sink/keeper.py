"""Renews a job's transaction for as long as the job runs and its driver lives.

Spark runs no Python on the driver between planning a write and committing it, and its tasks can all be
waiting or computing for longer than any timeout. So planning leaves a process behind, which lasts as long as
a file in Spark's local directory. The commit or abort deletes that, and so does a Spark that stops.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pyspark_kafkalite.sink import renewal
from pyspark_kafkalite.sink.options import WriteOptions

if TYPE_CHECKING:
    from kafkalite import JointTransaction

_MAX_INTERVAL_S = 5.0
# Most jobs end before the first renewal, and never cost an interpreter.
_AFTER_A_WAIT = 'sleep "$1" && [ -e "$2" ] && exec "$3" -P "$4"'


def start(options: WriteOptions, run: str, joint: "JointTransaction | None") -> None:
    """Call it in a Python worker of the driver. Its parent is the JVM, or a daemon that ends with the JVM."""
    path = _directory() / (_prefix(options) + run)
    # It may hold a password.
    with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        security, interval_s = options.producer_settings.get("security"), _interval_s(options)
        pickle.dump((options.servers, security, interval_s, run, joint, os.getppid()), file)
        file.seek(0)
        command = [
            "sh",
            "-c",
            _AFTER_A_WAIT,
            "sh",
            f"{interval_s:.3f}",
            str(path),
            sys.executable,
            renewal.__file__,
        ]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.Popen(command, stdin=file, stdout=subprocess.DEVNULL, env=environment)


def stop(options: WriteOptions, run: str) -> None:
    (_directory() / (_prefix(options) + run)).unlink(missing_ok=True)


def runs(options: WriteOptions) -> set[str]:
    """Those of this driver that are being kept, and have these options."""
    prefix = _prefix(options)
    return {path.name.removeprefix(prefix) for path in _directory().glob(f"{prefix}*")}


def _directory() -> Path:
    return Path(os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir())


def _prefix(options: WriteOptions) -> str:
    """Spark gives a stream's abort nothing else by which to tell its query from the driver's others."""
    identity = (options.servers, options.topic, options.app_id, options.query_labels)
    return f"kafkalite-write-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}-"


def _interval_s(options: WriteOptions) -> float:
    return min(options.transaction_timeout_ms / 4000, _MAX_INTERVAL_S)
