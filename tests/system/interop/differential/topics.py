"""Topics, their partitions, and where those lie."""

from tests.listeners.kafka.client import creating
from tests.system.interop.differential.registry import script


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
        s.note(label, topic_names=names, topics=[{"name": name} for name in names], timeout_ms=20_000)
    if s.version >= 6:
        topic = s.topic()
        by_id = {"topic_id": s.ask("Metadata", topics=[{"name": topic}]).topics[0].topic_id}
        for label, topics in {
            "neither name nor id": [{}],
            "both name and id": [by_id | {"name": topic}],
            "id twice": [by_id] * 2,
            "by id": [by_id],
            "unknown id": [{"topic_id": b"x" * 16}],
        }.items():
            s.note(label, topics=topics, timeout_ms=20_000)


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
    if s.version >= 1:
        for label, replicas in {"same factor": [0], "other factor": [0, 9]}.items():
            topics = [{"name": topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
            s.note(label, topics=topics, allow_replication_factor_change=False)


@script("ListPartitionReassignments")
def list_partition_reassignments(s):
    s.note("all", topics=None)
    s.note("some", topics=[{"name": name, "partition_indexes": [0]} for name in (s.topic(), s.name())])
