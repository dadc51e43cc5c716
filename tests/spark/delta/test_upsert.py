"""A table that holds the latest row of each key."""

import json
import random
from datetime import date

import pytest
from pyspark.sql.types import StructType

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.ingest import TooManyRejectedError, backlog
from pyspark_kafkalite.ingest.delta import deletes, rewriting, upsert
from tests.spark.registry.framed import FramedTopic, record

pytestmark = pytest.mark.usefixtures("empty_topic")
ROW = StructType().add("n", "long", nullable=False).add("day", "date")
EVENT = StructType().add("op", "string").add("after", ROW)


def encoded(**fields):
    return json.dumps(fields).encode()


@pytest.mark.parametrize("lake", ["s3"], indirect=True)
def test_the_table_equals_a_dict_that_the_records_are_applied_to(
    run, lake, shared_cluster, topic, monkeypatch
):
    """Keys move between partitions of the topic and of the table, and are compared in several shares."""
    monkeypatch.setattr(backlog, "MAX_TASK_OFFSETS", 80)
    monkeypatch.setattr(rewriting, "_MAX_BATCH_ROWS", 16)
    monkeypatch.setattr(upsert, "SHARE_BYTES", 10_000)
    chance, expected = random.Random(1), {}
    with Producer(shared_cluster.grpc_servers) as producer:
        for n in range(1, 601):
            key, day = b"%d" % chance.randrange(150), date(2024, 1, chance.randint(1, 3))
            value = None if chance.random() < 0.3 else encoded(n=n, day=str(day))
            producer.send(topic, value, key=key, partition=chance.randrange(2), timestamp=n)
            expected[key] = value and (key, n, day)
            if n % 200 == 0:
                producer.flush()
                assert run(upsert=True, schema=ROW, partition_by="date(day)", compact=n == 400).records == 200
                assert set(rows := lake.rows("key", "n", "day_date")) == set(filter(None, expected.values()))
                assert len(rows) == len(set(rows))
    assert not lake.leftovers()


def test_in_a_partition_the_later_offset_wins_and_between_partitions_the_later_time(run, send, lake):
    send(b"first", key=b"a", timestamp=9)
    send(b"second", key=b"a", timestamp=1)
    send(b"later", key=b"b", timestamp=9)
    send(b"kept", key=b"", timestamp=9)
    send(b"gone", key=b"c")
    run(upsert=True)
    send(b"earlier", key=b"b", partition=1, timestamp=5)
    send(None, key=b"c")
    send(None, key=b"never seen")
    for _ in range(2):
        send(b"no key")
    run(upsert=True)

    assert lake.rows("value", "key") == [
        (b"kept", b""),
        (b"later", b"b"),
        *[(b"no key", None)] * 2,
        (b"second", b"a"),
    ]


def test_only_files_with_a_changed_key_are_rewritten_and_topics_keep_their_keys_apart(
    run, send, lake, topic, shared_admin
):
    shared_admin.create_topic(other := f"{topic}-other")
    send(b"1", key=b"a")
    run(upsert=True, topic=[topic, other])
    [untouched] = lake.table().file_uris()

    for value in (b"2", b"3"):
        send(value, key=b"a", to=other)
        run(upsert=True, topic=[topic, other])

    assert lake.rows("value", "topic") == [(b"1", topic), (b"3", other)]
    assert untouched in lake.table().file_uris()


def test_a_rejected_record_is_a_row_of_its_own_and_replaces_nothing(run, send, lake):
    send(encoded(n=1), key=b"a")
    send(encoded(n="one"), key=b"a")
    send(encoded(n=2))
    send(None)
    summary = run(upsert=True, schema=ROW)
    assert (summary.records, summary.rejected, summary.tombstones) == (4, 3, 0)
    assert (1, b"a", None) in lake.rows("n", "key", "rejected_value")

    send(encoded(n=3), key=b"a")
    run(upsert=True, schema=StructType().add("n", "long").add("day", "date").add("more", "string"))

    no_key = "The record has no key, which an upsert needs"
    assert [
        row for row in lake.rows("n", "rejected_value", "rejected_reason") if row[1] != b'{"n": "one"}'
    ] == [
        (3, None, None),
        (None, None, no_key),
        (None, b'{"n": 2}', no_key),
    ]
    assert len(lake.places()) == 4


