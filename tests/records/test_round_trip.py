import pickle

import pytest
from kafka.partitioner.default import murmur2 as oracle_murmur2
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from kafkalite.api.errors import ConfigError, InvalidRecordError
from kafkalite.records.batch import CONTROL, HEADER, LOG_APPEND_TIME, crc_matches, read_header
from kafkalite.records.builder import BatchBuilder, build_batch, stamp_producer
from kafkalite.records.compression import Compression
from kafkalite.records.partitioner import murmur2, partition_for_key
from kafkalite.records.reader import Record, TimestampType, read_records
from kafkalite.records.search import first_at_or_after
from tests.records.samples import altered, batch_of, offsets_in, random_rows, rows_in

SMALL = [(timestamp, b"k", b"v", []) for timestamp in (10, 30, 20)]


@pytest.mark.parametrize("codec", Compression)
@pytest.mark.parametrize("seed", range(5))
def test_another_client_and_this_one_read_each_others_batches(codec, seed):
    rows = random_rows(seed)
    ours = batch_of(rows, codec)
    assert rows_in(ours) == rows
    read = DefaultRecordBatch(bytes(ours))
    assert read.validate_crc()
    assert [(record.timestamp, record.key, record.value, record.headers) for record in read] == rows

    rows.append((0, None, bytes(100_000), []))  # or it would not find compression worth while
    theirs = DefaultRecordBatchBuilder(2, int(codec), False, -1, -1, -1, 1 << 30)
    for offset, row in enumerate(rows):
        theirs.append(offset, *row)
    batch = theirs.build()
    assert read_header(batch).attributes == codec
    assert rows_in(batch) == rows


def test_lz4_blocks_are_independent_as_java_requires():
    flags = batch_of([(0, None, bytes(300_000), [])], Compression.LZ4)[HEADER.size + 4]
    assert flags & 0x20


def test_the_extreme_timestamps_share_a_batch():
    rows = [(timestamp, None, None, []) for timestamp in (-1, 2**63 - 1, 0)]
    assert rows_in(batch_of(rows)) == rows


def test_a_batch_fills_to_its_limit_exactly_and_a_first_record_always_fits():
    size = len(batch_of(SMALL))
    for limit, count in [(size, 3), (size - 1, 2), (0, 1)]:
        builder = BatchBuilder(limit)
        assert sum(builder.append(*row) for row in SMALL) == builder.count == count
        assert builder.size_bytes == len(builder.finish(Compression.NONE))


def test_a_finished_batch_takes_no_more():
    builder = BatchBuilder(1000)
    builder.append(*SMALL[0])
    builder.finish()
    assert not builder.append(*SMALL[1])
    with pytest.raises(InvalidRecordError, match="only once"):
        builder.finish()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((0, "text", None, ()), "key must be bytes"),
        ((0, None, 7, ()), "value must be bytes"),
        ((0, None, None, [("a", b""), ("b", "text")]), "header value must be bytes"),
        ((0, None, None, [(b"a", b"")]), "pair of a str"),
        ((0, None, None, {"ab": b""}), "pair of a str"),
        ((-2, None, None, ()), "before 1970"),
    ],
)
def test_a_refused_record_leaves_the_batch_as_it_was(row, cause):
    builder = BatchBuilder(1000)
    with pytest.raises(InvalidRecordError, match=cause):
        builder.append(*row)
    builder.append(1, bytearray(b"k"), memoryview(b"v-w")[::2], None)
    assert rows_in(builder.finish()) == [(1, b"k", b"vw", [])]


def test_stamping_a_producer_rewrites_the_crc():
    batch = build_batch([(b"k", None)], 5)
    stamp_producer(batch, 7, 1, 40)
    header = read_header(batch)
    assert (header.producer_id, header.producer_epoch, header.base_sequence) == (7, 1, 40)
    assert crc_matches(batch, header)
    assert not crc_matches(batch[:-1], header)


def test_reading_keeps_to_the_range_and_skips_control_batches():
    control = batch_of(SMALL[:1], base_offset=3, attributes=CONTROL)
    records = batch_of(SMALL) + control + batch_of(SMALL, base_offset=4)
    assert offsets_in(records) == [0, 1, 2, 4, 5, 6]
    assert offsets_in(records, 2, 6) == [2, 4, 5]
    assert offsets_in(records, 7) == offsets_in(b"") == []


def test_a_record_is_a_value():
    batch = batch_of(SMALL[:1], attributes=LOG_APPEND_TIME, max_timestamp=99)
    (record,) = read_records(batch, "t", 2, 0)
    assert record == Record("t", 2, 0, 99, b"k", b"v", [], TimestampType.LOG_APPEND_TIME)
    record.value = {"decoded": True}
    record.headers.append(("a", None))
    assert pickle.loads(pickle.dumps(record)) == record != read_records(batch, "t", 2, 0)[0]
    assert "offset=0, timestamp=99, key=b'k'" in repr(record)


@pytest.mark.parametrize("codec", [Compression.NONE, Compression.ZSTD])
def test_a_search_by_time_finds_the_first_offset_and_not_the_nearest_time(codec):
    batch = batch_of(SMALL, codec, base_offset=100)
    assert first_at_or_after(batch, 20, 0) == (101, 30)
    assert first_at_or_after(batch, 20, 102) == (102, 20)
    assert first_at_or_after(batch, 31, 0) is None
    assert first_at_or_after(altered(batch, attributes=codec | LOG_APPEND_TIME), 20, 0) == (100, 30)


@pytest.mark.parametrize(
    ("key", "hashed", "partition"),
    [
        (b"21", -973932308, 0),
        (b"foobar", -790332482, 6),
        (b"abc", 479470107, 3),
        (b"", 275646681, 9),
        (b"\xff\x80\x00", -616959190, 10),
    ],
)
def test_keys_go_where_java_sends_them(key, hashed, partition):
    assert (murmur2(key), partition_for_key(key, 12)) == (hashed, partition)


def test_murmur2_agrees_with_another_client_at_every_length():
    keys = [bytes(range(255, 255 - size, -1)) for size in range(40)]
    assert [murmur2(key) % 2**32 for key in keys] == [oracle_murmur2(key) for key in keys]


def test_codecs_go_by_kafkas_names():
    assert [Compression.named(name) for name in ("GZip", "none", "uncompressed")] == [1, 0, 0]
    with pytest.raises(ConfigError, match="brotli"):
        Compression.named("brotli")
