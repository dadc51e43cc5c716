"""What the differential test asks of each side. A script runs once at each version of the call it is about.

`s.note` records an answer under a label, at the version under test. `s.ask` only prepares, at the highest.
"""

from collections import defaultdict

from kafkalite.records.batch import HEADER, assemble, read_header
from kafkalite.records.compression import Compression
from tests.cluster.kafka.client import batch, committing, creating, fetching, joining, listing, producing
from tests.unit.records.samples import altered, batch_of
from tests.waiting import eventually

SCRIPTS = defaultdict(list)
TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)


def script(call):
    return lambda run: SCRIPTS[call].append(run)


def filled(s, **config):
    """A topic with five records, in two batches."""
    topic = s.topic(config=config)
    s.ask("Produce", **producing(topic, batch(b"a", b"b", b"c", timestamp_ms=1000)))
    s.ask("Produce", **producing(topic, batch(b"d", b"e", timestamp_ms=2000)))
    return topic


def stable(s, **fields):
    """A group of one, and the fields by which its member is known."""
    group = s.name()
    member_id = s.ask("JoinGroup", 3 if not fields else 9, **joining(group, **fields)).member_id
    member = {"group_id": group, "generation_id": 1, "member_id": member_id}
    s.ask("SyncGroup", 4, **member, assignments=[{"member_id": member_id, "assignment": b"work"}])
    return group, member


def committed(s, topic):
    group = s.name()
    s.ask("OffsetCommit", **committing(group, topic, 3, metadata="note", leader_epoch=0))
    return group


@script("ApiVersions")
def api_versions(s):
    s.note("plain")
    s.note("illegal software name", client_software_name="no spaces")


@script("Metadata")
def metadata(s):
    topic = s.topic(partitions=2)
    s.note("one topic", topics=[{"name": topic}])
    s.note("twice", topics=[{"name": topic}, {"name": topic}])
    s.note("illegal name", topics=[{"name": "no spaces"}])
    s.note("operations", topics=[{"name": topic}], include_topic_authorized_operations=True)
    s.note("created on demand", topics=[{"name": s.name()}])
    if s.version >= 1:
        s.note("no topics", topics=[])
    if s.version >= 4:
        s.note("unknown", topics=[{"name": s.name()}], allow_auto_topic_creation=False)
    if s.version >= 12:
        topic_id = s.ask("Metadata", topics=[{"name": topic}]).topics[0].topic_id
        s.note("by id", topics=[{"name": None, "topic_id": topic_id}])
        s.note("unknown id", topics=[{"name": None, "topic_id": b"x" * 16}])


@script("DescribeCluster")
def describe_cluster(s):
    s.note("plain")
    s.note("operations", include_cluster_authorized_operations=True)
    s.note("controllers", endpoint_type=2)
    s.note("unknown endpoint type", endpoint_type=9)


@script("DescribeLogDirs")
def describe_log_dirs(s):
    topic = filled(s)
    s.note("one", topics=[{"topic": topic, "partitions": [0, 7]}])
    s.note("unknown", topics=[{"topic": s.name(), "partitions": [0]}])
    s.note("none", topics=[])


@script("Produce")
def produce(s):
    topic, good = s.topic(config={"max.message.bytes": "2000"}), batch(b"a", b"b")
    for acks in (-1, 1, 2):
        s.note(f"acks {acks}", **producing(topic, good, acks=acks))
    for codec in Compression:
        s.note(codec.name.lower(), **producing(topic, bytes(batch_of([(5, b"k", b"v" * 99, [])], codec))))
    body = good[HEADER.size :]
    wrong = {
        "too large": batch(bytes(3000)),
        "bad checksum": good[:-1] + b"\1",
        "cut short": good[:-3],
        "no records": b"",
        "two batches": good + good,
        "base offset": altered(good, base_offset=5),
        "wrong count": altered(good, record_count=3, last_offset_delta=2),
        "control batch": altered(good, attributes=0x20),
        "old format": assemble(read_header(good)._replace(magic=1), body),
    }
    for label, records in wrong.items():
        s.note(label, **producing(topic, bytes(records)))
    s.note("unknown topic", **producing(s.name(), good))
    s.note("unknown partition", **producing(topic, good, partition=4))
    s.note("internal topic", **producing("__consumer_offsets", good))
    s.note("keyless", **producing(s.topic(config={"cleanup.policy": "compact"}), batch(b"a", key=None)))
    s.note("too old", **producing(s.topic(config={"message.timestamp.before.max.ms": "1"}), good))
    s.note("log append time", **producing(s.topic(config={"message.timestamp.type": "LogAppendTime"}), good))
    s.note("nothing", acks=1, timeout_ms=1000, topic_data=[])
    s.note("acks 0 fails", **producing(s.name(), good, acks=0))
    id = s.ask("InitProducerId", transactional_id=None, transaction_timeout_ms=0).producer_id
    sequences = {"first": (1, 0), "next": (1, 1), "resent": (1, 0), "gap": (1, 5), "old epoch": (0, 2)}
    for label, (epoch, sequence) in (
        sequences | {"new epoch, not from 0": (2, 3), "new epoch": (2, 0)}
    ).items():
        s.note(f"idempotent: {label}", **producing(topic, batch(b"a", producer=(id, epoch, sequence))))


