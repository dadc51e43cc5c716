"""From a descriptor back to .proto text, which the Python library cannot do.

Compiling the text gives the descriptor again, with its messages in the same order: a value names its message
by index.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import message_factory, text_encoding, text_format
from google.protobuf.descriptor_pb2 import Edition, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

_MAX_FIELD_NUMBER = 2**29 - 1


def to_text(file: FileDescriptorProto, pool: Any, normalize: bool) -> str:
    """Normalizing sorts the imports, and the fields and enum values by number."""
    return "\n".join(_Printer(file, pool, normalize).file()) + "\n"


def type_of(field: Field) -> str:
    return field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower()


class _Printer:
    def __init__(self, file: FileDescriptorProto, pool: Any, normalize: bool) -> None:
        self._file = file
        self._pool = pool
        self._normalize = normalize
        self._syntax = file.syntax or "proto2"

    def file(self) -> Iterator[str]:
        file = self._file
        if self._syntax == "editions":
            yield f'edition = "{Edition.Name(file.edition).removeprefix("EDITION_")}";'
        else:
            yield f"syntax = {_quoted(self._syntax)};"
        if file.package:
            yield f"package {file.package};"
        imports = [
            f"import {'public ' * (index in file.public_dependency)}{_quoted(name)};"
            for index, name in enumerate(file.dependency)
        ]
        scope = f".{file.package}" if file.package else ""
        nested = _Nested(file.message_type, scope, file.extension)
        sections = [
            sorted(imports) if self._normalize else imports,
            self._statements(file.options),
            [*self._extensions(file.extension, nested), *self._messages(nested.rest(), scope)],
            [line for enum in file.enum_type for line in self._enum(enum)],
            [line for service in file.service for line in self._service(service)],
        ]
        for section in filter(None, sections):
            yield from ("", *section)

    def _messages(self, messages: Iterable[Any], scope: str) -> Iterator[str]:
        for message in messages:
            yield from _block(f"message {message.name}", self._body(message, f"{scope}.{message.name}"))

    def _body(self, message: Any, scope: str) -> Iterator[str]:
        nested = _Nested(message.nested_type, scope, [*message.field, *message.extension])
        yield from self._statements(message.options)
        yield from self._reserved(message, exclusive=1)
        fields = list(message.field)
        if self._normalize:  # but a field that brings a nested type keeps its turn among those
            fields.sort(key=lambda field: _MAX_FIELD_NUMBER + 1 if nested.of(field) else field.number)
        members: dict[tuple[str, int], list[Field]] = {}
        for field in fields:
            is_member = field.HasField("oneof_index") and not field.proto3_optional
            key = ("oneof", field.oneof_index) if is_member else ("field", field.number)
            members.setdefault(key, []).append(field)
        for (kind, index), group in members.items():
            yield from self._messages(nested.before(group), scope)
            lines = [line for field in group for line in self._field(field, nested, kind == "oneof")]
            if kind == "oneof":
                oneof = message.oneof_decl[index]
                lines = _block(f"oneof {oneof.name}", [*self._statements(oneof.options), *lines])
            yield from lines
        for span in message.extension_range:
            yield f"extensions {_span(span.start, span.end - 1)}{_bracketed(self._options(span.options))};"
        yield from self._extensions(message.extension, nested)
        yield from self._messages(nested.rest(), scope)
        for enum in message.enum_type:
            yield from self._enum(enum)

    def _field(self, field: Field, nested: "_Nested", is_in_oneof: bool = False) -> list[str]:
        options = self._options(field.options)
        if field.json_name not in ("", _json_name(field.name)) and not field.extendee:
            options.insert(0, f"json_name = {_quoted(field.json_name)}")
        if field.HasField("default_value"):
            # A default for bytes is stored with its escapes.
            written = {
                Field.TYPE_STRING: _quoted(field.default_value),
                Field.TYPE_BYTES: f'"{field.default_value}"',
            }
            options.insert(0, f"default = {written.get(field.type, field.default_value)}")
        ending = f"= {field.number}{_bracketed(options)}"
        inner = nested.of(field)
        if inner and inner.options.map_entry:
            return [f"map<{', '.join(map(type_of, inner.field))}> {field.name} {ending};"]
        has_label = field.proto3_optional or (self._syntax == "proto2" and not is_in_oneof)
        label = Field.Label.Name(field.label).removeprefix("LABEL_").lower() + " "
        label *= has_label or field.label == Field.LABEL_REPEATED
        if inner:
            return _block(f"{label}group {inner.name} {ending}", self._body(inner, field.type_name))
        return [f"{label}{type_of(field)} {field.name} {ending};"]

    def _extensions(self, fields: Iterable[Field], nested: "_Nested") -> Iterator[str]:
        for extendee, run in itertools.groupby(fields, lambda field: field.extendee):
            group = list(run)
            yield from self._messages(nested.before(group), nested.scope)
            yield from _block(f"extend {extendee}", [line for f in group for line in self._field(f, nested)])

    def _enum(self, enum: Any) -> list[str]:
        first, *rest = enum.value  # the first is the default, so it stays
        values = [first, *(sorted(rest, key=lambda value: value.number) if self._normalize else rest)]
        lines = [f"{v.name} = {v.number}{_bracketed(self._options(v.options))};" for v in values]
        return _block(f"enum {enum.name}", [*self._statements(enum.options), *self._reserved(enum), *lines])

    def _service(self, service: Any) -> list[str]:
        lines = self._statements(service.options)
        for method in service.method:
            takes = "stream " * method.client_streaming + method.input_type
            gives = "stream " * method.server_streaming + method.output_type
            head, options = f"rpc {method.name}({takes}) returns ({gives})", self._statements(method.options)
            lines += _block(head, options) if options else [f"{head};"]
        return _block(f"service {service.name}", lines)

    def _reserved(self, owner: Any, exclusive: int = 0) -> Iterator[str]:
        for span in owner.reserved_range:
            yield f"reserved {_span(span.start, span.end - exclusive)};"
        for name in owner.reserved_name:
            yield f"reserved {name if self._syntax == 'editions' else _quoted(name)};"

    def _statements(self, options: Any) -> list[str]:
        return [f"option {option};" for option in self._options(options)]

    def _options(self, options: Any) -> list[str]:
        if not (stored := options.SerializeToString()):
            return []
        try:  # only the schema's own pool knows its custom options
            descriptor = self._pool.FindMessageTypeByName(options.DESCRIPTOR.full_name)
        except KeyError:
            descriptor = options.DESCRIPTOR
        written = []
        for field, value in message_factory.GetMessageClass(descriptor).FromString(stored).ListFields():
            name = f"({field.full_name})" if field.is_extension else field.name
            is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
            written += [f"{name} = {self._value(field, each)}" for each in (value if is_list else [value])]
        return written

    def _value(self, field: Any, value: Any) -> str:
        if field.message_type:
            return f"{{ {text_format.MessageToString(value, as_one_line=True, descriptor_pool=self._pool)} }}"
        if field.enum_type:
            return str(field.enum_type.values_by_number[value].name)
        return _quoted(value) if isinstance(value, str | bytes) else str(value).lower()


class _Nested:
    """The messages of one scope, given out in order. A map or a group declares its own, by its field."""

    def __init__(self, messages: Sequence[Any], scope: str, fields: Iterable[Field]) -> None:
        self.scope = scope
        self._messages = messages
        self._given = 0
        groups = {field.type_name for field in fields if field.type == Field.TYPE_GROUP}
        self._implied = {
            f"{scope}.{message.name}": index
            for index, message in enumerate(messages)
            if message.options.map_entry or f"{scope}.{message.name}" in groups
        }

    def of(self, field: Field) -> Any:
        return self._messages[self._implied[field.type_name]] if field.type_name in self._implied else None

    def before(self, fields: Iterable[Field]) -> list[Any]:
        return self._until(max(self._implied.get(field.type_name, 0) for field in fields))

    def rest(self) -> list[Any]:
        return self._until(len(self._messages))

    def _until(self, end: int) -> list[Any]:
        due, self._given = self._messages[self._given : end], max(end, self._given)
        return [message for message in due if f"{self.scope}.{message.name}" not in self._implied]


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _bracketed(options: list[str]) -> str:
    return f" [{', '.join(options)}]" if options else ""


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {'max' if last == 2**31 - 1 else last}"


def _quoted(text: str | bytes) -> str:
    return f'"{text_encoding.CEscape(text, as_utf8=isinstance(text, str))}"'  # type: ignore[arg-type]


def _json_name(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(part[:1].upper() + part[1:] for part in rest)
