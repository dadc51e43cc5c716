"""A coordinator's writes to its partition, from decided to committed."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from kafkalite.api.data import ACKS_ALL, Appended
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError, error_for
from kafkalite.coordinator.runtime.rules.effects import Completion, CoordinatorRecord, Ended, Store
from kafkalite.records.batch import read_header
from kafkalite.records.builder import BatchBuilder, stamp_producer
from kafkalite.replication.partition import Partition

_BATCH_BYTES = 512 << 10  # a larger record gets a batch of its own, whatever max.message.bytes is


class Journal:
    """Within one leader epoch, whatever is appended will be committed unless the epoch ends first.

    So a write is never undone. One that takes too long is reported to its completion, and is still replayed
    when the watermark passes it. One that finds the ISR too small waits for it to grow.
    """

    def __init__(
        self,
        partition: Partition,
        timeout_ms: int,
        replay: Callable[[CoordinatorRecord | Ended], None],
        report: Callable[[Completion, KafkaliteError | None], None],
    ) -> None:
        assert partition.leader
        self._partition, self._leader = partition, partition.leader
        self._timeout_ms = timeout_ms
        self._world = partition.world
        self._replay, self._report = replay, report
        self._loop = asyncio.get_running_loop()
        self._unwritten: list[Store] = []
        # This is the partition's only writer, so a record's offset is known as soon as it is decided.
        self._end_offset = partition.log.end_offset
        self._uncommitted: deque[tuple[int, Sequence[CoordinatorRecord | Ended]]] = (
            deque()
        )  # each with its end offset
        self._unreported: deque[tuple[int, int, Completion]] = deque()  # and its deadline
        self._flushing: asyncio.Handle | None = None
        self._timer: asyncio.TimerHandle | None = None

    def shortage(self) -> KafkaliteError | None:
        """Why nothing can be written now."""
        if self._leader.takes_acks_all:
            return None
        return error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, self._partition.describe_shortage())

    def write(self, store: Store) -> None:
        """Queues records. All that is decided in one pass of the event loop shares a batch."""
        if store.records:
            self._unwritten.append(store)
            self._end_offset += len(store.records)
            self._uncommitted.append((self._end_offset, store.records))
        if store.completion:
            self._unreported.append(
                (self._end_offset, self._world.steady_ms() + self._timeout_ms, store.completion)
            )
        self._flush_soon()

    def write_marker(
        self, ended: Ended, append: Callable[[], asyncio.Future[Appended]]
    ) -> asyncio.Future[Appended]:
        """Appends a marker after all that has been decided. If that cannot be written yet, this raises."""
        self._append_unwritten()
        if self._partition.leader is not self._leader:
            raise self._partition.offline_error()
        written = append()
        self._end_offset += 1
        self._uncommitted.append((self._end_offset, [ended]))
        self._flush_soon()
        return written

    def on_commit(self) -> None:
        """Replays and reports the writes that are now committed.

        Call it when the watermark or the ISR changes.
        """
        high_watermark = self._partition.high_watermark
        while self._uncommitted and self._uncommitted[0][0] <= high_watermark:
            for record in self._uncommitted.popleft()[1]:
                self._replay(record)
        while self._unreported and self._unreported[0][0] <= high_watermark:
            self._report(self._unreported.popleft()[2], None)
        if shortage := self.shortage():
            while self._unreported:
                self._report(self._unreported.popleft()[2], shortage)
        elif self._unwritten:
            self._flush_soon()

    def close(self) -> None:
        for handle in (self._flushing, self._timer):
            if handle:
                handle.cancel()

    def _flush_soon(self) -> None:
        self._flushing = self._flushing or self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = None
        self._append_unwritten()
        if self._partition.leader is self._leader:
            self.on_commit()
            self._watch_deadline()

    def _append_unwritten(self) -> None:
        if self._leader.takes_acks_all:
            stores, self._unwritten = self._unwritten, []
            try:
                for producer, run in itertools.groupby(stores, key=lambda store: store.producer):
                    for batch in _batches(
                        [record for store in run for record in store.records], self._world.wall_ms()
                    ):
                        if producer:
                            stamp_producer(batch, producer.id, producer.epoch, -1, transactional=True)
                        self._partition.append(batch, read_header(batch), ACKS_ALL)
            except UnavailableError:
                assert self._partition.leader is None  # the disk failed, which has ended the coordinator

    def _watch_deadline(self) -> None:
        if self._unreported and self._timer is None:
            self._timer = self._loop.call_later(
                (self._unreported[0][1] - self._world.steady_ms()) / 1000, self._time_out
            )

    def _time_out(self) -> None:
        self._timer = None
        while self._unreported and self._unreported[0][1] <= self._world.steady_ms():
            message = f"The in-sync replicas of {self._partition.id} did not answer in {self._timeout_ms} ms"
            self._report(
                self._unreported.popleft()[2], error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
            )
        self._watch_deadline()


def _batches(records: list[CoordinatorRecord], now_ms: int) -> Iterator[bytearray]:
    builder = BatchBuilder(_BATCH_BYTES)
    for record in records:
        key, value, headers = record.encode()
        while not builder.append(now_ms, key, value, headers):
            yield builder.finish()
            builder = BatchBuilder(_BATCH_BYTES)
    if records:
        yield builder.finish()
