import struct
import zlib

import pytest

from kafkalite import InvalidRecordError, TopicPartition
from kafkalite.client.kafka.fetched import as_fetched
from kafkalite.records.batch import LOG_APPEND_TIME
from kafkalite.records.builder import build_batch
from kafkalite.records.compression import Compression, compress
from kafkalite.records.reader import read_records
from kafkalite.wire.kafka.messages import cluster
from kafkalite.wire.kafka.messages.fetch import PartitionData


def fetched(records):
    part = PartitionData(partition_index=0, high_watermark=99, records=memoryview(records))
    return as_fetched(TopicPartition("orders", 0), part)


def batch(offset, value):
    return offset.to_bytes(8) + build_batch([(None, value)], 5)[8:]


def old_message(offset, value, attributes=0, timestamp_ms=5):
    body = struct.pack(">BBqii", 1, attributes, timestamp_ms, -1, len(value)) + value
    return struct.pack(">qiI", offset, len(body) + 4, zlib.crc32(body)) + body


@pytest.mark.parametrize("stored", [batch, old_message])
def test_a_fetch_that_is_cut_at_any_byte_gives_its_whole_batches(stored):
    first, second = stored(3, b"a"), stored(7, b"b")
    for size in range(len(whole := first + second) + 1):
        found = fetched(whole[:size])
        offsets = [3, 7][: (size >= len(first)) + (size == len(whole))]
        assert [record.offset for record in read_records(found.records, "", 0, 0)] == offsets
        assert (found.error, found.next_offset) == (None, offsets[-1] + 1 if offsets else None)


def test_old_compressed_messages_keep_their_gaps_and_take_their_wrappers_time_of_appending():
    packed = bytes(compress(Compression.GZIP, old_message(0, b"a") + old_message(3, b"b")))
    found = fetched(old_message(13, packed, Compression.GZIP | LOG_APPEND_TIME, 900) + old_message(14, b"c"))
    records = read_records(found.records, "", 0, 0)
    assert [(each.offset, each.timestamp, each.value) for each in records] == [
        (10, 900, b"a"),
        (13, 900, b"b"),
        (14, 5, b"c"),
    ]


@pytest.mark.parametrize(
    "damaged",
    [old_message(0, b"a")[:-1] + b"b", bytes(8) + b"\xff" * 4 + batch(0, b"a")[12:]],
    ids=["crc", "length"],
)
def test_damage_is_an_error_and_not_an_endless_wait(damaged):
    assert isinstance(error := fetched(damaged).error, InvalidRecordError)
    assert "orders-0" in str(error)


def test_the_metadata_of_a_large_cluster_is_not_held_to_a_requests_limit():
    partition = cluster.MetadataResponsePartition(
        partition_index=0, leader_id=0, replica_nodes=[0, 1, 2], isr_nodes=[0, 1, 2]
    )
    topics = [cluster.MetadataResponseTopic(partitions=[partition] * 10_000)]
    [frame] = cluster.METADATA.write_response(12, 1, cluster.MetadataResponse(brokers=[], topics=topics))
    assert len(cluster.METADATA.read_response(12, memoryview(frame)[4:])[1].topics[0].partitions) == 10_000
