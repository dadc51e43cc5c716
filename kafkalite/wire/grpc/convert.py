"""Model values to protobuf messages and back. A value and its message use the same names.

As `dataclasses` does, this writes one function for each type from its declared fields: walking them for every
message is a third slower. No byte from the network reaches that source.
"""

import functools
import types
import typing
from collections.abc import Callable
from typing import Any

from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.ids import Records

Encoder = Callable[[Any, list[Records]], dict[str, Any]]  # adds the records that it meets to the list
Decoder = Callable[[Any, Callable[[int], Records]], Any]  # takes so many bytes of records, in turn

_SCALARS = (int, str, bytes, bool)


@functools.cache
def encoder(kind: type) -> Encoder:
    """Makes what a message's constructor takes, to which None is a field that is not set."""
    if issubclass(kind, KafkaliteError):
        return lambda error, _: {"code": error.code, "message": str(error)}
    scope: dict[str, Any] = {}
    entries = ", ".join(
        f"{_wire_name(name)!r}: {_encoding(hint, f'value.{name}', scope)}"
        for name, hint in kind.__annotations__.items()
    )
    encode: Encoder = eval(f"lambda value, records: {{{entries}}}", scope)
    return encode


def _encoding(hint: Any, value: str, scope: dict[str, Any]) -> str:
    origin = typing.get_origin(hint)
    if hint == Records:
        return f"records.append({value}) or len({value})"
    if hint in _SCALARS:
        return value
    if origin is dict:
        return f"{value} or None"
    if origin is types.UnionType:
        return f"None if {value} is None else {_encoding(typing.get_args(hint)[0], value, scope)}"
    if origin is tuple:
        return (
            f"[{_encoding(typing.get_args(hint)[0], 'each', scope)} for each in {value}] if {value} else None"
        )
    scope[hint.__name__] = encoder(hint)
    return f"{hint.__name__}({value}, records)"


@functools.cache
def decoder(kind: type) -> Decoder:
    if kind is KafkaliteError:
        return lambda error, _: error_for(ErrorCode(error.code), error.message)
    scope: dict[str, Any] = {"kind": kind}
    by_position = getattr(kind, "__match_args__", ())  # all but those that are keyword-only
    arguments = []
    for name, hint in kind.__annotations__.items():
        argument = _decoding(hint, f"message.{_wire_name(name)}", scope)
        if types.NoneType in typing.get_args(hint):
            argument = f"{argument} if message.HasField({name!r}) else None"
        arguments.append(argument if name in by_position else f"{name}={argument}")
    decode: Decoder = eval(f"lambda message, take: kind({', '.join(arguments)})", scope)
    return decode


def _decoding(hint: Any, field: str, scope: dict[str, Any]) -> str:
    origin = typing.get_origin(hint)
    if hint == Records:
        return f"take({field})"
    if hint in _SCALARS:
        return field
    if origin is dict:
        scope["to_dict"] = _to_dict
        return f"to_dict({field})"
    if origin is types.UnionType:
        return _decoding(typing.get_args(hint)[0], field, scope)
    if origin is tuple:
        # A slice is one call, where an iteration ends with an IndexError.
        each = _decoding(typing.get_args(hint)[0], "each", scope)
        return f"tuple({field}[:])" if each == "each" else f"tuple([{each} for each in {field}[:]])"
    scope[hint.__name__] = decoder(hint)
    return f"{hint.__name__}({field}, take)"


def _to_dict(entries: Any) -> dict[Any, Any]:
    return {key: entries[key] for key in entries} if entries else {}


def _wire_name(name: str) -> str:
    return "records_size" if name == "records" else name
