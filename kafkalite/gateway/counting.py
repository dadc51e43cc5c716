"""Counts a PublishRequest's records and headers in its bytes: parsed, two bytes can cost fifty."""

import contextlib
from collections.abc import Iterator

from grpc import StatusCode

from kafkalite.gateway.status import Refusal

_MOST = {"records": 50_000, "headers": 100_000, "other fields": 300_000}  # each holds up the broker's loop
_RECORD_TAG, _HEADER_TAG = 0x12, 0x1A
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_BEGINS_NO_TAG = bytes(byte for byte in range(256) if byte & 0x7F not in (_RECORD_TAG, _HEADER_TAG))
_BEGINS_RECORD = bytes([_RECORD_TAG, _RECORD_TAG | 0x80])


def check_counts(data: bytes) -> None:
    possible_tags = data.translate(None, _BEGINS_NO_TAG)
    headers = len(possible_tags.translate(None, _BEGINS_RECORD))
    if headers <= _MOST["headers"] and len(possible_tags) - headers <= _MOST["records"]:
        return  # as most requests do, which spares them the walk
    left = dict(_MOST)
    with contextlib.suppress(IndexError):  # it is cut short, as the parser will say
        for kind in _kinds(data):
            left[kind] -= 1
            if left[kind] < 0:
                details = f"A request may have {_MOST[kind]} {kind} in all, and this one has more"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, details)


def _kinds(data: bytes) -> Iterator[str]:
    """Of each field of the request and of its records."""
    position = record_end = 0
    while position < len(data):
        is_in_record = position < record_end
        tag, position = _varint(data, position)
        size = _FIXED_BYTES.get(tag & 7, 0)
        if tag & 7 == 0:
            _, position = _varint(data, position)
        elif tag & 7 == 2:
            size, position = _varint(data, position)
        if tag == _RECORD_TAG and not is_in_record:
            record_end = position + size
            yield "records"
        else:
            position += size
            yield "headers" if tag == _HEADER_TAG and is_in_record else "other fields"


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value, position
