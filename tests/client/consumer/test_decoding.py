import pytest

from kafkalite import TopicPartition
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.decoding import take_records, take_table
from kafkalite.client.consumer.inbox import CompletedFetch, Scan
from kafkalite.records.batch import MAGIC, BatchHeader, assemble
from kafkalite.records.compression import Compression, compress

RECORD = bytes.fromhex("0e 00 00 00 01 02 78 00")  # a null key, and the value "x"


def batch(offset):
    return bytes(assemble(BatchHeader(offset, 0, 0, MAGIC, 0, 0, 0, 0, 0, -1, -1, -1, 1), RECORD))


def as_records(completed_fetches):
    records, steps = take_records(completed_fetches, None, ConsumerConfig())
    return [record.offset for record in records], steps


def as_table(completed_fetches):
    table, steps = take_table(completed_fetches, False)
    return table["offset"].to_pylist(), steps


@pytest.mark.parametrize("take", [as_records, as_table])
def test_damage_anywhere_in_a_batch_gives_the_records_before_it_and_none_after(take):
    whole = batch(1)
    checked = [*range(8, 12), *range(16, len(whole))]  # the offset and the epoch are outside the CRC
    for position in checked:
        damaged = bytearray(whole)
        damaged[position] ^= 0x80
        scan = Scan(TopicPartition("t", 0))
        completed_fetches = [
            CompletedFetch(scan, batch(0) + damaged + batch(2), 0, 3),
            CompletedFetch(scan, batch(3), 3, 4),
        ]

        found, steps = take(completed_fetches)

        assert (found, [step.offset for step in steps]) == ([0], [1])
        assert "Cannot read t-0 at offset 1" in str(completed_fetches[0].error)


@pytest.mark.parametrize("take", [as_records, as_table])
def test_the_position_passes_gaps_and_stops_before_an_error(take):
    scan = Scan(TopicPartition("t", 0))
    found, steps = take(
        [CompletedFetch(scan, batch(0) + batch(5), 0, 9), CompletedFetch(scan, error=ValueError())]
    )
    assert (found, [step.offset for step in steps]) == ([0, 5], [9])


@pytest.mark.parametrize("max_records", [None, 2])
def test_compressed_batches_are_decoded_a_few_at_a_time_and_none_is_skipped(max_records):
    body = compress(Compression.ZSTD, RECORD)
    headers = [BatchHeader(n, 0, 0, MAGIC, 0, Compression.ZSTD, 0, 0, 0, -1, -1, -1, 1) for n in range(10)]
    completed = CompletedFetch(
        Scan(TopicPartition("t", 0)), b"".join(assemble(each, body) for each in headers), 0, 12
    )
    found = []
    while completed.offset < 12:
        records, [(_, completed.offset, completed.decoded)] = take_records(
            [completed], max_records, ConsumerConfig(), 150
        )
        assert len(completed.decoded or records) <= 3
        found += [record.offset for record in records]
    assert found == list(range(10))
