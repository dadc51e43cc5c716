"""The parent of a local cluster's processes. However the launcher ends, this ends them and cleans up.

It imports the broker once and forks each from itself, so a broker starts in milliseconds and shares its
code's memory with the others. That is safe because this process starts no gRPC, kazoo or thread first.
"""

import contextlib
import ctypes
import gc
import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from kafkalite.cluster.channel import answer
from kafkalite.cluster.line import Line
from kafkalite.faults.tally import Tally

if TYPE_CHECKING:  # ZooKeeper's start waits for every import here
    from kafkalite.faults.kinds import AnyFault

_PR_SET_PDEATHSIG = 1


class Supervisor:
    """Starts and signals a local cluster's processes, and ends them all when the launcher goes."""

    def __init__(self, launcher: Line, tally: Tally) -> None:
        self._tally = tally
        self._launcher = launcher
        self._children: set[int] = set()
        self._exit_codes: dict[int, int] = {}
        self._temporary: tuple[Path, str | None, str | None] | None = None

    def delete_at_exit(self, directory: Path, zookeeper: str | None, credentials: str | None) -> None:
        self._temporary = (directory, zookeeper, credentials)

    def start_zookeeper(self, command: list[str], directory: Path, log: Path) -> int:
        def run() -> None:
            os.chdir(directory)
            os.execve(command[0], command, os.environ | {"MALLOC_ARENA_MAX": "1"})

        return self._fork(run, log)

    def start_broker(
        self, properties: dict[str, str], log: Path, faults: "dict[int, list[AnyFault]]", descriptor: int
    ) -> int:
        from kafkalite.cluster.child import run_broker  # only now, while ZooKeeper starts

        gc.freeze()  # or each broker's collector would touch, and so copy, every shared page
        with contextlib.closing(Line(descriptor)) as line:
            return self._fork(lambda: run_broker(properties, line, self._tally, faults), log)

    def signal(self, pid: int, number: int) -> None:
        if pid in self._children:  # not yet reaped, so the pid is still ours
            os.kill(pid, number)

    def exit_code(self, pid: int) -> int | None:
        self._reap()
        return self._exit_codes.get(pid)

    def run(self) -> None:
        parent = os.getppid()
        try:
            # A process that the launcher forked can hold its end open, so its death is checked for too.
            with contextlib.suppress(EOFError, OSError):
                while os.getppid() == parent:
                    if self._launcher.has_message(0.2):
                        answer(self._launcher, self)
                    self._reap()
        finally:
            self._clean_up()

    def close(self) -> NoReturn:
        raise EOFError

    def _fork(self, run: Callable[[], None], log: Path) -> int:
        if pid := os.fork():
            self._children.add(pid)
            self._exit_codes.pop(pid, None)
            return pid
        try:
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # should this process be killed
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            gc.enable()
            self._launcher.close()
            with log.open("ab") as output:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
            run()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)
        os._exit(0)

    def _reap(self) -> None:
        for pid in list(self._children):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                self._children.remove(pid)
                self._exit_codes[pid] = os.waitstatus_to_exitcode(status)

    def _clean_up(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
        for pid in self._children:
            os.waitpid(pid, 0)
        if self._temporary:
            directory, zookeeper, credentials = self._temporary
            shutil.rmtree(directory, ignore_errors=True)
            if zookeeper:
                from kafkalite.cluster.ensemble import remove_cluster

                remove_cluster(zookeeper, credentials)


if __name__ == "__main__":
    gc.disable()
    os.umask(0o077)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Supervisor(Line(int(sys.argv[1])), Tally(int(sys.argv[2]))).run()
    os._exit(0)
