"""Runs `kafkalite ingest t` to its end through the deaths of a driver, a task and a partition's leader."""

import contextlib
import os
import signal

import psutil

from tests.cli.commands import Command, have_ended
from tests.spark.delta.s3 import CREDENTIALS
from tests.support.waiting import eventually


def tasks_of(driver):
    def is_a_task(process):
        with contextlib.suppress(psutil.Error):
            return any(file.path.endswith(".progress") for file in process.open_files())

    return list(filter(is_a_task, driver.children(recursive=True)))


def ingest_through_kills(arguments, folder, *, has_files, pause_leader, kill_leader):
    environment = os.environ | {name.upper(): value for name, value in CREDENTIALS.items()}
    with contextlib.ExitStack() as stack:

        def start(name):
            command = Command(
                ["ingest", "t", *arguments], folder / name, env=environment | {"TMPDIR": str(folder)}
            )
            stack.callback(command.process.kill)
            command.await_text("t: 0 of")
            return command, psutil.Process(command.process.pid)

        command, driver = start("first")
        eventually(lambda: tasks_of(driver), 120)
        driver.suspend()  # so that it dies between its tasks' files and its commit
        eventually(has_files, 120)
        orphans = driver.children(recursive=True)
        assert command.end_with(signal.SIGKILL) == -signal.SIGKILL
        eventually(lambda: have_ended(orphans), 60)

        command, driver = start("second")
        pause_leader()  # or the tasks could end before one is found
        for task in eventually(lambda: tasks_of(driver), 120):
            task.kill()
        kill_leader()
        assert command.wait() == 0, command.err
