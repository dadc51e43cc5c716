import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kafkalite.registry import RegistryError
from kafkalite.registry.formats import parse
from kafkalite.registry.schemas import Source
from tests.registry.shapes import parsed, rules

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
NEWEST = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
ADDED_TO_OPEN = "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL"
REMOVED_FROM_CLOSED = "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL"


def schema(document, references=None):
    return parsed("JSON", document, references)


def open_object(**properties):
    return {"type": "object", "properties": properties}


def closed(**properties):
    return open_object(**properties) | {"additionalProperties": False}


def array(items, **rest):
    return {"type": "array", "items": items, **rest}


def tree(value):
    return {
        "$ref": "#/definitions/n",
        "definitions": {"n": closed(v=value, next={"$ref": "#/definitions/n"})},
    }


# The old schema, the new, and the rules broken backward (new reads old) and forward (old reads new).
CHANGES = {
    "change annotations": (STRING, STRING | {"title": "T", "description": "D", "default": ""}, "", ""),
    "integer to number": (INTEGER, NUMBER, "", "TYPE_NARROWED"),
    "change the type": (STRING, INTEGER, "TYPE_CHANGED", "TYPE_CHANGED"),
    "allow null": (STRING, {"type": ["string", "null"]}, "", "TYPE_NARROWED"),
    "types as branches": ({"type": ["string", "null"]}, {"oneOf": [{"type": "null"}, STRING]}, "", ""),
    "add to an open object": (open_object(), open_object(a=STRING), ADDED_TO_OPEN, ""),
    "add anything to an open object": (open_object(), open_object(a={}), "", ""),
    "add to a closed object": (closed(), closed(a=STRING), "", REMOVED_FROM_CLOSED),
    "add what the rest already had to be": (
        open_object() | {"additionalProperties": STRING},
        open_object(a=STRING) | {"additionalProperties": STRING},
        "",
        "",
    ),
    "add what a pattern covers": (
        closed() | {"patternProperties": {"^n": INTEGER}},
        closed(n1=NUMBER) | {"patternProperties": {"^n": INTEGER}},
        "",
        "",
    ),
    "open an object": (closed(), open_object(), "", "ADDITIONAL_PROPERTIES_REMOVED"),
    "narrow the rest": (
        open_object(),
        open_object() | {"additionalProperties": STRING},
        "ADDITIONAL_PROPERTIES_NARROWED",
        "",
    ),
    "require": (closed(a=STRING), closed(a=STRING) | {"required": ["a"]}, "REQUIRED_ATTRIBUTE_ADDED", ""),
    "require with a default": (
        closed(a=STRING),
        closed(a=STRING | {"default": ""}) | {"required": ["a"]},
        "",
        "",
    ),
    "add a dependency": (
        closed(a={}, b={}),
        closed(a={}, b={}) | {"dependencies": {"a": ["b"]}},
        "DEPENDENCY_ARRAY_EXTENDED",
        "",
    ),
    "limit properties": (open_object(), open_object() | {"maxProperties": 1}, "MAX_PROPERTIES_ADDED", ""),
    "extend an enum": ({"enum": [1]}, {"enum": [1, 2]}, "", "ENUM_ARRAY_NARROWED"),
    "a constant becomes its type": ({"const": "a"}, STRING, "", "ENUM_ADDED"),
    "one is not true": ({"enum": [1]}, {"enum": [True]}, "ENUM_ARRAY_NARROWED", "ENUM_ARRAY_NARROWED"),
    "lengthen": (STRING | {"maxLength": 1}, STRING | {"maxLength": 2}, "", "MAX_LENGTH_DECREASED"),
    "demand a length": (STRING, STRING | {"minLength": 1}, "MIN_LENGTH_ADDED", ""),
    "add a pattern": (STRING, STRING | {"pattern": "a"}, "PATTERN_ADDED", ""),
    "change a pattern": (
        STRING | {"pattern": "a"},
        STRING | {"pattern": "b"},
        "PATTERN_CHANGED",
        "PATTERN_CHANGED",
    ),
    "raise a minimum": (NUMBER | {"minimum": 0}, NUMBER | {"minimum": 1}, "MINIMUM_INCREASED", ""),
    "exclude a maximum": (
        NUMBER | {"maximum": 1},
        NUMBER | {"exclusiveMaximum": 1},
        "EXCLUSIVE_MAXIMUM_DECREASED",
        "",
    ),
    "a bound in two drafts": (
        DRAFT_4 | {"maximum": 1, "exclusiveMaximum": True},
        {"exclusiveMaximum": 1},
        "",
        "",
    ),
    "divide a step": (NUMBER | {"multipleOf": 0.3}, NUMBER | {"multipleOf": 0.1}, "", "MULTIPLE_OF_CHANGED"),
    "widen items": (array(INTEGER), array(NUMBER), "", "TYPE_NARROWED"),
    "unique items": (array(STRING), array(STRING, uniqueItems=True), "UNIQUE_ITEMS_ADDED", ""),
    "more items": (array(STRING, minItems=1), array(STRING, minItems=2), "MIN_ITEMS_INCREASED", ""),
    "extend an open tuple": (
        array([STRING]),
        array([STRING, STRING]),
        "ITEM_ADDED_TO_OPEN_CONTENT_MODEL",
        "",
    ),
    "extend a closed tuple": (
        array([STRING], additionalItems=False),
        NEWEST | array(False, prefixItems=[STRING, STRING]),
        "",
        "ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL",
    ),
    "add a branch": ({"oneOf": [STRING]}, {"oneOf": [STRING, INTEGER]}, "", "SUM_TYPE_NARROWED"),
    "add a branch that overlaps": (
        INTEGER,
        {"oneOf": [INTEGER, NUMBER]},
        "COMBINED_TYPE_SUBSCHEMAS_CHANGED",
        "TYPE_NARROWED",
    ),
    "add a branch that overlaps one that stays": (
        {"oneOf": [STRING, INTEGER]},
        {"oneOf": [STRING, INTEGER, NUMBER]},
        "COMBINED_TYPE_SUBSCHEMAS_CHANGED",
        "SUM_TYPE_NARROWED",
    ),
    "add a part": ({"allOf": [STRING]}, {"allOf": [STRING, {"maxLength": 1}]}, "MAX_LENGTH_ADDED", ""),
    "refuse more": ({"not": INTEGER}, {"not": NUMBER}, "NOT_TYPE_EXTENDED", ""),
    "widen a recursive schema": (tree(INTEGER), tree(NUMBER), "", "TYPE_NARROWED"),
    "close by unevaluatedProperties": (
        closed(a=STRING),
        NEWEST | open_object(a=STRING) | {"unevaluatedProperties": False},
        "",
        "",
    ),
    "change a condition": (
        {"if": STRING, "then": {"maxLength": 1}},
        {"if": STRING, "then": {"maxLength": 2}},
        "CANNOT_BE_JUDGED",
        "CANNOT_BE_JUDGED",
    ),
    "keep a condition": (
        closed() | {"if": STRING, "then": False},
        closed(a=STRING) | {"if": STRING, "then": False},
        "",
        REMOVED_FROM_CLOSED,
    ),
}


