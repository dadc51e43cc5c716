"""Subscribe: a stream as a member of a consumer group."""

import asyncio
import contextlib
import functools
import itertools
import operator
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from grpc import StatusCode

from kafkalite.api.errors import (
    InvalidRequestError,
    KafkaliteError,
    RebalanceError,
    TimedOutError,
    UnknownTopicError,
)
from kafkalite.api.ids import TopicPartition
from kafkalite.gateway.bounded_consumer import MAX_POLL_RECORDS, BoundedConsumer
from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.clients import CallerClients
from kafkalite.gateway.encoding import messages_of
from kafkalite.gateway.lifetime import uninterrupted
from kafkalite.gateway.schema import message
from kafkalite.gateway.status import Refusal
from kafkalite.records.reader import Record

_Response = message("SubscribeResponse")

_DEFAULT_WINDOW = 1000
_MAX_WINDOW = 100_000
_MAX_TOPICS = 1000
_MAX_UNSENT = MAX_POLL_RECORDS + 1000  # a poll's deliveries, and news for a caller that has stopped reading
_RESETS = {0: None, 1: "earliest", 2: "latest"}
_COMMIT_INTERVAL_S = 0.1
_IDLE_POLL_S = 1.0
_LAST_COMMIT_S = 10.0

_END: list[bytes] = []  # follows the last message
_PARTITION = operator.attrgetter("topic", "partition")
_OFFSET = operator.attrgetter("offset")


async def subscribe(clients: CallerClients, call: GatewayCall) -> None:
    first = await call.first()
    if not first.HasField("start"):
        raise InvalidRequestError("The first message of a subscription must be a start")
    async with clients.consumer(**_settings(first.start)) as bounded:
        for topic in set(first.start.topics):
            await bounded.consumer.partitions_for(topic)
        await _Subscription(bounded, call, first.start).run()


def _settings(start: Any) -> dict[str, Any]:
    if not 0 < len(start.topics) <= _MAX_TOPICS:
        raise InvalidRequestError(f"A subscription takes 1 to {_MAX_TOPICS} topics, not {len(start.topics)}")
    if not 0 <= start.max_unacknowledged <= _MAX_WINDOW:
        raise InvalidRequestError(
            f"max_unacknowledged must be from 0 to {_MAX_WINDOW}, not {start.max_unacknowledged}"
        )
    if start.offset_reset not in _RESETS:
        raise InvalidRequestError(f"There is no offset_reset {start.offset_reset}")
    return {
        "group_id": start.group_id,
        "auto_offset_reset": _RESETS[start.offset_reset],
        "assignor": start.assignor or "range",
        "session_timeout_ms": start.session_timeout_ms or 10_000,
    }


