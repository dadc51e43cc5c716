"""A JSON Schema as a graph: each $ref followed, each draft in the newest one's words, and no annotations."""

from dataclasses import dataclass, field
from typing import Any

import jsonschema
import referencing.jsonschema

from kafkalite.registry.errors import invalid_schema

# The keywords that hold one schema, a list of them, and an object of them.
_ONE = {"additionalProperties", "items", "contains", "propertyNames", "not", "if", "then", "else"}
_ONE |= {"unevaluatedProperties", "unevaluatedItems"}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED = {"properties", "patternProperties", "dependentSchemas"}
_PLAIN = {"type", "enum", "required", "dependentRequired", "pattern", "multipleOf", "uniqueItems"}
_PLAIN |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "$dynamicRef", "$recursiveRef"}
_PLAIN |= {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
_OLD_DRAFTS = (jsonschema.Draft4Validator, jsonschema.Draft6Validator, jsonschema.Draft7Validator)


@dataclass(eq=False, slots=True)
class Node:
    """One schema. With no keywords it takes every value, and with an empty "enum" none."""

    keywords: dict[str, Any] = field(default_factory=dict)
    has_default: bool = False
    origin: tuple[Any, Any, Any] | None = None  # its JSON, with the resolver and validator for that

    def accepts(self, value: Any) -> bool:
        if self.origin is None:
            return not self.keywords
        document, resolver, validator = self.origin
        return next(validator.descend(value, document, resolver=resolver), None) is None


ANYTHING = Node()
NOTHING = Node({"enum": []})


class Linker:
    def __init__(self) -> None:
        self._nodes: dict[int, Node] = {}  # by the identity of their JSON, so that a cycle closes

    def link(self, document: Any, resolver: Any, validator: Any) -> Node:
        if isinstance(document, bool):
            return ANYTHING if document else NOTHING
        if not isinstance(document, dict):
            raise invalid_schema(f"a $ref leads to {document!r}, which is not a schema")
        if id(document) in self._nodes:
            return self._nodes[id(document)]
        validator = validator.evolve(schema=document)  # a reference may be of another draft
        node = self._nodes[id(document)] = Node({}, "default" in document, (document, resolver, validator))
        specification = referencing.jsonschema.specification_with(validator.ID_OF(validator.META_SCHEMA))

        def child(part: Any) -> Node:
            if isinstance(part, dict):
                return self.link(
                    part, resolver.in_subresource(specification.create_resource(part)), validator
                )
            return self.link(part, resolver, validator)

        # Until draft 2019-09, a $ref voids the keywords beside it.
        is_only_ref = "$ref" in document and isinstance(validator, _OLD_DRAFTS)
        for keyword, value in {}.items() if is_only_ref else _modernized(document, validator).items():
            if keyword in _ONE:
                node.keywords[keyword] = child(value)
            elif keyword in _LISTED:
                node.keywords[keyword] = [child(each) for each in value]
            elif keyword in _NAMED:
                node.keywords[keyword] = {name: child(each) for name, each in value.items()}
            elif keyword in _PLAIN:
                node.keywords[keyword] = value
        for keyword in ("definitions", "$defs"):  # a $ref that leads nowhere is refused even if it is unused
            for each in document[keyword].values() if isinstance(document.get(keyword), dict) else ():
                if isinstance(each, dict):
                    child(each)
        if "$ref" in document:
            found = resolver.lookup(document["$ref"])
            target = self.link(found.contents, found.resolver, validator)
            node.keywords["allOf"] = [target, *node.keywords.get("allOf", ())]
            node.has_default |= target.has_default
        return node


def _modernized(document: dict[str, Any], validator: Any) -> dict[str, Any]:
    """Only the keywords that mean something in the document's draft."""
    modifiers = {"then", "else", "exclusiveMinimum", "exclusiveMaximum", "minContains", "maxContains"}
    known = {key: value for key, value in document.items() if key in validator.VALIDATORS or key in modifiers}
    if "const" in known:
        constant = known.pop("const")
        known["enum"] = [constant] if constant in known.get("enum", [constant]) else []
    if "type" in known:
        known["type"] = sorted([known["type"]] if isinstance(known["type"], str) else known["type"])
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(known.get(exclusive), bool) and known.pop(exclusive) and bound in known:
            known[exclusive] = known.pop(bound)
    if isinstance(known.get("items"), list):
        known["prefixItems"], known["items"] = known["items"], known.get("additionalItems", True)
    for name, needs in known.pop("dependencies", {}).items():
        known.setdefault("dependentRequired" if isinstance(needs, list) else "dependentSchemas", {})[name] = (
            needs
        )
    return known


def are_alike(left: Any, right: Any) -> bool:
    """Whether two nodes, or two values of a keyword, say the same thing in the same way."""
    waiting, seen = [(left, right)], set()
    while waiting:
        left, right = waiting.pop()
        if isinstance(left, Node) and isinstance(right, Node):
            if (left, right) not in seen:
                seen.add((left, right))
                waiting.append((left.keywords, right.keywords))
        elif isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
            waiting += ((value, right[key]) for key, value in left.items())
        elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
            waiting += zip(left, right, strict=True)
        elif left != right or isinstance(left, bool) != isinstance(right, bool):
            return False
    return True
