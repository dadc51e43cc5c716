"""The launcher's handles on its processes."""

import contextlib
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self, TypeVar

from kafkalite.cluster.channel import Channel
from kafkalite.model.errors import InvalidRequestError, StartError, TimedOutError, UnavailableError
from kafkalite.model.faults import Fault
from kafkalite.model.ids import TopicPartition

R = TypeVar("R")

START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 60


def wait_for(find: Callable[[], R | None], timeout_s: float, what: str) -> R:
    started = time.monotonic()
    while (found := find()) is None:
        if (waited_s := time.monotonic() - started) > timeout_s:
            raise TimedOutError(f"Waited {timeout_s:g} s for {what}")
        time.sleep(min(0.02, 0.001 + waited_s / 50))
    return found


class Process:
    def __init__(self, supervisor: Channel, name: str, log_file: Path) -> None:
        self.pid = 0  # of its latest run
        self.log_file = log_file
        self.is_paused = False
        self._supervisor = supervisor
        self._name = name

    @property
    def is_running(self) -> bool:
        return bool(self.pid) and self._exit_code() is None

    def kill(self) -> None:
        """SIGKILL. Returns when the process is gone."""
        self._supervisor.call("signal", self.pid, signal.SIGKILL)
        self.await_exit()

    def pause(self) -> None:
        self._supervisor.call("signal", self.pid, signal.SIGSTOP)
        self.is_paused = True

    def resume(self) -> None:
        self._supervisor.call("signal", self.pid, signal.SIGCONT)
        self.is_paused = False

    def await_exit(self) -> None:
        if self.pid:
            wait_for(self._exit_code, _STOP_TIMEOUT_S, f"{self._name} to exit")
        self.is_paused = False

    def check_is_running(self) -> None:
        if (code := self._exit_code()) is not None:
            last_words = self.log_file.read_text(errors="replace").strip().splitlines()[-20:]
            raise StartError("\n".join([f"{self._name} exited with code {code}:", *last_words]))

    def _exit_code(self) -> int | None:
        try:
            code: int | None = self._supervisor.call("exit_code", self.pid)
        except UnavailableError:
            return -signal.SIGKILL  # nothing outlives the supervisor
        return code


class LocalZooKeeper(Process):
    def __init__(self, supervisor: Channel, command: list[str], directory: Path) -> None:
        super().__init__(supervisor, "ZooKeeper", directory.with_suffix(".log"))
        self._command = command
        self._directory = directory

    def start(self) -> None:
        """Returns at once: its clients keep trying until it answers."""
        if not self.is_running:
            self.pid = self._supervisor.call("start_zookeeper", self._command, self._directory, self.log_file)


class LocalBroker(Process):
    """One broker of a Cluster. It keeps its ports and its data from one run to the next."""

    _channel: Channel

    def __init__(
        self, supervisor: Channel, properties: dict[str, str], kafka_address: str, grpc_address: str
    ) -> None:
        self.id = int(properties["broker.id"])
        self.log_dir = Path(properties["log.dirs"])
        self.kafka_address = kafka_address
        self.grpc_address = grpc_address
        self._properties = properties
        super().__init__(supervisor, f"Broker {self.id}", self.log_dir.with_suffix(".log"))

    def __repr__(self) -> str:
        return f"<broker {self.id}, pid {self.pid}>"

    def start(self) -> None:
        """Returns when it serves. Does nothing to a broker that is running."""
        if not self.is_running:
            self.launch()
            try:
                wait_for(self.poll_started, START_TIMEOUT_S, f"{self._name} to start; see {self.log_file}")
            except BaseException:
                self.kill()
                raise

    def stop(self) -> None:
        """Hands its leaderships over, and returns when the process is gone."""
        self._supervisor.call("signal", self.pid, signal.SIGTERM)
        self.resume()
        self.await_exit()

    def inject(self, fault: Fault) -> "InjectedFault":
        """In force until it is lifted, or its `with` block ends, or the process does."""
        return InjectedFault(self._channel, fault)

    def expire_session(self) -> None:
        self.call("expire_session")

    def stall(self, seconds: float) -> None:
        """Blocks its event loop, while its other threads go on."""
        self.call("stall", seconds)

    def crash_before_file_change(self, number: int, partition: tuple[str, int]) -> None:
        """It will die just before the `number`th rename or deletion of one of the partition's files."""
        self.call("crash_before_file_change", number, f"{self.log_dir / str(TopicPartition(*partition))}/")

    def cut_power(self) -> None:
        """Kills it, and drops whatever it had not synced."""
        if self._properties["log.flush.before.ack"].lower() != "true":
            raise InvalidRequestError("Cutting the power needs a cluster that syncs: give it a data_dir")
        try:
            self.call("cut_power")
        except UnavailableError:
            self.await_exit()

    def launch(self) -> None:
        if self.pid:
            self._channel.connection.close()
        ours, theirs = Pipe()
        self._channel = Channel(ours, self._name)
        with theirs:
            self.pid = self._supervisor.call(
                "start_broker",
                self._properties,
                self.log_file,
                descriptor=theirs.fileno(),
                timeout_s=START_TIMEOUT_S,
            )
        self.is_paused = False

    def poll_started(self) -> bool | None:
        """True, once, when a launched broker serves. Raises its reason if it cannot."""
        if not self._channel.connection.poll():
            return None
        try:
            _, error = self._channel.connection.recv()
        except (EOFError, OSError):
            self.await_exit()
            self.check_is_running()
            raise
        if error:
            raise StartError(f"{self._name} cannot start: {error}", error.code)
        return True

    def call(self, method: str, *arguments: object, timeout_s: float = 10) -> Any:
        return self._channel.call(method, *arguments, timeout_s=timeout_s)

    def close(self) -> None:
        if self.pid:
            self._channel.connection.close()


class InjectedFault:
    def __init__(self, channel: Channel, fault: Fault) -> None:
        self._channel = channel
        self._fault = fault
        self._number = channel.call("inject", fault)
        self._fired = 0

    @property
    def fired(self) -> int:
        """How many messages it has met. After its broker's death, the last count that was seen."""
        return self._ask("fired")

    def wait(self, times: int = 1, timeout_s: float = 30) -> None:
        wait_for(lambda: self.fired >= times or None, timeout_s, f"{self._fault} to fire")

    def lift(self) -> None:
        self._ask("lift")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()

    def _ask(self, method: str) -> int:
        with contextlib.suppress(UnavailableError):
            self._fired = self._channel.call(method, self._number)
        return self._fired
