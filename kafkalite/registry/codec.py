"""Values in Confluent's framing, to and from JSON: a zero byte, the schema's id in four, and the payload."""

import struct
from collections.abc import Callable
from typing import Any

from kafkalite.api.errors import InvalidRecordError, InvalidRequestError
from kafkalite.registry.client import RegistryClient
from kafkalite.registry.errors import RegistryError, shortened
from kafkalite.registry.formats import Parsed, parse
from kafkalite.registry.schemas import Reference, Schema, resolve

_FRAME = struct.Struct(">Bi")
_MAX_CACHED_SCHEMAS = 1000


class SchemaCodec:
    """Fetches each schema once.

    A value that is at fault raises InvalidRecordError, and so does one whose id the registry does not know.
    Any other error is the registry's, and says nothing about the value.
    """

    def __init__(self, client: RegistryClient) -> None:
        self.client = client
        self._parsed: dict[int, Parsed] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.client,)

    @staticmethod
    def is_framed(value: bytes) -> bool:
        return len(value) >= _FRAME.size and value[0] == 0

    @classmethod
    def unframe(cls, value: bytes) -> tuple[int, bytes]:
        """The schema's id, and the payload."""
        if not cls.is_framed(value):
            raise InvalidRecordError("The value does not begin with a zero byte and a schema's id")
        return _FRAME.unpack_from(value)[1], value[_FRAME.size :]

    def schema(self, id: int) -> Parsed:
        """An `AvroSchema`, `ProtobufSchema` or `JsonSchema`, for a caller that has a decoder of its own."""
        if (parsed := self._parsed.get(id)) is None:
            try:
                found = self.client.schema(id)
            except RegistryError as error:
                if error.status == 404 and error.error_code != 404:  # a plain 404 is a wrong URL
                    raise InvalidRecordError(f"{self.client.url} has no schema with the id {id}") from None
                raise
            # As a descriptor, Protobuf needs no compiler here.
            query = {"format": "serialized"} if found.type == "PROTOBUF" else {}

            def fetch(reference: Reference) -> Schema:
                return self.client.version(
                    reference.subject, reference.version, deleted="true", **query
                ).schema

            if len(self._parsed) >= _MAX_CACHED_SCHEMAS:
                self._parsed = {}
            parsed = self._parsed[id] = parse(
                resolve(self.client.schema(id, **query) if query else found, fetch)
            )
        return parsed

    def to_json(self, value: bytes) -> bytes:
        """One line of JSON, in UTF-8."""
        id, payload = self.unframe(value)
        schema = self.schema(id)
        try:
            return schema.to_json(payload)
        except (ValueError, RecursionError) as error:
            raise InvalidRecordError(f"The value does not fit its schema, {id}: {shortened(error)}") from None

    def encoder(
        self, subject: str, version: int | str = "latest", message: str | None = None
    ) -> Callable[[bytes], bytes]:
        """A function from JSON to a framed value. Of a Protobuf file, it writes `message` or the first."""
        found = self.client.version(subject, version)
        schema, frame = self.schema(found.id), _FRAME.pack(0, found.id)
        name = f"version {found.version} of {subject}"
        try:
            if message and found.schema.type != "PROTOBUF":
                raise ValueError("only a Protobuf schema has messages to choose from")
            encode_payload = schema.encoder(message)
        except ValueError as error:
            raise InvalidRequestError(f"Cannot write with {name}: {error}") from None

        def encode(text: bytes) -> bytes:
            try:
                return frame + encode_payload(text)
            except (ValueError, RecursionError) as error:
                raise InvalidRecordError(f"The value does not fit {name}: {shortened(error)}") from None

        return encode
