"""The consumer's public methods, blocking and for asyncio. docs/clients.md is their reference."""

import math
import re
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from kafkalite.api.data import EARLIEST, LATEST
from kafkalite.api.errors import InvalidRequestError, UnknownTopicError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.api.metadata import TopicMetadata
from kafkalite.client.consumer.arguments import (
    Partition,
    as_count,
    as_interest,
    as_partition,
    as_partitions,
    as_seconds,
)
from kafkalite.client.consumer.core import Core, exclusive
from kafkalite.client.consumer.decoding import Step, take_batches, take_records, take_table
from kafkalite.client.consumer.fetcher import is_another_topic, recreated
from kafkalite.client.consumer.group import Callback, Callbacks, GroupSubscription
from kafkalite.client.consumer.inbox import CompletedFetch
from kafkalite.client.consumer.member import GroupMember
from kafkalite.client.consumer.progress import Polled, PollProgress
from kafkalite.client.consumer.wakeup import TaskWakeup, ThreadWakeup
from kafkalite.client.operation import Awaiting, Blocking, finish
from kafkalite.extras import require_extra
from kafkalite.records.reader import Record
from kafkalite.wire.grpc.retry import retry

if TYPE_CHECKING:
    import pyarrow as pa

    from kafkalite.records.to_columns import Fetched


