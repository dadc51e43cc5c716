"""A JSON Schema, whose every $ref leads inside it or to one of its references."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from kafkalite.registry.errors import invalid_schema
from kafkalite.registry.json_schema import compatibility
from kafkalite.registry.json_schema.graph import Linker
from kafkalite.registry.schemas import Source, compact, load_json


class JsonSchema:
    type = "JSON"

    def __init__(self, source: Source) -> None:
        self._document = load_json(source.text)
        draft = _draft_of(self._document)
        try:
            # Its formats are left unchecked, since a pattern is in JavaScript's dialect and not Python's.
            draft.check_schema(self._document, format_checker=None)
        except jsonschema.SchemaError as error:
            raise invalid_schema(f"at {error.json_path}: {error.message}") from None
        self._referenced = {name: _resource(load_json(text)) for name, text in source.dependencies}
        registry: Any = referencing.Registry(retrieve=self._retrieve)  # type: ignore[call-arg]
        self._validator = draft(self._document, registry=registry)
        resolver = registry.resolver_with_root(_resource(self._document))
        try:
            self.root = Linker().link(self._document, resolver, self._validator)
        except referencing.exceptions.Unresolvable as error:
            raise invalid_schema(f"the $ref {error.ref!r} is not in the schema or its references") from None

    def canonical(self, normalize: bool) -> str:
        return compact(self._document, sort_keys=normalize)

    def standalone(self, normalize: bool) -> str:
        return self.canonical(normalize)

    def check(self) -> None:
        """Parsing has checked everything."""

    def problems_reading(self, writer: "JsonSchema") -> Iterable[str]:
        return compatibility.problems(self.root, writer.root)

    def to_json(self, payload: bytes) -> bytes:
        """The writer's own text, so that no number loses a digit."""
        _load_value(payload)
        return payload.translate(None, b"\r\n")  # in valid JSON these can only be white space

    def encoder(self, message: str | None) -> Callable[[bytes], bytes]:
        return self._encode

    def _encode(self, text: bytes) -> bytes:
        try:
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(_load_value(text)))
        except re.error as bad:
            raise ValueError(f"Python cannot apply the pattern {bad.pattern!r}: {bad}") from None
        if error:
            raise ValueError(f"{error.json_path}: {error.message}")
        return text

    def _retrieve(self, uri: str) -> referencing.Resource[Any]:
        """A reference is named as its $ref is written, and that has by now been joined to a base."""
        for name in sorted(self._referenced, key=len, reverse=True):
            tail = re.sub(r"^(\.\./|/)+", "", posixpath.normpath(name))
            resource = self._referenced[name]
            if uri in (name, tail, resource.id()) or uri.endswith(f"/{tail}"):
                return resource
        raise LookupError(uri)


def _draft_of(document: Any) -> Any:
    """Draft 7 unless it says otherwise, as in Confluent's registry."""
    if not isinstance(document, dict | bool):
        raise invalid_schema("a JSON Schema is an object, true or false")
    if isinstance(document, dict) and not isinstance(document.get("$schema", ""), str):
        raise invalid_schema('"$schema" must be a string')
    draft = jsonschema.validators.validator_for(document, default=jsonschema.Draft7Validator)
    if draft is jsonschema.Draft3Validator:
        raise invalid_schema("draft 3 of JSON Schema is not supported")
    return draft


def _resource(document: Any) -> referencing.Resource[Any]:
    draft = _draft_of(document)
    return referencing.jsonschema.specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(document)


def _load_value(text: bytes) -> Any:
    def refuse(name: str) -> None:
        raise ValueError(f"{name} is not JSON")

    return json.loads(text.decode(), parse_constant=refuse)
