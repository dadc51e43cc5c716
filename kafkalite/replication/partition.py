"""This broker's replica of one partition: its log, its role, and the requests that wait on it.

No method that changes anything awaits, so nothing can change between checking a role and acting on it.
"""

import asyncio
import heapq
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from kafkalite.api.control import LogEnd, PartitionState, ReplicaEnd
from kafkalite.api.data import ACKS_ALL, Appended
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.ids import INTERNAL_TOPICS, Records, TopicPartition
from kafkalite.api.replication import Chunk
from kafkalite.config.topic_config import FOREVER_MS
from kafkalite.log.log import Log, LogDamagedError, LogSlice
from kafkalite.records.batch import LOG_APPEND_TIME, BatchHeader
from kafkalite.replication.rules.leader import Committed, Effect, Leader
from kafkalite.world.trusted_clock import TrustedClock
from kafkalite.world.world import World

logger = logging.getLogger(__name__)

_EPOCHS_COMPARED = 16
FIRST_APPEND_COST_BYTES = 512 << 10  # making a partition's files takes as long as checking this many bytes


class PartitionListener(Protocol):
    def __call__(self) -> None: ...


PartitionListeners = dict[PartitionListener, None]  # a set that keeps its order


@dataclass(frozen=True, slots=True)
class ReplicaCallbacks:
    """What a replica needs of its broker."""

    world: World
    clock: TrustedClock
    sync: Callable[["Partition"], None]
    needs_ticks: Callable[["Partition"], None]
    proposed_isr: Callable[["Partition"], None]
    went_offline: Callable[["Partition"], None]
    objected: Callable[[], None]


