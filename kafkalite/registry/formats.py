"""What the registry and the codec ask of a schema, whatever its format."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from kafkalite.registry.errors import invalid_schema
from kafkalite.registry.schemas import Source


class Parsed(Protocol):
    type: str  # AVRO, JSON or PROTOBUF

    def canonical(self, normalize: bool) -> str:
        """The text to store. Two texts that differ only in layout give the same one."""

    def standalone(self, normalize: bool) -> str:
        """The same, with its references written out where the format can do that."""

    def check(self) -> None:
        """Raises for what a new schema may not do, although an imported one is forgiven it."""

    def problems_reading(self, writer: Any) -> Iterable[str]:
        """Why this schema cannot read all that `writer`, of the same format, can write."""

    def to_json(self, payload: bytes) -> bytes:
        """One line. The payload is what follows the id. Raises ValueError if it does not fit."""

    def encoder(self, message: str | None) -> Callable[[bytes], bytes]:
        """From JSON to a payload, or ValueError. `message` chooses among a Protobuf file's messages."""


def parse(source: Source) -> Parsed:
    """Each format's library is imported when it is first needed."""
    try:
        if source.type == "AVRO":
            from kafkalite.registry.avro.schema import AvroSchema

            return AvroSchema(source)
        if source.type == "JSON":
            from kafkalite.registry.json_schema.schema import JsonSchema

            return JsonSchema(source)
        from kafkalite.registry.protobuf.schema import ProtobufSchema

        return ProtobufSchema(source)
    except RecursionError:
        raise invalid_schema("its types are nested too deeply") from None
