"""Requests that read this broker's logs. None of them sees past the high watermark."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from kafkalite.api.data import (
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
from kafkalite.api.errors import ErrorCode, KafkaliteError, OffsetOutOfRangeError, error_for
from kafkalite.api.ids import Records
from kafkalite.broker.fetch_watch import FetchWatch, K
from kafkalite.broker.follower_reads import choose_replica
from kafkalite.log.by_time import offset_for_time, offset_of_max_timestamp
from kafkalite.log.log import LogSlice
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition
from kafkalite.replication.rules.leader import Leader

MAX_FETCH_BYTES = 55 << 20


class _Found(NamedTuple):
    partition: Partition
    leader: Leader | None  # None on a follower
    piece: LogSlice | None
    offset: int
    has_more: bool  # so waiting would not add to it


class Reads:
    """Answers Fetch, ListOffsets and OffsetForLeaderEpoch from this broker's replicas."""

    def __init__(self, replicas: LocalReplicas, cache: MetadataCache) -> None:
        self._replicas = replicas
        self._cache = cache

    async def fetch(
        self,
        request: FetchRequest,
        load: Callable[[LogSlice], Records] = LogSlice.read,
        await_room: Callable[[], Awaitable[bool]] | None = None,
        hurried: asyncio.Future[None] | None = None,
    ) -> FetchResponse:
        """`await_room` holds back the reading of records, and tells whether it had to wait."""
        positions = request.partitions
        found, is_enough = self._find(request, positions)
        if not is_enough and request.max_wait_ms > 0:
            watch: FetchWatch[int] = FetchWatch()
            for place, each in enumerate(found):
                assert isinstance(each, _Found)  # an error would have been enough
                watch.listen(place, each.partition)
                if each.piece:
                    watch.due.add(place)
            try:
                await self.wait(request, watch, positions.__getitem__, hurried)
            finally:
                watch.close()
            places = sorted(watch.due)
            again, _ = self._find(request, [positions[place] for place in places])
            for place, each in zip(places, again, strict=True):
                found[place] = each
        if await_room and await await_room():
            found, _ = self._find(request, positions)
        return FetchResponse(
            tuple(
                [
                    each if isinstance(each, Fetched) else _load(each, request.read_committed, load)
                    for each in found
                ]
            )
        )

    async def wait(
        self,
        request: FetchRequest,
        watch: FetchWatch[K],
        position_of: Callable[[K], FetchPosition | None],
        hurried: asyncio.Future[None] | None,
    ) -> None:
        """Until the watch's partitions hold the request's `min_bytes`, one has an error, or its time is up.

        It looks only at those that are or become due, and leaves them so. The request's own are ignored.
        Its time is also up once `hurried` is done.
        """
        sizes: dict[K, int] = {}
        size, is_late = 0, False

        def give_up(_: object = None) -> None:
            nonlocal is_late
            is_late = True
            watch.wake()

        timer = None
        try:
            while size < request.min_bytes and not is_late:
                if not watch.due:
                    if timer is None:
                        timer = asyncio.get_running_loop().call_later(request.max_wait_ms / 1000, give_up)
                        if hurried:
                            hurried.add_done_callback(give_up)
                    await watch.woken()
                    continue
                key = watch.due.pop()
                size -= sizes.setdefault(key, 0)
                if (position := position_of(key)) is None:
                    return
                if request.min_bytes == 1:  # any record will do, so none needs to be measured
                    if self._has_news(position, request):
                        return
                    continue
                each = self._find_one(position, position.max_bytes, request, is_first=True)
                if isinstance(each, Fetched) or each.has_more:
                    return
                sizes[key] = each.piece.size_bytes if each.piece else 0
                size += sizes[key]
        finally:
            watch.due.update(sizes)
            if timer:
                timer.cancel()

    async def list_offsets(self, request: ListOffsetsRequest) -> FoundOffsets:
        found = []
        for each in request.partitions:
            found.append(self._list_offset(each, request.read_committed))
            if each.timestamp_ms not in (EARLIEST, LATEST):  # a search by time reads and decompresses batches
                await asyncio.sleep(0)
        return FoundOffsets(tuple(found))

    async def epoch_ends(self, request: EpochEndRequest) -> FoundOffsets:
        return FoundOffsets(tuple(map(self._epoch_end, request.partitions)))

    def _has_news(self, position: FetchPosition, request: FetchRequest) -> bool:
        each = self._find_one(position, 0, request, is_first=False)
        if isinstance(each, Fetched):
            return True
        partition = each.partition
        return position.offset < (
            partition.last_stable_offset if request.read_committed else partition.high_watermark
        )

    def _find(
        self, request: FetchRequest, positions: Sequence[FetchPosition]
    ) -> tuple[list[_Found | Fetched], bool]:
        """A Fetched is an error or a redirection. The flag says that there is enough to answer with."""
        found: list[_Found | Fetched] = []
        limit, size, is_enough = min(request.max_bytes, MAX_FETCH_BYTES), 0, not positions
        for position in positions:
            each = self._find_one(position, min(position.max_bytes, limit - size), request, is_first=not size)
            found.append(each)
            if isinstance(each, Fetched):
                is_enough = True
            elif each.piece:
                size += each.piece.size_bytes
                is_enough |= each.has_more
        return found, is_enough or size >= request.min_bytes

    def _find_one(
        self, position: FetchPosition, room: int, request: FetchRequest, *, is_first: bool
    ) -> _Found | Fetched:
        try:
            if request.rack and (
                chosen := choose_replica(self._replicas, self._cache, position, request.rack)
            ):
                (partition, reader), leader = chosen, None
                if reader != self._cache.config.broker_id:
                    return Fetched(preferred_replica=reader)
            else:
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
                return Fetched(b"", None, _shown_watermark(partition, leader), log.start_offset, error)
            end_offset = partition.last_stable_offset if request.read_committed else partition.high_watermark
            if offset < end_offset and (room > 0 or is_first):
                piece = partition.slice(offset, end_offset, room)
                if piece and (is_first or piece.size_bytes <= room):
                    return _Found(partition, leader, piece, offset, piece.end_offset < end_offset)
            return _Found(partition, leader, None, offset, False)
        except KafkaliteError as error:
            return Fetched(error=error)

    def _list_offset(self, query: OffsetQuery, read_committed: bool) -> FoundOffset:
        try:
            partition, leader = self._replicas.leading(query.partition, query.leader_epoch)
            log = partition.log
            if query.timestamp_ms == EARLIEST:
                epoch = log.epoch_at(log.start_offset)
                return FoundOffset(
                    log.start_offset, None, leader.state.leader_epoch if epoch is None else epoch
                )
            found, end_offset = (
                None,
                partition.last_stable_offset if read_committed else partition.high_watermark,
            )
            with partition.touching_disk():
                if query.timestamp_ms == MAX_TIMESTAMP and leader.knows_watermark:
                    found = offset_of_max_timestamp(log, end_offset)
                elif query.timestamp_ms not in (LATEST, MAX_TIMESTAMP):
                    found = offset_for_time(log, query.timestamp_ms, end_offset)
            if found:
                return FoundOffset(*found, log.epoch_at(found[0]))
            if not leader.knows_watermark:
                raise _watermark_unknown(partition, leader)
            if query.timestamp_ms == LATEST:
                return FoundOffset(end_offset, None, leader.state.leader_epoch)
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


