"""The deletes and truncates of recent commits, which an upsert must remember.

A key's older record may land after its tombstone, if it is in another partition that an open transaction or
a run's end held back. The table has no row that says the key is deleted, so that record would bring it back.
"""

import time
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import compute, parquet

_RETENTION_S = 7 * 24 * 3600  # from when one landed. It is forgotten by the first commit after that
SCHEMA = pa.schema(
    [
        ("topic", pa.string()),
        ("key", pa.binary()),  # null for a truncate
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("timestamp", pa.int64()),
        ("landed_s", pa.int64()),
    ]
)


class Deletes:
    """Reads those that the last commit stored, and collects those that the next is to store."""

    def __init__(self, stored: bytes | None) -> None:
        self.now_s = int(time.time())
        self._stored, self._sink = stored, pa.BufferOutputStream()
        self._writer = parquet.ParquetWriter(self._sink, SCHEMA)
        self._count = 0

    def earlier(self) -> Iterator[pa.Table]:
        if self._stored:
            for batch in parquet.ParquetFile(pa.BufferReader(self._stored)).iter_batches():
                yield pa.table(batch)

    def remember(self, entries: pa.Table) -> None:
        recent = entries.filter(compute.greater(entries["landed_s"], self.now_s - _RETENTION_S))
        if len(recent):
            self._writer.write_table(recent.select(SCHEMA.names))
            self._count += len(recent)

    def encode(self) -> bytes | None:
        """None if there is nothing to remember."""
        self._writer.close()
        return self._sink.getvalue().to_pybytes() if self._count else None
