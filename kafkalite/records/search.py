"""Finds a record by time within a batch."""

import cython

from kafkalite.api.ids import Records
from kafkalite.records.cursor import Cursor


def first_at_or_after(
    batch: Records, timestamp_ms: cython.longlong, start_offset: cython.longlong
) -> tuple[int, int] | None:
    """The offset and timestamp of the first record from `start_offset` on that is at least this recent."""
    cursor: Cursor = Cursor(batch)
    while cursor.next_batch():
        cursor.check_crc()
        if cursor.max_timestamp >= timestamp_ms:
            cursor.open()
            while cursor.next_record():
                if cursor.timestamp >= timestamp_ms and cursor.offset >= start_offset:
                    return cursor.offset, cursor.timestamp
    return None
