"""The bounds on a client's calls, apart from their records. Both ends check them.

An element of two bytes becomes an object of a hundred, so the frame's size is not bound enough.
"""

from collections.abc import MutableSequence
from typing import Any

from google.protobuf.message import Message

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request import MAX_ELEMENTS

MAX_CALLS_BYTES = 4 << 20
ALWAYS_WITHIN_BYTES = MAX_ELEMENTS  # an element takes a byte at least


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_CALLS_BYTES:
        raise InvalidRequestError(
            f"A request has {size_bytes} bytes besides its records, and the limit is {MAX_CALLS_BYTES}"
        )


def check_elements(frame: Any) -> None:
    count, unseen = -1, [frame]  # the first call is free
    while unseen:
        for field, value in unseen.pop().ListFields():
            if isinstance(value, Message):
                unseen.append(value)
            elif not isinstance(value, str | bytes | int | float):
                count += len(value)
                if count > MAX_ELEMENTS:
                    raise InvalidRequestError(f"A request has more than the limit of {MAX_ELEMENTS} elements")
                if field.message_type and isinstance(value, MutableSequence):
                    unseen.extend(value)
