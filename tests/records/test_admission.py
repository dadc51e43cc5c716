import random
import zlib

import cramjam
import pytest

from kafkalite.api.errors import ErrorCode, InvalidRecordError, KafkaliteError, RecordTooLargeError
from kafkalite.config.topic_config import TopicConfig
from kafkalite.records import compression
from kafkalite.records.admission import admit
from kafkalite.records.arrow import decode_table
from kafkalite.records.batch import (
    CONTROL,
    DELETE_HORIZON,
    HEADER,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    crc_matches,
)
from kafkalite.records.compaction import OffsetMap, retain
from kafkalite.records.compression import Compression
from kafkalite.records.search import first_at_or_after
from tests.records.samples import altered, batch_of, random_rows, rows_in

ROWS = [(1000, b"k", b"v", [("h", b"x")]), (3000, None, b"w" * 70, []), (2000, b"", None, [("é", None)])]
BATCH = bytes(batch_of(ROWS))
BODY = BATCH[HEADER.size :]
DEFAULT = TopicConfig()
COMPACTED = TopicConfig(cleanup_policy=("compact",))

REFUSALS = {
    "nothing": (b"", DEFAULT, ErrorCode.INVALID_RECORD),
    "two batches": (BATCH * 2, DEFAULT, ErrorCode.INVALID_RECORD),
    "old magic": (altered(BATCH, magic=1), DEFAULT, ErrorCode.INVALID_RECORD),
    "unknown magic": (altered(BATCH, magic=3), DEFAULT, ErrorCode.CORRUPT_MESSAGE),
    "negative length": (BATCH[:8] + b"\xff" * 4 + BATCH[12:], DEFAULT, ErrorCode.CORRUPT_MESSAGE),
    "bad crc": (BATCH[:-1] + b"!", DEFAULT, ErrorCode.CORRUPT_MESSAGE),
    "too large": (BATCH, TopicConfig(max_message_bytes=len(BATCH) - 1), ErrorCode.MESSAGE_TOO_LARGE),
    "base offset": (altered(BATCH, base_offset=1), DEFAULT, ErrorCode.INVALID_RECORD),
    "no records": (altered(BATCH, b"", record_count=0, last_offset_delta=-1), DEFAULT, 87),
    "offset gap": (altered(BATCH, last_offset_delta=3), DEFAULT, ErrorCode.INVALID_RECORD),
    "count too low": (altered(BATCH, record_count=2, last_offset_delta=1), DEFAULT, 87),
    "count too high": (altered(BATCH, record_count=2**31 - 1, last_offset_delta=2**31 - 2), DEFAULT, 87),
    "repeated offsets": (altered(BATCH, BODY * 2, record_count=6, last_offset_delta=5), DEFAULT, 87),
    "no sequence": (altered(BATCH, producer_id=1), DEFAULT, ErrorCode.INVALID_RECORD),
    "control": (altered(BATCH, attributes=CONTROL), DEFAULT, ErrorCode.INVALID_RECORD),
    "transactional without a producer": (
        altered(BATCH, attributes=TRANSACTIONAL),
        DEFAULT,
        ErrorCode.INVALID_RECORD,
    ),
    "delete horizon": (altered(BATCH, attributes=DELETE_HORIZON), DEFAULT, ErrorCode.INVALID_RECORD),
    "claims append time": (altered(BATCH, attributes=LOG_APPEND_TIME), DEFAULT, ErrorCode.INVALID_TIMESTAMP),
    "unknown codec": (altered(BATCH, attributes=5), DEFAULT, ErrorCode.UNSUPPORTED_COMPRESSION_TYPE),
    "no key": (BATCH, COMPACTED, ErrorCode.INVALID_RECORD),
    "too old": (BATCH, TopicConfig(message_timestamp_before_max_ms=999), ErrorCode.INVALID_TIMESTAMP),
    "too new": (BATCH, TopicConfig(message_timestamp_after_max_ms=999), ErrorCode.INVALID_TIMESTAMP),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_batch_is_refused_with_kafkas_code(case):
    records, config, code = REFUSALS[case]
    with pytest.raises(KafkaliteError) as refused:
        admit(records, config, 2000)
    assert refused.value.code == code


@pytest.mark.parametrize("codec", Compression)
def test_a_good_batch_at_every_limit_is_admitted_without_a_copy(codec):
    batch = memoryview(bytes(batch_of(ROWS, codec)))
    config = TopicConfig(
        max_message_bytes=len(batch),
        message_timestamp_before_max_ms=1000,
        message_timestamp_after_max_ms=1000,
    )
    header, stored = admit(batch, config, 2000)
    assert stored is batch
    assert header.record_count == 3


def test_a_wrong_max_timestamp_is_made_right():
    header, stored = admit(altered(BATCH, max_timestamp=-1), DEFAULT, 0)
    assert (header.max_timestamp, stored) == (3000, BATCH)


def test_log_append_time_replaces_every_timestamp_and_lifts_the_limits():
    config = TopicConfig(message_timestamp_type="LogAppendTime", message_timestamp_before_max_ms=0)
    assert [row[0] for row in rows_in(admit(BATCH, config, 9000)[1])] == [9000] * 3


@pytest.mark.parametrize("sent", Compression)
@pytest.mark.parametrize("name", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
def test_a_topics_codec_is_applied(sent, name):
    rows = random_rows(1)
    batch = batch_of(rows, sent, producer_id=4, base_sequence=9)
    header, stored = admit(batch, TopicConfig(compression_type=name), max(row[0] for row in rows))
    assert (header.attributes, header.producer_id, header.base_sequence) == (Compression.named(name), 4, 9)
    assert crc_matches(stored, header)
    assert rows_in(stored) == rows


def test_the_size_limit_holds_after_recompression():
    batch = batch_of([(0, None, bytes(5000), [])], Compression.GZIP)
    with pytest.raises(RecordTooLargeError):
        admit(batch, TopicConfig(compression_type="uncompressed", max_message_bytes=1000), 0)


def test_bare_snappy_is_read_as_librdkafka_writes_it():
    assert rows_in(altered(BATCH, bytes(cramjam.snappy.compress_raw(BODY)), attributes=2)) == ROWS


@pytest.mark.parametrize("codec", list(Compression)[1:])
def test_decompression_stops_at_its_limit(codec, monkeypatch):
    batch = batch_of([(0, None, bytes(1 << 20), [])], codec)
    assert admit(batch, DEFAULT, 0)
    monkeypatch.setattr(compression, "MAX_UNCOMPRESSED_BYTES", 1 << 20)
    with pytest.raises(InvalidRecordError, match="limit of 1 MiB"):
        admit(batch, DEFAULT, 0)


def test_gzip_in_several_members_is_read_whole():
    members = zlib.compress(BODY[:9], wbits=31) + zlib.compress(BODY[9:], wbits=31)
    assert rows_in(altered(BATCH, members, attributes=1)) == ROWS


READERS = [
    rows_in,
    lambda batch: decode_table([("t", 0, batch, 0, None)]).validate(full=True),
    lambda batch: first_at_or_after(batch, 2500, 0),
    lambda batch: OffsetMap(1000).add(batch),
    lambda batch: retain(batch, OffsetMap(1000), drop_tombstones=False, delete_horizon_ms=5, keep_empty=True),
]


@pytest.mark.parametrize("read", READERS)
def test_a_batch_that_is_cut_or_damaged_is_never_read(read):
    for damaged in [BATCH[:size] for size in range(1, len(BATCH))] + [BATCH[:-9] + b"!" + BATCH[-8:]]:
        with pytest.raises(InvalidRecordError):
            read(damaged)


def mutated(batch, rng):
    damaged = bytearray(batch)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(21, len(damaged))
        noise = rng.choice([b"\x00", b"\x01", b"\x7f", b"\x80", b"\xff" * 11, rng.randbytes(1)])
        replaced = len(noise) if at < HEADER.size else rng.choice([0, 1, 1, 1, 2])
        damaged[at : at + replaced] = noise
    return altered(damaged)


def passes(read, *arguments):
    try:
        read(*arguments)
    except InvalidRecordError:
        return False
    return True


@pytest.mark.parametrize("codec", Compression)
def test_hostile_bytes_are_refused_cleanly_and_whatever_is_admitted_can_be_read(codec):
    rng = random.Random(int(codec))
    batch = batch_of(ROWS, codec)
    admitted = []
    for _ in range(600):
        hostile = mutated(batch, rng)
        readable = [passes(read, hostile) for read in READERS]
        admitted.append(passes(admit, hostile, DEFAULT, 0))
        assert all(readable) or not admitted[-1], hostile.hex()
    assert any(admitted) and not all(admitted)
