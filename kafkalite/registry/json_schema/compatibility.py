"""Whether a reader's JSON Schema takes every value that a writer's does.

It looks for a proof, keyword by keyword, and reports what it cannot prove. Two rules are Confluent's and not
the specification's: a property with a default may become required, and a oneOf may gain a branch.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from kafkalite.registry.json_schema.graph import ANYTHING, NOTHING, Node, are_alike
from kafkalite.registry.schemas import compact

# A number with a fraction is a kind of its own here, so that the kinds do not overlap.
_KINDS = frozenset({"null", "boolean", "string", "integer", "fraction", "array", "object"})
_NUMBERS = frozenset({"integer", "fraction"})
_SIZES = {"Length": "string", "Items": "array", "Properties": "object"}
# No rule compares these, so they must stay as they were. Each is listed with the keywords that it depends on.
_APPLICATORS = ("allOf", "anyOf", "oneOf", "if", "then", "else")
_OPAQUE = {
    "if": ("then", "else"),
    "contains": ("minContains", "maxContains"),
    "unevaluatedItems": ("items", "prefixItems", "contains", *_APPLICATORS),
    "unevaluatedProperties": (
        *("properties", "patternProperties", "additionalProperties", "dependentSchemas"),
        *_APPLICATORS,
    ),
}


class Writer:
    """The values that are of one of `kinds` and fit all of `nodes`.

    `chosen` holds the nodes whose anyOf or oneOf is settled: one of its branches is among `nodes`.
    """

    def __init__(
        self, *nodes: Node, kinds: frozenset[str] = _KINDS, chosen: frozenset[Node] = frozenset()
    ) -> None:
        self.nodes = list(dict.fromkeys(nodes))
        for node in self.nodes:  # which grows meanwhile
            self.nodes += [each for each in node.keywords.get("allOf", ()) if each not in self.nodes]
        self.kinds = kinds.intersection(*map(_kinds_of, self.all("type")))
        self.chosen = chosen

    def all(self, keyword: str) -> list[Any]:
        return [node.keywords[keyword] for node in self.nodes if keyword in node.keywords]

    def cases(self) -> list["Writer"]:
        """Narrower writers that together write all that this one does, or none if it cannot be split."""
        for node in self.nodes:
            branches = node.keywords.get("oneOf") or node.keywords.get("anyOf")
            if branches and node not in self.chosen:
                return [
                    Writer(*self.nodes, b, kinds=self.kinds, chosen=self.chosen | {node}) for b in branches
                ]
        return []

    def by_kind(self) -> list["Writer"]:
        return [
            Writer(*self.nodes, kinds=frozenset({kind}), chosen=self.chosen) for kind in sorted(self.kinds)
        ]

    def property(self, name: str) -> "Writer":
        return Writer(*(each for node in self.nodes for each in _property_schemas(node, name)))

    def item(self, index: int) -> "Writer":
        return Writer(*(_item_schema(node, index) for node in self.nodes))


def problems(reader: Node, writer: Node) -> list[str]:
    return _Checker().check(Writer(writer), reader, "#")


class _Checker:
    def __init__(self) -> None:
        # In order. A pair that is being checked counts as proved, which is how a recursive schema ends.
        self._proved: dict[object, None] = {}
        self._refuted: dict[object, list[str]] = {}

    def check(self, writer: Writer, reader: Node, path: str) -> list[str]:
        pair = (frozenset(writer.nodes), writer.kinds, writer.chosen, reader)
        if pair in self._proved or not writer.kinds or not reader.keywords:
            return []
        if pair not in self._refuted:
            before = len(self._proved)
            self._proved[pair] = None
            if not (found := self._compare(writer, reader, path)):
                return []
            while len(self._proved) > before:  # these proofs may have leant on the pair
                self._proved.popitem()
            self._refuted[pair] = list(dict.fromkeys(found))
        return self._refuted[pair]

    def _compare(self, writer: Writer, reader: Node, path: str) -> list[str]:
        if any(are_alike(node, reader) for node in writer.nodes):
            return []
        if enums := writer.all("enum"):
            written = (v for v in enums[0] if all(node.accepts(v) for node in writer.nodes))
            lost = [compact(value) for value in written if not reader.accepts(value)]
            return [f"ENUM_ARRAY_NARROWED: {path}: the reader refuses {', '.join(lost)}"] if lost else []
        cases = writer.cases()
        if not (cases and reader.keywords.keys() & {"anyOf", "oneOf"}):  # or the whole fits no one branch
            found = list(self._keywords(writer, reader, path))
            if not (found and cases):
                return found
        return [problem for case in cases for problem in self.check(case, reader, path)]

    def _keywords(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        wanted = reader.keywords
        if "type" in wanted and (lost := writer.kinds - _kinds_of(wanted["type"])):
            rule = "TYPE_CHANGED" if lost == writer.kinds else "TYPE_NARROWED"
            names = sorted({"number" if kind == "fraction" else kind for kind in lost})
            yield f"{rule}: {path}: the reader refuses {', '.join(names)}"
            return
        if "enum" in wanted:
            few: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
            if not all(kind in few and all(map(reader.accepts, few[kind])) for kind in writer.kinds):
                yield f"ENUM_ADDED: {path}: the reader takes only {compact(wanted['enum'])}"
        yield from _sizes(writer, wanted, path)
        if writer.kinds & _NUMBERS:
            yield from _numbers(writer, wanted, path)
        if (
            "string" in writer.kinds
            and "pattern" in wanted
            and wanted["pattern"] not in writer.all("pattern")
        ):
            rule = "PATTERN_CHANGED" if writer.all("pattern") else "PATTERN_ADDED"
            yield f"{rule}: {path}: the reader demands {wanted['pattern']}"
        if "array" in writer.kinds:
            yield from self._items(writer, reader, path)
        if "object" in writer.kinds:
            yield from self._properties(writer, reader, path)
            yield from self._other_properties(writer, reader, path)
            yield from self._demands(writer, reader, path)
        yield from self._combinations(writer, reader, path)

    def _combinations(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        wanted = reader.keywords
        for part in wanted.get("allOf", ()):
            yield from self.check(writer, part, path)
        for keyword in ("anyOf", "oneOf"):
            if keyword in wanted and not any(are_alike(wanted[keyword], w) for w in writer.all(keyword)):
                for case in writer.by_kind():
                    yield from self._branches(case, keyword, wanted[keyword], path)
        if "not" in wanted:
            refused = Writer(wanted["not"])
            if refused.kinds & writer.kinds and all(self.check(refused, w, path) for w in writer.all("not")):
                yield f"NOT_TYPE_EXTENDED: {path}: the reader's \"not\" refuses more than the writer's"
        for keyword, others in _OPAQUE.items():
            if keyword not in wanted or (keyword.startswith("unevaluated") and _is_plain(reader)):
                continue
            parts = [[node.keywords.get(k) for k in (keyword, *others)] for node in (reader, *writer.nodes)]
            if not any(are_alike(parts[0], each) for each in parts[1:]):
                yield f'CANNOT_BE_JUDGED: {path}: "{keyword}", or something that it depends on, has changed'
        for keyword in wanted.keys() & {"$dynamicRef", "$recursiveRef"}:
            yield f'CANNOT_BE_JUDGED: {path}: a schema with "{keyword}" has changed'

    def _branches(self, writer: Writer, keyword: str, branches: list[Node], path: str) -> Iterator[str]:
        for own in writer.all(keyword):
            # If the writer is a branch that the reader has kept, the other kept ones need no comparing.
            kept, added = _kept_and_added(tuple(own), tuple(branches))
            if chosen := next((node for node in writer.nodes if node in kept), None):
                branches = [chosen, *added]
                break
        verdicts = [self.check(writer, branch, path) for branch in branches]
        if keyword == "oneOf" and verdicts.count([]) > 1:
            yield f"COMBINED_TYPE_SUBSCHEMAS_CHANGED: {path}: a value fits two branches of the reader's oneOf"
        elif all(verdicts):
            yield f"SUM_TYPE_NARROWED: {path}: no branch of the reader's {keyword} takes all that is written"
            near = [v for v, b in zip(verdicts, branches, strict=True) if Writer(b).kinds & writer.kinds]
            yield from min(near, key=len, default=())

    def _items(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        listed = max(len(node.keywords.get("prefixItems", ())) for node in (reader, *writer.nodes))
        for index in range(min([listed + 1, *map(int, writer.all("maxItems"))])):
            where = f"{path}/items/{index}" if index < listed else f"{path}/items"
            written, read = writer.item(index), _item_schema(reader, index)
            if found := self.check(written, read, where):
                if read is NOTHING:
                    yield f"ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL: {where}: the reader takes no such item"
                elif index < listed and _is_open(written):
                    yield f"ITEM_ADDED_TO_OPEN_CONTENT_MODEL: {where}: the writer may put anything there"
                else:
                    yield from found
        if reader.keywords.get("uniqueItems") and not any(writer.all("uniqueItems")):
            yield f"UNIQUE_ITEMS_ADDED: {path}: the writer may repeat an item"

    def _properties(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        """Those that either side names."""
        named = dict.fromkeys(
            itertools.chain(reader.keywords.get("properties", ()), *writer.all("properties"))
        )
        for name in named:
            where, written = f"{path}/properties/{name}", writer.property(name)
            for read in _property_schemas(reader, name):
                if not (found := self.check(written, read, where)):
                    continue
                if read is NOTHING:
                    yield f"PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL: {where}: the reader does not allow it"
                elif _is_open(written) and not any(name in each for each in writer.all("properties")):
                    yield (
                        f"PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL: {where}: the writer may put anything there, "
                        'since its schema lacks "additionalProperties": false'
                    )
                else:
                    yield from found

    def _other_properties(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        """Those that neither side names. One of the writer's nodes must keep them within the reader's."""
        patterns = reader.keywords.get("patternProperties", {})
        for pattern, read in (*patterns.items(), (None, _additional_schema(reader))):
            where = f"{path}/patternProperties/{pattern}" if pattern else f"{path}/additionalProperties"
            for node in writer.nodes or [ANYTHING]:
                own = node.keywords.get("patternProperties", {})
                if pattern in own:
                    possible = [own[pattern]]
                else:  # nothing tells whether two patterns overlap
                    others = (each for p, each in own.items() if pattern is not None or p not in patterns)
                    possible = [_additional_schema(node), *others]
                if not any(self.check(Writer(each), read, where) for each in possible):
                    break
            else:
                rule = "REMOVED" if read is NOTHING else "NARROWED"
                yield f"ADDITIONAL_PROPERTIES_{rule}: {where}: the reader refuses some that the writer allows"

    def _demands(self, writer: Writer, reader: Node, path: str) -> Iterator[str]:
        wanted, required = reader.keywords, set(itertools.chain(*writer.all("required")))
        for name in wanted.get("required", ()):
            if name not in required and not wanted.get("properties", {}).get(name, ANYTHING).has_default:
                yield f"REQUIRED_ATTRIBUTE_ADDED: {path}/properties/{name}: the writer may leave it out"
        for name, needs in wanted.get("dependentRequired", {}).items():
            given = required.union(*(each.get(name, ()) for each in writer.all("dependentRequired")))
            if (missing := set(needs) - given) and NOTHING not in writer.property(name).nodes:
                yield f"DEPENDENCY_ARRAY_EXTENDED: {path}/dependencies/{name}: it now needs {min(missing)}"
        for name, read in wanted.get("dependentSchemas", {}).items():
            if NOTHING not in writer.property(name).nodes:
                own = (each[name] for each in writer.all("dependentSchemas") if name in each)
                written = Writer(*own, *writer.nodes, kinds=frozenset({"object"}), chosen=writer.chosen)
                yield from self.check(written, read, f"{path}/dependencies/{name}")
        if "propertyNames" in wanted:
            names = Writer(*writer.all("propertyNames"), kinds=frozenset({"string"}))
            yield from self.check(names, wanted["propertyNames"], f"{path}/propertyNames")


@functools.lru_cache(maxsize=16)
def _kept_and_added(written: tuple[Node, ...], read: tuple[Node, ...]) -> tuple[set[Node], list[Node]]:
    """The writer's branches that the reader has too, and the reader's others."""
    kept, added = set(), []
    for branch in read:
        if twin := next((each for each in written if each not in kept and are_alike(each, branch)), None):
            kept.add(twin)
        else:
            added.append(branch)
    return kept, added


def _sizes(writer: Writer, wanted: dict[str, Any], path: str) -> Iterator[str]:
    for what, kind in _SIZES.items():
        for end, sign, change in (("min", -1, "INCREASED"), ("max", 1, "DECREASED")):
            if kind in writer.kinds and (limit := wanted.get(end + what)) is not None:
                own = writer.all(end + what)
                if not any(sign * each <= sign * limit for each in own) and (end, limit) != ("min", 0):
                    rule = f"{end}_{what}_{change if own else 'ADDED'}".upper()
                    yield f"{rule}: {path}: the reader's {end}{what} is {limit}"


def _numbers(writer: Writer, wanted: dict[str, Any], path: str) -> Iterator[str]:
    for end, sign, change in (("Minimum", -1, "INCREASED"), ("Maximum", 1, "DECREASED")):
        # As pairs that sort from the tightest: at one number, an exclusive bound comes first.
        keywords = {f"exclusive{end}": 0, end.lower(): 1}
        own = [(sign * each, rank) for keyword, rank in keywords.items() for each in writer.all(keyword)]
        for keyword, rank in keywords.items():
            if keyword in wanted and not any(each <= (sign * wanted[keyword], rank) for each in own):
                rule = f"{'' if rank else 'EXCLUSIVE_'}{end.upper()}_{change if own else 'ADDED'}"
                yield f"{rule}: {path}: the reader's {keyword} is {wanted[keyword]}"
    if "multipleOf" in wanted:
        steps = writer.all("multipleOf") + ([] if "fraction" in writer.kinds else [1])
        if all(Fraction(str(step)) % Fraction(str(wanted["multipleOf"])) for step in steps):
            rule = "MULTIPLE_OF_CHANGED" if writer.all("multipleOf") else "MULTIPLE_OF_ADDED"
            yield f"{rule}: {path}: the reader takes only multiples of {wanted['multipleOf']}"


def _kinds_of(types: list[str]) -> frozenset[str]:
    return _KINDS.intersection(types) | (_NUMBERS if "number" in types else frozenset())


def _is_open(writer: Writer) -> bool:
    return not any(node.keywords for node in writer.nodes)


def _is_plain(node: Node) -> bool:
    """With none of these, "unevaluated" means the same as "additional"."""
    return not node.keywords.keys() & {*_APPLICATORS, "dependentSchemas", "contains"}


def _additional_schema(node: Node) -> Node:
    rest = node.keywords.get("unevaluatedProperties", ANYTHING) if _is_plain(node) else ANYTHING
    found: Node = node.keywords.get("additionalProperties", rest)
    return found


def _property_schemas(node: Node, name: str) -> list[Node]:
    patterns, properties = node.keywords.get("patternProperties", {}), node.keywords.get("properties", {})
    found = [each for pattern, each in patterns.items() if re.search(pattern, name)]
    return [properties[name], *found] if name in properties else found or [_additional_schema(node)]


def _item_schema(node: Node, index: int) -> Node:
    rest = node.keywords.get("unevaluatedItems", ANYTHING) if _is_plain(node) else ANYTHING
    listed: list[Node] = node.keywords.get("prefixItems", [])
    return listed[index] if index < len(listed) else node.keywords.get("items", rest)
