"""The settings of topics and brokers."""

from tests.listeners.kafka.client import APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC
from tests.support.waiting import eventually
from tests.system.interop.differential.registry import script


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