def test_a_run_may_change_no_key_or_delete_them_all(run, send, lake):
    send(b"not JSON", key=b"a")
    run(upsert=True, schema=ROW, partition_by="date(day)")
    lake.table().delete()
    for value in (None, encoded(n=1), None):
        send(value, key=b"a")
        run(upsert=True, schema=ROW, partition_by="date(day)")

        assert lake.rows("n") == [(1,)] * bool(value)


def test_a_type_is_widened_in_the_commit_that_replaces_rows(run, send, lake):
    send(encoded(n=1), key=b"a")
    send(encoded(n=2), key=b"b")
    run(upsert=True, schema=StructType().add("n", "integer"))
    send(encoded(n=2**40), key=b"b")

    run(upsert=True, schema=StructType().add("n", "long"))

    assert lake.rows("key", "n") == [(b"a", 1), (b"b", 2**40)]


@pytest.mark.parametrize(
    ("schema", "is_wrapped"),
    [(ROW, False), (ROW, True), (EVENT, False), (StructType().add("payload", EVENT), True)],
    ids=["row", "wrapped row", "event", "wrapped event"],
)
def test_debeziums_events_create_update_delete_and_truncate(run, send, lake, schema, is_wrapped):
    clock = iter(range(1, 100))

    def event(op, key, n=None, partition=0):
        fields = {"before": None, "after": n and {"n": n}, "source": {"db": "shop"}, "op": op, "ts_ms": 1}
        value = encoded(schema={"type": "struct"}, payload=fields) if is_wrapped else encoded(**fields)
        send(value, key=key, partition=partition, timestamp=next(clock))

    def landed():
        summary = run(upsert=True, envelope="debezium", schema=schema)
        return summary, [row[:2] for row in lake.rows("key", "n", "rejected_reason") if not row[2]]

    event("r", b"a", 1)
    event("c", b"b", 2, partition=1)
    event("c", b"c", 3)
    event("u", b"a", 4)
    event("d", b"c")
    send(None, key=b"c")
    summary, rows = landed()
    assert (rows, summary.rejected, summary.tombstones) == ([(b"a", 4), (b"b", 2)], 0, 2)

    event("u", b"a", "four")
    event("u", b"a")
    event("m", b"a", 5)
    event("c", None, 6)
    send(b"not JSON", key=b"a")
    send(b'{"schema":null,"payload":null}', key=b"b", partition=1)
    summary, rows = landed()
    assert (rows, len(summary.rejections)) == ([(b"a", 4)], 5)

    event("c", b"d", 7, partition=1)
    event("c", b"e", 8)
    event("t", None)
    event("c", b"f", 9, partition=1)
    event("c", b"g", 10)
    assert landed()[1] == [(b"f", 9), (b"g", 10)]
    assert len(lake.places()) == 2 + 5


def test_an_envelope_needs_a_schema_and_values_that_have_one(run, send):
    send(encoded(n=1), key=b"a")

    with pytest.raises(ConfigError, match="needs the schema of its rows"):
        run(upsert=True, envelope="debezium")
    with pytest.raises(TooManyRejectedError, match="not a Debezium event"):
        run(upsert=True, envelope="debezium", schema=ROW, max_rejected_percent=0)


def test_debeziums_events_in_avro_give_the_columns_of_their_rows(run, send, lake, topic, shared_cluster):
    subjects = FramedTopic(shared_cluster.schema_registry_url, topic)
    key = subjects.avro(record(("id", "int"), name="Key"), subject=f"{topic}-key")

    def events(*fields):
        row = record(*fields, name="Value")
        return subjects.avro(
            record(("before", ["null", row]), ("after", ["null", "Value"]), ("op", "string"))
        )

    def land():
        run(upsert=True, envelope="debezium", schema_registry=shared_cluster.schema_registry_url)

    event = events(("id", "int"), ("n", "int"))
    for id in (1, 2, 3):
        send(event({"op": "c", "after": {"id": id, "n": 0}}), key=key({"id": id}))
    land()
    event = events(("id", "int"), ("n", "long"), ("note", ["null", "string"]))
    send(event({"op": "u", "after": {"id": 1, "n": 2**40, "note": "x"}}), key=key({"id": 1}))
    unchanged = {"id": 1, "n": 2**41, "note": "__debezium_unavailable_value"}
    send(event({"op": "u", "after": unchanged}), key=key({"id": 1}))
    send(event({"op": "d", "before": {"id": 2, "n": 0}}), key=key({"id": 2}))
    land()

    assert lake.rows("id", "n", "note") == [(1, 2**41, "x"), (3, 0, None)]