class _Subscription:
    """The task that polls never waits for the caller, so a slow one delays no rebalance."""

    def __init__(self, bounded: BoundedConsumer, call: GatewayCall, start: Any) -> None:
        self._bounded = bounded
        self._consumer = bounded.consumer
        self._call = call
        self._topics = list(start.topics)
        self._window: int = start.max_unacknowledged or _DEFAULT_WINDOW
        self._starts_at_end = _RESETS[start.offset_reset] == "latest"
        self._assigned: set[TopicPartition] = set()
        self._unacknowledged: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._committed: dict[TopicPartition, int] = {}
        self._is_paused = self._is_leaving = False
        self._unsent: deque[Iterable[bytes]] = deque()  # the first is being sent. Each is encoded as it goes
        self._has_unsent = asyncio.Event()
        self._may_have_room = asyncio.Event()

    async def run(self) -> None:
        await self._consumer.subscribe(
            self._topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._forget
        )
        sending = asyncio.create_task(self._send_forever())
        tasks = [asyncio.create_task(self._take_acks()), asyncio.create_task(self._poll_forever())]
        try:
            try:
                done, _ = await asyncio.wait([sending, *tasks], return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            except BaseException:
                with contextlib.suppress(KafkaliteError, Refusal):  # the first cause is the one to tell
                    await uninterrupted(self._leave(tasks))
                raise
            await uninterrupted(self._leave(tasks))
            self._send(_END)
            await sending
        finally:
            sending.cancel()

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        """Raises unless all that was acknowledged is committed."""
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._is_leaving = True
        try:
            await asyncio.wait_for(self._commit(), _LAST_COMMIT_S)
        except TimeoutError:
            raise TimedOutError("The last acknowledgements may not have been committed") from None
        finally:
            await self._consumer.unsubscribe()

    async def _take_acks(self) -> None:
        """Returns when the caller closes its side."""
        while (request := await self._call.receive()) is not None:
            if not request.HasField("ack"):
                raise InvalidRequestError("After its start, a subscription takes only acks")
            ack = request.ack
            if ack.topic not in self._topics:
                raise InvalidRequestError(f"An ack is for topic {ack.topic!r}, which is not subscribed to")
            if awaited := self._unacknowledged.get((ack.topic, ack.partition)):
                awaited.difference_update(ack.offsets)
                self._may_have_room.set()

    async def _send_forever(self) -> None:
        while True:
            await self._has_unsent.wait()
            while self._unsent:
                if self._unsent[0] is _END:
                    return
                for data in self._unsent[0]:
                    await self._call.send(data)
                self._unsent.popleft()
            self._bounded.on_all_sent()
            self._has_unsent.clear()
            self._may_have_room.set()

    async def _poll_forever(self) -> None:
        consumer, commit_due_s = self._consumer, 0.0
        while True:
            if time.monotonic() >= commit_due_s:
                await self._commit_if_owned()
                commit_due_s = time.monotonic() + _COMMIT_INTERVAL_S
            room = await self._wait_for_room(commit_due_s)
            if self._is_paused != (not room):
                self._is_paused = not room
                await (consumer.resume() if room else consumer.pause())
            if not room:
                timeout_s = 0.0  # only to take part in a rebalance
            elif room == self._window and await self._due() == {}:
                timeout_s = _IDLE_POLL_S
            else:
                timeout_s = _COMMIT_INTERVAL_S
            self._deliver(await self._bounded.poll_some(timeout_s, max(room, 1)))

    async def _wait_for_room(self, until_s: float) -> int:
        """How many records may be delivered."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(until_s - time.monotonic()):
                while not self._room():
                    self._may_have_room.clear()
                    await self._may_have_room.wait()
        return self._room()

    def _room(self) -> int:
        if self._unsent or self._lacks_start():
            return 0
        return self._window - sum(map(len, self._unacknowledged.values()))

    def _lacks_start(self) -> bool:
        """With no commit, the next stream would start at a later end, past what this one left undone."""
        return self._starts_at_end and len(self._committed) < len(self._assigned)

    def _deliver(self, records: list[Record]) -> None:
        """The positions have passed these records, so nothing may commit or fail until they are noted."""
        runs = [(partition, list(run)) for partition, run in itertools.groupby(records, _PARTITION)]
        for partition, run in runs:
            self._unacknowledged[partition].update(map(_OFFSET, run))
        for partition, run in runs:
            self._send(
                messages_of(run, self._bounded.polled_bytes, functools.partial(_empty_delivery, *partition))
            )

    async def _due(self) -> dict[TopicPartition, int]:
        """A position is past all that was delivered, and past the transactions' markers after that."""
        safe = {
            partition: min(position, min(self._unacknowledged.get(partition) or [position]))
            for partition, position in (await self._consumer.positions()).items()
        }
        return {p: offset for p, offset in safe.items() if self._committed.get(p) != offset}

    async def _commit(self) -> None:
        if offsets := await self._due():
            await self._consumer.commit(dict(offsets.items()))
            self._committed |= offsets
            self._tell(commit={"offsets": [p._asdict() | {"offset": at} for p, at in offsets.items()]})

    async def _commit_if_owned(self) -> None:
        """If the partitions are no longer this member's, the next poll takes them away."""
        with contextlib.suppress(RebalanceError, TimedOutError, UnknownTopicError):
            await self._commit()

    async def _on_assign(self, partitions: list[TopicPartition]) -> None:
        self._assigned.update(partitions)
        if self._starts_at_end:  # so that what is published after the caller hears of them is not missed
            for partition in partitions:
                await self._consumer.position(partition)
            await self._commit_if_owned()
        if self._is_paused or self._lacks_start():
            self._is_paused = True
            await self._consumer.pause()
        self._tell_assignment()

    async def _on_revoke(self, partitions: list[TopicPartition]) -> None:
        if not self._is_leaving:
            await self._commit_if_owned()
        self._forget(partitions)

    def _forget(self, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._assigned.discard(partition)
            self._unacknowledged.pop(partition, None)
            self._committed.pop(partition, None)
        self._tell_assignment()

    def _tell_assignment(self) -> None:
        self._tell(assignment={"partitions": [partition._asdict() for partition in sorted(self._assigned)]})

    def _tell(self, **event: Any) -> None:
        self._send([_Response(**event).SerializeToString()])

    def _send(self, messages: Iterable[bytes]) -> None:
        if len(self._unsent) >= _MAX_UNSENT:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, "The stream has not been read for too long")
        self._unsent.append(messages)
        self._has_unsent.set()


def _empty_delivery(topic: str, partition: int) -> tuple[Any, Any]:
    response = _Response(delivery={"topic": topic, "partition": partition})
    return response, response.delivery.records