def _load(found: _Found, read_committed: bool, load: Callable[[LogSlice], Records]) -> Fetched:
    partition, leader, piece, offset, _ = found
    if partition.problem:  # the request names it twice, and the first read met damage
        return Fetched(error=partition.offline_error())
    high_watermark, start_offset = _shown_watermark(partition, leader), partition.log.start_offset
    last_stable = None if high_watermark is None else partition.last_stable_offset
    if piece:
        partition.bytes_out += piece.size_bytes
        try:
            aborted = partition.log.aborted_between(offset, piece.end_offset) if read_committed else ()
            records = partition.read(piece, load)
            return Fetched(
                records, piece.end_offset, high_watermark, start_offset, None, last_stable, aborted
            )
        except OSError as error:
            return Fetched(error=partition.fail(error))
        except KafkaliteError as error:
            return Fetched(error=error)
    if high_watermark is None and leader and leader.is_short_of_replicas:
        return Fetched(error=_watermark_unknown(partition, leader))
    return Fetched(b"", None, high_watermark, start_offset, None, last_stable)


def _shown_watermark(partition: Partition, leader: Leader | None) -> int | None:
    return partition.high_watermark if leader is None or leader.knows_watermark else None


def _watermark_unknown(partition: Partition, leader: Leader) -> KafkaliteError:
    cause = (
        partition.describe_shortage() if leader.is_short_of_replicas else "its followers have yet to report"
    )
    return error_for(
        ErrorCode.OFFSET_NOT_AVAILABLE,
        f"The new leader of {partition.id} cannot tell what is committed: {cause}",
    )