@pytest.mark.parametrize(("old", "new", "backward", "forward"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_compatible_if_the_reader_takes_all_that_the_writer_may_write(
    old, new, backward, forward
):
    assert (rules(schema(new), schema(old)), rules(schema(old), schema(new))) == (backward, forward)


def compounds(parts):
    names = st.sampled_from("ab")
    keywords = {
        "properties": st.dictionaries(names, parts),
        "patternProperties": st.dictionaries(names, parts, max_size=1),
        "additionalProperties": parts,
        "items": parts.map(lambda part: {"allOf": [part]}) | st.lists(parts, min_size=1, max_size=2),
        "additionalItems": parts,
        "anyOf": st.lists(parts, min_size=1, max_size=2),
        "allOf": st.lists(parts, min_size=1, max_size=2),
        "not": parts,
    }
    one = st.one_of([st.fixed_dictionaries({name: value}) for name, value in keywords.items()])
    return st.builds(lambda a, b: a | b, one, one | st.just({}))


LEAVES = [True, False, STRING, INTEGER, NUMBER, {"type": "object"}, {"enum": [1, "a"]}, {"minimum": 1}]
SCHEMAS = st.recursive(
    st.sampled_from([*LEAVES, {"required": ["a"]}, {"maxItems": 1}]), compounds, max_leaves=4
)
SCALARS = [None, 0, 1, 1.5, "a", "b", {}, []]
SAMPLES = SCALARS + [wrap for v in SCALARS for wrap in ([v], [1, v], {"a": v}, {"b": v}, {"ab": v}, {"c": v})]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(SCHEMAS, min_size=4, max_size=4))
def test_no_value_refutes_a_verdict_of_compatible(documents):
    judged = [(schema(each), jsonschema.Draft7Validator(each)) for each in documents]
    for reader, reading in judged:
        for writer, writing in judged:
            if reader is not writer and not rules(reader, writer):
                assert [v for v in SAMPLES if writing.is_valid(v) and not reading.is_valid(v)] == []


@pytest.mark.parametrize("base", [{}, {"$id": "https://shop.example/schemas/order.json"}])
def test_a_change_inside_a_reference_is_found_and_named(base):
    order = base | closed(customer={"$ref": "customer.json"})
    old, new = (schema(order, {"customer.json": closed(age=age)}) for age in (NUMBER, INTEGER))
    assert new.problems_reading(old) == [
        "TYPE_NARROWED: #/properties/customer/properties/age: the reader refuses number"
    ]
    with pytest.raises(ValueError, match=r"\$.customer.age: 1.5 is not of type 'integer'"):
        new.encoder(None)(b'{"customer": {"age": 1.5}}')


def test_a_ref_never_leads_out_of_the_registry(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(RegistryError, match="is not in the schema or its references"):
        schema({"$ref": (tmp_path / "other.json").as_uri()})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "text"}', r"at \$.type"),
        ('{"$ref": "#/nowhere"}', "nowhere"),
        ("[]", "an object, true or false"),
        ('{"maximum": NaN}', "not JSON"),
        ('{"not":' * 200 + "{}" + "}" * 200, "more than 128 levels"),
        ("[" * 100_000, "more than 128 levels"),
    ],
    ids=lambda each: each[:20],
)
def test_a_malformed_schema_is_refused_with_its_cause(text, cause):
    with pytest.raises(RegistryError, match=cause):
        parse(Source("JSON", text))


def test_a_value_is_shown_on_one_line_with_every_digit():
    assert schema({}).to_json(b'{"n":\r\n 0.10000000000000000001}') == b'{"n": 0.10000000000000000001}'