@script("InitProducerId")
def init_producer_id(s):
    s.note("plain", transactional_id=None, transaction_timeout_ms=0)
    s.note("again", transactional_id=None, transaction_timeout_ms=0, producer_id=5, producer_epoch=2)


@script("Fetch")
def fetch(s):
    topic = filled(s)
    for offset in (0, 1, 3, 5, 6, -1):
        s.note(f"from {offset}", **fetching(topic, offset))
    s.note("read committed", **fetching(topic, isolation_level=1))
    s.note("partition limit", **fetching(topic, partition_max_bytes=1))
    s.note("request limit", **fetching(topic, max_bytes=1))
    s.note("limit within a batch", **fetching(topic, partition_max_bytes=120))
    s.note("waits in vain", **fetching(topic, 5, max_wait_ms=20))
    s.note("too few bytes", **fetching(topic, max_wait_ms=20, min_bytes=10_000))
    s.note("unknown topic", **fetching(s.name()))
    s.note("unknown partition", **fetching(topic, partition=3))
    s.note("current epoch", **fetching(topic, leader_epoch=0))
    s.note("later epoch", **fetching(topic, leader_epoch=4))
    s.note("asks for a session", **fetching(topic, session_epoch=0))
    s.note("unknown session", **fetching(topic, session_id=77, session_epoch=3))
    s.note("nothing", max_wait_ms=0, min_bytes=0, topics=[])


@script("ListOffsets")
def list_offsets(s):
    topic, empty = filled(s), s.topic()
    for timestamp in (-1, -2, -3, -9, 0, 1000, 1500, 9000):
        s.note(f"at {timestamp}", **listing(topic, timestamp))
        s.note(f"empty, at {timestamp}", **listing(empty, timestamp))
    s.note("read committed", **listing(topic, -1), isolation_level=1)
    s.note("unknown topic", **listing(s.name(), -1))
    s.note("unknown partition", **listing(topic, -1, partition=2))
    s.note("later epoch", **listing(topic, -1, leader_epoch=3))


@script("OffsetForLeaderEpoch")
def offset_for_leader_epoch(s):
    topic = filled(s)
    for label, (name, epoch, current) in {
        "current": (topic, 0, 0),
        "undefined": (topic, -1, -1),
        "future": (topic, 2, -1),
        "later leader": (topic, 0, 2),
        "unknown": (s.name(), 0, -1),
    }.items():
        query = {"partition": 0, "leader_epoch": epoch, "current_leader_epoch": current}
        s.note(label, topics=[{"topic": name, "partitions": [query]}])


@script("CreateTopics")
def create_topics(s):
    by_hand = {"partitions": -1, "replicas": -1}
    for label, options in {
        "plain": {"partitions": 2},
        "defaults": by_hand,
        "settings": {"config": {"cleanup.policy": "compact,delete", "retention.ms": "-1", "flush.ms": "5"}},
        "validate only": {"validate_only": True},
        "assigned": by_hand | {"assignment": {1: [0], 0: [0]}},
        "assigned and counted": {"assignment": {0: [0]}},
        "assigned with a gap": by_hand | {"assignment": {1: [0]}},
        "assigned to a stranger": by_hand | {"assignment": {0: [9]}},
        "assigned twice": by_hand | {"assignment": {0: [0, 0]}},
        "no partitions": {"partitions": 0},
        "no replicas": {"replicas": 0},
        "too many replicas": {"replicas": 2},
        "unknown setting": {"config": {"colour": "red"}},
        "bad value": {"config": {"retention.ms": "soon"}},
        "null value": {"config": {"retention.ms": None}},
    }.items():
        s.note(label, **creating(s.name(), **options))
    s.note("exists", **creating(s.topic()))
    for name in ("", "..", "no spaces", "x" * 250):
        s.note(f"named {name[:9]!r}", **creating(name))
    s.note("named twice", topics=creating(s.name())["topics"] * 2)


