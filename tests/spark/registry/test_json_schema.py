import json
from datetime import UTC, datetime

import pytest

from kafkalite.registry import Reference
from tests.spark.registry.framed import frame


def register(topic, schema, **options):
    id = topic.register(schema, "JSON", **options)
    return lambda value: frame(id, json.dumps(value).encode())


def with_properties(**properties):
    return {"type": "object", "properties": properties}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
TYPES = [
    ({"type": ["null", "integer"]}, "BIGINT"),
    ({"oneOf": [{"type": "null"}, INTEGER, {"type": "number"}]}, "DOUBLE"),
    ({"enum": [True, None]}, "BOOLEAN"),
    ({"type": "string", "format": "date"}, "DATE"),
    ({"anyOf": [{"type": "string", "format": "date"}, STRING]}, "STRING"),
    ({"anyOf": [INTEGER, STRING]}, "STRING"),
    ({"anyOf": [INTEGER, {}]}, "STRING"),
    (True, "STRING"),
    ({"type": "object"}, "STRING"),
    ({"type": "array"}, "ARRAY<STRING>"),
    ({"type": "array", "items": {"$ref": "#"}}, "ARRAY<STRING>"),
    ({"type": "object", "additionalProperties": INTEGER}, "MAP<STRING, BIGINT>"),
    ({"allOf": [with_properties(x=INTEGER), with_properties(y=STRING)]}, "STRUCT<x: BIGINT, y: STRING>"),
]


@pytest.mark.parametrize(("schema", "ddl"), TYPES, ids=[str(each[0])[:60] for each in TYPES])
def test_each_type_has_its_column(orders, schema, ddl):
    assert orders.decode([register(orders, with_properties(a=schema))({"a": None})]) == [{}]
    assert orders.ddl == f"a {ddl}"


def test_values_land_by_the_rules_of_plain_json(orders):
    money = f"{orders.name}-money"
    orders.register(with_properties(cents=INTEGER, Cents=STRING), "JSON", subject=money)
    schema = with_properties(total={"$ref": "money.json"}, offset={"type": "string", "format": "date-time"})
    write = register(orders, schema, references=[Reference("money.json", money, 1)])
    good = write({"total": {"cents": 5.0, "Cents": "c"}, "offset": "2024-01-31T00:00:00Z", "fee": 1})

    assert orders.decode([good, good[:-1], write({"total": {"cents": 1.5}})], taken=["offset"]) == [
        {
            "total": {"cents": 5, "Cents_2": "c"},
            "offset_2": datetime(2024, 1, 31, tzinfo=UTC),
            "unknown": {"fee": 1},
        },
        {"reason": "The value is not exactly one JSON document"},
        {"reason": "The field total.cents is not a whole number"},
    ]


def test_a_key_or_a_value_need_not_be_an_object(orders):
    value = register(orders, {"type": "array", "items": INTEGER})([1])
    key = register(orders, INTEGER, subject=f"{orders.name}-key")

    assert orders.decode([value, value], [key(7), key(7) + b","]) == [
        {"value": [1], "key": 7},
        {"reason": "The field key is not exactly one JSON document"},
    ]


def test_a_subject_may_change_its_format(orders):
    old = register(orders, with_properties(id=INTEGER, gone=STRING))({"id": 1, "gone": "x"})
    new = orders.avro({"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]})({"id": 2})

    assert orders.decode([new, old, new]) == [{"id": 2}, {"id": 1, "gone": "x"}, {"id": 2}]
