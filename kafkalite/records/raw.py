"""Memory and machine integers for the interpreter. raw.pxd has the same functions for compiled code.

In C none of them checks a bound: the caller has done so.
"""

import struct
from typing import Any, TypeAlias, TypeVar

Pointer: TypeAlias = Any  # `unsigned char*` in C; here, anything that is indexed by byte
Item = TypeVar("Item")

_INT32 = struct.Struct("=i")
_INT64 = struct.Struct("=q")


def address(source: Any) -> Pointer:
    """The first byte of a contiguous buffer, which the caller keeps alive and at its size."""
    return source if isinstance(source, bytes | bytearray) else memoryview(source).cast("B")


def blank(size: int) -> bytearray:
    """Bytes that must be written before they are read."""
    return bytearray(size)


def copy(target: Pointer, at: int, source: Pointer, start: int, size: int) -> None:
    target[at : at + size] = source[start : start + size]


def bytes_at(data: Pointer, start: int, size: int) -> bytes:
    return bytes(data[start : start + size])


def text_at(data: Pointer, start: int, size: int) -> str:
    return str(data[start : start + size], "utf-8", "replace")


def load32(data: Pointer, at: int) -> int:
    return int(_INT32.unpack_from(data, at)[0])


def load64(data: Pointer, at: int) -> int:
    return int(_INT64.unpack_from(data, at)[0])


def store32(data: Pointer, at: int, number: int) -> None:
    _INT32.pack_into(data, at, number)


def store64(data: Pointer, at: int, number: int) -> None:
    _INT64.pack_into(data, at, number)


def int32(number: int) -> int:
    return uint32(number + 2**31) - 2**31


def int64(number: int) -> int:
    return uint64(number + 2**63) - 2**63


def uint32(number: int) -> int:
    return number & (2**32 - 1)


def uint64(number: int) -> int:
    return number & (2**64 - 1)


def borrow(items: list[Item], index: int) -> Item:
    """An item, without the GIL that counting a reference to it would need."""
    return items[index]
