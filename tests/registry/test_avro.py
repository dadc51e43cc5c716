import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest

from kafkalite.registry import RegistryError
from tests.registry.shapes import field, parsed, record, rules

ID = field("id", "long")
MISSING = "READER_FIELD_MISSING_DEFAULT_VALUE"


def avro(schema, references=None):
    return parsed("AVRO", schema, references)


def enum(*symbols, **rest):
    return {"type": "enum", "name": "State", "symbols": symbols, **rest}


def fixed(size, name="Hash"):
    return {"type": "fixed", "name": name, "size": size}


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def array(items):
    return {"type": "array", "items": items}


def chain(*more):
    return record(field("next", ["null", "Order"], default=None), *more)


# The old schema, the new, and the rules broken backward (new reads old) and forward (old reads new).
CHANGES = {
    "add a field with a default": (record(ID), record(ID, field("n", "int", default=0)), "", ""),
    "add a field without one": (record(ID), record(ID, field("n", "int")), MISSING, ""),
    "a null branch is no default": (record(ID), record(ID, field("n", ["null", "int"])), MISSING, ""),
    "reorder fields": (record(ID, field("n", "int")), record(field("n", "int"), ID), "", ""),
    "change a doc": (record(ID), record(ID, doc="An order"), "", ""),
    "rename a field": (record(ID), record(field("key", "long")), MISSING, MISSING),
    "rename a field with an alias": (record(ID), record(field("key", "long", aliases=["id"])), "", MISSING),
    "rename a record": (record(ID), record(ID, name="Sale"), "NAME_MISMATCH", "NAME_MISMATCH"),
    "rename a record with an alias in its namespace": (
        record(ID, namespace="shop"),
        record(ID, name="Sale", namespace="shop", aliases=["Order"]),
        "",
        "NAME_MISMATCH",
    ),
    "move to another namespace": (record(ID, namespace="a"), record(ID, namespace="b"), "", ""),
    "add a symbol": (enum("A"), enum("A", "B"), "", "MISSING_ENUM_SYMBOLS"),
    "add a symbol beside a default": (enum("A", default="A"), enum("A", "B", default="A"), "", ""),
    "reorder symbols": (enum("A", "B"), enum("B", "A"), "", ""),
    "resize a fixed": (fixed(4), fixed(8), "FIXED_SIZE_MISMATCH", "FIXED_SIZE_MISMATCH"),
    "rename a fixed": (fixed(4), fixed(4, "Sum"), "NAME_MISMATCH", "NAME_MISMATCH"),
    "make a type optional": ("int", ["null", "int"], "", "TYPE_MISMATCH"),
    "add a branch": (["null", "int"], ["null", "int", "string"], "", "MISSING_UNION_BRANCH"),
    "reorder branches": (["null", "int"], ["int", "null"], "", ""),
    "promote a branch": (["null", "int"], ["null", "long"], "", "MISSING_UNION_BRANCH"),
    "change a record in a union": (["null", record()], ["null", record(ID)], MISSING, ""),
    "promote items": (array("int"), array("long"), "", "TYPE_MISMATCH"),
    "promote values": (
        {"type": "map", "values": "int"},
        {"type": "map", "values": "long"},
        "",
        "TYPE_MISMATCH",
    ),
    "an array becomes its item": (array("int"), "int", "TYPE_MISMATCH", "TYPE_MISMATCH"),
    "add a logical type": ("long", {"type": "long", "logicalType": "timestamp-millis"}, "", ""),
    "rescale a decimal": (decimal(9, 2), decimal(9, 3), "TYPE_MISMATCH", "TYPE_MISMATCH"),
    "widen a decimal": (decimal(9, 2), decimal(12, 2), "", "TYPE_MISMATCH"),
    "add to a recursive record": (chain(), chain(ID), MISSING, ""),
}


