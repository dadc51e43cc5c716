import base64
import importlib.util
import itertools
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies
from pyspark.sql import types

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import decoding, schemas
from pyspark_kafkalite.ingest.json import decoder, scanner

INSTANT, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
NESTED = pa.list_(pa.struct([pa.field("day", pa.date32(), nullable=False)]))
POINT = pa.struct({"x": pa.int32()})
COUNTS = pa.map_(pa.string(), pa.int32())
[VARIANT] = schemas.to_arrow(types.StructType().add("a", types.VariantType()).jsonValue()).types


def slices(values, fields, *, reject_unknown_fields=False, epoch_unit=None):
    reader = decoder.JsonDecoder(
        pa.schema(fields), reject_unknown_fields=reject_unknown_fields, epoch_unit=epoch_unit
    )
    return list(reader.decode(pa.array([b"before", *values], pa.binary())[1:]))


def decode(values, fields, **options):
    """For each value, its columns, its unknown fields and the reason why it is bad."""
    rows = []
    for each in slices(values, fields, **options):
        arrays = [*each.columns, each.unknown_fields, each.reasons]
        for array in arrays:
            array.validate(full=True)
        rows += zip(*(array.to_pylist() for array in arrays), strict=True)
    return rows


def parse(values, kind, *, nullable=True, **options):
    """For each value, its field `a` and the reason why it is bad."""
    return [(field, why) for field, _, why in decode(values, [pa.field("a", kind, nullable)], **options)]


def parse_fields(texts, kind, **options):
    return parse([b'{"a":%s}' % text.encode() for text in texts], kind, **options)


@pytest.mark.parametrize(
    "value",
    [
        b'{"a":\r\n7\n}',
        b'\xef\xbb\xbf{"a":7}',
        b' \t{"a":7}\r\n',
        b'{"x":{"a":[1,"}\\n{"]},"a":7}',
        rb'{"\u0061":7}',
    ],
)
def test_line_breaks_a_byte_order_mark_escapes_and_unknown_fields_do_no_harm(value):
    assert parse([b'{"a":1}', value, b"{}"], pa.int32()) == [(1, None), (7, None), (None, None)]


