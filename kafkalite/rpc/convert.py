"""Model values to protobuf messages and back. A value and its message use the same names."""

import functools
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

from kafkalite.model.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.model.ids import Records

TakeRecords = Callable[[int], Records]
Encoder = Callable[[Any, list[Records]], Any]  # adds the records that it meets to the list
Decoder = Callable[[Any, TakeRecords], Any]

_SCALARS = (int, str, bytes, bool)


@functools.cache
def encoder(kind: Any) -> Encoder | None:
    """Makes what a message's constructor takes. None if it takes the value as it is."""
    if kind == Records:
        return _set_records_aside
    if kind is KafkaliteError:
        return lambda error, _: {"code": error.code, "message": str(error)}
    if kind in _SCALARS or typing.get_origin(kind) is dict:
        return None
    if typing.get_origin(kind) is types.UnionType:
        return encoder(typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple:
        each = encoder(typing.get_args(kind)[0])
        return each and (lambda items, records: [each(item, records) for item in items])
    fields = [(name, _wire_name(name), encoder(hint)) for name, hint in kind.__annotations__.items()]

    def encode(value: Any, records: list[Records]) -> dict[str, Any]:
        arguments = {}
        for name, wire_name, nested in fields:
            if (item := getattr(value, name)) is not None:
                arguments[wire_name] = nested(item, records) if nested else item
        return arguments

    return encode


@functools.cache
def decoder(kind: Any) -> Decoder | None:
    """Makes the value that a message or field stands for. None if it is that value already."""
    if kind == Records:
        return lambda size, take: take(size)
    if kind is KafkaliteError:
        return lambda error, _: error_for(ErrorCode(error.code), error.message)
    if kind in _SCALARS:
        return None
    if typing.get_origin(kind) is dict:
        return lambda entries, _: dict(entries)
    if typing.get_origin(kind) is types.UnionType:
        return decoder(typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple:
        if each := decoder(typing.get_args(kind)[0]):
            return lambda items, take: tuple([each(item, take) for item in items])
        return lambda items, _: tuple(items)
    fields = [
        (name, operator.attrgetter(_wire_name(name)), types.NoneType in typing.get_args(hint), decoder(hint))
        for name, hint in kind.__annotations__.items()
    ]

    def decode(message: Any, take: TakeRecords) -> Any:
        arguments: dict[str, Any] = {}
        for name, get, optional, nested in fields:
            if optional and not message.HasField(name):
                arguments[name] = None
            else:
                arguments[name] = nested(get(message), take) if nested else get(message)
        return kind(**arguments)

    return decode


def _wire_name(name: str) -> str:
    return "records_size" if name == "records" else name


def _set_records_aside(value: Records, records: list[Records]) -> int:
    records.append(value)
    return len(value)