@script("DeleteTopics")
def delete_topics(s):
    topic = s.topic()
    for label, names in {
        "named twice": [topic] * 2,
        "plain": [topic],
        "unknown": [s.name()],
        "illegal name": ["no spaces"],
    }.items():
        s.note(label, topic_names=names, timeout_ms=20_000)


@script("CreatePartitions")
def create_partitions(s):
    topic = s.topic(partitions=2)

    def growing(count, assignment=None, name=topic, times=1, **fields):
        assignments = assignment and [{"broker_ids": ids} for ids in assignment]
        topics = [{"name": name, "count": count, "assignments": assignments}] * times
        return {"topics": topics, "timeout_ms": 20_000} | fields

    s.note("validate only", **growing(3, validate_only=True))
    s.note("plain", **growing(3))
    s.note("same", **growing(3))
    s.note("fewer", **growing(1))
    s.note("assigned", **growing(4, [[0]]))
    s.note("too few assigned", **growing(6, [[0]]))
    s.note("assigned to a stranger", **growing(5, [[9]]))
    s.note("unknown", **growing(2, name=s.name()))
    s.note("named twice", **growing(9, times=2))


@script("DeleteRecords")
def delete_records(s):
    topic, compacted = filled(s), filled(s, **{"cleanup.policy": "compact"})
    for label, (name, offset) in {
        "some": (topic, 2),
        "already gone": (topic, 1),
        "past the end": (topic, 9),
        "negative": (topic, -5),
        "all": (topic, -1),
        "compacted": (compacted, 1),
        "unknown": (s.name(), 0),
    }.items():
        partitions = [{"partition_index": 0, "offset": offset}]
        s.note(label, topics=[{"name": name, "partitions": partitions}], timeout_ms=20_000)
    s.note("then a fetch", "Fetch", **fetching(topic, 0))
    s.note("then the earliest", "ListOffsets", **listing(topic, -2))


def describing(kind, name, keys=("cleanup.policy", "retention.ms", "segment.bytes", "colour"), **fields):
    return {
        "resources": [{"resource_type": kind, "resource_name": name, "configuration_keys": [*keys]}]
    } | fields


@script("DescribeConfigs")
def describe_configs(s):
    topic = s.topic(config={"retention.ms": "5000"})
    s.note("topic", **describing(TOPIC, topic))
    s.note("synonyms", **describing(TOPIC, topic, include_synonyms=True))
    s.note("unknown topic", **describing(TOPIC, s.name()))
    s.note("illegal name", **describing(TOPIC, "no spaces"))
    s.note("broker", **describing(BROKER, "0", ["auto.create.topics.enable", "offsets.topic.num.partitions"]))
    s.note("cluster defaults", **describing(BROKER, ""))
    s.note("another broker", **describing(BROKER, "7"))
    s.note("not a broker id", **describing(BROKER, "x"))


def note_settings(s, label, topic, retention_ms):
    """Kafka's broker learns of a change just after its controller has answered."""

    def is_in_force():
        [result] = s.ask("DescribeConfigs", **describing(TOPIC, topic, ["retention.ms"])).results
        return result.configs[0].value == retention_ms

    eventually(is_in_force)
    s.note(label, "DescribeConfigs", **describing(TOPIC, topic))


def altering(name, settings, kind=TOPIC, **fields):
    configs = [dict(zip(("name", "value", "config_operation"), each, strict=False)) for each in settings]
    return {"resources": [{"resource_type": kind, "resource_name": name, "configs": configs}]} | fields


def note_wrong_settings(s, topic, *operation):
    good = ("retention.ms", "1", *operation)
    s.note("validate only", **altering(topic, [("segment.bytes", "2000000", *operation)], validate_only=True))
    s.note("unknown setting", **altering(topic, [("colour", "red", *operation)]))
    s.note("bad value", **altering(topic, [("retention.ms", "soon", *operation)]))
    s.note("null value", **altering(topic, [("retention.ms", None, *operation)]))
    s.note("setting named twice", **altering(topic, [good, good]))
    s.note("unknown topic", **altering(s.name(), [good]))
    s.note(
        "fixed broker setting", **altering("0", [("auto.create.topics.enable", "false", *operation)], BROKER)
    )
    dynamic = [("log.retention.ms", "9", *operation)]
    s.note("dynamic broker setting", **altering("0", dynamic, BROKER, validate_only=True))


