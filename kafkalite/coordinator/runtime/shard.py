"""One state machine on one partition that this broker leads: it is loaded, then asked, then closed."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from kafkalite.api.data import Appended
from kafkalite.api.errors import ErrorCode, InvalidRecordError, KafkaliteError, UnavailableError, error_for
from kafkalite.api.ids import Records
from kafkalite.api.request import Request
from kafkalite.coordinator.runtime.journal import Journal
from kafkalite.coordinator.runtime.rules.effects import (
    Answer,
    Caller,
    Completion,
    CoordinatorRecord,
    Effect,
    Ended,
    Headers,
    Now,
    Store,
    Work,
)
from kafkalite.records.batch import CONTROL, TRANSACTIONAL, BatchHeader, batches
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import read_marker
from kafkalite.replication.partition import Partition
from kafkalite.world.tasks import Tasks

_CHUNK_BYTES = 128 << 10
_LOAD_PATIENCE_S = 1


class Machine(Protocol):
    def load(self, key: bytes, value: bytes | None, headers: Headers, producer_id: int | None) -> None:
        """Takes a record of an earlier epoch. One that a later record replaces may be left out."""

    def load_marker(self, ended: Ended) -> None: ...

    def replay(self, record: CoordinatorRecord | Ended) -> None:
        """Takes a record of its own, or a marker, that is now committed."""

    def on_loaded(self, now: Now) -> list[Effect]: ...
    def on_request(self, request: Request[Any], caller: Caller, now: Now) -> list[Effect]: ...
    def on_written(self, completion: Completion, error: KafkaliteError | None, now: Now) -> list[Effect]: ...
    def on_wake(self, key: Any, now: Now) -> list[Effect]: ...


M = TypeVar("M", bound=Machine)
R = TypeVar("R")
Worker = Callable[[Any], Awaitable[None]]


class Shard(Generic[M]):
    """State changes only in plain calls, never in a caller's task, so cancelling that changes nothing."""

    def __init__(
        self, partition: Partition, machine: M, write_timeout_ms: int, worker: Worker | None
    ) -> None:
        assert partition.leader
        self.partition, self._leader = partition, partition.leader
        self.machine = machine
        self._worker = worker
        self._world = partition.world
        self._tasks = Tasks()
        self._journal = Journal(partition, write_timeout_ms, machine.replay, self._on_written)
        self._loop = asyncio.get_running_loop()
        self.is_serving = False
        self._callers: dict[asyncio.Future[Any], None] = {}
        self._early: dict[asyncio.Future[Any], tuple[Request[Any], bool]] = {}  # in order of arrival
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}
        self._loading = self._tasks.start(self._load()) if partition.log.size_bytes else None
        partition.on_commit[self._on_commit] = None
        self._on_commit()

    async def ask(self, request: Request[R], *, writes: bool = False) -> R:
        """Has the machine answer a request.

        With `writes`, it is refused while the ISR is too small, before it can change anything.
        """
        caller: asyncio.Future[R | KafkaliteError] = self._loop.create_future()
        self._callers[caller] = None
        try:
            if self.is_serving:
                self._decide(request, caller, writes)
            else:
                self._early[caller] = (request, writes)
                self._loop.call_later(_LOAD_PATIENCE_S, self._give_up, caller)
            answer = await caller
        finally:
            del self._callers[caller]
        if isinstance(answer, KafkaliteError):
            raise answer
        return answer

    def tell(self, event: Callable[[M, Now], list[Effect]]) -> None:
        """Gives the machine an event.

        A machine that is still loading misses it, and looks at the world when it has loaded.
        """
        if self.is_serving:
            self._perform(event(self.machine, self._now()))

    def write_marker(
        self, ended: Ended, append: Callable[[], asyncio.Future[Appended]]
    ) -> asyncio.Future[Appended]:
        if not self.is_serving:
            raise error_for(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, f"{self.partition.id} is being loaded")
        return self._journal.write_marker(ended, append)

    def close(self) -> None:
        del self.partition.on_commit[self._on_commit]
        self._journal.close()
        self._tasks.cancel()
        for timer in self._timers.values():
            timer.cancel()
        for caller in self._callers:
            _answer(caller, not_coordinator(self.partition.id.topic, self.partition.id.partition))

    async def _load(self) -> None:
        """To the log's end: the last leader may have acknowledged more than this replica's watermark."""
        partition, log = self.partition, self.partition.log
        offset = log.start_offset
        try:
            while chunk := partition.slice(offset, log.end_offset, _CHUNK_BYTES):
                self._load_chunk(partition.read(chunk), offset)
                offset = chunk.end_offset
                await asyncio.sleep(0)
        except InvalidRecordError as error:
            partition.fail(error)
        except UnavailableError:
            assert partition.leader is None  # the disk failed, which has closed this shard
        else:
            self._loading = None
            self._on_commit()

    def _load_chunk(self, data: Records, offset: int) -> None:
        def kind(batch: tuple[BatchHeader, memoryview]) -> tuple[int | None, int]:
            header = batch[0]
            return (
                header.producer_id if header.attributes & TRANSACTIONAL else None,
                header.attributes & CONTROL,
            )

        for (producer_id, is_control), run in itertools.groupby(batches(data), kind):
            if producer_id is not None and is_control:
                for marker in filter(None, (read_marker(batch) for _, batch in run)):
                    self.machine.load_marker(Ended(producer_id, marker.commit))
            else:
                records = read_records(b"".join(batch for _, batch in run), *self.partition.id, offset)
                for record in {record.key: record for record in records}.values():
                    self.machine.load(record.key, record.value, record.headers, producer_id)

    async def _work(self, work: Work) -> None:
        assert self._worker
        await self._worker(work.job)
        self._on_written(work.completion, None)

    def _on_commit(self) -> None:
        if self.partition.leader is not self._leader:
            return
        if self.is_serving:
            self._journal.on_commit()
        elif self._loading is None and self._leader.knows_watermark:
            self.is_serving = True
            self._perform(self.machine.on_loaded(self._now()))
            early, self._early = self._early, {}
            for caller, (request, writes) in early.items():
                self._decide(request, caller, writes)

    def _give_up(self, caller: asyncio.Future[Any]) -> None:
        if self._early.pop(caller, None):
            doing = "loading" if self._loading else "waiting for the in-sync replicas of"
            message = f"The new coordinator is {doing} {self.partition.id}"
            _answer(caller, error_for(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, message))

    def _decide(self, request: Request[Any], caller: asyncio.Future[Any], writes: bool) -> None:
        if writes and (shortage := self._journal.shortage()):
            _answer(caller, shortage)
        else:
            self._perform(self.machine.on_request(request, caller, self._now()))

    def _on_written(self, completion: Completion, error: KafkaliteError | None) -> None:
        self._perform(self.machine.on_written(completion, error, self._now()))

    def _on_wake(self, key: Hashable) -> None:
        del self._timers[key]
        self._perform(self.machine.on_wake(key, self._now()))

    def _now(self) -> Now:
        earliest_ms, latest_ms = self.partition.clock.bounds_ms()
        return Now(self._world.steady_ms(), latest_ms, latest_ms - earliest_ms)

    def _perform(self, effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Answer):
                _answer(effect.caller, effect.value)
            elif isinstance(effect, Store):
                self._journal.write(effect)
            elif isinstance(effect, Work):
                self._tasks.start(self._work(effect))
            else:
                if timer := self._timers.pop(effect.key, None):
                    timer.cancel()
                if effect.at_ms is not None:
                    delay_s = (effect.at_ms - self._world.steady_ms()) / 1000
                    self._timers[effect.key] = self._loop.call_later(delay_s, self._on_wake, effect.key)


def not_coordinator(topic: str, index: int) -> KafkaliteError:
    return error_for(
        ErrorCode.NOT_COORDINATOR, f"The coordinator is the leader of {topic}-{index}, not this broker"
    )


def _answer(caller: asyncio.Future[Any], value: object) -> None:
    """Answers a caller. An error goes as a result: an exception that nobody took would stop the broker."""
    if not caller.done():
        caller.set_result(value)
