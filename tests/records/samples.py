"""Records and batches for the codec's tests."""

import random

from kafkalite.records.batch import HEADER, assemble, read_header
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.compression import Compression
from kafkalite.records.reader import read_records


def random_rows(seed, count=30):
    """(timestamp, key, value, headers), with sizes on both sides of each varint boundary."""
    rng = random.Random(seed)

    def payload():
        size = rng.choice([None, 0, 1, 5, 63, 64, 100, 8191, 8192])
        return None if size is None else rng.randbytes(size)

    def headers():
        return [(rng.choice(["", "a", "é😀"]), payload()) for _ in range(rng.choice([0, 0, 1, 3]))]

    return [
        (rng.randrange(2 ** rng.choice([1, 8, 41])), payload(), payload(), headers()) for _ in range(count)
    ]


def batch_of(rows, codec=Compression.NONE, **fields):
    builder = BatchBuilder(1 << 30)
    for row in rows:
        assert builder.append(*row)
    return altered(builder.finish(codec), **fields) if fields else builder.finish(codec)


def altered(batch, body=None, **fields):
    """With a CRC that matches, so that the checks behind it are reached."""
    return assemble(read_header(batch)._replace(**fields), batch[HEADER.size :] if body is None else body)


def rows_in(records, start_offset=0, end_offset=None):
    found = read_records(records, "t", 0, start_offset, end_offset)
    return [(record.timestamp, record.key, record.value, record.headers) for record in found]


def offsets_in(records, start_offset=0, end_offset=None):
    return [record.offset for record in read_records(records, "t", 0, start_offset, end_offset)]
