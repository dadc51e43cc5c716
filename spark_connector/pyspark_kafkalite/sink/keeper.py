"""Renews a job's transaction for as long as the job runs and its driver lives.

Spark runs no Python on the driver between planning a write and committing it, and its tasks can all be
waiting or computing for longer than any timeout. So planning leaves a process behind, which lasts as long as
a file in Spark's local directory. The commit or abort deletes that, and so does a Spark that stops.
"""

import hashlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pyspark_kafkalite.sink.options import WriteOptions

if TYPE_CHECKING:
    from kafkalite import Admin, JointTransaction

_MAX_INTERVAL_S = 5.0
# Most jobs end before the first renewal, and never cost an interpreter.
_AFTER_A_WAIT = 'sleep "$1" && [ -e "$2" ] && exec "$3" -m pyspark_kafkalite.sink.keeper'


def start(options: WriteOptions, run: str, joint: "JointTransaction | None") -> None:
    """Call it in a Python worker of the driver. Its parent is the JVM, or a daemon that ends with the JVM."""
    path = _directory() / (_prefix(options) + run)
    with open(path, "x+b") as file:
        pickle.dump((options, run, joint, os.getppid()), file)
        file.seek(0)
        command = ["sh", "-c", _AFTER_A_WAIT, "sh", f"{_interval_s(options):.3f}", str(path), sys.executable]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.Popen(command, stdin=file, stdout=subprocess.DEVNULL, env=environment)


def stop(options: WriteOptions, run: str) -> None:
    (_directory() / (_prefix(options) + run)).unlink(missing_ok=True)


def runs(options: WriteOptions) -> set[str]:
    """Those of this driver that are being kept, and have these options."""
    prefix = _prefix(options)
    return {path.name.removeprefix(prefix) for path in _directory().glob(f"{prefix}*")}


def find_open(admin: "Admin", runs: Collection[str]) -> "list[JointTransaction]":
    return [joint for each in admin.list_transactions() for joint in each.open_joints if joint.run in runs]


def _directory() -> Path:
    return Path(os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir())


def _prefix(options: WriteOptions) -> str:
    """Spark gives a stream's abort nothing else by which to tell its query from the driver's others."""
    identity = (options.servers, options.topic, options.app_id, options.query_labels)
    return f"kafkalite-write-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}-"


def _interval_s(options: WriteOptions) -> float:
    return min(options.transaction_timeout_ms / 4000, _MAX_INTERVAL_S)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _keep() -> None:
    """The file is standard input."""
    from kafkalite import Admin, KafkaliteError

    options, run, joint, driver_pid = pickle.load(sys.stdin.buffer)
    with Admin(options.servers, security=options.producer_settings.get("security")) as admin:
        while os.fstat(sys.stdin.fileno()).st_nlink and _is_alive(driver_pid):
            try:
                if joint := joint or next(iter(find_open(admin, [run])), None):
                    admin.renew_joint_transaction(joint)
            except KafkaliteError as error:
                logging.getLogger("pyspark_kafkalite").warning(
                    "A write's transaction was not renewed: %s", error
                )
            time.sleep(_interval_s(options))


if __name__ == "__main__":
    _keep()
