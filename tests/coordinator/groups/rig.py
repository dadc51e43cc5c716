"""A group machine with a clock and a log that move only when a test says so."""

import itertools
from dataclasses import dataclass

from kafkalite.api import groups as model
from kafkalite.api.consumer_protocol import Subscription, encode_subscription
from kafkalite.api.control import PartitionState, Topic
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.rules.groups import Groups, Join
from kafkalite.coordinator.runtime.rules.effects import Answer, Now, Store
from kafkalite.metadata.rules.entity_configs import EntityConfigs

SESSION_MS = 10_000
REBALANCE_MS = 60_000
ORDERS = TopicPartition("orders", 0)
PAYMENTS = TopicPartition("payments", 0)
READS_ORDERS = encode_subscription(Subscription(("orders",)))


@dataclass(eq=False)
class Call:
    value: object = None  # until it is answered

    @property
    def code(self):
        return self.value.code if isinstance(self.value, KafkaliteError) else None

    @property
    def codes(self):
        return [each.error and each.error.code for each in self.value.partitions]


def join_request(member_id=None, *, protocols=("range",), metadata=READS_ORDERS, **changes):
    usual = {
        "group_id": "g",
        "instance_id": None,
        "client_id": "client",
        "session_timeout_ms": SESSION_MS,
        "rebalance_timeout_ms": REBALANCE_MS,
        "protocol_type": "consumer",
        "can_take_member_id": False,
    }
    offered = tuple(model.GroupProtocol(name, metadata) for name in protocols)
    return model.JoinGroupRequest(member_id=member_id, protocols=offered, **usual | changes)


def claim(joined, instance_id=None):
    return model.Membership(joined.member_id, joined.generation, instance_id)


class Rig:
    def __init__(self, **config):
        self.config = BrokerConfig(**config)
        self.topics, self.names_by_uuid, self.topics_version, self.entities = {}, {}, 0, EntityConfigs()
        self.log = []
        self.now_ms = 0
        self.replicates = True
        self._ids = itertools.count()
        for name in ("orders", "payments"):
            self.create_topic(name)
        self.fail_over()

    def create_topic(self, name, partitions=1, id=None):
        """With its present id, the topic grows."""
        states = tuple(
            PartitionState(index=index, replicas=(0,), leader=0, leader_epoch=0, isr={0: 1})
            for index in range(partitions)
        )
        self.topics[name] = Topic(name, id or f"id-{next(self._ids)}", {}, states)
        self.names_by_uuid = {topic_uuid(topic.id): topic.name for topic in self.topics.values()}
        self.topics_version += 1

    def fail_over(self):
        """A new machine loads what was committed."""
        self.machine, self.timers, self.in_flight = Groups(self.config, self), {}, []
        for record in self.log:
            self.machine.load(*record)
        self.tell(Groups.on_loaded)

    def tell(self, event, *arguments):
        for effect in event(self.machine, *arguments, Now(self.now_ms, self.now_ms)):
            if isinstance(effect, Answer):
                assert effect.caller.value is None, "answered twice"
                effect.caller.value = effect.value
            elif isinstance(effect, Store):
                self.in_flight.append(effect)
            elif effect.at_ms is None:
                self.timers.pop(effect.key, None)
            else:
                self.timers[effect.key] = effect.at_ms
        if self.replicates:
            self.replicate()

    def replicate(self):
        while self.in_flight:
            store = self.in_flight.pop(0)
            for record in store.records:
                self.log.append(record.encode())
                self.machine.replay(record)
            if store.completion:
                self.tell(Groups.on_written, store.completion, None)

    def time_out_writes(self, error):
        stores, self.in_flight = self.in_flight, [Store(each.records, None) for each in self.in_flight]
        for store in stores:
            if store.completion:
                self.tell(Groups.on_written, store.completion, error)

    def wait(self, ms):
        end_ms = self.now_ms + ms
        while self.timers and self.timers[key := min(self.timers, key=self.timers.get)] <= end_ms:
            self.now_ms = self.timers.pop(key)
            self.tell(Groups.on_wake, key)
        self.now_ms = end_ms

    def ask(self, request):
        self.tell(Groups.on_request, request, call := Call())
        return call

    def join(self, member_id=None, **changes):
        return self.ask(Join(join_request(member_id, **changes), str(next(self._ids))))

    def sync(self, member, assignments=None, **changes):
        return self.ask(model.SyncGroupRequest("g", member, assignments or {}, **changes))

    def heartbeat(self, member, max_wait_ms=0):
        return self.ask(model.HeartbeatRequest("g", member, max_wait_ms))

    def leave(self, member_id, instance_id=None):
        return self.ask(model.LeaveGroupRequest("g", member_id, instance_id))

    def commit(self, member, offsets, group_id="g"):
        commits = tuple(model.CommittedOffset(*each) for each in offsets.items())
        return self.ask(model.CommitOffsetsRequest(group_id, member, commits))

    def offsets(self, group_id="g"):
        fetched = self.ask(model.FetchOffsetsRequest(group_id, all_partitions=True)).value
        return {each.partition: each.offset for each in fetched.offsets}

    def describe(self):
        return self.ask(model.DescribeGroupRequest("g")).value

    def member_ids(self):
        return [each.member_id for each in self.describe().members]

    def stable(self, *instance_ids, **changes):
        """A group with a member for each instance id or None, leader first. Each is assigned its own id."""
        first = self.join(instance_id=instance_ids[0], **changes).value
        calls = [self.join(instance_id=each, **changes) for each in instance_ids[1:]]
        calls.insert(0, self.join(first.member_id, instance_id=instance_ids[0], **changes))
        members = [claim(call.value, each) for call, each in zip(calls, instance_ids, strict=True)]
        for member in members:
            self.sync(member, {each.member_id: each.member_id.encode() for each in members})
        assert self.describe().state == "Stable"
        return members
