"""Calls to the bytes of a Frame and back, copying records once on the way out and never on the way in.

A client's calls have bounds apart from their records, which both ends check. An element of two bytes becomes
an object of a hundred, so the frame's size is not bound enough.
"""

import struct
import sys
from typing import Any

from kafkalite.api.errors import InvalidRequestError, KafkaliteError
from kafkalite.api.request import MAX_ELEMENTS
from kafkalite.wire.grpc.codec.layouts import BODIES, body_field
from kafkalite.wire.grpc.codec.reader import decode, too_many_bytes, too_many_elements
from kafkalite.wire.grpc.codec.writer import EncodedCall, encode, join_frame

__all__ = ["EncodedCall", "check_bounds", "encode_call", "join_frame", "split_frame"]

MAX_CALLS_BYTES = 4 << 20

_BY_NUMBER = {number: body_field(number) for number in BODIES}
_BY_KIND = {kind: _BY_NUMBER[number] for number, kind in BODIES.items()}


def encode_call(call_id: int, body: object) -> EncodedCall:
    kind = KafkaliteError if isinstance(body, KafkaliteError) else type(body)
    try:
        return encode(call_id, _BY_KIND[kind], body)
    except (TypeError, ValueError, OverflowError, struct.error) as error:
        raise InvalidRequestError(
            f"A value in {kind.__name__} has the wrong type or size: {error}"
        ) from error


def check_bounds(call: EncodedCall) -> None:
    if len(call.call) > MAX_CALLS_BYTES:
        raise too_many_bytes(len(call.call), MAX_CALLS_BYTES)
    if call.elements > MAX_ELEMENTS:
        raise too_many_elements(MAX_ELEMENTS)


def split_frame(frame: bytes, *, is_bounded: bool = False) -> list[tuple[int, Any]]:
    """Each call's id and body. Their records are views of the frame."""
    if is_bounded:
        return decode(frame, _BY_NUMBER, MAX_CALLS_BYTES, MAX_ELEMENTS)
    return decode(frame, _BY_NUMBER, sys.maxsize, sys.maxsize)
