"""A Protobuf schema, given as .proto text or as a descriptor in base64. Clients send both."""

import base64
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import avro.errors
import avro.io
import orjson
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError, EncodeError

from kafkalite.registry.errors import invalid_schema
from kafkalite.registry.protobuf import compatibility
from kafkalite.registry.protobuf.compiler import compile_files
from kafkalite.registry.protobuf.known_files import NAME, known_file
from kafkalite.registry.protobuf.printer import to_text
from kafkalite.registry.schemas import Source

_ROOT = "default"  # the schema's own file name, as in Confluent's registry
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


class ProtobufSchema:
    type = "PROTOBUF"

    def __init__(self, source: Source) -> None:
        self.files = _load({**dict(source.dependencies), _ROOT: source.text})
        self.file = self.files[_ROOT]
        self.pool = descriptor_pool.DescriptorPool()
        self._add(_ROOT, set())

    def canonical(self, normalize: bool) -> str:
        return to_text(self.file, self.pool, normalize)

    def standalone(self, normalize: bool) -> str:
        return self.canonical(normalize)

    def serialized(self) -> str:
        return base64.b64encode(self.file.SerializeToString()).decode()

    def check(self) -> None:
        """Parsing has checked everything."""

    def problems_reading(self, writer: "ProtobufSchema") -> Iterator[str]:
        return compatibility.problems(self.file, self.files, writer.file, writer.files)

    def messages(self) -> dict[str, Any]:
        """The descriptor of each message that the file defines, by its full name."""
        return {name: self.pool.FindMessageTypeByName(name) for name in self._indexes()}

    def message_of(self, payload: bytes) -> tuple[Any, bytes]:
        """The descriptor of the message that a payload's leading indexes name, and the bytes after them."""
        stream = io.BytesIO(payload)
        decoder = avro.io.BinaryDecoder(stream)  # the indexes are zigzag varints, like Avro's numbers
        parts, messages = [self.file.package], self.file.message_type
        try:
            if (count := decoder.read_long()) < 0:
                raise ValueError("its message indexes are malformed")
            for index in (decoder.read_long() for _ in range(count)) if count else [0]:
                if not 0 <= index < len(messages):
                    raise ValueError(f"the schema has no message at index {index}")
                parts.append(messages[index].name)
                messages = messages[index].nested_type
        except avro.errors.AvroException:
            raise ValueError("its message indexes are cut short") from None
        return self.pool.FindMessageTypeByName(".".join(filter(None, parts))), payload[stream.tell() :]

    def to_json(self, payload: bytes) -> bytes:
        descriptor, body = self.message_of(payload)
        try:
            message = message_factory.GetMessageClass(descriptor).FromString(body)
            fields = json_format.MessageToDict(
                message, preserving_proto_field_name=True, descriptor_pool=self.pool
            )
        except (DecodeError, json_format.Error, TypeError) as error:  # the last for an Any of unknown type
            raise ValueError(error) from None
        return orjson.dumps(fields)

    def encoder(self, message: str | None) -> Callable[[bytes], bytes]:
        prefix, indexes_of = f"{self.file.package}.", self._indexes()
        name = next((each for each in indexes_of if message in (None, each, each.removeprefix(prefix))), None)
        if name is None:
            raise ValueError(f"it has no message {message or 'at all'}, only: {', '.join(indexes_of)}")
        stream, indexes = io.BytesIO(), indexes_of[name]
        for number in (0,) if indexes == (0,) else (len(indexes), *indexes):
            avro.io.BinaryEncoder(stream).write_long(number)
        make = message_factory.GetMessageClass(self.pool.FindMessageTypeByName(name))

        def encode(text: bytes) -> bytes:
            try:
                if not name.startswith("google.protobuf.") and not text.lstrip().startswith(b"{"):
                    raise ValueError(f"{name} is written as a JSON object")
                parsed = json_format.Parse(text, make(), descriptor_pool=self.pool)
                return stream.getvalue() + parsed.SerializeToString()
            except (json_format.Error, EncodeError) as error:
                raise ValueError(" ".join(str(error).split())) from None

        return encode

    def _indexes(self) -> dict[str, tuple[int, ...]]:
        return dict(
            _indexed(self.file.message_type, f"{self.file.package}." if self.file.package else "", ())
        )

    def _add(self, name: str, added: set[str]) -> None:
        """Puts a file in the pool, after those that it imports."""
        if name in added:
            return
        added.add(name)
        if (file := self.files.get(name) or known_file(name)) is None:
            raise invalid_schema(f"the import {name!r} is not among its references")
        self.files[name] = file
        for imported in file.dependency:
            self._add(imported, added)
        try:
            self.pool.Add(file)
        except TypeError as error:
            raise invalid_schema(error) from None


def _load(sources: dict[str, str]) -> dict[str, FileDescriptorProto]:
    files = {name: _deserialized(name, text) for name, text in sources.items() if _BASE64.fullmatch(text)}
    texts = {name: text.removeprefix("\ufeff") for name, text in sources.items() if name not in files}
    imported = {name for file in files.values() for name in file.dependency}
    if wanted := [name for name in texts if name == _ROOT or name in imported]:
        mentioned = {"google/protobuf/descriptor.proto", *imported, *NAME.findall("\n".join(texts.values()))}
        known = {}
        while mentioned:
            if (name := mentioned.pop()) not in sources and (file := known_file(name)):
                known[name] = file
                mentioned |= set(file.dependency) - known.keys()
        others = [file for name, file in files.items() if name != _ROOT]
        files |= compile_files(texts, wanted, [*known.values(), *others])
    return files


def _deserialized(name: str, text: str) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text))
    except (ValueError, DecodeError):
        raise invalid_schema("it is neither .proto text nor a descriptor in base64") from None
    file.name = name
    return file


def _indexed(
    messages: Sequence[Any], prefix: str, above: tuple[int, ...]
) -> Iterator[tuple[str, tuple[int, ...]]]:
    for index, message in enumerate(messages):
        if not message.options.map_entry:
            yield prefix + message.name, (*above, index)
            yield from _indexed(message.nested_type, f"{prefix}{message.name}.", (*above, index))