class _Consumer(Core):
    """The consumer's public methods, written once for the blocking and the asyncio class."""

    _is_iterated = False

    @exclusive
    async def assign(
        self, partitions: Iterable[Partition], *, topic_ids: Mapping[str, str] | None = None
    ) -> None:
        """Reads just these, outside any rebalance. Those that were assigned already keep their positions.

        Raises UnknownTopicError if one does not exist, or its topic's id is not the one in `topic_ids`.
        """
        if self._group:
            raise InvalidRequestError("This consumer has a subscription: unsubscribe before you assign")
        wanted = as_partitions(partitions)
        topics = await self._describe({partition.topic for partition in wanted})
        for name, topic in topics.items():
            if is_another_topic((topic_ids or {}).get(name), topic.id):
                raise recreated(name)
        for partition in wanted:
            if partition.partition >= (count := len(topics[partition.topic].partitions)):
                raise UnknownTopicError(f"There is no {partition}: the topic has partitions 0 to {count - 1}")
        ids = {partition: topics[partition.topic].id for partition in wanted}
        scans = self._reading.scans
        await self._release([p for p, scan in scans.items() if scan.topic_id != ids.get(p)])
        for partition in wanted:
            if partition not in scans:
                self._reading.add(partition, ids[partition])

    @exclusive
    async def subscribe(
        self,
        topics: str | Iterable[str] | None = None,
        *,
        pattern: str | re.Pattern[str] | None = None,
        on_assign: Callback | None = None,
        on_revoke: Callback | None = None,
        on_lost: Callback | None = None,
    ) -> None:
        """Shares these topics, or all whose whole name matches, with the group. The next poll joins it.

        Callbacks take a list of partitions, and run during a poll. `on_lost` defaults to `on_revoke`.
        """
        interest = as_interest(topics, pattern)
        if self._config.group_id is None:
            raise InvalidRequestError("subscribe needs a consumer with a group_id. Without one, use assign")
        if self._group is None:
            if self._reading.scans:
                raise InvalidRequestError("This consumer has an assignment: assign([]) before you subscribe")
            member = GroupMember(self._router, self._inbox, self._watch, self._config)
            is_cooperative = all(assignor.is_cooperative for assignor in self._config.assignors)
            self._group = GroupSubscription(
                member, self._reading, self._commits, is_cooperative=is_cooperative
            )
        self._group.callbacks = Callbacks(on_assign, on_revoke, on_lost)
        if self._group.member.interest != interest:
            self._group.member.interest, self._group.member.must_join = interest, True

    @exclusive
    async def unsubscribe(self) -> None:
        """Gives up every partition, and leaves the group."""
        self._refuse_in_callback("unsubscribe")
        await self._give_up_all(for_good=True, failed=self._is_failing())

    @exclusive
    async def poll(
        self, timeout: float | None = 1.0, max_records: int | None = None, *, max_bytes: int | None = None
    ) -> list[Record]:
        """The next records, as soon as there are any. Empty after `timeout` seconds; None is no limit.

        With `max_bytes`, it decompresses no further than the batch that passes that many.
        """
        room = None if max_bytes is None else as_count(max_bytes, "max_bytes", 1)
        limit = None if max_records is None else as_count(max_records, "max_records", 1)

        def take(completed_fetches: Iterator[CompletedFetch]) -> tuple[list[Record], list[Step]]:
            records, steps = take_records(completed_fetches, limit, self._config, room)
            self._progress = PollProgress(polled := Polled(records))
            return polled, steps

        records, self._reading.returned = await self._poll(as_seconds(timeout), take)
        return records

    @exclusive
    async def poll_arrow(self, timeout: float | None = 1.0, *, timestamp_type: bool = False) -> "pa.Table":
        """Like `poll`, as a table of raw bytes: no deserializer runs. `timestamp_type` adds a column."""
        require_extra("arrow", "poll_arrow")
        table, self._reading.returned = await self._poll(
            as_seconds(timeout), lambda completed_fetches: take_table(completed_fetches, timestamp_type)
        )
        return table

    @exclusive
    async def poll_batches(self, timeout: float | None = 1.0) -> "list[Fetched]":
        """Like `poll`, undecoded: (topic, partition, v2 batches, first offset, offset to stop before)."""
        fetches, self._reading.returned = await self._poll(as_seconds(timeout), take_batches)
        return fetches

    @exclusive
    async def commit(self, offsets: Mapping[Partition, int] | None = None) -> None:
        """Stores each partition's next offset to read, by default its position. Returns once it is safe."""
        if wanted := self._to_commit(offsets):
            self._commits.cancel()
            await self._run(self._commits.store(wanted, self._member))
            self._reading.on_commit(wanted)

    @exclusive
    async def committed(self, partition: Partition) -> int | None:
        """The group's committed offset, if it has one. It waits for a transaction that is committing one."""
        wanted = as_partition(partition)
        return (await self._run(self._offsets.committed([wanted]))).get(wanted)

    @exclusive
    async def position(self, partition: Partition) -> int:
        """The offset from which the next poll goes on."""
        return await self._position(as_partition(partition))

    @exclusive
    async def leader_epoch(self, partition: Partition) -> int | None:
        """Of the leader that last sent records of it, since the last seek. A new one may have another log."""
        return self._reading.scan(as_partition(partition)).leader_epoch

    @exclusive
    async def positions(self) -> dict[TopicPartition, int]:
        """Those that are known, without waiting for the others. They are what `commit()` would store."""
        return self._commits.positions()

    @exclusive
    async def decoded_bytes(self) -> int:
        """The size of what polls with `max_bytes` have decompressed, and not yet returned in full."""
        return sum(
            each.decoded_bytes for each in self._inbox.completed_fetches if each.decoded and each.scan.is_live
        )

    @exclusive
    async def seek(self, partition: Partition, offset: int, *, end_offset: int | None = None) -> None:
        """Reads on from `offset`. With `end_offset` the position stops there, until the next seek."""
        offset = as_count(offset, "An offset")
        end_offset = None if end_offset is None else as_count(end_offset, "end_offset", offset)
        self._reading.seek(as_partition(partition), offset, end_offset)

    @exclusive
    async def seek_to_beginning(self, partitions: Iterable[Partition] | None = None) -> None:
        await self._seek_to(EARLIEST, partitions)

    @exclusive
    async def seek_to_end(self, partitions: Iterable[Partition] | None = None) -> None:
        await self._seek_to(LATEST, partitions)

    @exclusive
    async def seek_to_time(self, timestamp_ms: int, partitions: Iterable[Partition] | None = None) -> None:
        """Seeks to the first record that is at least this late, or to the end where none is."""
        await self._seek_to(as_count(timestamp_ms, "A timestamp"), partitions)

    @exclusive
    async def beginning_offsets(
        self, partitions: Iterable[Partition] | None = None
    ) -> dict[TopicPartition, int]:
        return await self._look_up(EARLIEST, self._or_assigned(partitions))

    @exclusive
    async def end_offsets(self, partitions: Iterable[Partition] | None = None) -> dict[TopicPartition, int]:
        """Where each partition ends. With read_committed, that is before its oldest open transaction."""
        return await self._look_up(LATEST, self._or_assigned(partitions))

    @exclusive
    async def offsets_for_times(self, times_ms: Mapping[Partition, int]) -> dict[TopicPartition, int | None]:
        """The offset of each partition's first record that is at least that late, or None if none is."""
        wanted = {as_partition(p): as_count(time_ms, "A timestamp") for p, time_ms in times_ms.items()}
        return await self._run(self._offsets.look_up(wanted))

    @exclusive
    async def epoch_starts(
        self, since: Mapping[Partition, int]
    ) -> dict[TopicPartition, list[tuple[int, int]]]:
        """Each log's (leader epoch, first offset) pairs, from that of the record before the offset given."""
        wanted = {as_partition(p): as_count(offset, "An offset") for p, offset in since.items()}
        return await self._run(self._offsets.epoch_starts(wanted))

    @exclusive
    async def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[TopicPartition, tuple[int, int]]:
        """The last leader epoch that each log has, up to the one given, and the offset at which it ends."""
        wanted = {as_partition(p): as_count(epoch, "A leader epoch") for p, epoch in epochs.items()}
        return await self._run(self._offsets.epoch_ends(wanted))

    @exclusive
    async def lag(self) -> dict[TopicPartition, int]:
        """How far each assigned partition's position is from its end."""
        positions = {partition: await self._position(partition) for partition in self._or_assigned(None)}
        ends = await self._look_up(LATEST, list(positions))
        return {partition: max(0, ends[partition] - position) for partition, position in positions.items()}

    @exclusive
    async def partitions_for(self, topic: str) -> list[TopicPartition]:
        check_topic_name(topic)
        described = (await self._describe({topic}))[topic]
        return [TopicPartition(topic, number) for number in range(len(described.partitions))]

    @exclusive
    async def assignment(self) -> list[TopicPartition]:
        return self._or_assigned(None)

    @exclusive
    async def generation(self) -> int | None:
        """The generation of the group that this member last joined."""
        membership = self._group.member.membership if self._group else None
        return membership.generation if membership else None

    @exclusive
    async def pause(self, partitions: Iterable[Partition] | None = None) -> None:
        """Polls return nothing of these until `resume`, or until a rebalance revokes them."""
        self._reading.set_paused(self._or_assigned(partitions), True)

    @exclusive
    async def resume(self, partitions: Iterable[Partition] | None = None) -> None:
        self._reading.set_paused(self._or_assigned(partitions), False)

    @exclusive
    async def paused(self) -> list[TopicPartition]:
        return sorted(partition for partition, scan in self._reading.scans.items() if scan.is_paused)

    @exclusive
    async def _poll_one(self) -> list[Record]:
        """A loop over the consumer has finished with a record only when it asks for the next."""

        def take(completed_fetches: Iterator[CompletedFetch]) -> tuple[list[Record], list[Step]]:
            records, steps = take_records(completed_fetches, 1, self._config)
            self._progress = PollProgress(records, has_begun=self._is_iterated)
            return records, steps

        records, self._reading.returned = await self._poll(math.inf, take)
        return records

    def _or_assigned(self, partitions: Iterable[Partition] | None) -> list[TopicPartition]:
        return sorted(self._reading.scans) if partitions is None else as_partitions(partitions)

    async def _describe(self, names: set[str]) -> dict[str, TopicMetadata]:
        if not names:
            return {}
        work = retry(lambda: self._router.describe(names), self._config.retry_timeout_s, "looking up topics")
        return {topic.name: topic for topic in await self._run(work)}

    async def _look_up(self, time_ms: int, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        found = await self._run(self._offsets.look_up(dict.fromkeys(partitions, time_ms)))
        return {partition: offset for partition, offset in found.items() if offset is not None}

    async def _seek_to(self, time_ms: int, partitions: Iterable[Partition] | None) -> None:
        wanted = [self._reading.scan(partition).partition for partition in self._or_assigned(partitions)]
        # The ends come first, so that a record which arrives between the two lookups is not skipped.
        ends = await self._look_up(LATEST, wanted) if time_ms >= 0 else {}
        for partition, offset in (ends | await self._look_up(time_ms, wanted)).items():
            self._reading.seek(partition, offset)


class Consumer(_Consumer, Blocking):
    """Reads topics, alone or in a group. Iterating it waits for each record in turn."""

    _wakeup_type = ThreadWakeup

    def close(self) -> None:
        """Leaves the group. Auto-commit covers what was processed, and after an exception nothing."""
        finish(self._close_once(failed=self._is_failing()))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._trusts_last_record = True
        super().__exit__(kind)

    def __iter__(self) -> Self:
        self._is_iterated = True
        return self

    def __next__(self) -> Record:
        if records := self._poll_one():
            return records[0]
        raise StopIteration


class AsyncConsumer(_Consumer, Awaiting):
    """The same methods, awaited. Rebalance callbacks may be coroutine functions."""

    _wakeup_type = TaskWakeup

    def close(self) -> Coroutine[Any, Any, None]:
        """It looks for an exception when called, since `shield` or `wait_for` runs it in another task."""
        return self._close_once(failed=self._is_failing())

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._trusts_last_record = True
        await super().__aexit__(kind)

    def __aiter__(self) -> Self:
        self._is_iterated = True
        return self

    async def __anext__(self) -> Record:
        if records := await self._poll_one():
            return records[0]
        raise StopAsyncIteration
