"""The settings of topics and brokers."""

from kafkalite.config.settings import declared
from kafkalite.config.topic_config import TopicConfig
from tests.listeners.kafka.client import APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC
from tests.support.waiting import eventually
from tests.system.interop.differential.registry import script

REMOVED_IN_KAFKA_4 = {
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
}
KAFKAS_TOPIC_SETTINGS = sorted(declared(TopicConfig).keys() - REMOVED_IN_KAFKA_4)


def describing(kind, name, keys=("cleanup.policy", "retention.ms", "segment.bytes", "colour"), **fields):
    return {
        "resources": [{"resource_type": kind, "resource_name": name, "configuration_keys": [*keys]}]
    } | fields


@script("DescribeConfigs")
def describe_configs(s):
    topic = s.topic(config={"retention.ms": "5000"})
    s.note("topic", **describing(TOPIC, topic))
    s.note("synonyms", **describing(TOPIC, topic, include_synonyms=True))
    s.note("every type", **describing(TOPIC, topic, KAFKAS_TOPIC_SETTINGS))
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
    s.note("bad broker value", **altering("0", [("log.retention.ms", "soon", *operation)], BROKER))
    s.note("another broker", **altering("7", dynamic, BROKER))


def note_broker_settings(s, *operation):
    """The cluster's default, the broker's own over it, and a topic that inherits them."""
    topic, name = s.topic(), "log.cleaner.delete.retention.ms"

    def describe(kind, resource, key):
        return describing(kind, resource, [key], include_synonyms=True)

    def await_value(value):
        asked = describe(TOPIC, topic, "delete.retention.ms")
        eventually(lambda: s.ask("DescribeConfigs", **asked).results[0].configs[0].value == value)

    # Kafka has this among the cluster's defaults from the start, and refuses to remove it.
    kept = {"": [("min.insync.replicas", "1", *operation)], "0": []}
    for broker, value in (("", "1001"), ("0", "1002")):
        s.note(f"set {value}", **altering(broker, [(name, value, *operation), *kept[broker]], BROKER))
        await_value(value)
        s.note(f"broker at {value}", "DescribeConfigs", **describe(BROKER, "0", name))
        s.note(f"defaults at {value}", "DescribeConfigs", **describe(BROKER, "", name))
        s.note(f"topic at {value}", "DescribeConfigs", **describe(TOPIC, topic, "delete.retention.ms"))
    for broker, value in (("0", "1001"), ("", "86400000")):
        s.note(
            f"back to {value}",
            **altering(broker, [(name, None, DELETE)] if operation else kept[broker], BROKER),
        )
        await_value(value)


@script("AlterConfigs")
def alter_configs(s):
    topic = s.topic(config={"cleanup.policy": "compact"})
    note_wrong_settings(s, topic)
    note_broker_settings(s)
    s.note("plain", **altering(topic, [("retention.ms", "7000")]))
    note_settings(s, "replaced", topic, "7000")


@script("IncrementalAlterConfigs")
def incremental_alter_configs(s):
    topic = s.topic(config={"segment.bytes": "3000000"})
    note_wrong_settings(s, topic, SET)
    note_broker_settings(s, SET)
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
