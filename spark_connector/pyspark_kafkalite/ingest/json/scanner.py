# cython: wraparound=False, initializedcheck=False
# mypy: disable-error-code="type-arg, valid-type, index, assignment, no-any-return"
"""Checks JSON's grammar and finds where values lie, in Cython's pure-Python mode. It knows no schema.

`exceptval(-1)` spares a call to the interpreter each time that a function returns.
mypy cannot read the types of Cython's array views, such as `cython.int[::1]`.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import cython
import numpy as np
import pyarrow as pa

MAX_DEPTH = 256


class Kind(IntEnum):
    """Ordered, so that a range of them can be tested at once."""

    MISSING = 0
    NULL = 1
    FALSE = 2
    TRUE = 3
    WHOLE = 4  # such as 517 or 517.0, and well within 64 bits
    DECIMAL = 5  # any other number with no exponent
    SCIENTIFIC = 6
    NOT_FINITE = 7  # NaN, Infinity and -Infinity, which Python writes
    STRING = 8
    ESCAPED = 9  # a string with a backslash in it
    ARRAY = 10
    OBJECT = 11
    BLANK = 12
    INVALID = 13
    TOO_DEEP = 14


class Tokens(NamedTuple):
    """Arrays with a place for each value. First is a missing one, then each span, then their members."""

    kinds: Any
    starts: Any
    ends: Any
    numbers: Any  # of a WHOLE
    parents: Any  # of a member: the number of its span
    name_starts: Any  # of an object's member
    name_ids: Any  # of the same: its place in `names`
    names: list[bytes]  # as written, in quotes


def scan(data: bytes, starts: Any, ends: Any, container: Kind = Kind.MISSING) -> Tokens:
    """Each span of `data` should be one JSON value. Members are listed for those of the kind `container`."""
    if (np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=len(data)) < 0).any():
        raise IndexError("The spans must lie within the data, and in order")
    # A member takes at least a byte, and one more to set it apart.
    scanner: _Scanner = _Scanner(data, 1 + len(starts) + int((ends - starts).sum()) // 2)
    return scanner.run(starts, ends, container)


_NULL = cython.declare(cython.int, Kind.NULL)
_FALSE = cython.declare(cython.int, Kind.FALSE)
_TRUE = cython.declare(cython.int, Kind.TRUE)
_WHOLE = cython.declare(cython.int, Kind.WHOLE)
_DECIMAL = cython.declare(cython.int, Kind.DECIMAL)
_SCIENTIFIC = cython.declare(cython.int, Kind.SCIENTIFIC)
_NOT_FINITE = cython.declare(cython.int, Kind.NOT_FINITE)
_STRING = cython.declare(cython.int, Kind.STRING)
_ESCAPED = cython.declare(cython.int, Kind.ESCAPED)
_ARRAY = cython.declare(cython.int, Kind.ARRAY)
_OBJECT = cython.declare(cython.int, Kind.OBJECT)
_BLANK = cython.declare(cython.int, Kind.BLANK)
_INVALID = cython.declare(cython.int, Kind.INVALID)
_TOO_DEEP = cython.declare(cython.int, Kind.TOO_DEEP)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_MAX_TENTH = cython.declare(cython.longlong, (2**63 - 1) // 10)


@cython.final
@cython.cclass
class _Scanner:
    """A method that reads a value starts at `at`, leaves `at` just past it, and returns its kind."""

    text: bytes
    data: cython.p_uchar
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t  # of the span. No byte is read at or past it
    span: cython.int
    number: cython.longlong  # of the last WHOLE
    count: cython.Py_ssize_t  # of tokens
    width: cython.Py_ssize_t  # how many members the last container had
    name_ids: dict[bytes, int]
    tokens: list[Any]
    kinds: cython.schar[::1]
    starts: cython.int[::1]
    ends: cython.int[::1]
    numbers: cython.longlong[::1]
    parents: cython.int[::1]
    name_starts: cython.int[::1]
    ids: cython.int[::1]

    def __init__(self, text: bytes, capacity: cython.Py_ssize_t) -> None:
        self.text = text
        self.data = text
        self.width = self.number = 0
        self.name_ids = {}
        # Arrow's pool keeps its pages, where numpy would have the kernel clear new ones for each batch.
        self.tokens = arrays = [
            np.frombuffer(pa.allocate_buffer(capacity * size), f"i{size}") for size in (1, 4, 4, 8, 4, 4, 4)
        ]
        self.kinds, self.starts, self.ends, self.numbers, self.parents, self.name_starts, self.ids = arrays
        for array in arrays:
            array[0] = 0

    @cython.cfunc
    def run(self, starts: Any, ends: Any, container: cython.int) -> Any:
        firsts: cython.int[::1] = np.ascontiguousarray(starts, np.int32)
        lasts: cython.int[::1] = np.ascontiguousarray(ends, np.int32)
        self.count = 1 + len(starts)
        span: cython.int
        for span in range(len(starts)):
            self.span, self.at, self.end = span, firsts[span], lasts[span]
            before: cython.Py_ssize_t = self.count
            if self._peek() == 0xEF:
                self._skip(b"\xef\xbb\xbf")  # a byte order mark
            self._skip_space()
            start: cython.Py_ssize_t = self.at
            kind: cython.int = _BLANK if self.at == self.end else self._value(0)
            self._store(1 + span, kind, start)
            self._skip_space()
            if kind < _BLANK and self.at < self.end:
                self.kinds[1 + span] = kind = _INVALID
            if kind == container:
                self.width = self.count - before
            else:
                self.count = before
        return Tokens._make([*[array[: self.count] for array in self.tokens], list(self.name_ids)])

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _peek(self) -> cython.int:
        return self.data[self.at] if self.at < self.end else -1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _take(self, byte: cython.int) -> cython.bint:
        if self._peek() != byte:
            return False
        self.at += 1
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def _skip(self, word: bytes) -> cython.bint:
        at: cython.Py_ssize_t = self.at
        byte: cython.uchar
        for byte in word:
            if at == self.end or self.data[at] != byte:
                return False
            at += 1
        self.at = at
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _skip_space(self) -> cython.void:
        while self.at < self.end and self.data[self.at] in (0x20, 0x09, 0x0A, 0x0D):
            self.at += 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def _store(self, token: cython.Py_ssize_t, kind: cython.int, start: cython.Py_ssize_t) -> cython.int:
        self.kinds[token] = kind
        self.starts[token] = start
        self.ends[token] = self.at
        self.numbers[token] = self.number
        self.parents[token] = self.span
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def _value(self, depth: cython.int) -> cython.int:
        byte: cython.int = self._peek()
        if byte == ord('"'):
            return self._string()
        if ord("0") <= byte <= ord("9"):
            return self._number()
        if byte == ord("{"):
            return self._container(_OBJECT, ord("}"), depth)
        if byte == ord("["):
            return self._container(_ARRAY, ord("]"), depth)
        if self._skip(b"null"):
            return _NULL
        if self._skip(b"true"):
            return _TRUE
        if self._skip(b"false"):
            return _FALSE
        if self._skip(b"NaN") or self._skip(b"Infinity") or self._skip(b"-Infinity"):
            return _NOT_FINITE
        return self._number()

    @cython.cfunc
    @cython.exceptval(-1)
    def _container(self, own_kind: cython.int, closing: cython.int, depth: cython.int) -> cython.int:
        if depth >= _MAX_DEPTH:
            return _TOO_DEEP
        self.at += 1
        self._skip_space()
        if self._take(closing):
            return own_kind
        while True:
            name_start: cython.Py_ssize_t = self.at
            name_id: cython.int = -1
            if own_kind == _OBJECT:
                name_id = self._expected_name() if depth == 0 else -1
                if name_id < 0 and (self._peek() != ord('"') or self._string() == _INVALID):
                    return _INVALID
                name_end: cython.Py_ssize_t = self.at
                self._skip_space()
                if not self._take(ord(":")):
                    return _INVALID
                self._skip_space()
            start: cython.Py_ssize_t = self.at
            kind: cython.int = self._value(depth + 1)
            if kind >= _INVALID:
                return kind
            if depth == 0:
                self._store(self.count, kind, start)
                if own_kind == _OBJECT and name_id < 0:
                    name_id = self.name_ids.setdefault(self.text[name_start:name_end], len(self.name_ids))
                self.ids[self.count] = name_id
                self.name_starts[self.count] = name_start
                self.count += 1
            self._skip_space()
            if not self._take(ord(",")):
                return own_kind if self._take(closing) else _INVALID
            self._skip_space()

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-2)
    def _expected_name(self) -> cython.int:
        """Objects in a row mostly have the same names in the same order, which spares a check and a look-up.

        If the last object's name for this place comes next, this reads it and returns its id. Else -1.
        """
        guess: cython.Py_ssize_t = self.count - self.width
        if not self.width or self.ids[guess] < 0 or self._peek() != ord('"'):
            return -1
        data: cython.p_uchar = self.data
        back: cython.Py_ssize_t = self.at - self.name_starts[guess]  # that name lies earlier in the data
        at: cython.Py_ssize_t = self.at + 1
        is_escaped: cython.bint = False
        while at < self.end and data[at] == data[at - back]:
            if data[at] == ord('"') and not is_escaped:
                self.at = at + 1
                return self.ids[guess]
            is_escaped = data[at] == ord("\\") and not is_escaped
            at += 1
        return -1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _string(self) -> cython.int:
        data: cython.p_uchar = self.data
        at: cython.Py_ssize_t = self.at + 1
        end: cython.Py_ssize_t = self.end
        kind: cython.int = _STRING
        digits: cython.int = 0  # that a \u still needs
        while at < end:
            byte: cython.uchar = data[at]
            at += 1
            if byte == ord('"'):
                self.at = at
                return kind
            if byte < 0x20:
                break
            if byte == ord("\\"):
                if at == end or data[at] not in b'"\\/bfnrtu':
                    break
                kind, digits = _ESCAPED, 4 if data[at] == ord("u") else 0
                at += 1
                while digits and at < end and data[at] in b"0123456789abcdefABCDEF":
                    at, digits = at + 1, digits - 1
                if digits:
                    break
        return _INVALID

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _number(self) -> cython.int:
        is_negative: cython.bint = self._take(ord("-"))
        first: cython.Py_ssize_t = self.at
        number: cython.longlong = 0
        kind: cython.int = _WHOLE
        while self._is_at_digit():
            if number < _MAX_TENTH:
                number = 10 * number + (self.data[self.at] - 0x30)
            else:
                kind = _DECIMAL
            self.at += 1
        if self.at == first or (self.data[first] == ord("0") and self.at > first + 1):
            return _INVALID
        self.number = -number if is_negative else number
        if self._take(ord(".")):
            if not self._is_at_digit():
                return _INVALID
            while self._is_at_digit():
                if self.data[self.at] != ord("0"):
                    kind = _DECIMAL
                self.at += 1
        if self._take(ord("e")) or self._take(ord("E")):
            if not self._take(ord("+")):
                self._take(ord("-"))
            kind = _SCIENTIFIC if self._is_at_digit() else _INVALID
            while self._is_at_digit():
                self.at += 1
        return kind

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_at_digit(self) -> cython.bint:
        return self.at < self.end and 0x30 <= self.data[self.at] <= 0x39
