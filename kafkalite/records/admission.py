"""What a leader does to a produced batch before the log gives it an offset and an epoch."""

from array import array

import cython

from kafkalite.api.errors import ErrorCode, InvalidRecordError, RecordTooLargeError
from kafkalite.api.ids import Records
from kafkalite.config.topic_config import TopicConfig
from kafkalite.records.batch import (
    COMPRESSION_MASK,
    CONTROL,
    DELETE_HORIZON,
    HEADER,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    BatchHeader,
    assemble,
    read_header,
)
from kafkalite.records.compression import Compression, compress
from kafkalite.records.cursor import Cursor

_NO_TIMESTAMP = cython.declare(cython.longlong, -1)
_MAX_TIMESTAMP = cython.declare(cython.longlong, 2**63 - 1)


def admit(
    records: Records, config: TopicConfig, now_ms: cython.longlong, is_hurried: cython.bint = False
) -> tuple[BatchHeader, Records]:
    """The batch to store, and its header. It is `records` itself unless something had to be rewritten.

    With `is_hurried`, a batch that expands unusually far raises UnlikelyRatioError.
    """
    cursor: Cursor = Cursor(records)
    cursor.is_hurried = is_hurried
    if not cursor.next_batch() or cursor.batch_end != cursor.source_size:
        raise InvalidRecordError("a produce request must hold exactly one batch for each partition")
    _check_size(cursor.source_size, config)
    cursor.check_crc()
    header = read_header(records)
    _check_header(header)
    cursor.open()

    stamps_time: cython.bint = config.message_timestamp_type == "LogAppendTime"
    max_timestamp: cython.longlong = _check_records(cursor, config, now_ms, stamps_time)
    codec: cython.int = cursor.codec
    if config.compression_type != "producer":
        codec = Compression.named(config.compression_type)
    if codec == cursor.codec and max_timestamp == cursor.max_timestamp and not stamps_time:
        return header, records

    body = cursor.source[HEADER.size :] if codec == cursor.codec else compress(codec, cursor.body())
    _check_size(HEADER.size + len(body), config)
    attributes = header.attributes & ~COMPRESSION_MASK | codec | (LOG_APPEND_TIME if stamps_time else 0)
    max_timestamp = now_ms if stamps_time else max_timestamp
    batch = assemble(header._replace(attributes=attributes, max_timestamp=max_timestamp), body)
    return read_header(batch), batch


@cython.cfunc
def _check_size(size: cython.Py_ssize_t, config: TopicConfig) -> None:
    if size > config.max_message_bytes:
        raise RecordTooLargeError(
            f"a batch of {size} bytes is over the topic's max.message.bytes of {config.max_message_bytes}"
        )


@cython.cfunc
def _check_header(header: BatchHeader) -> None:
    if header.base_offset != 0:
        raise InvalidRecordError(f"a produced batch must have base offset 0, not {header.base_offset}")
    # The cursor sees that offset deltas rise within this span, so with this count they have no gaps.
    if header.record_count < 1 or header.record_count != header.last_offset_delta + 1:
        raise InvalidRecordError(
            f"a batch counts {header.record_count} records and spans {header.last_offset_delta + 1} offsets: "
            "the two must be equal, and at least 1"
        )
    if header.producer_id >= 0 and header.base_sequence < 0:
        raise InvalidRecordError(f"producer {header.producer_id} sent a negative sequence number")
    attributes = header.attributes
    if attributes & CONTROL:
        raise InvalidRecordError("a client may not write a control batch")
    if attributes & TRANSACTIONAL and header.producer_id < 0:
        raise InvalidRecordError("a transactional batch must have a producer id")
    if attributes & DELETE_HORIZON:
        raise InvalidRecordError("a client may not set a batch's delete horizon")
    if attributes & LOG_APPEND_TIME:
        raise InvalidRecordError(
            "a client may not mark a batch as LogAppendTime", ErrorCode.INVALID_TIMESTAMP
        )


@cython.cfunc
def _check_records(
    cursor: Cursor, config: TopicConfig, now_ms: cython.longlong, stamps_time: cython.bint
) -> cython.longlong:
    """Gives the largest timestamp. As in Kafka, a record with no key is not checked any further."""
    before_ms: cython.longlong = config.message_timestamp_before_max_ms
    after_ms: cython.longlong = config.message_timestamp_after_max_ms
    earliest: cython.longlong = now_ms - before_ms
    latest: cython.longlong = now_ms + min(after_ms, _MAX_TIMESTAMP - now_ms)
    max_timestamp: cython.longlong = _NO_TIMESTAMP
    needs_keys: cython.bint = config.compacts
    keyless, untimely = array("i"), array("i")
    first_untimely: cython.longlong = _NO_TIMESTAMP
    while cursor.next_record():
        if cursor.records_left & 0xFFFF == 0xFFFF:
            with cython.nogil:  # a huge batch is checked in a thread, which must let the broker's loop run
                pass
        timestamp: cython.longlong = cursor.timestamp
        if needs_keys and cursor.key_size < 0:
            keyless.append(cursor.offset_delta)
        elif not earliest <= timestamp <= latest and timestamp != _NO_TIMESTAMP and not stamps_time:
            if not untimely:
                first_untimely = timestamp
            untimely.append(cursor.offset_delta)
        max_timestamp = max(max_timestamp, timestamp)
    if untimely:
        error = InvalidRecordError(
            f"record {untimely[0]} of the batch has timestamp {first_untimely}, outside the range "
            f"{earliest} to {latest} that message.timestamp.before.max.ms and after.max.ms allow",
            ErrorCode.INVALID_TIMESTAMP,
        )
    elif keyless:
        error = InvalidRecordError(f"record {keyless[0]} of the batch has no key, and the topic is compacted")
    else:
        return max_timestamp
    error.records_at_fault = (
        ("the record has no key, and the topic is compacted", keyless),
        (f"the record's timestamp is outside the topic's range of {earliest} to {latest}", untimely),
    )
    raise error
