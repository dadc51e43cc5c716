"""What a log drops as it ages or grows: its oldest segments, and the producers that have gone quiet."""

from kafkalite.log.log import Log
from kafkalite.model.topic_config import DAY_MS


def apply_retention(log: Log, high_watermark: int, now_ms: int, producer_expiry_ms: int = DAY_MS) -> None:
    config, segments = log.config, log.state.segments
    if not segments or log.damage or log.folder.closed:
        return
    log.producers.expire(now_ms - producer_expiry_ms)
    start_offset, size_bytes = log.start_offset, log.size_bytes
    for segment in segments if config.deletes else ():
        size_bytes -= segment.size_bytes
        age_ms = now_ms - max(segment.max_timestamp, segment.last_append_ms)
        too_old = config.retention_ms is not None and age_ms > config.retention_ms
        too_much = config.retention_bytes is not None and size_bytes >= config.retention_bytes
        if not (too_old or too_much) or segment.end_offset > min(
            high_watermark, log.last_stable_offset(high_watermark)
        ):
            break
        start_offset = segment.end_offset
    log.advance_start(start_offset)
    if segments[-1].size_bytes and now_ms - segments[-1].first_append_ms >= config.segment_ms:
        log.roll()