def test_a_tombstone_is_a_row_of_nulls_and_is_not_rejected():
    assert parse([None, None], pa.int32(), nullable=False) == [(None, None)] * 2


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "blank"),
        (b" \n", "blank"),
        (b"null", "not a JSON object"),
        (b'[{"a":2}]', "not a JSON object"),
        ('{"a":2}'.encode("utf-16"), "not UTF-8"),
        (b'{"a":2,"x":"\xff"}', "not UTF-8"),
        (b'{"a":2}\n{"a":2}', "one JSON document"),
        (b'{"a":2} {"x":{}', "one JSON document"),
        (b'{"a":2,"a":2}', "The field a is there twice"),
        (b'{"a":"two"}', "The field a is not a number"),
        (b'{"a":2.5}', "not a whole number"),
        (b'{"a":2147483648}', "range"),
        (b'{"x":' + b"[" * 100_000 + b"}", "nested more than 256"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_value_gets_a_reason_and_leaves_its_neighbours_in_place(value, reason):
    first, (field, why), last = parse([b'{"a":1}', value, b'{"a":3}'], pa.int32())

    assert (first, field, last) == ((1, None), None, (3, None))
    assert reason in why


def test_a_document_across_two_values_does_not_make_up_for_two_in_one():
    rows = parse([b'{"x":[{}', b'{}],"a":1}', b'{"a":2}{"a":3}', b'{"a":4}'], pa.int32())

    assert [(field, bool(why)) for field, why in rows] == [(None, True)] * 3 + [(4, False)]


TEN = datetime(2024, 1, 31, 10, 0, 0, 123456)
HUGE = "1e99999999999999999999"


@pytest.mark.parametrize(
    ("kind", "fits", "misfits"),
    [
        (pa.bool_(), {"true": True, '"false"': False}, ["1", '"yes"', '"null"']),
        (pa.int8(), {"-128": -128, "1.27e2": 127}, ["128", "-129", "1.28e2"]),
        (
            pa.int32(),
            {"517.0": 517, '"517"': 517, '"-5.00"': -5, "5.17E+2": 517, "0e999": 0},
            ["517.00000000000000000001", '"007"', '""', '"0x10"', "NaN", "1e999999", HUGE, "[1]"],
        ),
        (
            pa.int64(),
            {str(2**63 - 1): 2**63 - 1, f'"{-(2**63)}"': -(2**63), "9007199254740993.0": 2**53 + 1},
            [str(2**63), str(2**64 + 1), "9" * 5000, "true"],
        ),
        (pa.float32(), {"1.5": 1.5, '"2"': 2, "-Infinity": -math.inf}, ["1e39", '"one"']),
        (pa.float64(), {str(10**20): 1e20, '"Infinity"': math.inf, "0.1": 0.1}, ["1e309", HUGE]),
        (
            pa.string(),
            {'"é\\n"': "é\n", '""': "", "1.50": "1.50", "true": "true", '{"x": [1]}': '{"x": [1]}'},
            ['"\\ud800"'],
        ),
        (pa.binary(), {'"AP8="': b"\0\xff", '"\\/w=="': b"\xff", '""': b""}, ['"a b"', '"é"', "1234"]),
        (
            pa.decimal128(4, 2),
            {"12.340": Decimal("12.34"), '"-1"': -1, "125e-2": Decimal("1.25"), "0": 0},
            ["123", "1.234", "1e30", "1e300", "1e-300", "0." + "0" * 90 + "1"],
        ),
        (
            pa.decimal128(38, 0),
            {"9" * 38: 10**38 - 1, str(25 * 10**18): 25 * 10**18},
            [str(10**38), str(2**128)],
        ),
        (
            pa.date32(),
            {'"2024-02-29"': date(2024, 2, 29), '"1960-02-29T00:00:00.000"': date(1960, 2, 29)},
            ['"2023-02-29"', "5", '"2024-02-29T01:00"', '"0000-01-01"'],
        ),
        (
            INSTANT,
            {
                '"2024-01-31T11:00:00.123456+01:00"': TEN.replace(tzinfo=UTC),
                '"2024-01-31T11:00:00.1234567\\u002B01:00"': TEN.replace(tzinfo=UTC),
                '"2024-01-31T10:00:00.123456999Z"': TEN.replace(tzinfo=UTC),
                '"2024-01-31 10:00:00.123456"': TEN.replace(tzinfo=UTC),
                '"0001-01-01T00:00:00Z"': datetime.min.replace(tzinfo=UTC),
            },
            ['"noon"', "5", "true", '"0001-01-01T00:00:00+01:00"'],
        ),
        (LOCAL, {'"2024-01-31T10:00:00.123456789"': TEN}, ['"2024-01-01T00:00:00+01:00"']),
        (
            NESTED,
            {'[null,{"day":"2024-01-01"}]': [None, {"day": date(2024, 1, 1)}], "[]": []},
            ["[{}]", "[1]", "{}"],
        ),
        (
            COUNTS,
            {'{"\\u00e9":1.0,"":null}': [("é", 1), ("", None)], "{}": []},
            ['{"k":1,"\\u006b":2}', '{"k":"x"}', '{"\\ud800":1}', "[]"],
        ),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, pa.DataType) else "",
)
def test_a_field_is_typed_without_loss_or_rejected_whatever_its_neighbours(kind, fits, misfits):
    texts = [*misfits, "null", *fits]
    rows = parse_fields(texts, kind)

    assert rows == [row for text in texts for row in parse_fields([text], kind)]
    assert rows[len(misfits) :] == [(value, None) for value in [None, *fits.values()]]
    assert all(field is None and why.startswith("The field a") for field, why in rows[: len(misfits)])


def test_an_epoch_number_needs_its_unit():
    assert "--epoch-unit" in parse_fields(["1706695200"], LOCAL)[0][1]
    for unit, text in {
        "s": "1706695200.123456",
        "us": '"1706695200123456"',
        "ns": "1706695200123456789",
    }.items():
        assert parse_fields([text, f'"{TEN}"'], LOCAL, epoch_unit=unit) == [(TEN, None)] * 2
    assert parse_fields(["-86400000"], pa.date32(), epoch_unit="ms") == [(date(1969, 12, 31), None)]
    for text in ("1706695200123", "1e999", HUGE):
        assert parse_fields([text], INSTANT, epoch_unit="s")[0][1]


def test_a_variant_holds_any_json_that_it_can_give_back():
    text = '{"k":[1,2.50,"é",null,{}],"n":25000000000000000001}'
    (field, _), *bad = parse_fields([text, '{"k":1,"k":2}', "1" * 39, "1e999", '"\\ud800"'], VARIANT)

    assert json.loads(types.VariantVal(**field).toJson()) == json.loads(text)
    assert all(why for _, why in bad)


def test_unknown_fields_are_kept_as_written_where_they_were_and_counted():
    fields = {"p": POINT, "ps": pa.list_(POINT), "m": pa.map_(pa.string(), POINT)}
    values = [
        rb'{"n": 1.10e+400, "p":{"x":1,"y":"\u00e9"}, "n":[ ]}',
        b'{"ps":[{"x":1},null,{"y":null}],"m":{"j":{"x":1},"k":{"y":{"z":1}}}}',
        b'{"p":{"x":1},"ps":[{}],"m":{"k":{}}}',
        b'{"n":1,"p":"rejected"}',
    ]

    assert [row[-2] for row in decode(values, fields)] == [
        r'{"n": 1.10e+400,"n":[ ],"p":{"y":"\u00e9"}}',
        '{"ps":[null,null,{"y":null}],"m":{"k":{"y":{"z":1}}}}',
        None,
        None,
    ]
    assert slices(values, fields)[0].unknown_counts == {"n": 2, "p.y": 1, "ps.y": 1, "m.y": 1}


def test_a_name_in_another_case_is_matched_when_nothing_else_could_be_meant():
    assert decode([b'{"ID":1}', b'{"ID":1,"id":null}', b'{"ID":1,"Id":2}'], {"id": pa.int32()}) == [
        (1, None, None),
        (None, '{"ID":1}', None),
        (None, '{"ID":1,"Id":2}', None),
    ]


def test_missing_and_unknown_fields_are_rejected_where_that_is_asked_for():
    assert "NOT NULL" in parse([b"{}"], pa.int32(), nullable=False)[0][1]
    assert parse([b'{"a":{"X":1}}', b'{"a":{"y":2}}'], POINT, reject_unknown_fields=True) == [
        ({"x": 1}, None),
        (None, "The field a.y is not in the schema"),
    ]


PIECES = [b"{", b"}", b'"a":1', b'"x":', b"[", b"]", b",", b'"', b"\n", b"{}", b"\\", b"null", b'{"a":7}']
PIECES += [b"-", b"0", b".", b"e", b"u00e", b"NaN"]
SCRAPS = strategies.lists(strategies.sampled_from(PIECES), max_size=5).map(b"".join)
VALUES = strategies.lists(SCRAPS | SCRAPS.map(lambda scrap: b'{"x":%s}' % scrap), min_size=1, max_size=20)


@pytest.fixture(scope="module")
def interpreted_scanner():
    spec = importlib.util.spec_from_file_location("scanner", Path(decoder.__file__).with_name("scanner.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES)
def test_the_scanner_takes_what_python_takes_compiled_or_not(interpreted_scanner, values):
    def is_json(value):
        try:
            json.loads(value.decode())
        except ValueError:
            return False
        return True

    bounds = np.cumsum([0, *map(len, values)])
    for module in (scanner, interpreted_scanner):
        kinds = module.scan(b"".join(values), bounds[:-1], bounds[1:], module.Kind.OBJECT).kinds
        assert (kinds[1 : 1 + len(values)] < module.Kind.BLANK).tolist() == list(map(is_json, values))


def test_a_name_that_begins_like_the_last_objects_is_still_read_whole(interpreted_scanner):
    names = ["", "a", "ab", 'a"', 'a":1', "a\\", 'a\\"', "a\\\\", "é", "éa"]
    for first, second in itertools.product(names, repeat=2):
        one, other = (json.dumps({name: 1, "z": 2}).encode() for name in (first, second))
        cut = [other[:size] for size in range(1, len(other))]
        bounds = np.cumsum([0, *map(len, [one, *cut, other])])
        for module in (scanner, interpreted_scanner):
            tokens = module.scan(b"".join([one, *cut, other]), bounds[:-1], bounds[1:], module.Kind.OBJECT)

            assert set(tokens.kinds[2 : len(bounds) - 1]) == {module.Kind.INVALID}
            read = [json.loads(tokens.names[each]) for each in tokens.name_ids[len(bounds) :]]
            assert read == [first, "z", second, "z"]


NAMES = strategies.sampled_from(["a", "b", "c", 'é"', ""])
SCALARS = {
    pa.bool_(): strategies.booleans(),
    pa.int64(): strategies.integers(-(2**63), 2**63 - 1),
    pa.float64(): strategies.floats(allow_nan=False),
    pa.string(): strategies.text(max_size=4),
    pa.binary(): strategies.binary(max_size=4).map(lambda raw: base64.b64encode(raw).decode()),
    pa.date32(): strategies.dates().map(str),
}
ANYTHING = strategies.sampled_from([None, 10**30, -0.5, "\ud800", [[], {"a": 1}], {"a": {"b": None}}])


def structs(kinds):
    return strategies.dictionaries(NAMES, kinds, min_size=1, max_size=3).map(pa.struct)


KINDS = strategies.recursive(
    strategies.sampled_from(list(SCALARS)),
    lambda kinds: structs(kinds) | kinds.map(pa.list_) | kinds.map(lambda kind: pa.map_(pa.string(), kind)),
    max_leaves=5,
)


def documents(kind):
    """A column cannot tell a null field from a missing one, so only other things are null."""
    if pa.types.is_struct(kind):
        known = {field.name: documents(field.type) for field in kind}
        return strategies.fixed_dictionaries({}, optional=dict.fromkeys(["a", "x", "\n"], ANYTHING) | known)
    if pa.types.is_list(kind):
        return strategies.lists(documents(kind.value_type) | strategies.none(), max_size=3)
    if pa.types.is_map(kind):
        return strategies.dictionaries(NAMES, documents(kind.item_type) | strategies.none(), max_size=3)
    return SCALARS[kind]


def merged(kind, typed, kept):
    if typed is None:
        return None
    if pa.types.is_list(kind):
        return [
            merged(kind.value_type, *pair) for pair in zip(typed, kept or [None] * len(typed), strict=True)
        ]
    kept = kept or {}
    if pa.types.is_map(kind):
        return {key: merged(kind.item_type, item, kept.get(key)) for key, item in typed}
    if pa.types.is_struct(kind):
        present = [field for field in kind if typed[field.name] is not None]
        return kept | {
            each.name: merged(each.type, typed[each.name], kept.get(each.name)) for each in present
        }
    return {bytes: lambda: base64.b64encode(typed).decode(), date: typed.__str__}.get(
        type(typed), lambda: typed
    )()


@settings(derandomize=True, deadline=None, max_examples=120)
@given(strategies.data(), structs(KINDS), strategies.sampled_from([None, 1]))
def test_the_columns_and_the_kept_fields_give_back_every_value(data, kind, indent):
    sent = data.draw(strategies.lists(documents(kind), min_size=1, max_size=5))
    values = [json.dumps(document, indent=indent).encode() for document in sent]

    rows = decode([each for value in values for each in (value, value[:-1], None)], list(kind))

    for document, (*columns, kept, why) in zip(sent, rows[::3], strict=True):
        assert why is None
        typed = {field.name: column for field, column in zip(kind, columns, strict=True)}
        assert merged(kind, typed, json.loads(kept or "{}")) == document
    assert all(row[-1] and not any(row[:-1]) for row in rows[1::3])


def test_slices_end_between_values_however_large(monkeypatch):
    monkeypatch.setattr(decoding, "_SLICE_BYTES", 20)
    monkeypatch.setattr(decoding, "_SLICE_ROWS", 4)
    texts = ["x" * size for size in (0, 50, 1, 2, 3, 50)]

    rows = parse([*(b'{"a":"%s"}' % text.encode() for text in texts), *[None] * 9], pa.string())

    assert [field for field, _ in rows] == [*texts, *[None] * 9]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_is_read_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "my schema.ddl").write_bytes("`é` INT,\r\nb STRING;\r\n\r\n".encode(encoding))

    assert schemas.schema_text(str(path)) == schemas.schema_text(path) == "`é` INT,\r\nb STRING"


@pytest.mark.parametrize(("schema", "cause"), [("absent.ddl", "Cannot read"), (" ", "empty"), ("", "empty")])
def test_a_schema_that_is_not_there_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        schemas.schema_text(schema)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (types.StructType().add("a", "integer").add("A", "integer"), "more than case"),
        (types.StructType().add("a", types.ArrayType(types.NullType())), "The field a is void"),
        (types.StructType().add("a", types.MapType(types.LongType(), types.LongType())), "STRING keys"),
    ],
)
def test_a_schema_that_json_cannot_fill_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        schemas.parse(schema, start_spark=None)
