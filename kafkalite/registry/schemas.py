"""Schemas as values, in the JSON form that the REST API and the `_schemas` topic share."""

import hashlib
import json
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from kafkalite.registry.errors import Code, RegistryError, invalid_schema

TYPES = ("AVRO", "JSON", "PROTOBUF")
MAX_NUMBER = 2**31 - 1  # of an id or a version
MAX_SCHEMA_BYTES = 1_000_000
MAX_DEPTH = 128  # of the objects and arrays in a schema's JSON
MAX_REFERENCES = 500  # with those that they refer to in turn
MAX_REFERENCED_BYTES = 10_000_000


@dataclass(frozen=True, slots=True, order=True)
class Reference:
    name: str  # as the schema mentions it: an Avro type, a Protobuf import or a JSON Schema $ref
    subject: str
    version: int  # -1 asks for the latest, which is fixed when the schema is registered


@dataclass(frozen=True, slots=True)
class Schema:
    """All that one id stands for."""

    text: str
    type: str = "AVRO"
    references: tuple[Reference, ...] = ()
    # JSON objects, with sorted keys, that the registry only keeps: clients act on them.
    metadata: str | None = None
    rule_set: str | None = None

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        text, kind = body.get("schema"), body.get("schemaType") or "AVRO"
        if not isinstance(text, str) or not text.strip():
            raise invalid_schema('"schema" must be a string that holds the schema')
        if kind not in TYPES:
            raise invalid_schema(f'"schemaType" must be one of {", ".join(TYPES)}, not {kind!r}')
        references = body.get("references") or []
        if not isinstance(references, list):
            raise invalid_schema('"references" must be a list')
        extras = (_sorted_object(name, body.get(name)) for name in ("metadata", "ruleSet"))
        return cls(text, kind, tuple(map(_reference, references)), *extras)

    def to_json(self) -> dict[str, Any]:
        fields = {
            "schemaType": self.type != "AVRO" and self.type,
            "references": [asdict(each) for each in self.references],
            "metadata": self.metadata and json.loads(self.metadata),
            "ruleSet": self.rule_set and json.loads(self.rule_set),
            "schema": self.text,
        }
        return {name: value for name, value in fields.items() if value}

    @property
    def guid(self) -> str:
        """Names the schema by its content, for serializers that put no id in the value."""
        content = json.dumps(self.to_json()).encode()
        return str(uuid.UUID(bytes=hashlib.md5(content, usedforsecurity=False).digest()))

    def property_of(self, name: str) -> object:
        properties = json.loads(self.metadata or "{}").get("properties")
        return properties.get(name) if isinstance(properties, dict) else None


@dataclass(frozen=True, slots=True)
class Version:
    """A schema's place under a subject."""

    subject: str
    version: int
    id: int
    schema: Schema
    deleted: bool = False  # softly: its id still finds the schema

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        subject, version, id = body.get("subject"), body.get("version"), body.get("id")
        if not (isinstance(subject, str) and type(version) is int and type(id) is int):
            raise invalid_schema("a version needs a subject, a version and an id")
        return cls(subject, version, id, Schema.from_json(body), bool(body.get("deleted")))

    def to_json(self) -> dict[str, Any]:
        return {"subject": self.subject, "version": self.version, "id": self.id, **self.schema.to_json()}


@dataclass(frozen=True, slots=True)
class Source:
    """A schema with the text of everything that it refers to, so that parsing fetches nothing."""

    type: str
    text: str
    dependencies: tuple[tuple[str, str], ...] = ()  # names and texts, the nearest first


def resolve(schema: Schema, fetch: Callable[[Reference], Schema]) -> Source:
    """Where two references have one name, the nearer counts."""
    texts: dict[str, str] = {}
    waiting, size = deque(schema.references), 0
    while waiting:
        if (reference := waiting.popleft()).name in texts:
            continue
        if len(texts) == MAX_REFERENCES:
            raise invalid_schema(f"it refers to more than {MAX_REFERENCES} schemas")
        found = fetch(reference)
        if found.type != schema.type:
            raise invalid_schema(f"the reference {reference.name!r} is {found.type}, not {schema.type}")
        if (size := size + len(found.text)) > MAX_REFERENCED_BYTES:
            raise invalid_schema(f"its references hold more than {MAX_REFERENCED_BYTES:,} bytes")
        texts[reference.name] = found.text
        waiting += found.references
    return Source(schema.type, schema.text, tuple(texts.items()))


def check_size(schema: Schema) -> None:
    if len(compact(schema.to_json()).encode()) > MAX_SCHEMA_BYTES:
        raise too_large()


def too_large() -> RegistryError:
    return RegistryError(f"A schema may have {MAX_SCHEMA_BYTES:,} bytes at most", Code.SCHEMA_TOO_LARGE)


def load_json(text: str) -> Any:
    too_deep = invalid_schema(f"it is nested more than {MAX_DEPTH} levels deep")
    try:
        document = json.loads(text.removeprefix("\ufeff"))
        compact(document).encode()  # refuses NaN and half a surrogate pair, which Python's parser takes
    except ValueError as error:
        raise invalid_schema(f"it is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MAX_DEPTH):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [part for each in containers for part in (each.values() if isinstance(each, dict) else each)]
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep
    return document


def compact(document: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(
        document, separators=(",", ":"), ensure_ascii=False, allow_nan=False, sort_keys=sort_keys
    )


def _reference(body: Any) -> Reference:
    match body:
        case {"name": str(name), "subject": str(subject), "version": version} if (
            name and type(version) is int
        ):
            return Reference(name, subject, version)
    raise invalid_schema("each reference needs a name, a subject and a version number")


def _sorted_object(name: str, value: Any) -> str | None:
    if not isinstance(value, dict | None):
        raise invalid_schema(f'"{name}" must be an object')
    # Clients differ in whether they send a part that is empty.
    kept = {key: part for key, part in (value or {}).items() if part}
    return compact(load_json(compact(kept)), sort_keys=True) if kept else None  # within a schema's limits
