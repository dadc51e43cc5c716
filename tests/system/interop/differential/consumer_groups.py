"""Groups on the consumer protocol, alone and with classic members."""

from kafkalite.api.consumer_protocol import Assignment, Subscription, encode_assignment, encode_subscription
from kafkalite.api.ids import TopicPartition
from tests.listeners.kafka.client import DELETE, GROUP, SET, committing, joining, plain
from tests.listeners.kafka.transacting import Holder
from tests.support.waiting import eventually
from tests.system.interop.differential.configs import altering, describing
from tests.system.interop.differential.groups import committed, note_fetch, stable
from tests.system.interop.differential.registry import script


class Consumer:
    """A member that does as it is told. With the range assignor and known ids, both sides assign alike."""

    def __init__(self, s, group, id, **identity):
        self.s, self.epoch, self.owned = s, 0, []
        self.identity = {"group_id": group, "member_id": id} | identity

    @property
    def committer(self):
        return {"member_id": self.identity["member_id"], "generation_id_or_member_epoch": self.epoch}

    def join(self, label, topic, **fields):
        usual = {
            "member_epoch": 0,
            "rack_id": self.identity["member_id"] or None,
            "rebalance_timeout_ms": 30_000,
            "subscribed_topic_names": [topic],
            "server_assignor": "range",
            "topic_partitions": [],
        }
        return self.beat(label, **usual | fields)

    def beat(self, label=None, **fields):
        """With no label, the answer is not compared."""
        fields = self.identity | {"member_epoch": self.epoch, "topic_partitions": self.owned} | fields
        answer = self.s.note(label, **fields) if label else self.s.ask("ConsumerGroupHeartbeat", **fields)
        if not answer.error_code:
            self.epoch = answer.member_epoch
            self.owned = plain(answer.assignment.topic_partitions) if answer.assignment else self.owned
        return answer


def consumer_group(s, topic, **identity):
    member = Consumer(s, group := s.name(), "a", **identity)
    assert not member.join(None, topic).error_code
    return group, member


def note_group(s, label, group):
    s.note(label, "ConsumerGroupDescribe", group_ids=[group])


@script("ConsumerGroupHeartbeat")
def rebalance(s):
    topic, group = s.topic(partitions=4), s.name()
    a, b = Consumer(s, group, "a"), Consumer(s, group, "b")
    a.join("first", topic)
    a.beat("nothing new")
    b.join("second, waiting", topic)
    note_group(s, "reconciling", group)
    a.beat("told to revoke")
    a.beat("not saying", topic_partitions=None)
    b.beat("still waiting")
    before = a.epoch
    a.beat("revoked")
    a.beat("lost answer", member_epoch=before)
    b.beat("given the rest")
    note_group(s, "stable", group)
    a.beat("lost answer, with more", member_epoch=before, topic_partitions=b.owned)
    a.beat("epoch ahead", member_epoch=99)
    a.beat("stranger", member_id="stranger")
    a.join("joins again", topic)
    b.beat("leaves", member_epoch=-1)
    b.beat("leaves again", member_epoch=-1)
    note_group(s, "assigning", group)
    a.beat("takes over")
    s.ask("CreatePartitions", topics=[{"name": topic, "count": 5, "assignments": None}], timeout_ms=20_000)
    eventually(lambda: a.beat() and len(a.owned[0]["partitions"]) == 5)
    a.beat("unsubscribes", subscribed_topic_names=[])
    a.beat("has nothing")
    a.beat("last leaves", member_epoch=-1)
    note_group(s, "empty", group)
    Consumer(s, s.name(), "a").join("unknown topic", s.name())
    Consumer(s, committed(s, topic), "a").join("group with only offsets", topic, server_assignor=None)


