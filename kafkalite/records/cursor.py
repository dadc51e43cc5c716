"""The one walk over batches and their records. It trusts no byte: every position it reports is in bounds.

A record is its length, then: an unused byte, timestamp delta, offset delta, key, value, header count, and
each header's key and value. Numbers are zigzag varints. Bytes follow their size, which is -1 for null.
"""

import cython
from crc32c import crc32c

from kafkalite.api.errors import ErrorCode, InvalidRecordError
from kafkalite.api.ids import Records
from kafkalite.records import batch
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, decompress

if not cython.compiled:
    from kafkalite.records.raw import address, int64, uint32, uint64

_HEADER_BYTES = cython.declare(cython.Py_ssize_t, batch.HEADER.size)
_LENGTH_END = cython.declare(cython.Py_ssize_t, batch.LENGTH_END)
_CRC_START = cython.declare(cython.Py_ssize_t, batch.CRC_START)
_MAGIC = cython.declare(cython.int, batch.MAGIC)
_COMPRESSION_MASK = cython.declare(cython.int, batch.COMPRESSION_MASK)
_LOG_APPEND_TIME = cython.declare(cython.int, batch.LOG_APPEND_TIME)
_CONTROL = cython.declare(cython.int, batch.CONTROL)
_MIN_RECORD_BYTES = cython.declare(cython.int, 7)


class Allowance:
    """How much more one poll may decode. It stops between batches, so the last one may overdraw it."""

    def __init__(self, size_bytes: cython.Py_ssize_t) -> None:
        self.left_bytes = size_bytes
        self.stop_offset: int | None = None  # of the batch at which it ran out
        self.whole_fetches = 0  # where several are decoded at once: how many came before that batch's


