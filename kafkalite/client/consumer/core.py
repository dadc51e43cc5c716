"""What a consumer's public methods stand on: its parts, the one-caller rule, the poll loop and closing."""

import contextvars
import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sized
from typing import Any, ClassVar, Concatenate, TypeVar

from kafkalite.api.errors import InvalidRequestError, RebalanceError
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer.arguments import Partition, as_count, as_partition
from kafkalite.client.consumer.commits import Commits
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.decoding import Step
from kafkalite.client.consumer.fetcher import Fetcher
from kafkalite.client.consumer.group import Callback, GroupSubscription
from kafkalite.client.consumer.inbox import CompletedFetch, Inbox
from kafkalite.client.consumer.member import GroupMember
from kafkalite.client.consumer.offsets import Offsets
from kafkalite.client.consumer.progress import PollProgress
from kafkalite.client.consumer.reading import Reading
from kafkalite.client.consumer.wakeup import Wakeup
from kafkalite.client.consumer.watch import Watch
from kafkalite.client.operation import Client, P, R, operation
from kafkalite.client.router import Router
from kafkalite.wire.grpc.security import Security

S = TypeVar("S", bound=Sized)

_MAX_SLEEP_S = 3600.0
_NO_PROGRESS = PollProgress([])

# A context, and not a thread or task id, so that a callback may hand its call to asyncio.wait_for.
_callback_pass: contextvars.ContextVar[object] = contextvars.ContextVar("callback_pass", default=False)