@script("AlterConfigs")
def alter_configs(s):
    topic = s.topic(config={"cleanup.policy": "compact"})
    note_wrong_settings(s, topic)
    s.note("plain", **altering(topic, [("retention.ms", "7000")]))
    note_settings(s, "replaced", topic, "7000")


@script("IncrementalAlterConfigs")
def incremental_alter_configs(s):
    topic = s.topic(config={"segment.bytes": "3000000"})
    note_wrong_settings(s, topic, SET)
    s.note("append to a number", **altering(topic, [("retention.ms", "1", APPEND)]))
    s.note("unknown operation", **altering(topic, [("retention.ms", "1", 9)]))
    s.note("clear a throttle", **altering("0", [("leader.replication.throttled.rate", None, DELETE)], BROKER))
    s.note("append", **altering(topic, [("cleanup.policy", "compact", APPEND), ("retention.ms", "7", SET)]))
    note_settings(s, "appended", topic, "7")
    changes = [
        ("cleanup.policy", "delete", SUBTRACT),
        ("segment.bytes", None, DELETE),
        ("retention.ms", "8", SET),
    ]
    s.note("subtract", **altering(topic, changes))
    note_settings(s, "subtracted", topic, "8")


@script("ElectLeaders")
def elect_leaders(s):
    topic = s.topic()
    s.note("not needed", topic_partitions=[{"topic": topic, "partitions": [0, 5]}])
    s.note(
        "unknown", topic_partitions=[{"topic": name, "partitions": [0]} for name in (s.name(), "no spaces")]
    )
    s.note("all", topic_partitions=None)
    if s.version >= 1:
        s.note("unclean", election_type=1, topic_partitions=[{"topic": topic, "partitions": [0]}])


