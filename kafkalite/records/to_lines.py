# cython: cdivision=True
"""Writes the records of batches as lines: their bytes, or JSON."""

from __future__ import annotations

import binascii
from typing import Any

import cython

from kafkalite.records.buffer import Buffer
from kafkalite.records.cursor import Cursor

if not cython.compiled:
    from kafkalite.records.raw import address, bytes_at, text_at

_HEX = cython.declare(bytes, b"0123456789abcdef")
_QUOTE = cython.declare(cython.uchar, 0x22)
_BACKSLASH = cython.declare(cython.uchar, 0x5C)


@cython.final
@cython.cclass
class LineWriter:
    """Gathers the output of up to `limit` records.

    Each is its key and `separator` if there is one, its value, and `ending`. With `as_json` it is an object
    on a line, where a field that is not UTF-8 goes in base 64 under its name and `_base64`.
    """

    records_left = cython.declare(cython.longlong, visibility="readonly")
    separator: bytes
    ending: bytes
    as_json: cython.bint
    output: Buffer
    only: Any

    def __init__(
        self, *, separator: bytes = b"", ending: bytes = b"\n", as_json: bool = False, limit: Any = None
    ) -> None:
        self.records_left = 2**63 - 1 if limit is None else limit
        self.separator = separator
        self.ending = ending
        self.as_json = as_json
        self.output = Buffer()
        self.only = None

    def keep_only(self, offsets: Any) -> None:
        """From now on, `add` passes over every record whose offset is not in this set."""
        self.only = offsets

    def add(
        self,
        topic: str,
        partition: int,
        records: Any,
        start_offset: cython.longlong,
        end_offset: cython.longlong,
    ) -> int:
        """Gives the offset to go on from. After an error, `take` still gives the records before it."""
        opening: bytes = f'{{"topic":"{topic}","partition":{partition},"offset":'.encode()
        cursor: Cursor = Cursor(records)
        next_offset: cython.longlong = start_offset
        while self.records_left > 0 and cursor.next_batch_in(start_offset, end_offset):
            while self.records_left > 0 and cursor.next_record():
                is_wanted: cython.bint = self.only is None or cursor.offset in self.only
                if is_wanted and start_offset <= cursor.offset < end_offset:
                    if self.as_json:
                        self._write_object(opening, cursor)
                    else:
                        self._write_plain(cursor)
                    self.records_left -= 1
                    next_offset = cursor.offset + 1
        return end_offset if self.records_left > 0 else next_offset

    def take(self) -> memoryview:
        """What was added since the last call. It is valid until the next `add`, which reuses the memory."""
        written = memoryview(self.output.store)[: self.output.size]
        self.output.size = 0
        return written

    @cython.cfunc
    @cython.inline
    def _write(self, text: bytes) -> cython.int:
        return self.output.write(address(text), 0, len(text))

    @cython.cfunc
    @cython.inline
    def _write_plain(self, cursor: Cursor) -> cython.int:
        if len(self.separator):
            self.output.write(cursor.data, cursor.key_start, cursor.key_size)
            self._write(self.separator)
        self.output.write(cursor.data, cursor.value_start, cursor.value_size)
        return self._write(self.ending)

    @cython.cfunc
    def _write_object(self, opening: bytes, cursor: Cursor) -> cython.int:
        self._write(opening)
        self._write_number(cursor.offset)
        self._write(b',"timestamp":')
        self._write_number(cursor.timestamp)
        self._write_field(b',"key', cursor.data, cursor.key_start, cursor.key_size)
        self._write_field(b',"value', cursor.data, cursor.value_start, cursor.value_size)
        self._write(b',"headers":[')
        cursor.rewind_headers()
        index: cython.Py_ssize_t
        for index in range(cursor.header_count):
            cursor.next_header()
            key: bytes = text_at(cursor.data, cursor.header_key_start, cursor.header_key_size).encode()
            self._write_field(b',{"key' if index else b'{"key', address(key), 0, len(key))
            self._write_field(b',"value', cursor.data, cursor.header_value_start, cursor.header_value_size)
            self._write(b"}")
        return self._write(b"]}\n")

    @cython.cfunc
    def _write_number(self, number: cython.longlong) -> cython.int:
        if number < 0:
            return self._write(str(number).encode())
        digits: cython.Py_ssize_t = 1
        rest: cython.longlong = number
        while rest >= 10:
            rest //= 10
            digits += 1
        self._reserve(digits)
        self.output.size += digits
        index: cython.Py_ssize_t
        for index in range(digits):
            self.output.data[self.output.size - 1 - index] = 0x30 + number % 10
            number //= 10
        return 0

    @cython.cfunc
    def _write_field(
        self, opening: bytes, data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.int:
        self._write(opening)
        if size < 0:
            return self._write(b'":null')
        if _is_utf8(data, start, size):
            self._write(b'":"')
            self._write_escaped(data, start, size)
        else:
            self._write(b'_base64":"')
            self._write(binascii.b2a_base64(bytes_at(data, start, size), newline=False))
        return self._write(b'"')

    @cython.cfunc
    def _write_escaped(
        self, data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.int:
        self._reserve(6 * size)
        out: cython.p_uchar = self.output.data
        digits: cython.p_uchar = address(_HEX)
        at: cython.Py_ssize_t = self.output.size
        index: cython.Py_ssize_t
        for index in range(start, start + size):
            byte: cython.uchar = data[index]
            if byte < 0x20:
                out[at], out[at + 1], out[at + 2], out[at + 3] = _BACKSLASH, 0x75, 0x30, 0x30  # \u00
                out[at + 4] = digits[byte >> 4]
                byte = digits[byte & 15]
                at += 5
            elif byte == _QUOTE or byte == _BACKSLASH:  # noqa: SIM109 - a tuple would be an object
                out[at] = _BACKSLASH
                at += 1
            out[at] = byte
            at += 1
        self.output.size = at
        return 0

    @cython.cfunc
    @cython.inline
    def _reserve(self, size: cython.Py_ssize_t) -> cython.int:
        if self.output.size + size > self.output.capacity:
            self.output.grow(size)
        return 0


@cython.cfunc
def _is_utf8(data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.bint:
    bits: cython.uchar = 0
    at: cython.Py_ssize_t
    for at in range(start, start + size):
        bits |= data[at]
    if bits >= 0x80:
        try:
            bytes_at(data, start, size).decode()
        except UnicodeDecodeError:
            return False
    return True
