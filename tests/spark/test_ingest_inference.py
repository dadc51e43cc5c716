import json

import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.ingest import infer_schema, sampling, schemas
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.json.inference import infer


def column(values):
    return pa.chunked_array([[each and each.encode() for each in values]], pa.binary())


def reasons(values, schema):
    decoder = JsonDecoder(schemas.to_arrow(schema), reject_unknown_fields=False, epoch_unit=None)
    return {why for each in decoder.decode(column(values).chunk(0)) for why in each.reasons.to_pylist()}


@pytest.mark.parametrize(
    ("texts", "ddl"),
    [
        (["1", "null", "-9223372036854775808"], "BIGINT"),
        (["1", "0.1", "1e300", "NaN", "0.10000000000000001"], "DOUBLE"),
        (["1", "18446744073709551615"], "DECIMAL(38,0)"),
        (["9007199254740993", "0.25"], "DECIMAL(38,2)"),
        (["0.12345678901234567890"], "DECIMAL(38,20)"),
        (["1" * 39], "STRING"),
        (["1" * 5000], "STRING"),
        (["1e999"], "STRING"),
        (["true", "false"], "BOOLEAN"),
        (["1", '"1"'], "STRING"),
        (["1", "true"], "STRING"),
        (["[1]", '{"b":1}'], "STRING"),
        (['"02134"', '"10001"'], "STRING"),
        (['"2024-01-31"'], "DATE"),
        (['"2024-01-31"', '"0000-00-00"'], "STRING"),
        (['"2024-01-31T10:00:00.123456789Z"', '"2024-01-31 10:00+01:00"'], "TIMESTAMP"),
        (['"2024-01-31T10:00:00"'], "TIMESTAMP_NTZ"),
        (['"2024-01-31T10:00:00"', '"2024-01-31T10:00:00Z"'], "STRING"),
        (["[]", "[null, 1]", "[2.5]"], "ARRAY<DOUBLE>"),
        (
            ['{"b":1}', '{"c d":{"e":true},"never":null,"empty":[]}'],
            "STRUCT<b: BIGINT, `c d`: STRUCT<e: BOOLEAN>>",
        ),
        (['{"Id":1}', '{"id":2}', '{"id":3,"ID":4}'], "STRUCT<id: BIGINT>"),
        (['{"17":1}', '{"2024-01-31":2}'], "MAP<STRING, BIGINT>"),
        (['{"user%d":1}' % n for n in range(30)], "MAP<STRING, BIGINT>"),  # noqa: UP031
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_field_gets_the_plainest_type_that_holds_all_its_values(texts, ddl):
    values = [f'{{"a":{text}}}' for text in texts]

    assert schemas.ddl(schema := infer(column(values))) == f"a {ddl}"
    assert reasons(values, schema) == {None}


def test_values_that_are_no_objects_are_passed_over():
    values = [None, "", "{", "[1]", "[" * 100_000, '\ufeff{"a":1}\r\n']

    assert schemas.ddl(infer(column(values))) == "a BIGINT"


@pytest.mark.parametrize(
    ("values", "message"), [([], "from 0 records"), (["\0\0\0\0\1"], "a schema registry's")]
)
def test_a_topic_with_no_json_is_refused(values, message):
    with pytest.raises(ConfigError, match=message):
        infer(column(values))


def test_a_later_run_only_adds_fields():
    last = infer(column(['{"id":1,"items":[{"sku":1}]}']))
    values = column(['{"ID":"x","items":[{"size":"L"}],"offset":1,"paid":true}'])

    assert schemas.ddl(infer(values, last, ["id", "items", "offset"])) == (
        "id BIGINT, items ARRAY<STRUCT<sku: BIGINT, size: STRING>>, paid BOOLEAN"
    )
    assert infer(column([]), last) == last


def test_the_sample_reaches_both_ends_of_each_partition_past_aborted_records(
    shared_cluster, shared_admin, fresh_name, monkeypatch
):
    monkeypatch.setattr(sampling, "SAMPLE_RECORDS", 40)
    shared_admin.create_topic(fresh_name, partitions=2)
    with Producer(shared_cluster.grpc_servers, transactional_id=fresh_name) as producer:
        producer.begin_transaction()
        [producer.send(fresh_name, b'{"aborted":1}', partition=0) for _ in range(20)][-1].result()
        producer.abort_transaction()
        with producer.transaction():
            for partition, first, last in ((0, b"a", b"b"), (1, b"c", b"d")):
                for name in (first, *[b"usual"] * 200, last):
                    producer.send(fresh_name, b'{"%s":1}' % name, partition=partition)
    shared_cluster.records(fresh_name, count=404)

    ddl = infer_schema(fresh_name, servers=shared_cluster.grpc_servers)

    assert sorted(ddl.split(", ")) == [f"{name} BIGINT" for name in ("a", "b", "c", "d", "usual")]


NAMES = strategies.sampled_from(["a", "A", "b", "1", "", "é\n"])
JSON = strategies.recursive(
    strategies.none() | strategies.booleans() | strategies.integers() | strategies.floats() | NAMES,
    lambda inner: strategies.lists(inner, max_size=3) | strategies.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(strategies.lists(strategies.dictionaries(NAMES, JSON, max_size=3), max_size=4))
def test_the_proposal_rejects_none_of_the_objects_that_it_was_made_from(objects):
    values = list(map(json.dumps, [*objects, {"id": 1}]))

    assert reasons(values, infer(column(values))) == {None}