@pytest.mark.parametrize(("old", "new", "backward", "forward"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_judged_by_the_rules_of_schema_resolution(old, new, backward, forward):
    assert (rules(avro(new), avro(old)), rules(avro(old), avro(new))) == (backward, forward)


def test_only_the_promotions_of_the_specification_are_compatible():
    types = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
    allowed = {(w, r) for w in types for r in types if w != r and not rules(avro(r), avro(w))}
    numbers = {(w, r) for index, w in enumerate(types[2:6]) for r in types[3 + index : 6]}
    assert allowed == numbers | {("string", "bytes"), ("bytes", "string")}


def test_a_refusal_names_the_field_even_inside_a_union_and_a_reference():
    order = record(field("lines", ["null", array("Line")]))
    old = avro(order, {"Line": record(field("price", "double"), name="Line")})
    new = avro(order, {"Line": record(field("price", "int"), name="Line")})
    assert list(new.problems_reading(old)) == [
        "TYPE_MISMATCH: Order.lines[].price: double cannot be read as int"
    ]


def test_the_canonical_text_ignores_layout_and_normalizing_ignores_the_order_of_properties():
    plain = record(field("id", "long"), name="shop.Order", b=1, a=2)
    laid_out = {"fields": [{"type": {"type": "long"}, "name": "id"}], "b": 1, "a": 2}
    laid_out |= {"namespace": "shop", "name": "Order", "type": "record"}
    start = '{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"}]'
    assert avro(plain).canonical(False) == avro(laid_out).canonical(False) == start + ',"b":1,"a":2}'
    assert avro(plain).canonical(True) == start + ',"a":2,"b":1}'


def test_names_that_javas_library_takes_are_taken():
    schema = avro(record(field("żółw", ["null", array(enum("A"))]), namespace="my-topic.value"))
    schema.check()
    assert schema.encoder(None)('{"żółw": ["A"]}'.encode()) == b"\x02\x02\x00\x00"


def test_a_type_that_two_references_share_is_written_out_once():
    money = record(field("cents", "long"), name="Money", namespace="common")
    line = record(field("price", "common.Money"), name="Line", namespace="shop")
    order = record(field("line", "Line"), field("total", "common.Money"), namespace="shop")
    schema = avro(order, {"shop.Line": line, "common.Money": money})
    value = {"line": {"price": {"cents": 1}}, "total": {"cents": 2}}
    payload = schema.encoder(None)(json.dumps(value).encode())
    assert fastavro.schemaless_reader(io.BytesIO(payload), json.loads(schema.standalone())) == value


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (record(field("id", "lung")), "the type lung is not defined"),
        (record(ID, ID), "already in use"),
        (record({"name": "id"}), 'needs a "name" and a "type"'),
        (record(field("a-b", "int")), "'a-b', in Order, is not a legal name"),
        ({"type": "record", "name": "Order"}, 'list of "fields"'),
        (record(name="1st"), "not a legal name"),
        (enum("A", "A"), "Duplicate symbol"),
        (["int", "int"], "already in Union"),
        ({"type": "array"}, 'no "items"'),
        (7, "7 is not a type"),
        (record(field("id", "long", default="none")), 'default of Order.id: "none" is not a valid long'),
    ],
)
def test_a_malformed_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(RegistryError, match=cause):
        avro(schema).check()


# A type, a value as JSON, and the same value as fastavro has it.
VALUES = [
    ("long", -(2**63), -(2**63)),
    ("string", "żółw", "żółw"),
    ("bytes", "\x00\xff", b"\x00\xff"),
    ("double", "-Infinity", float("-inf")),
    (["null", "string"], None, None),
    (["float", "long"], 2**60 + 1, ("long", 2**60 + 1)),
    (["int", "boolean"], True, True),
    (enum("A", "B"), "B", "B"),
    (decimal(9, 2), "-1.50", Decimal("-1.5")),
    (decimal(38, 0), "9" * 38, Decimal("9" * 38)),
    ({**fixed(4), **decimal(9, 2), "type": "fixed"}, "0.05", Decimal("0.05")),
    ({"type": "int", "logicalType": "date"}, "1969-12-31", date(1969, 12, 31)),
    (
        {"type": "long", "logicalType": "timestamp-millis"},
        "2024-02-29T12:00:00.001000Z",
        datetime(2024, 2, 29, 12, 0, 0, 1000, UTC),
    ),
    ({"type": "long", "logicalType": "timestamp-micros"}, 2**63 - 1, 2**63 - 1),
    ({"type": "map", "values": array(["null", "int"])}, {"a": [1, None]}, {"a": [1, None]}),
]


@pytest.mark.parametrize(("type", "shown", "value"), VALUES)
def test_a_value_has_the_bytes_that_another_library_gives_it(type, shown, value):
    written, schema = io.BytesIO(), avro(type)
    fastavro.schemaless_writer(written, json.loads(json.dumps(type)), value)
    assert json.loads(schema.to_json(written.getvalue())) == shown
    assert schema.encoder(None)(json.dumps(shown).encode()) == written.getvalue()


def test_a_branch_may_be_named_as_in_avros_own_json_and_a_missing_field_takes_its_default():
    encode = avro(record(field("n", ["int", "long"]), field("note", "string", default="x"))).encoder(None)
    assert encode(b'{"n": 1}') == b"\x00\x02\x02x"
    assert encode(b'{"n": {"long": 1}}') == b"\x02\x02\x02x"


@pytest.mark.parametrize(
    ("type", "text", "cause"),
    [
        (record(ID), "{}", r"\$.id is missing"),
        (record(ID), '{"id": 1, "di": 2}', r"\$.di is not a field"),
        (array(["null", "int"]), "[1, 2147483648]", r"\$\[1\]: 2147483648 is not a valid int"),
        ("long", "1.5", "not a valid long"),
        ("float", "1e39", "not a valid float"),
        (decimal(9, 2), "1.005", r"not a valid decimal\(9, 2\)"),
        (decimal(3, 2), "10", r"not a valid decimal\(3, 2\)"),
        (decimal(3, 2), '"1e-999999999"', r"not a valid decimal\(3, 2\)"),
        ({"type": "int", "logicalType": "date"}, '"2024-01-01T01:00"', "not a valid date"),
    ],
)
def test_a_value_is_never_cut_down_to_fit(type, text, cause):
    with pytest.raises(ValueError, match=cause):
        avro(type).encoder(None)(text.encode())


@pytest.mark.parametrize("payload", [b"", b"\x02", b"\x00\x00", b"\xfe" + b"\xff" * 7 + b"\x7f"])
def test_a_payload_that_does_not_fit_is_refused(payload):
    with pytest.raises(ValueError):
        avro(array("null")).to_json(payload)
