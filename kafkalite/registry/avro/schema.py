"""An Avro schema: its canonical text, and its references written out."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import avro.errors
import avro.name
import avro.schema
from avro.constants import NAMED_TYPES, PRIMITIVE_TYPES

from kafkalite.registry.avro import compatibility, values
from kafkalite.registry.errors import invalid_schema
from kafkalite.registry.schemas import Source, compact, load_json

# The order in which Avro's Java library writes them, and so Confluent's registry. Others follow.
_TYPE_KEYS = ("type", "name", "namespace", "doc", "fields", "symbols", "items", "values", "size", "default")
_FIELD_KEYS = ("name", "type", "doc", "default", "order")

Definitions = Mapping[str, tuple[dict[str, Any], str]]  # by full name: the JSON, and the namespace around it


class AvroSchema:
    type = "AVRO"
    decimal_type = staticmethod(values.decimal_of)

    def __init__(self, source: Source) -> None:
        self._document = load_json(source.text)
        self._referenced: dict[str, tuple[dict[str, Any], str]] = {}
        for _, text in reversed(source.dependencies):
            rewriter = _Rewriter({})
            rewriter.type(load_json(text))
            self._referenced |= rewriter.defined
        self._names = avro.name.Names(validate_names=False)
        document = _Rewriter(self._referenced, for_library=True).type(self._document)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.parsed = avro.schema.make_avsc_object(document, self._names, validate_names=False)
        except avro.errors.AvroException as error:
            raise invalid_schema(_first_cause(error)) from None

    def canonical(self, normalize: bool) -> str:
        return compact(_Rewriter({}, normalize=normalize).type(self._document))

    def standalone(self, normalize: bool = False) -> str:
        return compact(_Rewriter(self._referenced, normalize=normalize).type(self._document))

    def check(self) -> None:
        """A name may be in any alphabet, and a namespace have hyphens: Java's library has long taken both."""
        for name, named in self._names.names.items():
            fields = getattr(named, "fields", ())
            for each in (named.name, *(field.name for field in fields)):
                if not each.isidentifier():
                    raise invalid_schema(f"{each!r}, in {name}, is not a legal name")
            for field in fields:
                try:
                    if field.has_default:
                        values.from_json(field.type, field.default, f"{name}.{field.name}", is_default=True)
                except ValueError as error:
                    raise invalid_schema(f"the default of {error}") from None

    def problems_reading(self, writer: "AvroSchema") -> Iterator[str]:
        return compatibility.problems(self.parsed, writer.parsed)

    def to_json(self, payload: bytes, part: Any = None) -> bytes:
        """With `part`, the payload is a value of that type within `parsed`."""
        return values.decode(part or self.parsed, payload)

    @staticmethod
    def logical_type(part: Any) -> str:
        return str(part.props.get(values.LOGICAL_TYPE))

    @staticmethod
    def default_of(field: Any) -> bytes | None:
        """Encoded. None if the field has none, or one that is null or not valid."""
        if field.has_default and field.default is not None:
            with contextlib.suppress(ValueError):
                return values.write(
                    field.type, values.from_json(field.type, field.default, "", is_default=True)
                )
        return None

    def encoder(self, message: str | None) -> Callable[[bytes], bytes]:
        return lambda text: values.encode(self.parsed, text)


