"""A JSON Schema as shapes. Only types count: a value is not checked against the other keywords."""

from typing import Any

import pyarrow as pa

from pyspark_kafkalite.ingest.registry.shapes import Field, Form, Shape

_KINDS = {"boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
_FORMATS = {"date-time": pa.timestamp("us", "UTC"), "date": pa.date32()}
_TYPE_OF = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_TELLING = dict.fromkeys(("properties", "patternProperties", "additionalProperties"), "object")
_TELLING |= dict.fromkeys(("items", "prefixItems"), "array")
_MAX_SHAPES = 100_000


def shape_of(schema: Any) -> Shape:
    """`schema` is what `SchemaCodec.schema` gives."""
    return _Shapes().of([schema.root])


class _Shapes:
    def __init__(self) -> None:
        self._known: dict[frozenset[Any], Shape] = {}

    def of(self, nodes: list[Any]) -> Shape:
        """What holds a value of any of these schemas. If they differ in type, that is JSON text."""
        if all(_takes_any_type(each, {}) for each in nodes):
            return Shape("", Form.SCALAR, kind=pa.string())
        nodes = [each for each in _with_alternatives(nodes) if _types(each.keywords)]
        if known := self._known.get(frozenset(nodes)):
            return known
        shape = self._known[frozenset(nodes)] = Shape("", Form.SCALAR, kind=pa.string())
        names = {name for each in nodes for name in _types(each.keywords)} - {"null"}
        names = {"number"} if names == {"integer", "number"} else names
        if len(names) != 1 or len(self._known) > _MAX_SHAPES:
            return shape
        if (name := names.pop()) == "object":
            self._object(shape, nodes)
        elif name == "array":
            items = [each for node in nodes for each in node.keywords.get("prefixItems", ())]
            shape.form = Form.LIST
            shape.fields.append(Field("", self.of(items + _under("items", nodes))))
        elif name == "string":
            strings = [each for each in nodes if "string" in _types(each.keywords)]
            formats = {str(each.origin[0].get("format")) for each in strings}
            shape.kind = _FORMATS.get(formats.pop(), pa.string()) if len(formats) == 1 else pa.string()
        else:
            shape.kind = _KINDS.get(name, pa.string())
        return shape

    def _object(self, shape: Shape, nodes: list[Any]) -> None:
        properties: dict[str, list[Any]] = {}
        for node in nodes:
            for name, each in node.keywords.get("properties", {}).items():
                properties.setdefault(name, []).append(each)
        if properties:
            shape.form = Form.STRUCT
            shape.fields += [Field(name, self.of(each)) for name, each in properties.items() if name]
            return
        values = [each for node in nodes for each in node.keywords.get("patternProperties", {}).values()]
        if values := [each for each in values + _under("additionalProperties", nodes) if each.origin]:
            shape.form = Form.MAP
            pair = [Field("key", self.of([])), Field("value", self.of(values))]
            shape.fields.append(Field("", Shape("entry", Form.STRUCT, fields=pair)))


def _takes_any_type(node: Any, known: dict[Any, bool]) -> bool:
    if node not in known:
        known[node], keywords = False, node.keywords  # which also ends a cycle
        choices = [keywords[word] for word in ("anyOf", "oneOf") if word in keywords]
        choices += [[each] for each in keywords.get("allOf", ())]
        known[node] = not _types(keywords) and all(
            any(_takes_any_type(each, known) for each in choice) for choice in choices
        )
    return known[node]


def _with_alternatives(nodes: list[Any]) -> list[Any]:
    """A $ref is among a node's allOf."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:  # which grows meanwhile
        listed = [each for word in ("allOf", "anyOf", "oneOf") for each in node.keywords.get(word, ())]
        for each in listed + _under("then", [node]) + _under("else", [node]):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found


def _under(keyword: str, nodes: list[Any]) -> list[Any]:
    return [node.keywords[keyword] for node in nodes if keyword in node.keywords]


def _types(keywords: dict[str, Any]) -> list[str]:
    if "type" in keywords:
        return list(keywords["type"])
    listed = [_TYPE_OF.get(type(each), "any") for each in keywords.get("enum", ())]
    return listed + [name for keyword, name in _TELLING.items() if keyword in keywords]
