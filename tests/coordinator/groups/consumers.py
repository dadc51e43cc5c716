"""Members of either protocol for a rig's group "g". Each does as it is told, one request at a time."""

from kafkalite.api import groups as model
from kafkalite.api.assignors import BUILT_IN, share_out
from kafkalite.api.consumer_groups import ConsumerHeartbeatRequest, DescribeConsumerGroupRequest
from kafkalite.api.consumer_protocol import (
    Assignment,
    Subscription,
    decode_assignment,
    decode_subscription,
    encode_assignment,
    encode_subscription,
)
from kafkalite.api.errors import ErrorCode
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Identity
from kafkalite.coordinator.groups.rules.consumer.membership import Beat
from tests.coordinator.groups.rig import REBALANCE_MS, Rig, claim

SESSION_MS = 45_000


def consumer_rig(**config):
    """Its topic "orders" has four partitions, and it assigns without delay."""
    rig = Rig(**{"group_consumer_assignment_interval_ms": 0} | config)
    rig.create_topic("orders", 4)
    return rig


def described(rig):
    return rig.ask(DescribeConsumerGroupRequest("g")).value


def settle(*members):
    for member in members * 6:
        member.step()
    return [sorted(each.partition for each in member.reads) for member in members]


class Consumer:
    def __init__(self, rig, id, may_describe=None, **profile):
        self.rig, self.id, self.may_describe = rig, id, may_describe
        self.profile = {"topics": ("orders",), "rebalance_timeout_ms": REBALANCE_MS} | profile
        self.epoch, self.owned = 0, ()

    @property
    def reads(self):
        names = self.rig.names_by_uuid
        return {TopicPartition(names[id], index) for id, index in self.owned if id in names}

    def send(self, **changes):
        """It takes no notice of the answer."""
        usual = {"group_id": "g", "member_id": self.id, "member_epoch": self.epoch, "owned": self.owned}
        request = ConsumerHeartbeatRequest(**usual | self.profile | changes)
        return self.rig.ask(Beat(request, self.id, Identity(host="host"), self.may_describe))

    def step(self, **changes):
        call = self.send(**changes)
        if call.code in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH):
            self.epoch, self.owned = 0, ()
        elif call.value and not call.code:
            self.epoch = max(0, call.value.member_epoch)
            self.owned = call.value.assignment if self.epoch else ()
        return call

    def leave(self):
        return self.step(member_epoch=-2 if self.profile.get("instance_id") else -1)

    def reconnect(self):
        """Each of its heartbeats says everything anyway."""

    def commit(self, partition, epoch=None):
        member = model.Membership(self.id, self.epoch if epoch is None else epoch)
        offsets = (model.CommittedOffset(TopicPartition("orders", partition), 7),)
        return self.rig.ask(model.CommitOffsetsRequest("g", member, offsets, knows_member_epochs=True))


class Classic:
    """A cooperative member, which reads on through a rebalance."""

    def __init__(self, rig, instance_id=None):
        self.rig, self.instance_id = rig, instance_id
        self.member, self.reads, self.losses = None, set(), 0
        self._must_join, self._join, self._sync = True, None, None

    def step(self):
        if self._sync:
            self._take_sync()
        elif self._join:
            self._take_join()
        elif self._must_join:
            wish = Subscription(
                ("orders",), None, tuple(sorted(self.reads)), self.member and self.member.generation
            )
            self._join = self.rig.join(
                self.member and self.member.member_id,
                instance_id=self.instance_id,
                protocols=("cooperative-sticky",),
                metadata=encode_subscription(wish),
                session_timeout_ms=SESSION_MS,
            )
            self._take_join()
        else:
            self._succeeded(self.rig.heartbeat(self.member))

    def leave(self):
        if self.member:
            self.rig.leave(self.member.member_id, self.instance_id)
        self.__init__(self.rig, self.instance_id)

    def reconnect(self):
        self._must_join |= bool(self._join or self._sync)
        self._join = self._sync = None

    def _take_join(self):
        if (call := self._join).value:
            self._join = None
            if self._succeeded(call):
                self.member, self._must_join = claim(call.value, self.instance_id), False
                wishes = {each.member_id: decode_subscription(each.metadata) for each in call.value.members}
                counts = {"orders": len(self.rig.topics["orders"].partitions)}
                shares = share_out(BUILT_IN["cooperative-sticky"], wishes, counts)
                plan = {id: encode_assignment(Assignment(tuple(share))) for id, share in shares.items()}
                self._sync = self.rig.sync(self.member, plan)
                self._take_sync()

    def _take_sync(self):
        if (call := self._sync).value:
            self._sync = None
            if self._succeeded(call):
                before, self.reads = self.reads, set(decode_assignment(call.value.assignment).partitions)
                self._must_join = bool(before - self.reads)

    def _succeeded(self, call):
        self._must_join |= bool(call.code)
        if call.code in (
            ErrorCode.UNKNOWN_MEMBER_ID,
            ErrorCode.ILLEGAL_GENERATION,
            ErrorCode.FENCED_INSTANCE_ID,
        ):
            self.reads, self.losses = set(), self.losses + 1
            if call.code != ErrorCode.ILLEGAL_GENERATION:
                self.member = None
        return not call.code
