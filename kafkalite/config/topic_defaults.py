"""The broker settings that are the defaults of topics' settings. All can change on a running cluster."""

import dataclasses
from collections.abc import Mapping

from kafkalite.config.settings import declared, parse_value
from kafkalite.config.topic_config import TopicConfig

# The broker setting that gives each topic setting its default, where it is not "log." and the same name.
_RENAMED = {
    "compression.gzip.level": "compression.gzip.level",
    "compression.lz4.level": "compression.lz4.level",
    "compression.type": "compression.type",
    "compression.zstd.level": "compression.zstd.level",
    "delete.retention.ms": "log.cleaner.delete.retention.ms",
    "file.delete.delay.ms": "log.segment.delete.delay.ms",
    "flush.messages": "log.flush.interval.messages",
    "flush.ms": "log.flush.interval.ms",
    "max.compaction.lag.ms": "log.cleaner.max.compaction.lag.ms",
    "max.decompressed.message.bytes": "max.decompressed.message.bytes",
    "max.message.bytes": "message.max.bytes",
    "min.cleanable.dirty.ratio": "log.cleaner.min.cleanable.ratio",
    "min.compaction.lag.ms": "log.cleaner.min.compaction.lag.ms",
    "min.insync.replicas": "min.insync.replicas",
    "segment.index.bytes": "log.index.size.max.bytes",
    "segment.jitter.ms": "log.roll.jitter.ms",
    "segment.ms": "log.roll.ms",
    "unclean.leader.election.enable": "unclean.leader.election.enable",
}
TOPIC_DEFAULTS = {
    _RENAMED.get(name, f"log.{name}"): name
    for name in declared(TopicConfig)
    if not name.endswith(
        (".throttled.replicas", ".storage.enable", ".disable", ".group.enable")
    )  # a topic's alone
}


def parse_topic_defaults(properties: Mapping[str, str], base: TopicConfig) -> TopicConfig:
    fields = declared(TopicConfig)
    return dataclasses.replace(
        base,
        **{
            fields[target].name: parse_value(name, fields[target].metadata["parse"], properties[name])
            for name, target in TOPIC_DEFAULTS.items()
            if name in properties
        },
    )
