"""What a log drops as it ages or grows: its oldest segments, and the producers that have gone quiet."""

from kafkalite.config.topic_config import DAY_MS, TopicConfig
from kafkalite.log.log import Log
from kafkalite.log.segment import Segment

_MAX_LEAD_MS = 366 * DAY_MS


def newest_ms(segment: Segment, config: TopicConfig) -> int:
    """The time from which a segment ages: the later of its last append and its largest timestamp.

    A timestamp is ignored if it is further ahead than the topic allows, or than a year. It is a mistake,
    such as microseconds, and would hold this segment and all after it for ever.
    """
    lead_ms = segment.max_timestamp - segment.last_append_ms
    is_plausible = 0 < lead_ms <= min(config.message_timestamp_after_max_ms, _MAX_LEAD_MS)
    return segment.max_timestamp if is_plausible else segment.last_append_ms


def age(
    log: Log, earliest_ms: int, latest_ms: int, producer_expiry_ms: int, lagged_ms: range = range(0)
) -> None:
    """Expires producers and rolls an old segment, on any replica.

    The true time lies between the two given. What was appended at a time in `lagged_ms` counts from the end
    of that range, since the clock was then behind.
    """
    segments = log.state.segments
    if not segments or not log.is_writable:
        return
    log.producers.expire(earliest_ms - producer_expiry_ms)
    for segment in segments:  # the clock may have been ahead when they were written
        segment.first_append_ms = min(segment.first_append_ms, latest_ms)
        segment.last_append_ms = min(segment.last_append_ms, latest_ms)
        if segment.last_append_ms in lagged_ms:
            segment.last_append_ms = lagged_ms.stop
    if segments[-1].size_bytes and earliest_ms - segments[-1].first_append_ms >= log.config.segment_ms:
        log.roll()


def apply_retention(log: Log, high_watermark: int, now_ms: int, *, as_kafka: bool = False) -> None:
    """Deletes a leader's segments that are too old or too many. Its followers follow its start offset.

    Kafka ages a segment by its largest timestamp alone, if it has one.
    """
    config = log.config
    if not config.deletes or not log.is_writable:
        return
    stable_offset = min(high_watermark, log.last_stable_offset(high_watermark))
    start_offset, size_bytes = log.start_offset, log.size_bytes
    for segment in log.state.segments:
        size_bytes -= segment.size_bytes
        since_ms = (
            segment.max_timestamp if as_kafka and segment.max_timestamp >= 0 else newest_ms(segment, config)
        )
        too_old = config.retention_ms is not None and now_ms - since_ms > config.retention_ms
        too_much = config.retention_bytes is not None and size_bytes >= config.retention_bytes
        if not (too_old or too_much) or segment.end_offset > stable_offset:
            break
        start_offset = segment.end_offset
    log.advance_start(start_offset)
