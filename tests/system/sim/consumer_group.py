"""Members of the consumer protocol (KIP-848), which come and go, and hand one partition back and forth."""

import asyncio
import itertools
from dataclasses import dataclass

from kafkalite.api import groups
from kafkalite.api.consumer_groups import JOINING, LEAVING, ConsumerHeartbeatRequest, TopicIdPartition
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import topic_uuid
from tests.system.sim.clients import GROUPS, Client
from tests.system.sim.loop import require

_GROUP = "consumers"
_SHARED = TopicIdPartition(topic_uuid("id"), 0)
_SENT_AWAY = ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH
_STEPS_TO_SETTLE = 200


@dataclass
class _Member:
    id: str
    subscription: dict
    epoch: int = JOINING
    owned: tuple = ()


class ConsumerGroup(Client):
    """The range assignor gives the partition to "a" whenever that is a member, and otherwise to "b".

    A deposed coordinator may keep a member believing that it owns the partition. So what is promised is that
    no two are given it in one epoch, and that a former owner's commits are refused.
    """

    def __init__(self, world):
        super().__init__(world)
        self._members = _Member("a", {"topics": ("topic",)}), _Member("b", {"pattern": "top.*|scratch"})
        self._owners = {}  # by partition and epoch
        self._latest = (0, None)  # the highest epoch in which the shared partition was given, and to whom
        self._commits = itertools.count()
        self._possible = set()  # the last acknowledged offset, and those sent since

    async def work(self):
        # An empty group with no offsets is forgotten, and its epochs would begin again.
        while not self._possible:
            await self._commit(None)
        await asyncio.gather(*map(self._take_part, self._members))

    async def check(self):
        for _ in range(_STEPS_TO_SETTLE):
            a, b = self._members
            await asyncio.gather(self._heartbeat(a), self._heartbeat(b))
            if _SHARED in a.owned and _SHARED not in b.owned and a.epoch == b.epoch:
                break
            await asyncio.sleep(0.05)
        else:
            require(False, "The consumer group does not settle: %s", self._members)
        request = groups.FetchOffsetsRequest(_GROUP, all_partitions=True)
        [found] = (await self.insist(GROUPS, lambda: request)).offsets
        require(found.offset in self._possible, "Committed one of %s, but found %s", self._possible, found)

    async def _take_part(self, member):
        for _ in range(self.random.randint(1, 4)):
            await asyncio.sleep(0.1 * self.random.random())
            await self._heartbeat(member, is_leaving=member.epoch != JOINING and self.random.random() < 0.15)

    async def _heartbeat(self, member, *, is_leaving=False):
        """Like a real member, it commits a partition that is taken from it before it lets go."""
        if is_leaving:
            member.owned = ()
        request = ConsumerHeartbeatRequest(
            group_id=_GROUP,
            member_id=member.id,
            member_epoch=LEAVING if is_leaving else member.epoch,
            rebalance_timeout_ms=1500,
            assignor="range",
            owned=member.owned,
            **member.subscription,
        )
        answer = await self.insist(GROUPS, lambda: request, may_be_late=False)
        if isinstance(answer, KafkaliteError) or is_leaving:
            require(
                not isinstance(answer, KafkaliteError) or answer.code in _SENT_AWAY,
                "A heartbeat got %r",
                answer,
            )
            member.epoch, member.owned = JOINING, ()
            return
        member.epoch = answer.member_epoch
        for partition in answer.assignment:
            owner = self._owners.setdefault((partition, member.epoch), member.id)
            require(owner == member.id, "a and b were both given %s in epoch %d", partition, member.epoch)
        if _SHARED in answer.assignment and member.epoch > self._latest[0]:
            self.world.totals["partitions handed over"] += self._latest[1] != member.id
            self._latest = member.epoch, member.id
        if _SHARED in member.owned:
            await asyncio.sleep(0.1 * self.random.random())
            await self._commit(member)
        member.owned = answer.assignment

    async def _commit(self, member):
        offset, (_, owner) = next(self._commits), self._latest
        request = groups.CommitOffsetsRequest(
            _GROUP,
            member and groups.Membership(member.id, member.epoch),
            (groups.CommittedOffset(self.world.partitions[0], offset),),
            knows_member_epochs=True,
        )
        if member:
            self._possible.add(offset)  # an attempt may be stored, and the next one refused
        if not isinstance(await self.insist(GROUPS, lambda: request, may_be_late=False), KafkaliteError):
            require(
                not member or member.id == owner,
                "%s committed %d after it was given to %s",
                member,
                offset,
                owner,
            )
            self._possible = {offset, *(each for each in self._possible if each > offset)}
