"""Reads ahead of the caller, on the I/O thread: one task for each leader, with one fetch on the wire."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kafkalite.api.data import (
    EARLIEST,
    LATEST,
    EpochEndRequest,
    EpochQuery,
    Fetched,
    FetchPosition,
    FetchRequest,
    ListOffsetsRequest,
    OffsetQuery,
)
from kafkalite.api.errors import (
    ErrorCode,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.groups import FetchOffsetsRequest
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import CompletedFetch, Inbox, Scan
from kafkalite.client.consumer.watch import Watch
from kafkalite.client.router import Router
from kafkalite.records.transactions import drop_aborted

_LANE = "fetch"
_MAX_WAIT_MS = 500
_MIN_SHARE_BYTES = 1 << 20  # of a fetch, for one partition: more partitions than that allows take turns
# For each partition. Fetches grow from it, so that a seek's first record need not wait for megabytes.
_FIRST_FETCH_BYTES = 128 << 10
_UNKNOWN_TOPIC_GRACE_S = 0.5  # a broker may be that late to learn of a new topic


class TruncatedError(OffsetOutOfRangeError):
    """An unclean election took back records that were already read."""

    end_offset: int


@dataclass(eq=False, slots=True)
class _Route:
    """The scans that one task serves from one broker."""

    leader: int | None  # None for the group's coordinator, which knows where they start
    epochs: dict[Scan, int]  # the leader epoch of each, with the longest unserved first
    is_current: bool = True  # else it ends with the answer that it is waiting for
    fetched_bytes: int = 0


class Fetcher:
    """Fetches ahead of the caller on the I/O thread, with one request in flight to each leader."""

    def __init__(self, router: Router, inbox: Inbox, watch: Watch, config: ConsumerConfig) -> None:
        self._router = router
        self._inbox = inbox
        self._watch = watch
        self._config = config
        self._routes: dict[int | None, _Route] = {}
        self._room = asyncio.Event()

    def make_room(self) -> None:
        self._inbox.is_holding_up = False
        self._room.set()

    def plan(self) -> None:
        """Gives every scan a route. One that gains a scan is replaced, so as not to wait out its poll."""
        wanted: dict[int | None, dict[Scan, int]] = defaultdict(dict)
        for scan in list(self._inbox.scans.values()):
            if scan.needs_broker and (source := self._source_of(scan)):
                wanted[source[0]][scan] = source[1]
        for leader, route in list(self._routes.items()):
            epochs = wanted.get(leader)
            if epochs and epochs.items() <= route.epochs.items():
                route.epochs = {scan: epoch for scan, epoch in route.epochs.items() if scan in epochs}
                del wanted[leader]
            else:
                self._retire(route)
                if epochs:
                    wanted[leader] = {scan: 0 for scan in route.epochs if scan in epochs} | epochs
        for leader, epochs in wanted.items():
            route = self._routes[leader] = _Route(leader, epochs)
            self._inbox.start(self._follow(route))

    def _source_of(self, scan: Scan) -> tuple[int | None, int] | None:
        name, number = scan.partition
        topic = self._router.topics.get(name)
        if topic is None:
            if error := self._watch.topic_errors.get(name):
                self._fail(scan, type(error)(str(error), error.code))
            elif scan.topic_id and self._watch.group_topics is None:
                self._fail(scan, UnknownTopicError(f"The topic {name!r} was deleted"))
            else:
                self._watch.hurry(scan.outage.extend("its topic is not known yet"))
            return None
        scan.topic_id = scan.topic_id or topic.id
        if is_another_topic(scan.topic_id, topic.id):
            self._fail(scan, recreated(name))
        elif scan.seeks_commit:
            return None, 0
        elif (leader := self._router.leader(scan.partition)) is None:
            self._fail(scan, UnavailableError("it has no leader"))
        else:
            return leader, topic.partitions[number].leader_epoch
        return None

    def _retire(self, route: _Route) -> None:
        if route.is_current:
            route.is_current = False
            del self._routes[route.leader]
            self._room.set()

    async def _follow(self, route: _Route) -> None:
        try:
            if route.leader is None:
                await self._find_commits(list(route.epochs))
                self.plan()
                return
            await self._find_starts(route, route.leader)
            await self._check_epochs(route, route.leader)
            while route.is_current and await self._fetch(route, route.leader):
                pass
        except KafkaliteError as error:
            for scan in list(route.epochs):
                self._fail_on(route, scan, error)
        finally:
            self._retire(route)

    async def _find_commits(self, scans: list[Scan]) -> None:
        group_id = self._config.group_id
        assert group_id
        request = FetchOffsetsRequest(group_id, tuple(scan.partition for scan in scans), require_stable=True)
        found = await self._router.ask_coordinator(group_id, request)
        committed = {commit.partition: commit.offset for commit in found.offsets}
        for scan in scans:
            if not scan.seeks_commit:
                continue
            if scan.partition in committed:
                self._begin(scan, committed[scan.partition])
            scan.seeks_commit = False

    async def _find_starts(self, route: _Route, leader: int) -> None:
        if not (scans := [scan for scan in route.epochs if scan.position is None]):
            return
        if self._config.auto_offset_reset == "error":
            for scan in scans:
                reason = "it has no committed offset, and auto_offset_reset is 'error': seek first"
                self._fail_on(route, scan, OffsetOutOfRangeError(f"Cannot start {scan.partition}: {reason}"))
            return
        where = LATEST if self._config.auto_offset_reset == "latest" else EARLIEST
        queries = tuple(OffsetQuery(scan.partition, where, route.epochs[scan]) for scan in scans)
        request = ListOffsetsRequest(queries, self._config.read_committed)
        found = await self._router.ask(leader, request, lane=_LANE)
        for scan, answer in zip(scans, found.partitions, strict=True):
            if answer.error:
                self._fail_on(route, scan, answer.error)
            elif answer.offset is not None:
                self._begin(scan, answer.offset)

    def _begin(self, scan: Scan, offset: int) -> None:
        if scan.position is None:
            scan.position = scan.fetch_offset = offset
            scan.outage.end()
            self._inbox.wakeup.ring()

    async def _check_epochs(self, route: _Route, leader: int) -> None:
        """Asks a new leader whether it has all that the last one served (KIP-320)."""
        queries = {
            scan: EpochQuery(scan.partition, scan.leader_epoch, epoch)
            for scan, epoch in route.epochs.items()
            if scan.leader_epoch is not None and scan.leader_epoch < epoch
        }
        if not queries:
            return
        found = await self._router.ask(leader, EpochEndRequest(tuple(queries.values())), lane=_LANE)
        if any(scan.leader_epoch != query.epoch for scan, query in queries.items()):
            # A retired route has meanwhile brought records of a later epoch, which lie past this answer.
            await self._check_epochs(route, leader)
            return
        for scan, answer in zip(queries, found.partitions, strict=True):
            if answer.error:
                self._fail_on(route, scan, answer.error)
            elif answer.offset is not None and answer.offset < (scan.fetch_offset or 0):
                error = TruncatedError(
                    f"{scan.partition} lost offsets {answer.offset} to {(scan.fetch_offset or 0) - 1} "
                    f"in an unclean election, after they were read: seek to {answer.offset} to go on"
                )
                error.end_offset = answer.offset
                self._fail_on(route, scan, error)

    async def _fetch(self, route: _Route, leader: int) -> bool:
        """Tells whether the route has more to do."""
        if self._inbox.is_full:
            await self._wait_for_room(route.epochs)
            return True
        grown_bytes = max(_FIRST_FETCH_BYTES * len(route.epochs), route.fetched_bytes)
        max_bytes = min(self._config.fetch_max_bytes, grown_bytes)
        share_bytes = min(max_bytes, max(_MIN_SHARE_BYTES, max_bytes // (len(route.epochs) or 1)))
        route.epochs = {scan: epoch for scan, epoch in route.epochs.items() if scan.needs_broker}
        asked = {
            scan: FetchPosition(
                scan.partition, scan.fetch_offset, scan.bytes_wanted(share_bytes), epoch, scan.topic_id
            )
            for scan, epoch in route.epochs.items()
            if scan.fetch_offset is not None
        }
        if not asked:
            return False
        request = FetchRequest(
            tuple(asked.values()), _MAX_WAIT_MS, max_bytes, read_committed=self._config.read_committed
        )
        response = await self._router.ask(leader, request, lane=_LANE, held_s=_MAX_WAIT_MS / 1000)
        for (scan, position), fetched in zip(asked.items(), response.partitions, strict=True):
            route.fetched_bytes += len(fetched.records)
            # A route and its successor may both ask for an offset. The first answer counts.
            if scan.fetch_offset == position.offset and not scan.error:
                self._accept(route, scan, position, fetched)
        return True

    async def _wait_for_room(self, scans: Iterable[Scan]) -> None:
        for scan in scans:
            scan.outage.end()
        self._room.clear()
        self._inbox.is_holding_up = True
        self._inbox.wakeup.ring()
        await self._room.wait()

    def _accept(self, route: _Route, scan: Scan, asked: FetchPosition, fetched: Fetched) -> None:
        if isinstance(fetched.error, OffsetOutOfRangeError):
            return self._fail_on(route, scan, _out_of_range(asked, fetched))
        if fetched.error:
            return self._fail_on(route, scan, fetched.error)
        scan.outage.end()
        end = fetched.next_offset
        if end is not None and end > asked.offset and scan.is_live:
            scan.bytes_per_offset = 1 + len(fetched.records) // (end - asked.offset)
            end = end if scan.end_offset is None else min(end, scan.end_offset)
            records = drop_aborted(fetched.records, fetched.aborted)
            scan.fetch_offset, scan.leader_epoch = end, asked.leader_epoch
            self._inbox.completed_fetches.append(CompletedFetch(scan, records, asked.offset, end))
            self._inbox.wakeup.ring()
            if scan in route.epochs:
                route.epochs[scan] = route.epochs.pop(scan)
        return None

    def _fail_on(self, route: _Route, scan: Scan, error: KafkaliteError) -> None:
        if route.is_current and route.epochs.pop(scan, None) is not None and scan.needs_broker:
            self._fail(scan, error)

    def _fail(self, scan: Scan, error: KafkaliteError) -> None:
        """What may pass is tried again after the next refresh. Anything else goes to the caller."""
        if error.code == ErrorCode.UNSTABLE_OFFSET_COMMIT:  # no outage: its transaction will end, or time out
            self._watch.hurry(scan.outage.extend(str(error)))
            return
        if isinstance(error, UnavailableError | UnknownTopicError):
            lasted_s = self._inbox.note_failure(scan.outage, f"{scan.partition} could not be read: {error}")
            if isinstance(error, UnavailableError) or lasted_s < _UNKNOWN_TOPIC_GRACE_S:
                self._watch.hurry(lasted_s)
                return
        scan.error = error
        self._inbox.completed_fetches.append(CompletedFetch(scan, error=error))
        self._inbox.wakeup.ring()


def is_another_topic(known_id: str | None, current_id: str) -> bool:
    """A Kafka has no ids until it is upgraded to the protocol of 2.8, and its brokers learn them in turn."""
    return bool(known_id and current_id) and known_id != current_id


def recreated(topic: str) -> UnknownTopicError:
    return UnknownTopicError(
        f"The topic {topic!r} was deleted and made again, so its offsets now mean other records",
        ErrorCode.INCONSISTENT_TOPIC_ID,
    )


def _out_of_range(asked: FetchPosition, fetched: Fetched) -> OffsetOutOfRangeError:
    start = fetched.log_start_offset
    if start is not None and asked.offset < start:
        reason = f"offsets {asked.offset} to {start - 1} were deleted before they were read"
    else:
        reason = f"offset {asked.offset} is not in its log ({fetched.error})"
    return OffsetOutOfRangeError(f"Cannot read {asked.partition}: {reason}. Seek, or set auto_offset_reset")
