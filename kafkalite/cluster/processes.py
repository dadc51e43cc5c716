"""The launcher's handles on its processes."""

import contextlib
import shutil
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kafkalite.api.errors import (
    InvalidRequestError,
    KafkaliteError,
    StartError,
    TimedOutError,
    UnavailableError,
)
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Request
from kafkalite.cluster.channel import Channel
from kafkalite.cluster.injection import InjectedFault, Injector, request_table
from kafkalite.cluster.line import line_pair
from kafkalite.cluster.waiting import wait_for
from kafkalite.faults.checks import checked_fault
from kafkalite.faults.kinds import Fault, FullDisk, LinkCut, ZooKeeperCut

R = TypeVar("R")

START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 60
_REQUESTS_AT_ONCE = 50


class Process(ABC):
    """A process that the supervisor runs, which can be killed, stopped, paused and started again."""

    def __init__(self, supervisor: Channel, name: str, log_file: Path) -> None:
        self.pid = 0  # of its latest run
        self.log_file = log_file
        self.is_paused = False
        self._supervisor = supervisor
        self.name = name

    @property
    def is_running(self) -> bool:
        return bool(self.pid) and self._exit_code() is None

    def kill(self) -> None:
        """SIGKILL. Returns when the process is gone."""
        self._supervisor.call("signal", self.pid, signal.SIGKILL)
        self.await_exit()

    def stop(self) -> None:
        """SIGTERM, at which a broker hands its leaderships over. Returns when the process is gone."""
        self._supervisor.call("signal", self.pid, signal.SIGTERM)
        self.resume()
        self.await_exit()

    @abstractmethod
    def start(self) -> None: ...

    def restart(self) -> None:
        self.stop()
        self.start()

    def pause(self) -> None:
        self._supervisor.call("signal", self.pid, signal.SIGSTOP)
        self.is_paused = self.is_running

    def resume(self) -> None:
        self._supervisor.call("signal", self.pid, signal.SIGCONT)
        self.is_paused = False

    def await_exit(self) -> None:
        if self.pid:
            wait_for(self._exit_code, _STOP_TIMEOUT_S, f"{self.name} to exit")
        self.is_paused = False

    def check_is_running(self) -> None:
        if (code := self._exit_code()) is not None:
            last_words = self.log_file.read_text(errors="replace").strip().splitlines()[-20:]
            raise StartError("\n".join([f"{self.name} exited with code {code}:", *last_words]))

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
        self,
        supervisor: Channel,
        injector: Injector,
        check_can_start: Callable[["LocalBroker"], None],
        properties: dict[str, str],
        kafka_address: str,
        grpc_address: str,
    ) -> None:
        self.id = int(properties["broker.id"])
        self.log_dir = Path(properties["log.dirs"])
        self.kafka_address = kafka_address
        self.grpc_address = grpc_address
        metrics = properties["metrics.address"].replace("0.0.0.0:", "127.0.0.1:")
        self.metrics_url = f"http://{metrics}/metrics" if metrics else None
        self.was_wiped = False
        self._properties = properties
        self._injector = injector
        self._check_can_start = check_can_start
        self._disk_faults: list[InjectedFault] = []
        super().__init__(supervisor, f"Broker {self.id}", self.log_dir.with_suffix(".log"))

    def __repr__(self) -> str:
        return f"<broker {self.id}, pid {self.pid}>"

    @property
    def is_cut_from_zookeeper(self) -> bool:
        return ZooKeeperCut() in self._injector.within(self.id)

    @property
    def is_isolated(self) -> bool:
        return self.is_cut_from_zookeeper and LinkCut() in self._injector.within(self.id)

    def start(self) -> None:
        """Returns when it serves. Does nothing to a broker that is running."""
        if not self.is_running:
            self._check_can_start(self)
            self.launch()
            try:
                wait_for(self.poll_started, START_TIMEOUT_S, f"{self.name} to start; see {self.log_file}")
            except BaseException:
                self.kill()
                raise

    def restart(self) -> None:
        self._check_can_start(self)
        super().restart()

    def inject(self, fault: Fault) -> InjectedFault:
        """Puts a fault in force until it is lifted, its `with` block ends, or the process does."""
        fault = checked_fault(fault, request_table())
        description = f"the fault at {fault.point} in broker {self.id}"
        return self._injector.inject(description, [(self.id, fault)], ends_with=self.id)

    def fill_disk(self) -> InjectedFault:
        """Every write fails until this is lifted. A replica that is not the last in sync goes offline."""
        self._disk_faults.append(
            self._injector.inject(f"the full disk of broker {self.id}", [(self.id, FullDisk())])
        )
        return self._disk_faults[-1]

    def wipe_disk(self) -> None:
        """Kills it, and deletes all its data. `start` then brings it back empty."""
        self.kill()
        while self._disk_faults:
            self._disk_faults.pop().lift()
        self.was_wiped = True
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.log_dir)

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
        ours, theirs = line_pair()
        with contextlib.closing(theirs), self._injector.lock:
            faults = self._injector.for_new_life(self.id)
            self.close()
            self._channel = Channel(ours, self.name)
            self.pid = self._supervisor.call(
                "start_broker",
                self._properties,
                self.log_file,
                faults,
                descriptor=theirs.fileno(),
                timeout_s=START_TIMEOUT_S,
            )
            self.is_paused = False
            self._injector.brokers[self.id] = self.tell

    def poll_started(self) -> bool | None:
        """True when a launched broker serves. Raises its reason if it cannot."""
        try:
            if not (announced := self._channel.announcements()):
                return None
        except UnavailableError:
            self.await_exit()
            self.check_is_running()
            raise
        if isinstance(error := announced[0], KafkaliteError):
            raise StartError(f"{self.name} cannot start: {error}", error.code)
        return True

    def call(self, method: str, *arguments: object, timeout_s: float = 10) -> Any:
        if not self.pid:
            raise UnavailableError(f"{self.name} is not running")
        return self._channel.call(method, *arguments, timeout_s=timeout_s)

    def ask(self, request: Request[R]) -> R:
        answer: R = self.call("ask", request)
        return answer

    def ask_all(self, requests: Sequence[Request[R]]) -> list[R | KafkaliteError]:
        """Each one's answer or error. They overlap, and so share their messages to the other brokers."""
        return [
            outcome
            for start in range(0, len(requests), _REQUESTS_AT_ONCE)
            for outcome in self.call("ask_all", requests[start : start + _REQUESTS_AT_ONCE])
        ]

    def tell(self, method: str, *arguments: object) -> None:
        """Calls a method in the broker without needing its answer. A paused one runs it when it resumes."""
        with contextlib.suppress(UnavailableError):
            self._channel.tell(method, *arguments)
        if not self.is_paused:
            with contextlib.suppress(UnavailableError, TimedOutError):
                self.call("incarnation")  # calls are taken in order

    def close(self) -> None:
        if self.pid:
            self._channel.close()
