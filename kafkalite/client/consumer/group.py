"""The caller's side of a subscription: giving up and taking on partitions, around the user's callbacks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from kafkalite.api.errors import FencedError, RebalanceError
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer.commits import Commits
from kafkalite.client.consumer.member import GroupMember, Round, log
from kafkalite.client.consumer.reading import Reading

Callback: TypeAlias = Callable[[list[TopicPartition]], Awaitable[object] | object]


@dataclass(frozen=True, slots=True)
class Callbacks:
    on_assign: Callback | None = None
    on_revoke: Callback | None = None
    on_lost: Callback | None = None


class PollingCaller(Protocol):
    """What a rebalance needs done in the way of the blocking or the asyncio consumer."""

    async def _tell(self, callback: Callback | None, partitions: list[TopicPartition]) -> None: ...

    async def _release(self, partitions: list[TopicPartition]) -> None: ...


class GroupSubscription:
    """Any step may be interrupted, and is then taken again by the next poll."""

    def __init__(
        self, member: GroupMember, reading: Reading, commits: Commits, *, is_cooperative: bool
    ) -> None:
        self.member = member
        self.callbacks = Callbacks()
        self._reading = reading
        self._commits = commits
        self._is_cooperative = is_cooperative

    async def advance(self, caller: PollingCaller) -> None:
        member = self.member
        if member.loss:
            await self._accept_loss(caller, member.loss)
        if member.round and member.round.granted is not None:
            await self._accept(caller, member.round.owned, member.round.granted)
        if member.must_join and not member.round:
            kept = member.interest.covers if self._is_cooperative else lambda _: False
            await self._revoke(caller, [p for p in self._reading.scans if not kept(p.topic)])
            self._reading.has_news = True
            member.round = Round(tuple(self._reading.scans))

    async def give_up(self, caller: PollingCaller) -> None:
        if self.member.loss:
            await self.abandon(caller, self.callbacks.on_lost or self.callbacks.on_revoke)
        else:
            await self._revoke(caller, list(self._reading.scans))

    async def abandon(self, caller: PollingCaller, callback: Callback | None) -> None:
        """Drops every partition before the callback runs, so that it cannot commit them."""
        if lost := sorted(self._reading.scans):
            self._drop(lost)
            await caller._tell(callback, lost)

    async def _accept_loss(self, caller: PollingCaller, cause: Exception) -> None:
        await self.give_up(caller)
        if isinstance(cause, FencedError):  # joining again would only fence the newcomer in turn
            raise cause
        self.member.round, self.member.must_join, self.member.loss = None, True, None
        if not isinstance(cause, RebalanceError):
            raise cause
        log.warning("This consumer lost its place in its group, and joins again: %s", cause)

    async def _accept(
        self, caller: PollingCaller, owned: tuple[TopicPartition, ...], granted: tuple[TopicPartition, ...]
    ) -> None:
        if moving := self._reading.scans.keys() - granted:
            self.member.must_join = True  # only then does the leader give them to another (KIP-429)
            await self._revoke(caller, list(moving))
        added = sorted(set(granted).difference(owned))
        for partition in added:
            if partition not in self._reading.scans:
                self._reading.add(partition)
        # Nothing is read until this has returned: it may seek to offsets that are kept elsewhere.
        await caller._tell(self.callbacks.on_assign, added)
        self.member.round = None

    async def _revoke(self, caller: PollingCaller, partitions: list[TopicPartition]) -> None:
        if not partitions:
            return
        try:
            await caller._tell(self.callbacks.on_revoke, sorted(partitions))
            await caller._release(partitions)
        except Exception:  # the group must not wait on a callback or a commit that keeps failing
            self._drop([partition for partition in partitions if partition in self._reading.scans])
            raise

    def _drop(self, partitions: list[TopicPartition]) -> None:
        self._commits.forget(partitions)
        self._reading.drop(partitions)