@script("ConsumerGroupHeartbeat")
def refusals(s):
    topic = s.topic()
    for label, fields in {
        "no member id": {"member_id": ""},
        "empty group id": {"group_id": ""},
        "empty instance id": {"instance_id": ""},
        "empty rack": {"rack_id": ""},
        "no rebalance timeout": {"rebalance_timeout_ms": -1},
        "no subscription": {"subscribed_topic_names": None},
        "empty subscription": {"subscribed_topic_names": []},
        "no partitions": {"topic_partitions": None},
        "joins with partitions": {"topic_partitions": [{"topic_id": b"t" * 16, "partitions": [0]}]},
        "unknown assignor": {"server_assignor": "other"},
        "no such epoch": {"member_epoch": -3},
        "away but not static": {"member_epoch": -2},
        "unknown group": {"member_epoch": 1},
        "unknown group, leaving": {"member_epoch": -1},
        "other protocol type": {"group_id": stable(s)[0]},
    }.items():
        Consumer(s, s.name(), "a").join(label, topic, **fields)


@script("ConsumerGroupHeartbeat")
def static_members(s):
    group, old = consumer_group(s, topic := s.topic(partitions=2), instance_id="one")
    new = Consumer(s, group, "b", instance_id="one")
    new.join("instance in use", topic)
    new.beat("another's instance", member_epoch=old.epoch)
    new.beat("unknown instance", member_epoch=old.epoch, instance_id="two")
    old.beat("away", member_epoch=-2)
    note_group(s, "while away", group)
    new.join("returns", topic)
    old.beat("its old self", member_epoch=new.epoch)
    s.note("removed", "LeaveGroup", group_id=group, members=[{"group_instance_id": "one"}])
    new.beat("after removal")


@script("ConsumerGroupHeartbeat")
def patterns(s):
    if s.version >= 1:
        topic, member = s.topic(partitions=2), Consumer(s, s.name(), "a")
        for pattern in ("(", "(?=x)", r"(a)\1"):
            member.join(f"pattern {pattern}", topic, subscribed_topic_regex=pattern)
        member.join(None, topic, subscribed_topic_names=[], subscribed_topic_regex=f"(?i){topic.upper()}|Con")
        eventually(lambda: member.beat() and member.owned)
        s.answers["matched"] = [each["partitions"] for each in member.owned]


@script("ConsumerGroupHeartbeat")
def migration(s):
    topic, group = s.topic(partitions=2), s.name()
    both = TopicPartition(topic, 0), TopicPartition(topic, 1)

    def join(owned):
        metadata = encode_subscription(Subscription((topic,), owned=owned))
        offer = {"protocol_type": "consumer", "protocols": [{"name": "range", "metadata": metadata}]}
        return joining(group, classic["member_id"], group_instance_id="classic") | offer

    classic = {"group_id": group, "member_id": "", "generation_id": 1, "group_instance_id": "classic"}
    classic["member_id"] = s.ask("JoinGroup", **join(())).member_id
    plan = [{"member_id": classic["member_id"], "assignment": encode_assignment(Assignment(both))}]
    s.ask("SyncGroup", 4, **classic, assignments=plan)
    member = Consumer(s, group, "a")
    member.join("upgrades, waiting", topic)
    note_group(s, "upgraded", group)
    s.note("classic is told", "Heartbeat", **classic)
    for label, owned in {"classic revokes": both, "classic has revoked": both[:1]}.items():
        classic["generation_id"] = s.note(label, "JoinGroup", **join(owned)).generation_id
        s.note(f"{label}: sync", "SyncGroup", **classic, protocol_type="consumer", protocol_name="range")
        s.note(f"{label}: heartbeat", "Heartbeat", **classic)
    member.beat("takes from classic")
    s.note("classic of another type", "JoinGroup", **joining(group))
    s.note("classic in an old generation", "Heartbeat", **classic | {"generation_id": 1})
    member.beat("downgrades", member_epoch=-1)
    note_group(s, "downgraded", group)
    s.note("classic rebalances", "Heartbeat", **classic)
    s.answers["classic leads"] = s.ask("JoinGroup", **join(both[:1])).leader == classic["member_id"]


@script("ConsumerGroupDescribe")
def describe(s):
    group, _ = consumer_group(s, topic := s.topic(partitions=2), instance_id="one")
    s.note("stable", group_ids=[group], include_authorized_operations=True)
    s.note("others", group_ids=[stable(s)[0], committed(s, topic), s.name(), ""])