class Partition:
    """One replica: its log, its role and the writes that wait on it.

    `log.start_offset <= high_watermark <= log.end_offset`. While it has a `problem` it has no role.
    """

    def __init__(
        self,
        id: TopicPartition,
        topic_id: str,
        state: PartitionState,
        log: Log,
        high_watermark: int,
        around: ReplicaCallbacks,
    ) -> None:
        self.id = id
        self.world, self.clock = around.world, around.clock
        self.topic_id = topic_id
        self.state = state
        self.log = log
        self.leader: Leader | None = None  # while this replica leads
        self.high_watermark = max(log.start_offset, min(high_watermark, log.end_offset))
        self.failure: str | None = None  # why it cannot write
        self.served_epoch = -1  # the last leader epoch in which it may have claimed to hold its records
        self.matched_epoch = -1  # the last leader epoch in which it followed with a log known to match
        self.objected_epoch: int | None = None  # its leader in this epoch lacks committed records
        # The leader from which it began to copy the log afresh, and that leader's purged offset at the time.
        self.copied_purge: tuple[int | None, int] = (None, 0)
        self.records_in = self.bytes_in = self.bytes_out = 0  # from and to clients, while it has led
        # All three are also called when the role ends.
        self.on_append: PartitionListeners = {}
        self.on_commit: PartitionListeners = {}  # the watermark or a start offset has moved, or the ISR
        self.on_stored: PartitionListeners = {}
        self._around = around
        self._replicated_offset = 0  # as the leader last told this follower
        self._unacknowledged: list[tuple[int, int, asyncio.Future[Appended], Appended]] = []  # a heap
        self._arrivals = itertools.count()
        self._unflushed: deque[tuple[int, asyncio.Future[Appended], Appended]] = deque()  # with acks=0 or 1
        self._refused_at_offset: int | None = (
            None  # so that a full disk is logged once until it takes a write
        )
        self._flush_timer: asyncio.TimerHandle | None = None

    @property
    def problem(self) -> str | None:
        return self.log.damage or self.failure

    @property
    def replicated_offset(self) -> int:
        return self.leader.replicated_offset if self.leader else self._replicated_offset

    @property
    def last_stable_offset(self) -> int:
        return self.log.last_stable_offset(self.high_watermark)

    def end(self, broker_epoch: int) -> ReplicaEnd:
        log, offline_epoch = self.log, self.state.offline_epoch
        whole = committable = LogEnd(-1 if log.last_epoch is None else log.last_epoch, log.end_offset)
        if offline_epoch is not None and offline_epoch < whole.epoch:
            committable = LogEnd(*log.end_of_epoch(offline_epoch) or (-1, log.state.epochs.start_offsets[0]))
        epoch_ends = dict(filter(None, map(log.end_of_epoch, log.state.epochs.epochs[-_EPOCHS_COMPARED:])))
        return ReplicaEnd(
            self.id, broker_epoch, self.state.version, whole, committable, not self.problem, epoch_ends
        )

    def resign(self) -> None:
        """Waiting writes fail now, before a truncation can put other records at their offsets."""
        self.leader = None
        self._replicated_offset = 0
        message = f"This broker no longer leads {self.id}"
        self._fail_waiting(ErrorCode.NOT_LEADER_OR_FOLLOWER, message)
        while self._unflushed:
            _answer(
                self._unflushed.popleft()[1],
                Appended(error=error_for(ErrorCode.NOT_LEADER_OR_FOLLOWER, message)),
            )
        for watchers in (self.on_append, self.on_commit, self.on_stored):
            notify(watchers)

    def perform(self, effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Committed):
                self.high_watermark = effect.high_watermark
                self._acknowledge()
                notify(self.on_commit)
            else:
                self._around.proposed_isr(self)
                self._around.needs_ticks(self)

    def on_state(self, min_isr: int) -> None:
        assert self.leader
        effects = self.leader.on_state(self.state, min_isr=min_isr, now_ms=self.world.steady_ms())
        if not self.leader.takes_acks_all:
            self._fail_waiting(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, self.describe_shortage())
        self.perform(effects)
        self._around.needs_ticks(self)
        notify(self.on_commit)

    def on_progress(self, replica: int, broker_epoch: int, stored_offset: int) -> None:
        assert self.leader
        self.perform(
            self.leader.on_progress(replica, broker_epoch, stored_offset, now_ms=self.world.steady_ms())
        )
        self._around.needs_ticks(self)

    def on_synced(self) -> None:
        while self._unflushed and self._unflushed[0][0] <= self.log.flushed_offset:
            _answer(*self._unflushed.popleft()[1:])
        if self.leader:
            self.perform(self.leader.on_stored(self.log.stored_offset))
        notify(self.on_stored)

    def append(self, batch: Records, header: BatchHeader, acks: int) -> asyncio.Future[Appended]:
        """Appends an admitted batch at once, or raises. The future's result may still hold an error."""
        leader, log = self.leader, self.log
        assert leader
        if acks == ACKS_ALL and not leader.takes_acks_all:
            raise error_for(ErrorCode.NOT_ENOUGH_REPLICAS, self.describe_shortage())
        if earlier := log.producers.check(header):
            offset, end_offset, timestamp_ms = earlier.base_offset, earlier.end_offset, earlier.timestamp_ms
        else:
            try:
                offset = log.append(batch, header, leader.state.leader_epoch, self.clock.latest_ms())
            except OSError as error:
                # Nobody could take over from it, and only a leader can delete records to make room.
                if log.is_writable and len(self.state.isr) == 1 and self.id.topic not in INTERNAL_TOPICS:
                    message = f"This broker cannot append to {self.id}: {error}"
                    if self._refused_at_offset != log.end_offset:
                        self._refused_at_offset = log.end_offset
                        logger.error("%s", message)
                    raise error_for(ErrorCode.KAFKA_STORAGE_ERROR, message) from error
                raise self.fail(error) from error
            end_offset, timestamp_ms = log.end_offset, header.max_timestamp
            self.records_in += header.record_count
            self.bytes_in += len(batch)
            notify(self.on_append)
            self._sync()
            self._around.needs_ticks(self)
            self.perform(
                leader.on_append(
                    end_offset=end_offset, stored_offset=log.stored_offset, now_ms=self.world.steady_ms()
                )
            )
        appended = Appended(
            offset,
            timestamp_ms if header.attributes & LOG_APPEND_TIME else None,
            log.start_offset,
        )
        if acks != ACKS_ALL and log.flushed_offset < log.due_offset:
            flushed: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
            self._unflushed.append((log.due_offset, flushed, appended))
            return flushed
        return self.when_committed(end_offset if acks == ACKS_ALL else 0, appended)

    def when_committed(self, end_offset: int, appended: Appended) -> asyncio.Future[Appended]:
        done: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
        if end_offset > self.high_watermark:
            heapq.heappush(self._unacknowledged, (end_offset, next(self._arrivals), done, appended))
        else:
            done.set_result(appended)
        return done

    def replicate(self, chunk: Chunk) -> None:
        log = self.log
        try:
            # The start offset goes first, since on a full disk it is what makes room.
            log.advance_start(chunk.start_offset)
            if chunk.offset <= chunk.start_offset:
                self.copied_purge = (self.state.leader, chunk.purged_offset)
            if chunk.records:
                log.inherit_purge(chunk.purged_offset)
                log.append_replicated(chunk.records, self.clock.latest_ms())
                self._sync()
        except OSError as error:
            raise self.fail(error) from error
        self.high_watermark = max(self.high_watermark, min(chunk.high_watermark, log.end_offset))
        self._replicated_offset, self.matched_epoch = chunk.replicated_offset, self.state.leader_epoch
        if self.on_commit:  # consumers that read from this follower
            notify(self.on_commit)

    def object_to_leader(self) -> None:
        """Instead of cutting records that it knows to be committed. The controller deposes that leader."""
        if self.objected_epoch != self.state.leader_epoch:
            logger.error(
                "%s is committed up to offset %d, but broker %s leads without all of that: nothing is cut",
                *(self.id, self.high_watermark, self.state.leader),
            )
        self.objected_epoch = self.state.leader_epoch
        self._around.objected()

    def advance_start(self, offset: int) -> None:
        if offset > self.log.start_offset:
            with self.touching_disk():
                self.log.advance_start(offset)
            notify(self.on_commit)

    async def await_deletion(self, offset: int, timeout_ms: int) -> None:
        """Waits until the whole ISR starts at the offset, so that a failover cannot bring earlier records
        back.
        """
        await self.await_followers(
            lambda leader: all(
                follower.start_offset >= offset
                for id, follower in leader.followers.items()
                if id in leader.state.isr
            ),
            timeout_ms,
        )

    async def await_followers(self, condition: Callable[[Leader], bool], timeout_ms: int) -> None:
        """Raises if this replica stops leading first, or the time is up."""
        leader, changed = self.leader, asyncio.Event()
        self.on_commit[changed.set] = None
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                while leader and self.leader is leader and not condition(leader):
                    await changed.wait()
                    changed.clear()
        except TimeoutError:
            raise error_for(
                ErrorCode.REQUEST_TIMED_OUT, f"The followers of {self.id} did not answer in time"
            ) from None
        finally:
            del self.on_commit[changed.set]
        if not leader or self.leader is not leader:
            raise error_for(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"This broker no longer leads {self.id}")

    def slice(self, offset: int, end_offset: int, max_bytes: int) -> LogSlice | None:
        try:
            return self.log.slice(offset, end_offset=end_offset, max_bytes=max_bytes)
        except (OSError, LogDamagedError) as error:
            raise self.fail(error) from error

    def read(self, piece: LogSlice, load: Callable[[LogSlice], Records] = LogSlice.read) -> Records:
        """The batches of a slice, checked. If they are damaged, the replica goes offline and this raises."""
        try:
            return self.log.read(piece, load)
        except (OSError, LogDamagedError) as error:
            raise self.fail(error) from error

    @contextmanager
    def touching_disk(self) -> Iterator[None]:
        """Wraps a use of the log, so that a failure takes the replica offline."""
        try:
            yield
        except (OSError, LogDamagedError) as error:
            raise self.fail(error) from error
        self.high_watermark = max(self.log.start_offset, min(self.high_watermark, self.log.end_offset))

    def fail(self, cause: Exception) -> KafkaliteError:
        if isinstance(cause, OSError) or not self.log.damage:
            self.failure = str(cause)
        logger.error("%s is offline: %s", self.id, self.problem)
        self._around.went_offline(self)
        return self.offline_error()

    def offline_error(self) -> KafkaliteError:
        return offline_error(self.id, self.problem)

    def describe_shortage(self) -> str:
        assert self.leader
        return (
            f"{self.id} has only {sorted(self.state.isr)} of {list(self.state.replicas)} in sync, "
            f"and min.insync.replicas is {self.leader.min_isr}"
        )

    def _sync(self) -> None:
        log = self.log
        if log.needs_sync:
            self._around.sync(self)
        if log.config.flush_ms < FOREVER_MS and not (log.folder.sync or self._flush_timer):
            self._flush_timer = asyncio.get_running_loop().call_later(log.config.flush_ms / 1000, self._flush)

    def _flush(self) -> None:
        self._flush_timer = None
        if self.log.is_writable:
            self.log.due_offset = self.log.end_offset
            self._around.sync(self)

    def _acknowledge(self) -> None:
        waiting = self._unacknowledged
        while waiting and waiting[0][0] <= self.high_watermark:
            _, _, done, appended = heapq.heappop(waiting)
            _answer(done, appended)

    def _fail_waiting(self, code: ErrorCode, message: str) -> None:
        waiting, self._unacknowledged = self._unacknowledged, []
        for _, _, done, _ in sorted(waiting):
            _answer(done, Appended(error=error_for(code, message)))


def _answer(done: asyncio.Future[Appended], appended: Appended) -> None:
    if not done.done():
        done.set_result(appended)


def offline_error(id: TopicPartition, problem: str | None) -> KafkaliteError:
    return error_for(ErrorCode.KAFKA_STORAGE_ERROR, f"This broker's replica of {id} is offline: {problem}")


def notify(watchers: PartitionListeners) -> None:
    for watcher in list(watchers):
        watcher()
