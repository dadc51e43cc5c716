"""A streaming read: where each micro-batch ends. Its tasks are those of a batch read."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxRows,
    SupportsTriggerAvailableNow,
)

from kafkalite import Consumer, KafkaliteError, UnknownTopicError
from pyspark_kafkalite.checkpoint import Json, Place, Places, decode, encode, offset_in, unstarted
from pyspark_kafkalite.clients import borrowed
from pyspark_kafkalite.epochs import Position, find_cuts, position_at
from pyspark_kafkalite.options import StreamOptions
from pyspark_kafkalite.planning import Offsets, choose_partitions, consumer_of, resolve
from pyspark_kafkalite.ranges import OffsetRange, logger, report_loss, split
from pyspark_kafkalite.reader import read_task

if TYPE_CHECKING:
    import pyarrow as pa

_LOOKS = 3  # each at another broker, since one can have yet to hear of a new topic or partition


class StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    """One process plans for the life of a query. Copies are pickled to the tasks, and only `read`."""

    def __init__(self, options: StreamOptions) -> None:
        self._options = options
        self._read = options.read
        self._latest: Places | None = None  # as last seen
        self._is_starting = True
        self._is_available_now = False  # then `_latest` is where the query stops
        self._due_s = -math.inf  # from when a batch may be smaller than minOffsetsPerTrigger
        self._published: Places = {}

    def initialOffset(self) -> Json:
        return unstarted()

    def getDefaultReadLimit(self) -> ReadLimit:
        most = self._options.max_offsets
        return ReadMaxRows(most) if most else ReadAllAvailable()

    def prepareForTriggerAvailableNow(self) -> None:
        self._latest, self._is_available_now = self._look({}), True

    def reportLatestOffset(self) -> Json | None:
        return None if self._latest is None else encode(self._latest)

    def latestOffset(self, start: Json, limit: ReadLimit) -> Json:
        done = decode(start)
        is_starting, self._is_starting = self._is_starting, False
        if is_starting:
            self._check_names(done)
        if self._latest is None or not self._is_available_now:
            self._latest = self._look(done or {})
        if done is not None:
            # Spark asks only once the batch before has been committed. It calls `commit` a whole batch later.
            self._publish(done, self._latest)
            if not is_starting and self._latest == {p: at._replace(epoch=None) for p, at in done.items()}:
                return start
        begin, end = self._plan(self._origin(self._latest) if done is None else done, self._latest, limit)
        if begin != done:
            return encode(end, begin)
        return start if end == done else encode(end)

    def partitions(self, start: Json, end: Json) -> list[InputPartition]:
        """It asks no broker, so a micro-batch that runs again has the same tasks."""
        begin = decode(end, "origin") or decode(start) or {}
        ranges = []
        for partition, (topic_id, offset, epoch) in sorted((decode(end) or {}).items()):
            first = min(offset_in(begin, partition, topic_id), offset)
            ranges.append(OffsetRange.up_to(partition, topic_id, first, Position(offset, epoch)))
        return list(
            map(
                InputPartition, split(ranges, self._read.min_partitions, self._read.max_records_per_partition)
            )
        )

    def read(self, partition: InputPartition) -> Iterator["pa.RecordBatch"]:
        return read_task(self._read, [partition.value] if partition.value else [])

    def _check_names(self, done: Places | None) -> None:
        """A topic that is missing is an error, unless a checkpoint is resumed that may have lost it."""
        try:
            choose_partitions(self._read)
        except UnknownTopicError:
            if done is None:
                raise
            if self._read.fail_on_data_loss:
                self._report_losses(done, self._look(done))  # which says more, if the topic was once there
                raise

    def _look(self, done: Places) -> Places:
        """Where each partition ends now."""
        for _ in range(_LOOKS - 1):
            with suppress(UnknownTopicError):  # deleted between the two requests
                latest = self._look_once()
                if _alive(done, latest) == done:
                    return latest
        return self._look_once()

    def _look_once(self) -> Places:
        topic_ids = choose_partitions(self._read, must_exist=False)
        with consumer_of(self._read, topic_ids.values()) as consumer:
            return {p: Place(topic_ids[p], end) for p, end in consumer.end_offsets(topic_ids).items()}

    def _origin(self, latest: Places) -> Places:
        options, ends = self._read, {partition: place.offset for partition, place in latest.items()}
        with consumer_of(options, [place.topic_id for place in latest.values()]) as consumer:
            earliest = {p: min(first, ends[p]) for p, first in consumer.beginning_offsets(ends).items()}
            starts = resolve(consumer, options.start, earliest, ends, must_match=options.late_start_is_error)
        return {partition: Place(latest[partition].topic_id, offset) for partition, offset in starts.items()}

    def _plan(self, begin: Places, latest: Places, limit: ReadLimit) -> tuple[Places, Places]:
        """Where the next micro-batch begins, which is earlier in a log that was cut, and where it ends."""
        alive = _alive(begin, latest)
        try:
            with consumer_of(self._read, [place.topic_id for place in latest.values()]) as consumer:
                epochs = consumer.epoch_starts(
                    {p: offset_in(begin, p, at.topic_id) for p, at in latest.items()}
                )
                cuts = find_cuts(consumer, {p: Position(at.offset, at.epoch) for p, at in alive.items()})
        except UnknownTopicError:  # deleted since it was last seen
            cuts, epochs = {}, None
        for cut in cuts.values():
            report_loss(cut.loss, fail=self._read.fail_on_data_loss)
        if cuts or epochs is None:
            resumed = {p: Place(alive[p].topic_id, *cut.resume) for p, cut in cuts.items()}
            self._latest = self._look(begin)
            return self._plan({**begin, **resumed}, self._latest, limit)
        self._report_losses(begin, latest)
        end = {}
        for p, place in self._advance(begin, latest, limit).items():
            # A log no longer tells the epoch of a record that retention has removed.
            is_known = p in alive and alive[p].offset == place.offset and alive[p].epoch is not None
            end[p] = place._replace(
                epoch=(alive[p] if is_known else position_at(place.offset, epochs[p])).epoch
            )
        return begin, end

    def _report_losses(self, done: Places, latest: Places) -> None:
        """Records that retention has removed are for the tasks to report, since more can go until then."""
        for partition, place in sorted(done.items()):
            now, offset = latest.get(partition), place.offset
            if now is None:
                cause = "its topic was deleted, or the options no longer name it"
            elif not place.is_in(now.topic_id):
                cause = "its topic was deleted and made again"
            elif now.offset < offset:
                cause = f"its log ends at {now.offset}"
            else:
                continue
            loss = f"Offsets from {offset} of {partition} cannot be read: {cause}"
            report_loss(loss, fail=self._read.fail_on_data_loss)

    def _advance(self, done: Places, latest: Places, limit: ReadLimit) -> Places:
        starts = {p: min(offset_in(done, p, topic_id), end) for p, (topic_id, end, _) in latest.items()}
        backlog = sum(latest[partition].offset - start for partition, start in starts.items())
        now_s = time.monotonic()
        if backlog < self._options.min_offsets and now_s < self._due_s and not self._is_available_now:
            return {p: Place(latest[p].topic_id, start) for p, start in starts.items()}
        self._due_s = now_s + self._options.max_delay_s
        if not isinstance(limit, ReadMaxRows) or backlog <= limit.max_rows:
            return latest
        with consumer_of(self._read, [place.topic_id for place in latest.values()]) as consumer:
            earliest = consumer.beginning_offsets(latest)
        # Offsets that are lost take no share, or a stream would crawl through them in empty batches.
        starts = {p: min(max(start, earliest[p]), latest[p].offset) for p, start in starts.items()}
        shares = share(limit.max_rows, {p: latest[p].offset - start for p, start in starts.items()})
        return {p: Place(latest[p].topic_id, start + shares[p]) for p, start in starts.items()}

    def _publish(self, done: Places, latest: Places) -> None:
        """The checkpoint alone says where a stream resumes, so a failure here does not stop it."""
        group = self._options.progress_group
        if group is None or done == self._published:
            return
        settings = {**self._read.consumer_settings, "group_id": group, "enable_auto_commit": False}
        self._published = done
        try:
            with borrowed(Consumer, self._read.servers, settings) as consumer:
                consumer.commit(
                    {partition: place.offset for partition, place in _alive(done, latest).items()}
                )
        except KafkaliteError as error:
            logger.warning("The stream's progress was not committed to group %r: %s", group, error)


def _alive(done: Places, latest: Places) -> Places:
    """Those whose topic has been neither deleted nor made again."""
    return {p: place for p, place in done.items() if p in latest and place.is_in(latest[p].topic_id)}


def share(most: int, backlogs: Offsets) -> Offsets:
    """In proportion and rounded down, as by Spark's Kafka connector. No partition that has any gets none."""
    total = max(sum(backlogs.values()), 1)
    return {p: min(backlog, max(1, most * backlog // total)) for p, backlog in backlogs.items()}
