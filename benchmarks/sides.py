"""What a row may ask of either side: a running cluster and its clients."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Protocol

import psutil
import pyarrow as pa

Side = Literal["ours", "peer"]
Pair = tuple[bytes | None, bytes | None]  # a record's key and value

BROKERS = 3
PARTITIONS = 6
WAIT_SECONDS = 120
HEADERS = pa.list_(pa.struct({"key": pa.string(), "value": pa.binary()}))


class Setup(StrEnum):
    """How a cluster is started."""

    DEFAULT = "default"
    SYNCED = "synced"
    EAGER_CLEANER = "eager cleaner"
    QUICK_HEARTBEATS = "quick heartbeats"
    TLS = "TLS"
    GUARDED = "10,000 ACLs and quotas"
    UNGUARDED = "default, to set against the guarded alone"
    SMALL_HEAP = "smallest heap"
    SHORT_TIMEOUTS = "tuned"
    FOR_PARTITIONS = "default, for many partitions alone"
    FOR_SIZE = "default, for a large log alone"


class Tuning(StrEnum):
    """What a client is set up for."""

    THROUGHPUT = "throughput"
    LATENCY = "latency"
    FAILOVER = "failover"


@dataclass(frozen=True, slots=True)
class Placement:
    leader: int | None
    isr_size: int


class Writer(Protocol):
    def send(self, topic: str, value: bytes, partition: int) -> None:
        """Start one record on its way."""

    def send_pairs(self, topic: str, pairs: Sequence[Pair]) -> None: ...

    def send_table(self, topic: str, table: pa.Table) -> None: ...

    def flush(self) -> None:
        """Return when every record is acknowledged, and raise if one was not."""


class Reader(Protocol):
    def assign(self, topic: str, offset: int, partitions: int = PARTITIONS) -> None:
        """Read that many partitions from this offset."""

    def poll_pairs(self, wanted: int) -> list[Pair]:
        """The next records. `wanted` keeps a client from waiting for more than there are."""

    def poll_table(self, wanted: int) -> pa.Table: ...


class Member(Protocol):
    """A consumer in a group, subscribed to one topic."""

    def poll(self, timeout: float) -> bool:
        """Whether a record came."""

    def owned(self) -> list[int]: ...

    def commit(self, offset: int) -> None:
        """Commit for partition 0, and wait for the answer."""

    def committed(self) -> int | None: ...


class Clients(Protocol):
    def writer(self, tuning: Tuning, compression: str = "none") -> AbstractContextManager[Writer]: ...

    def reader(self) -> AbstractContextManager[Reader]: ...


class Deployment(ABC):
    """One side's running cluster, and the clients that serve it best."""

    side: Side
    settings: Mapping[str, object]
    stock_settings: Mapping[str, str]  # what confluent-kafka needs to reach it

    @property
    def bootstrap_servers(self) -> str:
        return self.stock_settings["bootstrap.servers"]

    @abstractmethod
    def log_dir(self, broker: int) -> Path: ...

    @abstractmethod
    def pids(self) -> list[int]: ...

    @abstractmethod
    def controller(self) -> int: ...

    @abstractmethod
    def kill(self, broker: int) -> None: ...

    @abstractmethod
    def start(self, broker: int) -> None: ...

    @abstractmethod
    def create_topic(self, name: str, partitions: int, config: dict[str, str]) -> None: ...

    @abstractmethod
    def delete_topic(self, name: str) -> None: ...

    @abstractmethod
    def placements(self, topic: str) -> list[Placement]: ...

    @abstractmethod
    def writer(self, tuning: Tuning, compression: str = "none") -> AbstractContextManager[Writer]: ...

    @abstractmethod
    def reader(self) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def member(self, group: str, topic: str) -> AbstractContextManager[Member]: ...

    @abstractmethod
    def warm_up(self, seconds: float) -> None:
        """Bring the brokers to their steady speed, for `seconds` on the first call."""

    def cpu_seconds(self) -> float:
        times = [psutil.Process(pid).cpu_times() for pid in self.pids()]
        return sum(each.user + each.system for each in times)

    def bystander(self) -> int:
        """A broker that is not the controller."""
        return (self.controller() + 1) % BROKERS

    def memory_megabytes(self) -> float:
        """The proportional set size of every process, once they have had a moment to settle."""
        time.sleep(1)
        return sum(psutil.Process(pid).memory_full_info().pss for pid in self.pids()) / 1e6

    def await_isr(self, topic: str, size: int) -> None:
        def is_reached() -> bool:
            return {each.isr_size for each in self.placements(topic)} == {size}

        wait_until(is_reached, f"an ISR of {size}", pause_seconds=0.05)

    def new_topic(self, partitions: int = PARTITIONS, config: Mapping[str, str] | None = None) -> str:
        name = unique_name()
        self.create_topic(name, partitions, {"min.insync.replicas": "2", **(config or {})})
        return name

    @contextmanager
    def topic(self, partitions: int = PARTITIONS, config: Mapping[str, str] | None = None) -> Iterator[str]:
        """A topic that is deleted after use, so that its pages are not written back during a later case."""
        name = self.new_topic(partitions, config)
        yield name
        self.delete_topic(name)


def unique_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def wait_until(condition: Callable[[], object], what: str, pause_seconds: float = 0.01) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {WAIT_SECONDS} s for {what}")
        if pause_seconds:
            time.sleep(pause_seconds)
