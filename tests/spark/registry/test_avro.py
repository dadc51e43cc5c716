import random
import socket
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pytest

from kafkalite import Acl, Admin, ConfigError, RegistryClient, RegistryError, UnavailableError
from kafkalite.registry import Reference
from pyspark_kafkalite.ingest.registry import table
from pyspark_kafkalite.ingest.registry.subjects import Subjects
from tests.spark.registry.framed import FramedTopic, avro_bytes, damaged, frame, record

ORDER = record(("id", "int"), ("note", "string"))


def logical(type, name, **others):
    return {"type": type, "logicalType": name, **others}


def array(items):
    return {"type": "array", "items": items}


def fixed(size, **others):
    return {"type": "fixed", "name": "Fixed", "size": size, **others}


MOMENT = datetime(1969, 7, 20, 20, 17, 40, 123000)
UUID = uuid.UUID(int=7 << 100)
TYPES = [
    ("boolean", True, "BOOLEAN", True),
    ("int", -(2**31), "INT", -(2**31)),
    ("long", -(2**63), "BIGINT", -(2**63)),
    ("float", 1.5, "FLOAT", 1.5),
    ("bytes", b"\xff\0", "BINARY", b"\xff\0"),
    (fixed(2), b"ab", "BINARY", b"ab"),
    ({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "PAID", "STRING", "PAID"),
    (logical("int", "date"), date(1, 1, 1), "DATE", date(1, 1, 1)),
    (logical("int", "time-millis"), time(1, 2, 3, 4000), "STRING", "01:02:03.004000"),
    (logical("long", "time-micros"), time(23, 59, 59, 999999), "STRING", "23:59:59.999999"),
    (
        logical("long", "timestamp-millis"),
        MOMENT.replace(tzinfo=UTC),
        "TIMESTAMP",
        MOMENT.replace(tzinfo=UTC),
    ),
    (logical("long", "local-timestamp-micros"), MOMENT, "TIMESTAMP_NTZ", MOMENT),
    (logical("long", "timestamp-nanos"), 1999, "TIMESTAMP", datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    (logical("string", "uuid"), UUID, "STRING", str(UUID)),
    (fixed(16, logicalType="uuid"), UUID.bytes, "STRING", str(UUID)),
    (
        logical("bytes", "decimal", precision=5, scale=2),
        Decimal("-999.99"),
        "DECIMAL(5,2)",
        Decimal("-999.99"),
    ),
    (fixed(20, logicalType="decimal", precision=38), Decimal(1 - 10**38), "DECIMAL(38,0)", 1 - 10**38),
    (logical("bytes", "decimal", precision=50, scale=1), Decimal("-1.5"), "STRING", "-1.5"),
    (logical("string", "timestamp-millis"), "x", "STRING", "x"),
    (["int", "null", "long"], 7, "BIGINT", 7),
    (["null", "int", "string"], "a", "STRUCT<int: INT, string: STRING>", {"int": None, "string": "a"}),
    ({"type": "map", "values": array("int")}, {"a": [1]}, "MAP<STRING, ARRAY<INT>>", [("a", [1])]),
    (array("null"), [None], "ARRAY<STRING>", [None]),
    (record(name="Empty"), {}, "STRING", "{}"),
]


@pytest.mark.parametrize(("type", "value", "ddl", "landed"), TYPES, ids=[str(each[0])[:60] for each in TYPES])
def test_each_type_has_its_column(orders, type, value, ddl, landed):
    write = orders.avro(record(("a", type)))

    assert orders.decode([write({"a": value}), None]) == [{"a": landed}, {}]
    assert orders.ddl == f"a {ddl}"


def random_type(rng, depth, in_union=False):
    """A type, and a function that makes a value of it: as fastavro writes it, and as it should land."""
    name = f"T{rng.getrandbits(40)}"
    scalars = {
        "boolean": lambda: rng.random() < 0.5,
        "long": lambda: rng.choice([1, -1]) * rng.getrandbits(rng.randrange(64)),
        "double": lambda: rng.uniform(-1e9, 1e9),
        "string": lambda: "".join(rng.choices("aé€😀\0", k=rng.randrange(4))),
        "bytes": lambda: rng.randbytes(rng.randrange(200)),
        "decimal": lambda: Decimal(rng.choice([1, -1]) * rng.getrandbits(rng.randrange(60))).scaleb(-3),
    }
    kind = rng.choice(
        [*scalars, *["record", "array", "map", *["union"] * 2 * (not in_union)] * 2 * (depth > 0)]
    )
    if kind in scalars:
        type = logical("bytes", kind, precision=20, scale=3) if kind == "decimal" else kind
        return type, lambda: (scalars[kind](),) * 2
    parts = [random_type(rng, depth - 1, kind == "union") for _ in range(rng.randint(1, 3))]
    if kind == "union":
        return random_union(rng, parts)

    def make():
        makers = [make for _, make in parts] if kind == "record" else [parts[0][1]] * rng.randrange(4)
        pairs = {f"f{place}": make() for place, make in enumerate(makers)}
        written, landed = ({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
        if kind == "array":
            return list(written.values()), list(landed.values())
        return written, list(landed.items()) if kind == "map" else landed

    if kind == "record":
        return record(*((f"f{place}", type) for place, (type, _) in enumerate(parts)), name=name), make
    return {"type": kind, "items" if kind == "array" else "values": parts[0][0]}, make


def random_union(rng, parts):
    branches = {t if isinstance(t, str) else t.get("name", t["type"]): (t, make) for t, make in parts}

    def make():
        if (label := rng.choice([None, *branches])) is None:
            return None, None
        written, landed = branches[label][1]()
        return (label, written), landed if len(branches) == 1 else dict.fromkeys(branches) | {label: landed}

    types = [type for type, _ in branches.values()]
    types.insert(rng.randint(0, len(types)), "null")
    return types, make


@pytest.mark.parametrize("seed", range(12))
def test_what_fastavro_writes_lands_whole_among_damaged_values(orders, either_scanner, seed):
    rng = random.Random(seed)
    fields = {name: random_type(rng, 4) for name in "abcd"}
    schema = record(*((name, type) for name, (type, _) in fields.items()))
    id, schema = orders.register(schema), fastavro.parse_schema(schema)
    made = [{name: make() for name, (_, make) in fields.items()} for _ in range(60)]
    payloads = [avro_bytes(schema, {name: pair[0] for name, pair in each.items()}) for each in made]

    rows = orders.decode([frame(id, value) for each in payloads for value in (damaged(rng, each), each)])

    assert rows[1::2] == [
        {name: pair[1] for name, pair in each.items() if pair[1] is not None} for each in made
    ]
    assert any("reason" in row for row in rows[::2])
    assert all(list(row) == ["reason"] for row in rows if "reason" in row)


HUGE = b"\xfe" + b"\xff" * 8 + b"\x01"
BAD = [
    ("string", b"\x08ab", "The field a is cut short"),
    ("string", HUGE, "The field a is cut short"),
    ("string", b"\x01", "The field a is malformed"),
    ("string", b"\x02\xff", "The field a is not UTF-8"),
    ("int", b"\x02\x02", "The value has bytes left over at its end"),
    ("int", HUGE, "The field a is out of its type's range"),
    ("long", b"\xff" * 11, "The field a is malformed"),
    ("boolean", b"\x02", "The field a is not true or false"),
    (["null", "int"], b"\x04", "The field a names a branch that its union does not have"),
    ({"type": "enum", "name": "E", "symbols": ["A"]}, b"\x02", "The field a is not a symbol of its enum"),
    (logical("long", "timestamp-millis"), HUGE, "The field a is outside the years 1 to 9999"),
    (logical("int", "time-millis"), b"\x01", "The field a is not a time of day"),
    (logical("bytes", "decimal", precision=2), b"\x02\x64", "The field a is out of its type's range"),
    ({"type": "map", "values": "null"}, b"\x04\x02k\x02k\0", "The field a has a key twice"),
    (array("null"), HUGE + b"\0", "The field a has too many empty parts for its size"),
    (array(record(name="Empty")), HUGE + b"\0", "The field a has too many empty parts for its size"),
    (["null", "Order"], b"\x02" * 100_000 + b"\0", "The field a is nested more than 256 deep"),
]


@pytest.mark.parametrize(("type", "payload", "reason"), BAD, ids=[each[2] for each in BAD])
def test_a_bad_value_is_rejected_with_its_reason(orders, type, payload, reason):
    id = orders.register(record(("a", type)))

    bad, good = orders.decode([frame(id, payload), frame(id, b"\0")])

    assert bad == {"reason": reason}
    assert "reason" not in good


def test_a_value_with_no_writer_is_rejected(orders):
    good = orders.avro(ORDER)({"id": 1, "note": ""})
    stranger = orders.avro(record(("x", "int"), name="Other"), subject=f"{orders.name}-other")({"x": 1})

    other_id = int.from_bytes(stranger[1:5])

    rows = orders.decode([b"", b'{"id": 1}', good[:4], frame(2**31 - 1, b""), frame(-1, b""), stranger, good])

    assert [row.get("reason") for row in rows] == [
        *["The value does not begin with a zero byte and a schema's id"] * 3,
        "The value has the schema id 2147483647, which the registry does not know",
        "The value has the schema id -1, which the registry does not know",
        f"The value was written with the schema {other_id}, which does not fit the table",
        None,
    ]


def test_a_registry_that_is_down_rejects_nothing(orders):
    value, decoder = orders.avro(ORDER)({"id": 1, "note": ""}), orders.plan()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = RegistryClient(f"http://127.0.0.1:{unused.getsockname()[1]}", timeout=0.1)
        decoder.values.codec.client = down

        with pytest.raises(UnavailableError, match="Cannot reach the schema registry"):
            orders.decode([value], decoder=decoder)
        with pytest.raises(UnavailableError):
            Subjects(down).table([orders.name], orders.schema, [], None)


def test_another_subjects_id_is_rejected_but_a_user_who_has_lost_access_fails(start_cluster):
    config = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
    users = {"admin": "a", "shop": "s", "nobody": "n"}
    cluster = start_cluster(
        brokers=1, security="SASL_PLAINTEXT", users=users, config=config | {"super.users": "User:admin"}
    )
    clients = {
        user: RegistryClient(cluster.schema_registry_url, cluster.access(user).security) for user in users
    }
    with Admin(cluster.grpc_servers, security=cluster.access("admin").security) as admin:
        admin.create_acls([Acl("User:shop", "READ", "TOPIC", "orders")])
    orders = FramedTopic(cluster.schema_registry_url, "orders")
    orders.client = clients["admin"]
    own, secret = orders.avro("int")(1), orders.avro("long", subject="salaries-value")(1)
    orders.client = clients["shop"]

    assert orders.decode([own, secret]) == [
        {"value": 1},
        {"reason": "The value has the schema id 2, which the registry does not show to this user"},
    ]
    decoder = orders.plan()
    decoder.values.codec.client = clients["nobody"]
    with pytest.raises(RegistryError, match="User:nobody is not allowed"):
        orders.decode([secret], decoder=decoder)


def test_blocks_may_have_a_negative_count_and_a_size(orders):
    id = orders.register(record(("a", array("int"))))

    assert orders.decode([frame(id, b"\x03\x04\x02\x04\x02\x06\0")]) == [{"a": [1, 2, 3]}]


def test_where_a_type_recurs_the_rest_is_json(orders):
    write = orders.avro(record(("id", "int"), ("parts", array("Order"))))

    rows = orders.decode([write({"id": 1, "parts": [{"id": 2, "parts": [{"id": 3, "parts": []}]}]})])

    assert rows == [{"id": 1, "parts": ['{"id":2,"parts":[{"id":3,"parts":[]}]}']}]


def test_a_schema_that_doubles_at_each_level_has_a_bounded_table(orders, monkeypatch):
    monkeypatch.setattr(table, "MAX_COLUMNS", 100)
    schema = record(name="T0")
    for level in range(1, 40):
        schema = record(("a", schema), ("b", f"T{level - 1}"), name=f"T{level}")
    id = orders.register(schema)

    assert "too many empty parts" in orders.decode([frame(id, b"")])[0]["reason"]


def test_a_union_of_references_has_a_column_for_each_event(orders):
    events = {"Paid": record(("cents", "int"), name="Paid"), "Sent": record(("to", "string"), name="Sent")}
    for name, event in events.items():
        orders.register(event, subject=f"{orders.name}-{name}")
    id = orders.register(list(events), references=[Reference(n, f"{orders.name}-{n}", 1) for n in events])

    rows = orders.decode([frame(id, b"\0\x0e"), frame(id, b"\x02\x02x")])

    assert rows == [{"Paid": {"cents": 7}}, {"Sent": {"to": "x"}}]


def test_a_value_that_is_no_record_is_one_column(orders):
    assert orders.decode([orders.avro("string")("paid")]) == [{"value": "paid"}]


def test_subjects_that_are_named_after_records_are_found_from_the_values(orders):
    paid = orders.avro(record(("id", "int"), ("cents", "int", {"default": 0}), name="Paid"), subject="a.Paid")
    sent = orders.avro(
        record(("id", "int"), ("to", "string", {"default": "?"}), name="Sent"), subject="a.Sent"
    )

    rows = orders.decode([paid({"id": 1, "cents": 5}), sent({"id": 2, "to": "x"})])

    assert rows == [{"id": 1, "cents": 5}, {"id": 2, "to": "x"}]


def test_a_topic_with_no_schema_is_refused(orders):
    with pytest.raises(ConfigError, match=f"has no subject {orders.name}-value"):
        orders.decode([b"{}"])


def test_a_registry_that_has_lost_the_subject_is_refused_and_rejects_nothing(orders):
    orders.decode([orders.avro(ORDER)({"id": 1, "note": ""})])
    orders.name += "-lost"

    assert orders.decode([None]) == [{}]
    with pytest.raises(ConfigError, match="no value names a schema of that registry"):
        orders.decode([frame(2**31 - 1, b"")])


V1 = record(("id", "int"), ("name", "string"), ("old", "int", {"default": 9}), ("at", "long"))
V2 = record(
    ("id", "long"),
    ("full_name", ["null", "string"], {"aliases": ["name"]}),
    ("at", logical("long", "timestamp-millis")),
    ("tags", array("string"), {"default": ["new"]}),
)
SECOND = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)


def test_a_new_table_has_the_newest_names_and_types_and_every_field(orders):
    first = orders.avro(V1)({"id": 1, "name": "a", "old": 5, "at": 1000})
    second = orders.avro(V2)({"id": 2**40, "full_name": "b", "at": 1000, "tags": []})

    assert orders.decode([second, first]) == [
        {"id": 2**40, "full_name": "b", "at": SECOND, "tags": []},
        {"id": 1, "full_name": "a", "at": SECOND, "tags": ["new"], "old": 5},
    ]


def test_a_table_that_has_landed_keeps_its_names_and_only_grows(orders):
    first = orders.avro(V1)({"id": 1, "name": "a", "old": 5, "at": 1000})
    orders.decode([first])
    second = orders.avro(V2)({"id": 2**40, "full_name": "b", "at": 1000, "tags": []})

    assert orders.decode([second, first]) == [
        {"id": 2**40, "name": "b", "at": 1000, "tags": []},
        {"id": 1, "name": "a", "at": 1000, "tags": ["new"], "old": 5},
    ]
    assert orders.ddl == "id BIGINT, name STRING, old INT, at BIGINT, tags ARRAY<STRING>"


@pytest.mark.parametrize(
    ("before", "after", "ddl"),
    [
        ("float", "double", "DOUBLE"),
        ("int", "float", "DOUBLE"),
        ("long", "int", "BIGINT"),
        (
            logical("bytes", "decimal", precision=9),
            logical("bytes", "decimal", precision=4, scale=3),
            "DECIMAL(12,3)",
        ),
    ],
)
def test_a_column_widens_to_hold_both_versions(orders, before, after, ddl):
    values = []
    for type in (before, after):
        values.append(orders.avro(record(("a", type)))({"a": 7 if isinstance(type, str) else Decimal(7)}))

        assert orders.decode(values) == [{"a": 7}] * len(values)
    assert orders.ddl == f"a {ddl}"


def test_a_union_that_has_landed_stays_one_and_a_record_takes_in_new_branches(orders):
    paid, sent = record(("cents", "int"), name="Paid"), record(("to", "string"), name="Sent")
    first = orders.avro(record(("id", ["int", "string"]), ("event", paid)))(
        {"id": "x", "event": {"cents": 1}}
    )
    orders.decode([first])
    second = orders.avro(record(("id", "int"), ("event", [paid, sent])))({"id": 2, "event": {"to": "y"}})

    assert orders.decode([first, second]) == [
        {"id": {"int": None, "string": "x"}, "event": {"cents": 1, "to": None}},
        {"id": {"int": 2, "string": None}, "event": {"cents": None, "to": "y"}},
    ]


def test_a_deleted_version_still_has_its_columns(orders):
    first = orders.avro(record(("id", "int"), ("old", "int")))({"id": 1, "old": 2})
    orders.avro(ORDER)
    orders.client.request("DELETE", "subjects", f"{orders.name}-value", "versions", 1)

    assert orders.decode([first]) == [{"id": 1, "old": 2}]


@pytest.mark.parametrize(
    ("before", "after", "fits", "landed", "misfit", "complaint"),
    [
        ("long", "double", 2.0, 2, 2.5, "is a number that its column cannot hold exactly"),
        ("string", "bytes", b"ok", "ok", b"\xff", "is not UTF-8"),
        ("int", ["int", "string"], 1, 1, "x", "is string in its writer's schema, and its column is INT"),
        (array("int"), ["null", ORDER], None, None, {"id": 1, "note": ""}, "is Order in its writer's schema"),
    ],
)
def test_a_column_that_cannot_follow_takes_what_it_can_hold(
    orders, before, after, fits, landed, misfit, complaint
):
    orders.register(record(("a", before), name="Row"))
    orders.plan()
    write = orders.avro(record(("a", after), name="Row"))

    good, bad = orders.decode([write({"a": fits}), write({"a": misfit})])

    assert (good.get("a"), good.get("reason")) == (landed, None)
    assert bad["reason"].startswith(f"The field a {complaint}")


def test_a_version_newer_than_the_table_keeps_its_new_fields_as_unknown(orders):
    orders.avro(record(("id", "int"), ("items", array(record(("sku", "int"), name="Item")))))
    decoder, strict = orders.plan(), orders.plan(reject_unknown_fields=True)
    item = record(("size", "string"), ("sku", "int"), name="Item")
    write = orders.avro(record(("id", "long"), ("day", logical("int", "date")), ("items", array(item))))
    value = {"id": 1, "day": date(2024, 1, 31), "items": [{"sku": 2, "size": "L"}]}

    assert orders.decode([write(value), write(value | {"id": 2**40})], decoder=decoder) == [
        {"id": 1, "items": [{"sku": 2}], "unknown": {"day": "2024-01-31", "items": [{"size": "L"}]}},
        {"reason": "The field id is a number that its column cannot hold exactly"},
    ]
    assert orders.unknown_counts == {"day": 1, "items.size": 1}
    assert orders.decode([write(value)], decoder=strict) == [{"reason": "The field day is not in the schema"}]


def test_a_field_whose_name_is_taken_gets_a_number_and_keeps_it(orders):
    write = orders.avro(record(("id", "int"), ("ID", "int"), ("offset", "int")))

    for taken in (["offset"], ["id", "ID_2", "offset_2", "offset"]):
        rows = orders.decode([write({"id": 1, "ID": 2, "offset": 3})], taken=taken)
        assert rows == [{"id": 1, "ID_2": 2, "offset_2": 3}]


def test_keys_stay_raw_unless_they_have_a_subject(orders):
    assert orders.decode([orders.avro(ORDER)({"id": 1, "note": ""})], [b"plain"]) == [{"id": 1, "note": ""}]


def test_a_typed_key_is_there_for_a_tombstone_and_a_rejected_value(orders):
    value = orders.avro(ORDER)({"id": 1, "note": ""})
    key = orders.avro(record(("shop", "int"), name="Key"), subject=f"{orders.name}-key")({"shop": 7})

    for _ in range(2):
        assert orders.decode([value, None, value[:-1], value, value], [key, key, key, None, b"plain"]) == [
            {"id": 1, "note": "", "key": {"shop": 7}},
            {"key": {"shop": 7}},
            {"key": {"shop": 7}, "reason": "The field note is cut short"},
            {"id": 1, "note": ""},
            {"reason": "The key does not begin with a zero byte and a schema's id"},
        ]


@pytest.mark.parametrize("seed", [7, 12, 16, 57])
def test_any_change_of_type_lands_or_rejects_each_value_and_leaves_the_older_ones(orders, seed):
    rng, writers = random.Random(seed), []
    for _ in range(4):
        pool = [each[:2] for each in TYPES if "Fixed" not in str(each[0])]
        pool += [(type, make()[0]) for type, make in (random_type(rng, 2) for _ in range(20))]
        type, value = rng.choice(pool)
        writers.append(orders.avro(record(("a", type)))({"a": value}))
        if len(writers) == 1:
            [first], early = orders.decode(writers), (orders.plan(), orders.schema)

        rows = orders.decode(writers)

        assert "reason" not in rows[0]
        assert all(list(row) == ["reason"] for row in rows if "reason" in row)
    decoder, orders.schema = early
    assert orders.decode(writers, decoder=decoder)[0] == first
