"""A topic's settings, under Kafka's property names."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from kafkalite.config.settings import boolean, integer, limit, list_of, one_of, parse_settings, ratio, setting

DAY_MS = 86_400_000
FOREVER_MS = 2**63 - 1
MAX_BATCH_BYTES = 64 << 20
MAX_UNCOMPRESSED_BYTES = 256 << 20  # of one batch's records
NO_EFFECT = "Accepted, with no effect: "

_MAX_JAVA_ARRAY = 2**31 - 9
_HOUR_MS = 3_600_000
_NO_LEVEL = NO_EFFECT + "a batch that the broker recompresses gets the codec's default level."
_THROTTLED = "The replicas, as `PARTITION:BROKER,...` or `*`, that a [throttle](security.md#quotas) slows."
_NO_TIERS = NO_EFFECT + "there is no remote storage."
_NO_FORMATS = NO_EFFECT + "every batch is stored and served in format v2."


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicConfig:
    """The settings in force for a topic: its own over the brokers' defaults."""

    cleanup_policy: tuple[str, ...] = setting(
        ("delete",), list_of(one_of("delete", "compact")), "`delete`, `compact`, or both."
    )
    compression_type: str = setting(
        "producer",
        one_of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
        "The codec that batches are stored in. `producer` keeps the producer's bytes.",
    )
    delete_retention_ms: int = setting(
        DAY_MS, integer(0), "How long a tombstone stays after the compaction that first saw it."
    )
    flush_messages: int = setting(
        2**63 - 1,
        integer(1),
        "Sync after this many records, before the last is acknowledged, even with acks=1.",
    )
    flush_ms: int = setting(
        FOREVER_MS, integer(0), "Sync a record this long after its append, at the latest."
    )
    index_interval_bytes: int = setting(4096, integer(0, 2**31 - 1), "Log bytes between index entries.")
    max_compaction_lag_ms: int = setting(
        FOREVER_MS, integer(1), "A record this old is compacted whatever the dirty ratio."
    )
    max_decompressed_message_bytes: int = setting(
        _MAX_JAVA_ARRAY,
        integer(MAX_UNCOMPRESSED_BYTES, _MAX_JAVA_ARRAY),
        "The largest record once decompressed. A whole batch may have 256 MiB, and a lower limit is refused.",
    )
    max_message_bytes: int = setting(1_048_588, integer(0, MAX_BATCH_BYTES), "The largest record batch.")
    message_timestamp_after_max_ms: int = setting(
        _HOUR_MS, integer(0), "How far ahead of the broker's clock a `CreateTime` may be, as in Kafka 4."
    )
    message_timestamp_before_max_ms: int = setting(
        FOREVER_MS, integer(0), "How far behind the broker's clock a `CreateTime` may be."
    )
    message_timestamp_difference_max_ms: int = setting(
        FOREVER_MS, integer(0), "Kafka 3's name for both of those. It sets each that has its default."
    )
    message_timestamp_type: str = setting(
        "CreateTime", one_of("CreateTime", "LogAppendTime"), "Whose clock a record's timestamp comes from."
    )
    min_cleanable_dirty_ratio: float = setting(
        0.5, ratio, "The share of a log that must be uncompacted before it is compacted."
    )
    min_compaction_lag_ms: int = setting(0, integer(0), "A record younger than this is not compacted.")
    min_insync_replicas: int | None = setting(
        None,
        integer(1, 2**31 - 1),
        "The smallest ISR that takes acks=all. Unset, a majority of the replicas.",
    )
    retention_bytes: int | None = setting(None, limit, "The size that a partition is cut back to.")
    retention_ms: int | None = setting(
        7 * DAY_MS,
        limit,
        "How long a segment stays after the later of its largest timestamp and last append.",
    )
    segment_bytes: int = setting(1 << 30, integer(14, 2**31 - 1), "The size at which a segment rolls.")
    segment_ms: int = setting(7 * DAY_MS, integer(1), "The age at which a segment rolls.")
    unclean_leader_election_enable: bool = setting(
        False, boolean, "Elect a replica that may lack committed records, when no other is live."
    )

    # Clients and tools commonly set these, and nothing that a client can see depends on them.
    compression_gzip_level: int = setting(-1, integer(-1, 9), _NO_LEVEL)
    compression_lz4_level: int = setting(9, integer(1, 17), _NO_LEVEL)
    compression_zstd_level: int = setting(3, integer(-131_072, 22), _NO_LEVEL)
    errors_deadletterqueue_group_enable: bool = setting(
        False, boolean, NO_EFFECT + "there are no share groups."
    )
    file_delete_delay_ms: int = setting(60_000, integer(0), NO_EFFECT + "readers keep a deleted file open.")
    follower_replication_throttled_replicas: tuple[str, ...] = setting((), list_of(str), _THROTTLED)
    leader_replication_throttled_replicas: tuple[str, ...] = setting((), list_of(str), _THROTTLED)
    local_retention_bytes: int = setting(-2, integer(-2), _NO_TIERS)
    local_retention_ms: int = setting(-2, integer(-2), _NO_TIERS)
    message_downconversion_enable: bool = setting(True, boolean, _NO_FORMATS)
    message_format_version: str = setting("3.0-IV1", str, _NO_FORMATS)
    preallocate: bool = setting(False, boolean, NO_EFFECT + "a segment grows as it is written.")
    remote_copy_lag_bytes: int = setting(-1, integer(-1), _NO_TIERS)
    remote_copy_lag_ms: int = setting(0, integer(-1), _NO_TIERS)
    remote_log_copy_disable: bool = setting(False, boolean, _NO_TIERS)
    remote_log_delete_on_disable: bool = setting(False, boolean, _NO_TIERS)
    remote_storage_enable: bool = setting(
        False, lambda text: boolean(one_of("false")(text)), _NO_TIERS + " `true` is refused."
    )
    segment_index_bytes: int = setting(
        10 << 20, integer(4, 2**31 - 1), NO_EFFECT + "an index grows with its segment."
    )
    segment_jitter_ms: int = setting(0, integer(0), NO_EFFECT + "a segment rolls at `segment.ms` exactly.")

    def overridden(self, properties: Mapping[str, str]) -> Self:
        return dataclasses.replace(self, **parse_settings(self, properties)) if properties else self

    def with_timestamp_bounds(self) -> Self:
        """Puts `message.timestamp.difference.max.ms` in force. Call it after the last override."""
        both_ms = self.message_timestamp_difference_max_ms
        if both_ms == FOREVER_MS:
            return self
        before_ms, after_ms = self.message_timestamp_before_max_ms, self.message_timestamp_after_max_ms
        return dataclasses.replace(
            self,
            message_timestamp_before_max_ms=both_ms if before_ms == FOREVER_MS else before_ms,
            message_timestamp_after_max_ms=both_ms if after_ms == _HOUR_MS else after_ms,
        )

    @property
    def compacts(self) -> bool:
        return "compact" in self.cleanup_policy

    @property
    def deletes(self) -> bool:
        return "delete" in self.cleanup_policy

    def min_isr(self, replica_count: int) -> int:
        return self.min_insync_replicas or replica_count // 2 + 1
