"""Requests that read a log that this broker leads. None of them sees past the high watermark."""

import asyncio
from collections.abc import Callable

from kafkalite.broker.partition import Partition
from kafkalite.broker.replicas import Replicas
from kafkalite.log.log import LogSlice
from kafkalite.model.data import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    EpochEndRequest,
    EpochQuery,
    Fetched,
    FetchPosition,
    FetchRequest,
    FetchResponse,
    FoundOffset,
    FoundOffsets,
    ListOffsetsRequest,
    OffsetQuery,
)
from kafkalite.model.errors import ErrorCode, KafkaliteError, OffsetOutOfRangeError, error_for
from kafkalite.model.ids import Records
from kafkalite.rules.leader import Leader

MAX_FETCH_BYTES = 55 << 20

_Found = tuple[Partition, Leader, LogSlice | None] | Fetched  # a Fetched is an error


class Reads:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas

    async def fetch(
        self, request: FetchRequest, load: Callable[[LogSlice], Records] = LogSlice.read
    ) -> FetchResponse:
        found, is_enough = self._find(request)
        if not is_enough and request.max_wait_ms > 0:
            loop = asyncio.get_running_loop()
            changed, is_late = asyncio.Event(), False

            def give_up() -> None:
                nonlocal is_late
                is_late = True
                changed.set()

            timer = loop.call_later(request.max_wait_ms / 1000, give_up)
            wake = changed.set
            watched = [each[0].on_commit for each in found if isinstance(each, tuple)]
            for watchers in watched:
                watchers.add(wake)
            try:
                while not is_enough and not is_late:
                    await changed.wait()
                    changed.clear()
                    found, is_enough = self._find(request)
            finally:
                timer.cancel()
                for watchers in watched:
                    watchers.discard(wake)
        return FetchResponse(
            tuple([each if isinstance(each, Fetched) else _load(*each, load) for each in found])
        )

    async def list_offsets(self, request: ListOffsetsRequest) -> FoundOffsets:
        return FoundOffsets(tuple(map(self._list_offset, request.partitions)))

    async def epoch_ends(self, request: EpochEndRequest) -> FoundOffsets:
        return FoundOffsets(tuple(map(self._epoch_end, request.partitions)))

    def _find(self, request: FetchRequest) -> tuple[list[_Found], bool]:
        found: list[_Found] = []
        limit, size, is_enough = min(request.max_bytes, MAX_FETCH_BYTES), 0, not request.partitions
        for position in request.partitions:
            each = self._find_one(position, min(position.max_bytes, limit - size), is_first=not size)
            found.append(each)
            if isinstance(each, Fetched):
                is_enough = True
            elif piece := each[2]:
                size += piece.size_bytes
                is_enough |= piece.end_offset < each[0].high_watermark  # waiting would not add to it
        return found, is_enough or size >= request.min_bytes

    def _find_one(self, position: FetchPosition, room: int, *, is_first: bool) -> _Found:
        try:
            partition, leader = self._replicas.leading(position.partition, position.leader_epoch)
            if position.topic_id not in (None, partition.topic_id):
                raise error_for(
                    ErrorCode.INCONSISTENT_TOPIC_ID, f"{partition.id.topic} was deleted and made again"
                )
            log, offset = partition.log, position.offset
            if not log.start_offset <= offset <= log.end_offset:
                error = OffsetOutOfRangeError(
                    f"{partition.id} has offsets {log.start_offset} up to {log.end_offset}, and not {offset}"
                )
                return Fetched(b"", None, _shown_watermark(leader), log.start_offset, error)
            if offset >= partition.high_watermark or (room <= 0 and not is_first):
                return partition, leader, None
            piece = partition.slice(offset, partition.high_watermark, room)
            return partition, leader, piece if piece and (is_first or piece.size_bytes <= room) else None
        except KafkaliteError as error:
            return Fetched(error=error)

    def _list_offset(self, query: OffsetQuery) -> FoundOffset:
        try:
            partition, leader = self._replicas.leading(query.partition, query.leader_epoch)
            log = partition.log
            if query.timestamp_ms == EARLIEST:
                epoch = log.epoch_at(log.start_offset)
                return FoundOffset(
                    log.start_offset, None, leader.state.leader_epoch if epoch is None else epoch
                )
            found = None
            with partition.touching_disk():
                if query.timestamp_ms == MAX_TIMESTAMP and leader.knows_watermark:
                    found = log.offset_of_max_timestamp(partition.high_watermark)
                elif query.timestamp_ms not in (LATEST, MAX_TIMESTAMP):
                    found = log.offset_for_time(query.timestamp_ms, partition.high_watermark)
            if found:
                return FoundOffset(*found, log.epoch_at(found[0]))
            if not leader.knows_watermark:
                raise _watermark_unknown(partition, leader)
            if query.timestamp_ms == LATEST:
                return FoundOffset(partition.high_watermark, None, leader.state.leader_epoch)
            return FoundOffset()
        except KafkaliteError as error:
            return FoundOffset(error=error)

    def _epoch_end(self, query: EpochQuery) -> FoundOffset:
        try:
            partition, leader = self._replicas.leading(query.partition, query.leader_epoch)
        except KafkaliteError as error:
            return FoundOffset(error=error)
        log, current = partition.log, leader.state.leader_epoch
        if query.epoch == current:
            return FoundOffset(log.end_offset, None, current)
        if not 0 <= query.epoch < current:
            return FoundOffset()
        epoch, offset = log.end_of_epoch(query.epoch) or (query.epoch, log.start_offset)
        return FoundOffset(offset, None, epoch)


def _load(
    partition: Partition, leader: Leader, piece: LogSlice | None, load: Callable[[LogSlice], Records]
) -> Fetched:
    high_watermark, start_offset = _shown_watermark(leader), partition.log.start_offset
    if piece:
        try:
            return Fetched(load(piece), piece.end_offset, high_watermark, start_offset)
        except OSError as error:
            return Fetched(error=partition.fail(error))
    if high_watermark is None and leader.is_short_of_replicas:
        return Fetched(error=_watermark_unknown(partition, leader))
    return Fetched(b"", None, high_watermark, start_offset)


def _shown_watermark(leader: Leader) -> int | None:
    return leader.high_watermark if leader.knows_watermark else None


def _watermark_unknown(partition: Partition, leader: Leader) -> KafkaliteError:
    cause = (
        partition.describe_shortage() if leader.is_short_of_replicas else "its followers have yet to report"
    )
    return error_for(
        ErrorCode.OFFSET_NOT_AVAILABLE,
        f"The new leader of {partition.id} cannot tell what is committed: {cause}",
    )
