"""Reads a few of the records that are about to land, on the driver, to learn their schema."""

from contextlib import closing, suppress
from dataclasses import replace

import pyarrow as pa

from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.ranges import DataLossError, OffsetRange
from pyspark_kafkalite.reader import read_range

SAMPLE_RECORDS = 20_000
_MAX_BYTES = 64 << 20
_MAX_PARTITIONS = 16  # of each topic
_PLACES = 4  # in each partition, from its start to its end
_COLUMNS = pa.schema({"topic": pa.string(), "key": pa.binary(), "value": pa.binary()})


def sample(options: ReadOptions, ranges: list[OffsetRange]) -> pa.Table:
    """Their topics, keys and values. Few enough records are all read."""
    by_topic: dict[str, list[OffsetRange]] = {}
    for each in sorted(ranges, key=lambda each: -each.size):
        by_topic.setdefault(each.partition.topic, []).append(each)
    chosen = [each for some in by_topic.values() for each in some[:_MAX_PARTITIONS] if each.size]
    total, tables = sum(each.size for each in chosen), [_COLUMNS.empty_table()]
    for each in chosen:
        share = each.size if total <= SAMPLE_RECORDS else SAMPLE_RECORDS // len(chosen) + 1
        places = 1 if each.size <= share else _PLACES
        count = min(each.size, -(-share // places))
        for place in range(places):
            start = each.start + (each.size - count) * place // max(places - 1, 1)
            tables += _read(options, replace(each, start=start), count, _MAX_BYTES // (len(chosen) * places))
    return pa.concat_tables(tables)


def _read(options: ReadOptions, wanted: OffsetRange, count: int, max_bytes: int) -> list[pa.Table]:
    """It counts records and not offsets, since compaction and aborted transactions leave gaps."""
    tables = []
    # The tasks report what retention removes meanwhile.
    with suppress(DataLossError), closing(read_range(options, wanted)) as reading:  # type: ignore[type-var]
        for records in reading:
            records = records.select(_COLUMNS.names)[:count]
            fitting = max(1, max_bytes * len(records) // max(records.nbytes, 1))
            tables.append(records.take(pa.array(range(min(fitting, len(records))))).cast(_COLUMNS))  # a copy
            count, max_bytes = count - len(records), max_bytes - records.nbytes
            if count <= 0 or max_bytes <= 0:
                break
    return tables
