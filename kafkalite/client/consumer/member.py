"""A consumer's membership of its group, on the I/O thread: joining, leading, heartbeats and leaving."""

import asyncio
import logging
import re
import time
from dataclasses import dataclass

from kafkalite.api.assignors import share_out
from kafkalite.api.consumer_protocol import (
    PROTOCOL_TYPE,
    Assignment,
    Subscription,
    decode_assignment,
    decode_subscription,
    encode_assignment,
    encode_subscription,
)
from kafkalite.api.errors import (
    AuthorizationError,
    ErrorCode,
    KafkaliteError,
    RebalanceError,
    TimedOutError,
    UnavailableError,
)
from kafkalite.api.groups import (
    GroupProtocol,
    HeartbeatRequest,
    Joined,
    JoinGroupRequest,
    LeaveGroupRequest,
    Membership,
    SyncGroupRequest,
)
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.api.request import Request
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import Inbox, Outage
from kafkalite.client.consumer.watch import Watch
from kafkalite.client.router import R, Router
from kafkalite.wire.grpc.retry import retry

_LEAVE_TIMEOUT_S = 2.0  # after that the session timeout does the job

log = logging.getLogger("kafkalite.consumer")


@dataclass(frozen=True, slots=True)
class Interest:
    """The topics that a consumer subscribed to."""

    topics: frozenset[str] = frozenset()
    pattern: re.Pattern[str] | None = None

    def covers(self, topic: str) -> bool:
        if self.pattern is None:
            return topic in self.topics
        return topic not in INTERNAL_TOPICS and self.pattern.fullmatch(topic) is not None


@dataclass(eq=False, slots=True)
class Round:
    """One rebalance, which the caller starts and finishes and the I/O thread carries out."""

    owned: tuple[TopicPartition, ...]
    is_started: bool = False
    granted: tuple[TopicPartition, ...] | None = None


