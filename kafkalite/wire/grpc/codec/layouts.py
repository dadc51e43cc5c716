"""Pairs each message of the protos with the value of the same name, field by field, for the codec."""

import functools
import types
import typing
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

from kafkalite.api import (
    acls,
    admin,
    control,
    data,
    groups,
    metadata,
    quotas,
    replication,
    transactions,
    users,
)
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.ids import Records
from kafkalite.wire.grpc.codec.fields import Field, Layout

# They go into no pool, so users can load stubs generated from the same protos, with any protobuf.
DESCRIPTORS = FileDescriptorSet.FromString((Path(__file__).parents[1] / "descriptors.binpb").read_bytes())

_MESSAGES = {message.name: message for file in DESCRIPTORS.file for message in file.message_type}
_VALUES = {"Error": KafkaliteError} | {
    name: value
    for module in (acls, admin, control, data, groups, metadata, quotas, replication, transactions, users)
    for name, value in vars(module).items()
}


def _type_name(field: FieldDescriptorProto) -> str:
    return field.type_name.rpartition(".")[2]


BODIES: dict[int, type] = {  # by their numbers in a Call
    field.number: _VALUES[_type_name(field)] for field in _MESSAGES["Call"].field if field.type_name
}


def body_field(number: int) -> Field:
    kind = BODIES[number]
    name = "Error" if kind is KafkaliteError else kind.__name__
    return Field("body", number, FieldDescriptorProto.TYPE_MESSAGE, _layout(name, kind))


@functools.cache
def _layout(name: str, kind: type) -> Layout:
    message = _MESSAGES[name]
    if kind is KafkaliteError:
        return Layout(
            kind,
            [_field(message, "code", int), _field(message, "message", str)],
            lambda code, text: error_for(ErrorCode(code), text),
            lambda error: (error.code, str(error)),
        )
    return Layout(kind, [_field(message, *each) for each in kind.__annotations__.items()])


def _field(message: DescriptorProto, name: str, hint: Any) -> Field:
    is_records = hint == Records
    [field] = [each for each in message.field if each.name == ("records_size" if is_records else name)]
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    layout = None
    if origin is dict:
        [entry] = [each for each in message.nested_type if each.name == _type_name(field)]
        layout = Layout(tuple, [_field(entry, "key", inner[0]), _field(entry, "value", inner[1])])
    elif field.type_name:
        layout = _layout(_type_name(field), inner[0] if origin else hint)
    holder = origin if origin in (tuple, dict) else None
    return Field(name, field.number, field.type, layout, holder, types.NoneType in inner, is_records)