class _Rewriter:
    """Writes a schema in one order, with each of `referenced` defined where it is first named."""

    def __init__(
        self, referenced: Definitions, *, normalize: bool = False, for_library: bool = False
    ) -> None:
        self.defined: dict[str, tuple[dict[str, Any], str]] = {}
        self._referenced = referenced
        self._normalize = normalize
        self._for_library = for_library

    def type(self, node: Any, around: str = "", inside: str | None = None) -> Any:
        """`around` is the namespace in which the node was written, and `inside` the one that it goes to."""
        inside = around if inside is None else inside
        if isinstance(node, str):
            return self._name(node, around, inside)
        if isinstance(node, list):
            return [self.type(branch, around, inside) for branch in node]
        if not isinstance(node, dict) or not isinstance(kind := node.get("type"), str):
            raise invalid_schema(f'{compact(node)} is not a type: it needs a "type" that is a name')
        if kind in NAMED_TYPES:
            return self._definition(node, around, inside)
        if kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            if key not in node:
                raise invalid_schema(f'the {kind} has no "{key}"')
            return self._ordered({**node, key: self.type(node[key], around, inside)}, _TYPE_KEYS)
        if kind in PRIMITIVE_TYPES and len(node) > 1:
            return self._ordered(node, _TYPE_KEYS)
        return self._name(kind, around, inside)

    def _name(self, name: str, around: str, inside: str) -> Any:
        if name in PRIMITIVE_TYPES:
            return name
        full = _full_name(name, around)
        if full not in self.defined and full in self._referenced:
            return self._definition(*self._referenced[full], inside)
        if full not in self.defined and self._for_library:
            raise invalid_schema(f"the type {full} is not defined here or in a reference")
        return _relative(full, inside)

    def _definition(self, node: dict[str, Any], around: str, inside: str) -> Any:
        name, namespace = node.get("name"), node.get("namespace")
        if not isinstance(name, str) or not isinstance(namespace, str | None):
            raise invalid_schema(f'each {node["type"]} needs a "name", and a "namespace" must be a string')
        full = _full_name(name, around if namespace is None else namespace)
        if full in self.defined and full in self._referenced:
            return _relative(full, inside)
        self.defined[full] = (node, around)
        namespace, _, name = full.rpartition(".")
        written = {**node, "name": name, "namespace": namespace}
        if namespace == inside:
            del written["namespace"]
        if "aliases" in node:
            aliases = [_full_name(alias, namespace) for alias in _strings(node, "aliases")]
            written["aliases"] = aliases if self._for_library else [_relative(a, namespace) for a in aliases]
        if node["type"] == "enum":
            _strings(node, "symbols")
        elif node["type"] != "fixed":
            if not isinstance(node.get("fields"), list):
                raise invalid_schema(f'the record {full} needs a list of "fields"')
            written["fields"] = [self._field(field, full) for field in node["fields"]]
            if self._for_library:
                written["type"] = "record"  # which an "error" is, although the checker does not know it
        return self._ordered(written, _TYPE_KEYS)

    def _field(self, field: Any, record: str) -> dict[str, Any]:
        if not (isinstance(field, dict) and isinstance(field.get("name"), str) and "type" in field):
            raise invalid_schema(f'each field of {record} needs a "name" and a "type"')
        if "aliases" in field:
            _strings(field, "aliases")
        written = self.type(field["type"], record.rpartition(".")[0])
        return self._ordered({**field, "type": written}, _FIELD_KEYS)

    def _ordered(self, node: dict[str, Any], first: Iterable[str]) -> dict[str, Any]:
        written = {key: node[key] for key in first if key in node}
        written |= {key: node[key] for key in (sorted(node) if self._normalize else node)}
        if self._normalize and isinstance(written.get("aliases"), list):
            written["aliases"] = sorted(written["aliases"], key=str)
        if self._for_library and "logicalType" in written:
            # The library would write a decimal at the wrong scale, and fail on a date after 9999.
            written[values.LOGICAL_TYPE] = written.pop("logicalType")
        return written


def _full_name(name: str, namespace: str) -> str:
    return name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"


def _relative(full: str, namespace: str) -> str:
    space, _, name = full.rpartition(".")
    return name if space == namespace else f"{space}.{name}"


def _strings(node: dict[str, Any], key: str) -> list[str]:
    found = node.get(key)
    if not isinstance(found, list) or not all(isinstance(each, str) for each in found):
        raise invalid_schema(f'the "{key}" of {node["name"]} must be a list of strings')
    return found


def _first_cause(error: BaseException) -> BaseException:
    """The library wraps an error once for each level, and quotes the whole type each time."""
    while isinstance(error.__context__, avro.errors.AvroException):
        error = error.__context__
    return error