@script("IncrementalAlterConfigs")
def group_settings(s):
    group, member = consumer_group(s, s.topic())
    name = "consumer.heartbeat.interval.ms"

    def note_setting(label, interval_ms):
        eventually(lambda: member.beat().heartbeat_interval_ms == interval_ms)
        s.note(
            f"group: {label}", "DescribeConfigs", **describing(GROUP, group, [name], include_synonyms=True)
        )

    for label, setting in {
        "unknown setting": ("colour", "red", SET),
        "bad value": (name, "soon", SET),
        "too long": (name, "20000", SET),
        "too short": (name, "1", SET),
        "set": (name, "7000", SET),
    }.items():
        s.note(f"group: {label}", **altering(group, [setting], GROUP))
    note_setting("its own", 7000)
    s.note("group: delete", **altering(group, [(name, None, DELETE)], GROUP))
    note_setting("the default", 5000)
    s.note("group: empty id", **altering("", [(name, "7000", SET)], GROUP))


@script("OffsetCommit")
def offset_commit(s):
    group, a = consumer_group(s, topic := s.topic(partitions=2))
    old = a.committer
    s.note("consumer", **committing(group, topic, 1, **old))
    s.note("consumer: outsider", **committing(group, topic, 1))
    s.note("consumer: stranger", **committing(group, topic, 1, **old | {"member_id": "stranger"}))
    s.note(
        "consumer: epoch ahead", **committing(group, topic, 1, **old | {"generation_id_or_member_epoch": 99})
    )
    Consumer(s, group, "b").join(None, topic)
    a.beat()
    s.note("consumer: while revoking", **committing(group, topic, 1, partition=1, **old))
    a.beat()
    s.note("consumer: old epoch, kept", **committing(group, topic, 1, **old))
    s.note("consumer: old epoch, revoked", **committing(group, topic, 1, partition=1, **old))


@script("TxnOffsetCommit")
def txn_offset_commit(s):
    if s.version >= 3:
        group, member = consumer_group(s, topic := s.topic())
        holder = Holder.start(s, s.name())
        s.ask("AddOffsetsToTxn", **holder.adding_offsets(group))
        request = holder.committing(group, topic, 5)
        s.note("consumer", **request, member_id="a", generation_id=member.epoch)
        s.note("consumer: epoch ahead", **request, member_id="a", generation_id=99)
        s.note("consumer: stranger", **request, member_id="b", generation_id=member.epoch)
        s.note("consumer: outsider", **request)


@script("OffsetFetch")
def offset_fetch(s):
    group, member = consumer_group(s, topic := s.topic())
    s.ask("OffsetCommit", **committing(group, topic, 3, **member.committer))
    topics = [{"name": topic, "partition_indexes": [0]}]
    note_fetch(s, "consumer: outsider", group, topics)
    note_fetch(s, "consumer", group, topics, member_id="a", member_epoch=member.epoch)
    note_fetch(s, "consumer: stale", group, topics, member_id="a", member_epoch=member.epoch - 1)
    note_fetch(s, "consumer: stranger", group, topics, member_id="b", member_epoch=member.epoch)


@script("OffsetDelete")
def offset_delete(s):
    group, _ = consumer_group(s, topic := s.topic())
    topics = [{"name": name, "partitions": [{"partition_index": 0}]} for name in (topic, s.topic())]
    s.note("consumer", group_id=group, topics=topics)


@script("DescribeGroups")
def describe_groups(s):
    s.note("consumer", groups=[consumer_group(s, s.topic())[0]], include_authorized_operations=True)


@script("ListGroups")
def list_groups(s):
    consumer_group(s, s.topic())
    s.note("with a consumer group")
    s.note("consumer groups", types_filter=["Consumer"], states_filter=["stable"])


@script("DeleteGroups")
def delete_groups(s):
    group, member = consumer_group(s, s.topic())
    s.note("consumer", groups_names=[group])
    member.beat(member_epoch=-1)
    s.note("consumer, empty", groups_names=[group])
    note_group(s, "deleted", group)
