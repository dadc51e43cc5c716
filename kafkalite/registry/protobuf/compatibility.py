"""Whether one Protobuf file reads what another writes, by the language guide's rules for updating a message.

Confluent adds that a message may not vanish, nor a package or a field's message type change its name.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.descriptor_pb2 import FeatureSet, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from kafkalite.registry.protobuf.printer import type_of

Files = Mapping[str, FileDescriptorProto]

# The types in one group have the same form on the wire.
_INTERCHANGEABLE = (
    {
        Field.TYPE_INT32,
        Field.TYPE_INT64,
        Field.TYPE_UINT32,
        Field.TYPE_UINT64,
        Field.TYPE_BOOL,
        Field.TYPE_ENUM,
    },
    {Field.TYPE_SINT32, Field.TYPE_SINT64},
    {Field.TYPE_STRING, Field.TYPE_BYTES},
    {Field.TYPE_FIXED32, Field.TYPE_SFIXED32},
    {Field.TYPE_FIXED64, Field.TYPE_SFIXED64},
)
_MESSAGES = (Field.TYPE_MESSAGE, Field.TYPE_GROUP)


def problems(
    reader: FileDescriptorProto, reader_files: Files, writer: FileDescriptorProto, writer_files: Files
) -> Iterator[str]:
    if reader.package != writer.package:
        yield f"PACKAGE_CHANGED: {writer.package or 'no package'} is read as {reader.package or 'no package'}"
        return
    checker, declared = (
        _Checker(_messages_in(reader_files.values()), _messages_in(writer_files.values())),
        _messages_in([reader]),
    )
    for name, message in _messages_in([writer]).items():
        if name in declared:
            yield from checker.message(name)
        elif not message.options.map_entry:
            yield f"MESSAGE_REMOVED: {name[1:]}: the reader's schema lacks this message"


class _Checker:
    def __init__(self, read: Mapping[str, Any], written: Mapping[str, Any]) -> None:
        self._read = read
        self._written = written
        self._seen: set[str] = set()

    def message(self, name: str) -> Iterator[str]:
        if name in self._seen or self._written[name].options.map_entry:
            return
        self._seen.add(name)
        reader, writer = self._read[name], self._written[name]
        read, written = ({field.number: field for field in each.field} for each in (reader, writer))
        for number in sorted(read.keys() | written.keys()):
            field = read.get(number) or written[number]
            path = f"{name[1:]}.{field.name} (field {number})"
            if number not in read:
                if _is_required(field):
                    yield f"REQUIRED_FIELD_REMOVED: {path}: the reader's schema lacks it"
            elif _is_required(field) and not (number in written and _is_required(written[number])):
                yield f"REQUIRED_FIELD_ADDED: {path}: the writer may leave it out"
            elif number in written:
                yield from self._field(field, written[number], path)
        yield from _oneofs(name[1:], reader, writer, read, written)

    def _field(self, reader: Field, writer: Field, path: str) -> Iterator[str]:
        change = f"{path}: {type_of(writer).lstrip('.')} cannot be read as {type_of(reader).lstrip('.')}"
        if _is_delimited(reader) != _is_delimited(writer):
            yield f"FIELD_KIND_CHANGED: {path}: only one side encodes it as a group"
        elif (reader.type in _MESSAGES) != (writer.type in _MESSAGES):
            yield f"FIELD_KIND_CHANGED: {change}"
        elif reader.type in _MESSAGES:
            read, written = self._read[reader.type_name], self._written[writer.type_name]
            if read.options.map_entry != written.options.map_entry:
                yield f"FIELD_KIND_CHANGED: {path}: only one side has a map"
            elif read.options.map_entry:
                for pair in zip(read.field, written.field, strict=True):
                    yield from self._field(*pair, path)
            elif reader.type_name != writer.type_name:
                yield f"FIELD_NAMED_TYPE_CHANGED: {change}"
            else:
                yield from self.message(reader.type_name)
        elif reader.type != writer.type and not any(
            {reader.type, writer.type} <= g for g in _INTERCHANGEABLE
        ):
            yield f"FIELD_SCALAR_KIND_CHANGED: {change}"
        elif reader.type not in (Field.TYPE_STRING, Field.TYPE_BYTES) and (
            (reader.label == Field.LABEL_REPEATED) != (writer.label == Field.LABEL_REPEATED)
        ):
            yield f"FIELD_NUMERIC_LABEL_CHANGED: {path}: only one side repeats it, perhaps packed"


def _oneofs(
    name: str, reader: Any, writer: Any, read: Mapping[int, Field], written: Mapping[int, Field]
) -> Iterator[str]:
    for members in _members(writer).values():
        if any(number in read for number in members):  # otherwise the whole oneof has gone, which is safe
            for number in sorted(members - read.keys()):
                path = f"{name}.{written[number].name} (field {number})"
                yield f"ONEOF_FIELD_REMOVED: {path}: the reader would find its oneof unset"
    oneof_of = {number: index for index, members in _members(writer).items() for number in members}
    for index, members in _members(reader).items():
        shared = sorted(members & written.keys())
        alone = [number for number in shared if number not in oneof_of]
        if len(alone) + len({oneof_of[number] for number in shared if number in oneof_of}) > 1:
            rule = "MULTIPLE_FIELDS_MOVED_TO_ONEOF" if len(alone) > 1 else "FIELD_MOVED_TO_EXISTING_ONEOF"
            fields = ", ".join(read[number].name for number in shared)
            yield f"{rule}: {name}.{reader.oneof_decl[index].name}: the writer may set several of {fields}"


def _members(message: Any) -> dict[int, set[int]]:
    members: dict[int, set[int]] = {}
    for field in message.field:
        if field.HasField("oneof_index") and not field.proto3_optional:
            members.setdefault(field.oneof_index, set()).add(field.number)
    return members


def _is_required(field: Field) -> bool:
    presence = field.options.features.field_presence
    return field.label == Field.LABEL_REQUIRED or presence == FeatureSet.LEGACY_REQUIRED


def _is_delimited(field: Field) -> bool:
    return field.type == Field.TYPE_GROUP or field.options.features.message_encoding == FeatureSet.DELIMITED


def _messages_in(files: Iterable[FileDescriptorProto]) -> dict[str, Any]:
    """By full name, with a leading dot, as fields name them."""
    found = [(f".{f.package}.{m.name}".replace("..", "."), m) for f in files for m in f.message_type]
    for name, message in found:  # which grows meanwhile
        found += [(f"{name}.{inner.name}", inner) for inner in message.nested_type]
    return dict(found)