class Cursor:
    """Call `next_batch`, then `open`, then `next_record`. A record's positions index `data`."""

    def __init__(self, records: Records) -> None:
        self.source = memoryview(records).cast("B")  # the view stops the owner from resizing
        self.source_data = address(self.source)
        self.source_size = len(self.source)
        self.batch_end = 0
        self.allowance: Allowance | None = None  # for `next_batch_in`
        self.is_hurried = False  # `open` raises UnlikelyRatioError rather than take long

    def next_batch(self) -> cython.bint:
        self.batch_start = self.batch_end
        left: cython.Py_ssize_t = self.source_size - self.batch_start
        if left == 0:
            return False
        if left > 16 and self.header_field(16, 1) != _MAGIC:
            magic = self.header_field(16, 1)
            code = ErrorCode.INVALID_RECORD if 0 <= magic < _MAGIC else ErrorCode.CORRUPT_MESSAGE
            raise InvalidRecordError(f"a batch has magic {magic}, and only magic 2 is supported", code)
        size: cython.longlong = (
            _LENGTH_END + self.header_field(8, 4) if left >= _LENGTH_END else _HEADER_BYTES
        )
        if size < _HEADER_BYTES:
            raise InvalidRecordError(
                f"a batch of {size} bytes cannot hold a header", ErrorCode.CORRUPT_MESSAGE
            )
        if size > left:
            raise InvalidRecordError(f"a batch is cut short: it has {left} bytes and needs {size}")
        self.batch_end = self.batch_start + size
        self.base_offset = self.header_field(0, 8)
        attributes: cython.longlong = self.header_field(21, 2)
        self.codec = attributes & _COMPRESSION_MASK
        self.is_control = attributes & _CONTROL != 0
        self.has_log_append_time = attributes & _LOG_APPEND_TIME != 0
        self.last_offset_delta = self.header_field(23, 4)
        self.base_timestamp = self.header_field(27, 8)
        self.max_timestamp = self.header_field(35, 8)
        self.record_count = self.header_field(57, 4)
        return True

    def next_batch_in(self, start_offset: cython.longlong, end_offset: cython.longlong) -> cython.bint:
        """Checks and opens the next batch that may hold a consumer's records in this range."""
        while self.next_batch() and self.base_offset < end_offset:
            self.check_crc()  # first, or damage to the fields below would pass for a batch to skip
            if not self.is_control and int64(self.base_offset + self.last_offset_delta) >= start_offset:
                if self.allowance is not None and self.allowance.left_bytes <= 0:
                    self.allowance.stop_offset = max(self.base_offset, start_offset)
                    return False
                self.open()
                if self.allowance is not None:
                    self.allowance.left_bytes -= self.body_end - self.body_start
                return True
        return False

    def check_crc(self) -> cython.int:
        stored = uint32(self.header_field(17, 4))
        if crc32c(self.source[self.batch_start + _CRC_START : self.batch_end]) != stored:
            raise InvalidRecordError(
                f"the batch at offset {self.base_offset} does not match its CRC", ErrorCode.CORRUPT_MESSAGE
            )
        return 0

    def open(self) -> cython.int:
        """Decompresses the batch, and stands before its first record."""
        self.plain = self.source
        self.data = self.source_data
        self.body_start = self.batch_start + _HEADER_BYTES
        self.body_end = self.batch_end
        if self.codec != 0 and self.body_end > self.body_start:
            self.plain = decompress(self.codec, self.body(), self.is_hurried)
            self.data = address(self.plain)
            self.body_start = 0
            self.body_end = len(self.plain)
        size: cython.Py_ssize_t = self.body_end - self.body_start
        if size > MAX_UNCOMPRESSED_BYTES:
            self._refuse(f"its records pass the limit of {MAX_UNCOMPRESSED_BYTES >> 20} MiB")
        if not 0 <= self.record_count * _MIN_RECORD_BYTES <= size:
            self._refuse(f"{size} bytes cannot hold {self.record_count} records")
        self.rewind()
        return 0

    def body(self) -> memoryview:
        """The open batch's records, uncompressed."""
        return self.plain[self.body_start : self.body_end]

    def rewind(self) -> None:
        self.record_end = self.body_start
        self.records_left = self.record_count
        self.offset_delta = -1
        self.broken = False

    def next_record(self) -> cython.bint:
        self.position = self.record_start = self.record_end
        if self.records_left == 0:
            if self.position != self.body_end:
                self._refuse("bytes follow its last record")
            return False
        self.records_left -= 1
        self.limit = self.body_end
        size: cython.longlong = self._varint(32)
        if not 0 < size <= self.body_end - self.position:
            self._refuse("a record's length does not fit in it")
        self.limit = self.record_end = self.position + size
        self.position += 1
        self.create_time = int64(self.base_timestamp + self._varint(64))
        self.timestamp = self.max_timestamp if self.has_log_append_time else self.create_time
        self.after_timestamp = self.position
        previous_delta: cython.longlong = self.offset_delta
        self.offset_delta = self._varint(32)
        self.offset = int64(self.base_offset + self.offset_delta)
        self.key_size = self._skip_bytes()
        self.key_start = self.position - max(self.key_size, 0)
        self.value_size = self._skip_bytes()
        self.value_start = self.position - max(self.value_size, 0)
        self.header_count = self._varint(32)
        self.headers_start = self.position
        headers_left: cython.Py_ssize_t = self.header_count
        while headers_left > 0 and not self.broken:
            self.next_header()
            headers_left -= 1
        if self.broken or headers_left != 0 or self.position != self.record_end:
            self._refuse("a record's fields do not add up to its length")
        if not previous_delta < self.offset_delta <= self.last_offset_delta:
            self._refuse("a record's offset is out of order, or past the batch's last")
        return True

    def rewind_headers(self) -> None:
        """After this, `next_header` may be called `header_count` times."""
        self.position = self.headers_start

    def next_header(self) -> None:
        self.header_key_size = self._skip_bytes()
        self.header_key_start = self.position - self.header_key_size
        if self.header_key_size < 0:
            self.broken = True
        self.header_value_size = self._skip_bytes()
        self.header_value_start = self.position - max(self.header_value_size, 0)

    def _refuse(self, reason: str) -> cython.int:
        with cython.gil:
            raise InvalidRecordError(f"the batch at offset {self.base_offset} is malformed: {reason}")

    def header_field(self, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.longlong:
        """A signed big-endian number."""
        start: cython.Py_ssize_t = self.batch_start + at
        number: cython.longlong = (self.source_data[start] ^ 0x80) - 0x80
        index: cython.Py_ssize_t
        for index in range(1, size):
            number = number * 256 + self.source_data[start + index]
        return number

    def _varint(self, max_bits: cython.int) -> cython.longlong:
        """Never reads at or past `limit`: it sets `broken` instead, and gives 0."""
        position: cython.Py_ssize_t = self.position
        if position < self.limit and self.data[position] < 0x80:
            self.position = position + 1
            small: cython.longlong = self.data[position]
            return (small >> 1) ^ -(small & 1)
        zigzag: cython.ulonglong = 0
        shift: cython.int = 0
        while position < self.limit and shift < max_bits:
            byte: cython.ulonglong = self.data[position]
            position += 1
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                self.position = position
                return int64(uint64(zigzag) >> 1) ^ -int64(zigzag & 1)
            shift += 7
        self.broken = True
        return 0

    def _skip_bytes(self) -> cython.Py_ssize_t:
        """Steps over a size and that many bytes. Gives the size, or -1 for null."""
        size: cython.longlong = self._varint(32)
        if not -1 <= size <= self.limit - self.position:
            self.broken = True
            return -1
        self.position += max(size, 0)
        return size