class GroupMember:
    """A consumer's membership of its group: it joins, assigns if it leads, sends heartbeats and leaves."""

    def __init__(self, router: Router, inbox: Inbox, watch: Watch, config: ConsumerConfig) -> None:
        assert config.group_id
        self.interest = Interest()
        self.round: Round | None = None
        self.must_join = True
        self.loss: Exception | None = None  # why its partitions are gone; the caller clears it
        self.idle_since_s: float | None = None  # None during a poll
        self.membership: Membership | None = None
        self._router = router
        self._inbox = inbox
        self._watch = watch
        self._config = config
        self._group_id = config.group_id
        self._id: str | None = None
        self._task: asyncio.Task[None] | None = None
        self._topics: frozenset[str] = frozenset()  # as last told to the group
        self._led: dict[str, int] = {}  # the partition counts that it shared out, if it leads
        self._last_granted: tuple[TopicPartition, ...] = ()
        self._last_generation: int | None = None

    @property
    def is_joining(self) -> bool:
        return (round_ := self.round) is not None and round_.granted is None and self.loss is None

    def react(self) -> None:
        """Starts the round that the caller asked for, or asks for one if the topics have changed."""
        round_ = self.round
        if self.loss is None and round_ and not round_.is_started:
            round_.is_started = True
            self._stop()
            self._task = self._inbox.start(self._take_part(round_))
        elif self.membership and not self.is_joining and self._have_topics_changed():
            self._ask_to_join()

    def on_refusal(self, error: RebalanceError) -> None:
        if error.code == ErrorCode.REBALANCE_IN_PROGRESS:
            self._ask_to_join()
        else:
            self._stop()
            self._lose(error)

    async def leave(self, *, for_good: bool) -> None:
        """A static member keeps its place unless it goes for good (KIP-345)."""
        self._stop()
        self._watch.group_topics = frozenset()
        await self._resign(for_good=for_good)

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()

    def _ask_to_join(self) -> None:
        self.must_join = True
        self._inbox.wakeup.ring()

    def _lose(self, cause: Exception) -> None:
        if isinstance(cause, RebalanceError) and cause.code == ErrorCode.UNKNOWN_MEMBER_ID:
            self._id = None
        self.membership, self._last_granted, self._last_generation = None, (), None
        self.loss = cause
        self._inbox.wakeup.ring()

    async def _take_part(self, round_: Round) -> None:
        try:
            round_.granted = await self._join(round_.owned)
            self._inbox.wakeup.ring()
            await self._stay()
        except RebalanceError as error:
            self._lose(error)
        except Exception as error:
            await self._resign(for_good=False)  # or the others would wait for a leader whose assignor failed
            self._lose(error)

    async def _join(self, owned: tuple[TopicPartition, ...]) -> tuple[TopicPartition, ...]:
        outage = Outage()

        async def attempt() -> tuple[TopicPartition, ...]:
            while True:
                try:
                    return await self._join_once(owned, outage)
                except UnavailableError as error:
                    self._inbox.note_failure(outage, f"group {self._group_id!r} could not be joined: {error}")
                    raise
                except RebalanceError as error:
                    if error.code != ErrorCode.REBALANCE_IN_PROGRESS:
                        raise

        try:
            return await retry(attempt, None, "joining")
        finally:
            outage.end()

    async def _join_once(
        self, owned: tuple[TopicPartition, ...], outage: Outage
    ) -> tuple[TopicPartition, ...]:
        self.must_join = False
        self._led = {}
        if self.interest.pattern:
            await self._router.refresh(None)
        elif not self.interest.topics <= self._router.topics.keys():
            for topic in (await self._router.refresh(self.interest.topics)).topics:
                if isinstance(topic.error, AuthorizationError):  # or it would wait as for one to be created
                    raise topic.error
        self._topics = self._wanted_topics()
        self._watch_topics()
        held_s = self._config.max_poll_interval_ms / 1000
        while True:
            joined = await self._ask(self._join_request(owned), held_s)
            self._id = joined.member_id
            if joined.generation is not None:
                break
        outage.end()
        self.membership = Membership(joined.member_id, joined.generation, self._config.group_instance_id)
        shares = await self._lead(joined) if joined.leader_id == joined.member_id else {}
        request = SyncGroupRequest(self._group_id, self.membership, shares, PROTOCOL_TYPE, joined.protocol)
        granted = decode_assignment((await self._ask(request, held_s)).assignment).partitions
        self._last_granted, self._last_generation = granted, joined.generation
        return granted

    def _join_request(self, owned: tuple[TopicPartition, ...]) -> JoinGroupRequest:
        config, topics, generation = self._config, tuple(sorted(self._topics)), self._last_generation
        protocols = []
        for assignor in config.assignors:
            wish = Subscription(topics, assignor.user_data(self._last_granted, generation), owned, generation)
            protocols.append(GroupProtocol(assignor.name, encode_subscription(wish)))
        return JoinGroupRequest(
            group_id=self._group_id,
            member_id=self._id,
            instance_id=config.group_instance_id,
            client_id=config.client_id,
            session_timeout_ms=config.session_timeout_ms,
            rebalance_timeout_ms=config.max_poll_interval_ms,
            protocol_type=PROTOCOL_TYPE,
            protocols=tuple(protocols),
        )

    async def _lead(self, joined: Joined) -> dict[str, bytes]:
        ranked = sorted(joined.members, key=lambda m: (m.instance_id is None, m.instance_id or m.member_id))
        members = {member.member_id: decode_subscription(member.metadata) for member in ranked}
        topics = frozenset(topic for wish in members.values() for topic in wish.topics)
        await self._router.refresh(topics)
        self._led = self._counts(topics)
        self._watch_topics()
        if missing := sorted(topic for topic, count in self._led.items() if not count):
            log.warning("Group %r is waiting for topics that do not exist: %s", self._group_id, missing)
        if joined.skip_assignment:
            return {}
        assignor = next(assignor for assignor in self._config.assignors if assignor.name == joined.protocol)
        counts = {topic: count for topic, count in self._led.items() if count}
        # Off this thread, because a user's assignor may be slow, or call a client of its own.
        shares = await asyncio.to_thread(share_out, assignor, members, counts)
        return {member: encode_assignment(Assignment(tuple(share))) for member, share in shares.items()}

    async def _stay(self) -> None:
        """Heartbeats until the membership is lost, which it raises."""
        config = self._config
        while True:
            idle_s = 0 if (since_s := self.idle_since_s) is None else time.monotonic() - since_s
            left_ms = config.max_poll_interval_ms - int(idle_s * 1000)
            if left_ms <= 0:
                await self._resign(for_good=False)
                raise RebalanceError(
                    f"no poll came within max_poll_interval_ms ({config.max_poll_interval_ms})",
                    ErrorCode.UNKNOWN_MEMBER_ID,
                )
            await self._heartbeat(min(config.heartbeat_interval_ms, left_ms))

    async def _heartbeat(self, hold_ms: int) -> None:
        assert self.membership
        request = HeartbeatRequest(self._group_id, self.membership, hold_ms)
        limit_s = (self._config.session_timeout_ms + hold_ms) / 1000
        try:
            await retry(lambda: self._ask(request, hold_ms / 1000), limit_s, "reaching the coordinator")
        except TimedOutError as error:  # by now the group may have given its partitions to others
            raise RebalanceError(str(error), ErrorCode.ILLEGAL_GENERATION) from None
        except RebalanceError as error:
            if error.code != ErrorCode.REBALANCE_IN_PROGRESS:
                raise
            self._ask_to_join()
            await asyncio.sleep(hold_ms / 1000)

    async def _resign(self, *, for_good: bool) -> None:
        member_id, self._id, self.membership = self._id, None, None
        if member_id is not None and (for_good or self._config.group_instance_id is None):
            request = LeaveGroupRequest(self._group_id, member_id, self._config.group_instance_id)
            try:
                await retry(lambda: self._ask(request, 0), _LEAVE_TIMEOUT_S, "leaving")
            except KafkaliteError as error:
                log.info("Could not leave group %r, so its session will expire: %s", self._group_id, error)

    async def _ask(self, request: Request[R], held_s: float) -> R:
        return await self._router.ask_coordinator(self._group_id, request, held_s=held_s)

    def _wanted_topics(self) -> frozenset[str]:
        interest = self.interest
        return (
            frozenset(filter(interest.covers, self._router.topics)) if interest.pattern else interest.topics
        )

    def _have_topics_changed(self) -> bool:
        return self._topics != self._wanted_topics() or self._led != self._counts(frozenset(self._led))

    def _watch_topics(self) -> None:
        self._watch.group_topics = None if self.interest.pattern else self._topics.union(self._led)

    def _counts(self, topics: frozenset[str]) -> dict[str, int]:
        known = self._router.topics
        return {topic: len(known[topic].partitions) if topic in known else 0 for topic in topics}