@pytest.mark.parametrize("lake", ["s3"], indirect=True)
def test_a_record_that_lands_after_a_later_delete_in_another_partition_stays_deleted(run, send, lake):
    def land(*events, **options):
        for op, key, partition, timestamp in events:
            value = encoded(op=op, after={"n": timestamp} if op == "c" else None)
            send(value, key=key, partition=partition, timestamp=timestamp)
        run(upsert=True, envelope="debezium", **{"schema": ROW} | options)
        return lake.rows("key", "n")

    land(("d", b"a", 1, 20), ("d", b"b", 1, 20), ("d", b"c", 1, 20))
    wider = {"schema": StructType([*ROW]).add("more", "string")}
    land(**wider)  # a commit with no rows
    assert land(("c", b"a", 0, 10), ("c", b"b", 0, 21), ("c", b"c", 1, 5), **wider) == [(b"b", 21), (b"c", 5)]
    assert land(("c", b"a", 0, 11), ("t", None, 1, 30), **wider) == []
    assert land(("c", b"d", 1, 29), **wider) == [(b"d", 29)]
    assert land(("c", b"e", 0, 29), ("c", b"f", 0, 31), **wider) == [(b"d", 29), (b"f", 31)]
    assert not lake.leftovers()


def test_a_delete_is_forgotten_once_it_is_old(run, send, lake, monkeypatch):
    def remembers():
        run(upsert=True)
        return any(name.endswith(".deletes") for name in lake.objects())

    send(None, key=b"a")
    assert remembers()

    monkeypatch.setattr(deletes, "_RETENTION_S", 0)
    send(b"1", key=b"b")
    assert not remembers()


def test_a_key_is_the_same_whichever_version_of_its_schema_wrote_it(run, send, lake, topic, shared_cluster):
    subjects = FramedTopic(shared_cluster.schema_registry_url, topic)
    value = subjects.avro(record(("n", "int"), ("note", "string")))
    others = [("tags", {"type": "array", "items": "string"}), ("is_test", "boolean")]

    def key_of(*fields):
        encode = subjects.avro(record(*fields, *others, name="Key"), subject=f"{topic}-key")
        return lambda id, shop="main": encode({"id": id, "shop": shop, "tags": ["a"], "is_test": False})

    def land():
        run(upsert=True, schema_registry=shared_cluster.schema_registry_url)
        return lake.rows("n", "note")

    old = key_of(("id", "int"))
    for id in (1, 2, 3):
        send(value({"n": id, "note": "old"}), key=old(id), timestamp=10)
    send(None, key=old(4), timestamp=10)
    land()
    new = key_of(("shop", "string", {"default": "main"}), ("id", "long"))
    send(value({"n": 5, "note": "__debezium_unavailable_value"}), key=new(1))
    send(None, key=new(2))
    send(value({"n": 6, "note": "another shop"}), key=new(3, "other"))
    send(value({"n": 7, "note": "before its delete"}), key=new(4), partition=1, timestamp=5)

    assert land() == [(3, "old"), (5, "old"), (6, "another shop")]


def test_a_debezium_key_is_the_same_whichever_schema_it_carries(run, send, lake):
    for n, (kind, id) in enumerate([("int32", 1), ("int32", 2), ("int64", 1)]):
        send(encoded(op="c", after={"n": n}), key=encoded(schema={"type": kind}, payload={"id": id}))

    run(upsert=True, envelope="debezium", schema=ROW)

    assert lake.rows("n") == [(1,), (2,)]