@script("AlterPartitionReassignments")
def alter_partition_reassignments(s):
    topic = s.topic()
    for label, (name, index, replicas) in {
        "no change": (topic, 0, [0]),
        "nothing to cancel": (topic, 0, None),
        "stranger": (topic, 0, [9]),
        "twice": (topic, 0, [0, 0]),
        "nobody": (topic, 0, []),
        "unknown partition": (topic, 3, [0]),
        "unknown topic": (s.name(), 0, [0]),
    }.items():
        s.note(
            label, topics=[{"name": name, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        )


@script("ListPartitionReassignments")
def list_partition_reassignments(s):
    s.note("all", topics=None)
    s.note("some", topics=[{"name": name, "partition_indexes": [0]} for name in (s.topic(), s.name())])


@script("FindCoordinator")
def find_coordinator(s):
    s.note("group", key=s.name())
    s.note("empty id", key="")
    if s.version >= 1:
        s.note("transactional", key=s.name(), key_type=1)


@script("JoinGroup")
def join_group(s):
    group = s.name()
    first = s.note("first", **joining(group))
    s.note("with its id", **joining(group, first.member_id))
    s.note("stranger", **joining(group, "stranger"))
    s.note("stranger in a new group", **joining(s.name(), "stranger"))
    s.note("other protocol", **joining(group, protocols=["other"]))
    s.note("other protocol type", **joining(group, protocol_type="other"))
    s.note("no protocols", **joining(s.name(), protocols=[]))
    s.note("no protocol type", **joining(s.name(), protocol_type=""))
    s.note("empty id", **joining(""))
    s.note("short session", **joining(s.name(), session_timeout_ms=1))
    s.note("long session", **joining(s.name(), session_timeout_ms=2**31 - 1))
    if s.version >= 5:
        group, member = stable(s, group_instance_id="one")
        s.note("static member returns", **joining(group, group_instance_id="one"))
        s.note("its old self", **joining(group, member["member_id"], group_instance_id="one"))


def note_wrong_members(s, member):
    s.note("old generation", **member | {"generation_id": 0})
    s.note("stranger", **member | {"member_id": "stranger"})
    s.note("unknown group", **member | {"group_id": s.name()})
    s.note("empty id", **member | {"group_id": ""})
    _, static = stable(s, group_instance_id="one")
    s.note("fenced", **member | static | {"member_id": "stranger", "group_instance_id": "one"})


@script("SyncGroup")
def sync_group(s):
    group = s.name()
    member_id = s.ask("JoinGroup", 3, **joining(group)).member_id
    member = {"group_id": group, "generation_id": 1, "member_id": member_id}
    if s.version >= 5:
        s.note("no protocol", **member)
        s.note("other protocol", **member, protocol_type="test", protocol_name="other")
        member |= {"protocol_type": "test", "protocol_name": "range"}
    s.note("leader", **member, assignments=[{"member_id": member_id, "assignment": b"\xff work"}])
    s.note("again", **member)
    note_wrong_members(s, member)


@script("Heartbeat")
def heartbeat(s):
    _, member = stable(s)
    s.note("plain", **member)
    note_wrong_members(s, member)


@script("LeaveGroup")
def leave_group(s):
    def leaving(group, member_id, instance_id=None):
        members = [{"member_id": member_id, "group_instance_id": instance_id}]
        return {"group_id": group, "member_id": member_id, "members": members}

    group, member = stable(s)
    s.note("stranger", **leaving(group, "stranger"))
    s.note("plain", **leaving(group, member["member_id"]))
    s.note("again", **leaving(group, member["member_id"]))
    s.note("unknown group", **leaving(s.name(), "stranger"))
    s.note("empty id", **leaving("", "stranger"))
    if s.version >= 3:
        group, _ = stable(s, group_instance_id="one")
        s.note("fenced", **leaving(group, "stranger", "one"))
        s.note("by instance", **leaving(group, "", "one"))


@script("OffsetCommit")
def offset_commit(s):
    topic, (group, member), alone = s.topic(), stable(s), s.name()
    as_member = {"member_id": member["member_id"], "generation_id_or_member_epoch": 1}
    s.note("member", **committing(group, topic, 1, **as_member))
    s.note(
        "old generation", **committing(group, topic, 1, **as_member | {"generation_id_or_member_epoch": 0})
    )
    s.note("stranger", **committing(group, topic, 1, **as_member | {"member_id": "stranger"}))
    s.note("outsider", **committing(group, topic, 1))
    s.note("member of an unknown group", **committing(s.name(), topic, 1, **as_member))
    s.note("no group", **committing(alone, topic, 7, metadata=None, leader_epoch=3))
    s.note("long metadata", **committing(alone, topic, 8, metadata="x" * 5000))
    s.note("unknown topic", **committing(alone, s.name(), 1))
    s.note("unknown partition", **committing(alone, topic, 1, partition=5))
    s.note("empty id", **committing("", topic, 1))
    s.note("then a fetch", "OffsetFetch", group_id=alone, topics=None)


@script("OffsetFetch")
def offset_fetch(s):
    topic = s.topic(partitions=2)
    group, topics = committed(s, topic), [{"name": topic, "partition_indexes": [0, 1, 9]}]
    s.note("some", group_id=group, topics=topics, require_stable=True)
    s.note("unknown group", group_id=s.name(), topics=topics)
    s.note("unknown topic", group_id=group, topics=[{"name": s.name(), "partition_indexes": [0]}])
    s.note("none", group_id=group, topics=[])
    if s.version >= 2:
        s.note("all", group_id=group, topics=None)


@script("OffsetDelete")
def offset_delete(s):
    topic = s.topic()
    group, (busy, _) = committed(s, topic), stable(s)
    for label, (group_id, name) in {
        "unknown topic": (group, s.name()),
        "plain": (group, topic),
        "unknown group": (s.name(), topic),
        "group with members": (busy, topic),
        "empty id": ("", topic),
    }.items():
        s.note(label, group_id=group_id, topics=[{"name": name, "partitions": [{"partition_index": 0}]}])
    s.note("then a fetch", "OffsetFetch", group_id=group, topics=None)


@script("DescribeGroups")
def describe_groups(s):
    s.note("stable", groups=[stable(s)[0]])
    s.note("static", groups=[stable(s, group_instance_id="one")[0]])
    s.note("only offsets", groups=[committed(s, s.topic())])
    s.note("unknown", groups=[s.name()])
    s.note("operations", groups=[stable(s)[0]], include_authorized_operations=True)


@script("ListGroups")
def list_groups(s):
    stable(s), committed(s, s.topic())
    s.note("all")
    for state in ("Stable", "empty", "Nonsense"):
        s.note(state, states_filter=[state])


@script("DeleteGroups")
def delete_groups(s):
    group = committed(s, s.topic())
    s.note("plain", groups_names=[group])
    s.note("again", groups_names=[group])
    s.note("with members", groups_names=[stable(s)[0]])
    s.note("then a fetch", "OffsetFetch", group_id=group, topics=None)


@script("SaslHandshake")
def sasl_handshake(s):
    s.note("on an open listener", mechanism="PLAIN")


@script("SaslAuthenticate")
def sasl_authenticate(s):
    s.note("on an open listener", auth_bytes=b"\0user\0password")