def exclusive(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> operation[P, R]:
    """An operation for one caller at a time. It calls nothing after `method`, so no signal lands there."""

    @functools.wraps(method)
    async def guarded(core: "Core", /, *args: P.args, **kwargs: P.kwargs) -> R:
        if core._is_in_use:
            core._check_is_callback()
            return await method(core, *args, **kwargs)
        core._is_in_use = True
        try:
            core._reading.settle()
            return await method(core, *args, **kwargs)
        finally:
            core._is_in_use = False

    return operation(guarded)


class Core(Client):
    """Owns a consumer's parts, runs its poll loop, and lets in one caller at a time."""

    _reads_kafka = True
    _wakeup_type: ClassVar[type[Wakeup]]

    def __init__(
        self, servers: str | list[str], *, security: Security | None = None, **settings: Any
    ) -> None:
        config = self._config = ConsumerConfig.of(settings)
        super().__init__(
            servers,
            request_timeout_ms=config.request_timeout_ms,
            security=security,
            client_id=config.client_id,
        )
        inbox = self._inbox = Inbox(self._wakeup_type(), config.buffer_bytes, config.retry_timeout_s)
        self._watch = Watch(self._router, inbox, config.metadata_max_age_ms / 1000)
        self._fetcher = Fetcher(self._router, inbox, self._watch, config)
        self._offsets = Offsets(self._router, config, inbox)
        self._reading = Reading(inbox, config)
        self._commits = Commits(self._router, inbox, self._offsets, config)
        self._group: GroupSubscription | None = None
        self._is_in_use = False
        self._callback_pass: object = None
        self._progress = _NO_PROGRESS  # with the last poll's records
        self._trusts_last_record = False  # a `with` block is ending, which tells of any exception itself
        self._earlier_exception = sys.exception()  # it may be made and closed inside an `except` block
        # One that is dropped unclosed must not fetch and heartbeat for ever.
        self._finalizer = weakref.finalize(self, self._loop.call_soon_threadsafe, _halt, self._router, inbox)
        self._finalizer.atexit = False

    @property
    def _member(self) -> GroupMember | None:
        return self._group.member if self._group else None

    def _check_is_callback(self) -> None:
        if self._callback_pass is not _callback_pass.get():
            raise InvalidRequestError(
                "This consumer is in use by another thread or task. Give each its own, or take turns"
            )

    def _refuse_in_callback(self, what: str) -> None:
        if self._callback_pass is not None:
            raise InvalidRequestError(f"A rebalance callback cannot {what}")

    async def _tell(self, callback: Callback | None, partitions: list[TopicPartition]) -> None:
        if callback is not None:
            token = _callback_pass.set(callback_pass := object())
            try:
                self._callback_pass = callback_pass
                await self._call_back(callback, partitions)
            finally:
                self._callback_pass = None
                _callback_pass.reset(token)

    async def _release(self, partitions: list[TopicPartition]) -> None:
        """Gives partitions up in good order: with auto-commit, what was returned is committed first."""
        self._commits.cancel()
        if partitions and (offsets := self._commits.unstored()):
            await self._run(self._commits.store_if_owned(offsets, self._member))
        self._commits.forget(partitions)
        self._reading.drop(partitions)

    def _to_commit(self, offsets: Mapping[Partition, int] | None) -> dict[TopicPartition, int]:
        group_id = self._offsets.group_id
        if offsets is None:
            return self._commits.positions()
        wanted = {as_partition(p): as_count(offset, "An offset") for p, offset in offsets.items()}
        if self._group and (others := wanted.keys() - self._reading.scans.keys()):
            raise RebalanceError(f"Cannot commit {min(others)}: it is not this member's in {group_id!r}")
        return wanted

    async def _poll(
        self, timeout_s: float, take: Callable[[Iterator[CompletedFetch]], tuple[S, list[Step]]]
    ) -> tuple[S, list[Step]]:
        self._refuse_in_callback("poll")
        if not self._group and not self._reading.scans:
            raise InvalidRequestError("This consumer has nothing to poll: call subscribe or assign first")
        member, reading = self._member, self._reading
        self._progress.release()
        self._progress, reading.last_poll_from = _NO_PROGRESS, {}
        deadline_s = time.monotonic() + timeout_s
        await self._inbox.wakeup.clear()
        try:
            if member:
                member.idle_since_s = None
            while True:
                await self._catch_up()
                if completed := next(reading.readable(), None):
                    if completed.error and completed.offset >= completed.next_offset:
                        reading.recover(completed.scan, completed.error, is_subscribed=member is not None)
                        continue
                    found, steps = take(reading.readable())
                    if len(found):
                        reading.first_returned_s = min(reading.first_returned_s, time.monotonic())
                        return found, steps
                    reading.returned = steps  # only markers, aborted records or a gap in the offsets
                    reading.settle(is_gap=True)
                elif not (self._inbox.is_holding_up and self._inbox.is_full and reading.evict_paused()):
                    now_s = time.monotonic()
                    if now_s >= deadline_s or (not member and reading.is_finished):
                        return take(iter(()))
                    await self._sleep(min(deadline_s, self._commits.due_s) - now_s)
        finally:
            reading.is_rewound = False
            if member:
                member.idle_since_s = time.monotonic()

    async def _catch_up(self) -> None:
        """Everything that a poll does before it looks for records."""
        if self._group:
            await self._group.advance(self)
        if time.monotonic() >= self._commits.due_s:
            self._commits.on_due(self._member)
        self._reading.sweep()
        self._pass_on_news()
        self._inbox.raise_trouble()

    def _pass_on_news(self) -> None:
        if self._reading.has_news:
            self._loop.call_soon_threadsafe(
                _act_on_news, self._inbox, self._watch, self._fetcher, self._member
            )
            self._reading.has_news = False
        if self._inbox.is_holding_up and not self._inbox.is_full:
            self._loop.call_soon_threadsafe(self._fetcher.make_room)

    async def _sleep(self, timeout_s: float) -> None:
        await self._inbox.wakeup.wait(min(max(timeout_s, 0), _MAX_SLEEP_S))

    async def _position(self, partition: TopicPartition) -> int:
        while (position := (scan := self._reading.scan(partition)).position) is None:
            if scan.error:
                self._reading.recover(scan, scan.error, is_subscribed=False)
            self._pass_on_news()
            self._inbox.raise_trouble()
            await self._sleep(_MAX_SLEEP_S)
        return position

    async def _leave(self, group: GroupSubscription, *, for_good: bool, failed: bool = False) -> None:
        try:
            await (group.abandon(self, group.callbacks.on_lost) if failed else group.give_up(self))
        finally:
            await group.abandon(self, None)
            self._group, self._reading.has_news = None, True
            self._pass_on_news()
            await self._run(group.member.leave(for_good=for_good))

    def _is_failing(self) -> bool:
        """Whether an exception is on its way past the caller, or has ended the program."""
        error = sys.exception() or (getattr(sys, "last_value", None) if _is_exit_handler() else None)
        return error is not None and error is not self._earlier_exception

    async def _give_up_all(self, *, for_good: bool, failed: bool) -> None:
        self._reading.settle()
        self._commits.cancel()
        unprocessed = self._progress.unprocessed(trusts_last=self._trusts_last_record)
        if _is_exit_handler() and not self._progress.is_finished:  # `sys.exit` leaves no trace to go by
            unprocessed = unprocessed or self._reading.last_poll_from
        if unprocessed:
            self._reading.rewind({**self._commits.positions(), **unprocessed})
        if self._group:
            await self._leave(self._group, for_good=for_good, failed=failed)
        elif failed:
            self._commits.forget(self._reading.scans)
            self._reading.drop(self._reading.scans)
        else:
            await self._release(list(self._reading.scans))

    async def _close_once(self, *, failed: bool) -> None:
        if self._is_in_use:
            self._check_is_callback()
            self._refuse_in_callback("close its consumer")
        self._is_in_use = True
        try:
            await super()._close_once(failed=failed)
        finally:
            self._is_in_use = False

    async def _close(self, *, failed: bool) -> None:
        try:
            await self._give_up_all(for_good=False, failed=failed)
        finally:
            self._finalizer.detach()
            self._loop.call_soon_threadsafe(self._inbox.stop)
            await super()._close(failed=failed)
            self._inbox.completed_fetches.clear()
            self._progress.release()
            self._progress = _NO_PROGRESS


def _is_exit_handler() -> bool:
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _act_on_news(inbox: Inbox, watch: Watch, fetcher: Fetcher, member: GroupMember | None) -> None:
    """On the I/O thread."""
    if not watch.listeners:
        inbox.start(watch.run())
    watch.listeners = [fetcher.plan, member.react] if member else [fetcher.plan]
    for listener in watch.listeners:
        listener()


def _halt(router: Router, inbox: Inbox) -> None:
    inbox.stop()
    inbox.start(router.close())
