"""Chooses records by key, text, header and time, for the page's search and for `kafkalite consume`."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from kafkalite.records.reader import Record

HeaderTest = tuple[str, bytes | None]  # a name, and the value that it must have; None takes any

_STRETCH = 128  # records


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordFilter:
    """A record passes if it meets every condition that is given. They look at the bytes as stored."""

    key: bytes | None = None  # the whole key
    text: str = ""  # anywhere in the key or the value, in any letter case
    headers: tuple[HeaderTest, ...] = ()
    since_ms: int | None = None  # the earliest timestamp that passes
    before_ms: int | None = None  # the earliest that no longer does

    def __bool__(self) -> bool:
        return self != RecordFilter()

    def select(self, records: list[Record]) -> list[Record]:
        """One pass for each condition, cheapest first: a call for each record would cost more than all."""
        if (key := self.key) is not None:
            records = [each for each in records if each.key == key]
        if (since_ms := self.since_ms) is not None:
            records = [each for each in records if each.timestamp >= since_ms]
        if (before_ms := self.before_ms) is not None:
            records = [each for each in records if each.timestamp < before_ms]
        for name, value in self.headers:
            records = [each for each in records if _has_header(each, name, value)]
        return _containing(records, self.text) if self.text else records


def header_test(text: str) -> HeaderTest:
    """From NAME or NAME=VALUE."""
    name, equals, value = text.partition("=")
    return name, value.encode(errors="surrogateescape") if equals else None


def _has_header(record: Record, name: str, value: bytes | None) -> bool:
    if value is not None:
        return (name, value) in record.headers
    return any(each == name for each, _ in record.headers)


def _containing(records: list[Record], text: str) -> list[Record]:
    """Many JSON writers store é as \\u00e9, so text that is not ASCII is looked for in that form too."""
    fold: Callable[[bytes], bytes] = bytes.lower if text.isascii() else _fold_case
    needles = {fold(text.encode(errors="surrogateescape"))}
    if not text.isascii():
        cases = (text, text.lower(), text.upper(), text.title())
        needles |= {json.dumps(each)[1:-1].lower().encode() for each in cases}

    def is_in(data: bytes) -> bool:
        folded = fold(data)
        return any(needle in folded for needle in needles)

    def narrow(some: list[Record]) -> list[Record]:
        """Most stretches have no match, and one search of a stretch's joined bytes shows that."""
        if not is_in(b"\n".join([each.value or b"" for each in some] + [each.key or b"" for each in some])):
            return []
        return [each for each in some if is_in(each.value or b"") or is_in(each.key or b"")]

    return [each for at in range(0, len(records), _STRETCH) for each in narrow(records[at : at + _STRETCH])]


def _fold_case(data: bytes) -> bytes:
    return data.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")
