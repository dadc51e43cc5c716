"""The process that `keeper` leaves behind. It runs as a script, since its package imports pyspark."""

import logging
import os
import pickle
import sys
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kafkalite import Admin, JointTransaction


def find_open(admin: "Admin", runs: Collection[str]) -> "list[JointTransaction]":
    return [joint for each in admin.list_transactions() for joint in each.open_joints if joint.run in runs]


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _keep() -> None:
    """The file is standard input."""
    from kafkalite import Admin, KafkaliteError

    servers, security, interval_s, run, joint, driver_pid = pickle.load(sys.stdin.buffer)
    with Admin(servers, security=security) as admin:
        while os.fstat(sys.stdin.fileno()).st_nlink and _is_alive(driver_pid):
            try:
                if joint := joint or next(iter(find_open(admin, [run])), None):
                    admin.renew_joint_transaction(joint)
            except KafkaliteError as error:
                logging.getLogger("pyspark_kafkalite").warning(
                    "A write's transaction was not renewed: %s", error
                )
            time.sleep(interval_s)


if __name__ == "__main__":
    _keep()
