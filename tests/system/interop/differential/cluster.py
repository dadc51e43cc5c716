"""Versions, metadata, log directories, and SASL where none is due."""

from tests.system.interop.differential.records import filled
from tests.system.interop.differential.registry import script


@script("ApiVersions")
def api_versions(s):
    s.note("plain")
    s.note("illegal software name", client_software_name="no spaces")
    if s.version >= 5:
        cluster_id = s.ask("DescribeCluster").cluster_id
        s.note("this broker", cluster_id=cluster_id, node_id=0)
        s.note("another broker", cluster_id=cluster_id, node_id=7)
        s.note("another cluster", cluster_id="other", node_id=0)
        s.note("no node", cluster_id=cluster_id)
        s.note("no cluster", node_id=0)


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


@script("DescribeTopicPartitions")
def describe_topic_partitions(s):
    first, second, unknown = s.topic(partitions=3), s.topic(partitions=2), s.name()

    def note(label, names, limit=2000, cursor=None):
        cursor = cursor and {"topic_name": cursor[0], "partition_index": cursor[1]}
        s.note(
            label, topics=[{"name": each} for each in names], response_partition_limit=limit, cursor=cursor
        )

    note("plain", [second, first, first])
    note("unknown", [unknown, "no spaces", first])
    for limit in (-1, 0, 1, 3, 4, 5):
        note(f"limit {limit}", [first, second], limit)
    for index in (-1, 1, 3, 9):
        note(f"from partition {index}", [first, second], 3, (first, index))
    note("from the second", [first, second], 9, (second, 1))
    note("from a topic not asked for", [first], 9, (second, 0))
    note("among all", [], 4, (first, 0))


@script("DescribeCluster")
def describe_cluster(s):
    s.note("plain")
    s.note("operations", include_cluster_authorized_operations=True)
    s.note("fenced too", include_fenced_brokers=True)
    s.note("controllers", endpoint_type=2)
    s.note("unknown endpoint type", endpoint_type=9)


@script("DescribeLogDirs")
def describe_log_dirs(s):
    topic = filled(s)
    s.note("one", topics=[{"topic": topic, "partitions": [0, 7]}])
    s.note("unknown", topics=[{"topic": s.name(), "partitions": [0]}])
    s.note("none", topics=[])


@script("SaslHandshake")
def sasl_handshake(s):
    s.note("on an open listener", mechanism="PLAIN")


@script("SaslAuthenticate")
def sasl_authenticate(s):
    s.note("on an open listener", auth_bytes=b"\0user\0password")
