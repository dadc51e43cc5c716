import random
from datetime import UTC, datetime
from decimal import Decimal

from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError

from kafkalite import SchemaCodec
from kafkalite.registry import Reference
from tests.spark.registry.framed import damaged, frame

SCALARS = {
    "bool": lambda rng: rng.random() < 0.5,
    "double": lambda rng: rng.uniform(-1e9, 1e9),
    "float": lambda rng: rng.randrange(99) / 4,
    "string": lambda rng: "".join(rng.choices("aé€😀\0", k=rng.randrange(4))),
    "bytes": lambda rng: rng.randbytes(rng.randrange(150)),
    **{
        f"{name}{bits}": lambda rng, bits=bits, signed=signed: (
            (rng.getrandbits(rng.choice([0, 7, bits])) - signed * rng.choice([0, 2 ** (bits - 1)])) % 2**bits
            - signed * 2 ** (bits - 1)
        )
        for name, signed in {"int": 1, "sint": 1, "sfixed": 1, "uint": 0, "fixed": 0}.items()
        for bits in (32, 64)
    },
}
EVERYTHING = f"""
    syntax = "proto3";
    message Row {{
        {" ".join(f"{t} one_{t} = {n}; repeated {t} many_{t} = {100 + n};" for n, t in enumerate(SCALARS, 1))}
        enum State {{ NEW = 0; PAID = 1; }}
        message Part {{ optional int32 size = 1; repeated string tags = 2; State state = 3; }}
        Part part = 30;
        repeated Part parts = 31;
        map<sint64, Part> by_id = 32;
        map<string, uint64> counts = 33;
        oneof choice {{ string text = 40; Part other = 41; bool flag = 536870911; }}
    }}"""


def register(topic, text, **options):
    """Gives a function from a message, or its bytes, to framed bytes, and the first message's class."""
    id = topic.register(text, "PROTOBUF", **options)
    first = next(iter(SchemaCodec(topic.client).schema(id).messages().values()))

    def framed(message, indexes=b"\0"):
        return frame(id, indexes + (message if isinstance(message, bytes) else message.SerializeToString()))

    return framed, message_factory.GetMessageClass(first)


def random_row(rng, Row):
    def part():
        chosen = {"size": rng.randrange(2), "tags": ["a", ""][: rng.randrange(3)], "state": rng.randrange(3)}
        return dict(rng.sample(list(chosen.items()), rng.randrange(4)))

    fields = {f"one_{name}": make(rng) for name, make in SCALARS.items()}
    fields |= {f"many_{name}": [make(rng) for _ in range(rng.randrange(4))] for name, make in SCALARS.items()}
    fields |= {"part": part(), "parts": [part(), part()], "by_id": {rng.getrandbits(40): part()}}
    fields |= {"counts": {str(rng.random()): rng.choice([0, 2**64 - 1])}}
    chosen = dict(rng.sample(list(fields.items()), 20))
    return Row(**chosen, **rng.choice([{}, {"text": ""}, {"other": part()}, {"flag": False}]))


def as_landed(message):
    """By Protobuf's own reading of it."""

    def one(field, value):
        if field.enum_type:
            return getattr(field.enum_type.values_by_number.get(value), "name", str(value))
        return as_landed(value) if field.message_type else value

    row = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            row[field.name] = sorted((key, one(field.message_type.fields[1], value[key])) for key in value)
        elif field.is_repeated:
            row[field.name] = [one(field, each) for each in value]
        else:
            is_unset = field.has_presence and not message.HasField(field.name)
            row[field.name] = None if is_unset else one(field, value)
    return row


def test_what_protobuf_reads_lands_the_same_and_what_it_refuses_is_rejected(orders, either_scanner):
    rng, (framed, Row) = random.Random(1), register(orders, EVERYTHING)
    # Messages that follow each other are merged.
    whole = [b"".join(random_row(rng, Row).SerializeToString() for _ in range(n % 4)) for n in range(200)]
    payloads = [value for each in whole for value in (damaged(rng, each), each)]

    rows = orders.decode(list(map(framed, payloads)))

    assert not any("reason" in row or "unknown" in row for row in rows[1::2])
    for payload, row in zip(payloads, rows, strict=True):
        try:
            expected = {
                name: each for name, each in as_landed(Row.FromString(payload)).items() if each is not None
            }
        except DecodeError:
            assert list(row) == ["reason"]
            continue
        if "reason" in row:  # where Protobuf would cut a number
            assert row["reason"].endswith(("is out of its type's range", "is malformed"))
        elif not row.pop("unknown", None):
            assert row | {name: sorted(row[name]) for name in ("by_id", "counts")} == expected


def test_well_known_types_become_what_they_stand_for(orders):
    files = ["timestamp", "duration", "wrappers", "struct", "empty", "any"]
    imports = " ".join(f'import "google/protobuf/{name}.proto";' for name in files)
    framed, Row = register(
        orders,
        f"""syntax = "proto3"; package google.protobuf.shop; {imports} import "confluent/type/decimal.proto";
        message Row {{
            Timestamp at = 1; Duration wait = 2; Int32Value size = 3; repeated UInt64Value ids = 4;
            Struct extra = 5; Empty nothing = 6; Any any = 7; confluent.type.Decimal price = 8;
        }}""",
    )
    given = {"at": "1969-12-31T23:59:59.123456789Z", "wait": "-1.000000001s", "size": 0, "ids": [2**64 - 1]}
    given |= {"extra": {"a": [None, "b"]}, "nothing": {}, "price": {"value": "/w==", "scale": 2}}
    full = json_format.ParseDict(given, Row(any={"type_url": "x/y", "value": b"z"}))

    assert orders.decode([framed(full), framed(Row()), framed(Row(at={"seconds": 2**62}))]) == [
        {
            "at": datetime(1969, 12, 31, 23, 59, 59, 123456, UTC),
            "wait": Decimal("-1.000000001"),
            "size": 0,
            "ids": [2**64 - 1],
            "extra": '{"a":[null,"b"]}',
            "nothing": "{}",
            "any": {"type_url": "x/y", "value": b"z"},
            "price": "-0.01",
        },
        {"ids": []},
        {"reason": "The field at is outside the years 1 to 9999"},
    ]


def test_proto2_has_defaults_and_groups(orders):
    framed, Row = register(
        orders,
        """syntax = "proto2"; message Row {
            optional int32 a = 1 [default = 7]; optional int32 b = 2;
            repeated group Line = 3 { optional string sku = 4; }
        }""",
    )

    rows = orders.decode([framed(Row(line=[{"sku": "x"}, {}])), framed(Row(a=0, b=0))])

    assert rows == [{"a": 7, "line": [{"sku": "x"}, {"sku": None}]}, {"a": 0, "b": 0, "line": []}]


def test_fields_that_the_writers_schema_lacks_are_kept_by_number(orders):
    framed, _ = register(orders, 'syntax = "proto3"; message Tree { int32 id = 1; repeated Tree parts = 2; }')

    rows = orders.decode([framed(b"\x08\x01\x48\x05\x52\x01a\x12\x04\x08\x02\x48\x06"), framed(b"\x0a\0")])

    assert rows == [
        {"id": 1, "parts": ['{"id":2,"9":[6]}'], "unknown": {"9": [5], "10": ["YQ=="]}},
        {"id": 0, "parts": [], "unknown": {"1": [""]}},
    ]
    assert orders.unknown_counts == {"9": 1, "10": 1, "1": 1}
    assert orders.decode([framed(b"\x4b" * 100_000)]) == [
        {"reason": "The value is nested more than 256 deep"}
    ]


def test_the_values_indexes_choose_the_message(orders):
    money = f"{orders.name}-money"
    orders.register('syntax = "proto3"; message Money { int32 cents = 1; }', "PROTOBUF", subject=money)
    framed, _ = register(
        orders,
        """syntax = "proto3"; import "money.proto";
        message Unused { int32 x = 1; } message Shop { message Order { Money total = 1; } }""",
        references=[Reference("money.proto", money, 1)],
    )

    rows = orders.decode(
        [framed(b"\x0a\x02\x08\x07", b"\x04\x02\0"), framed(b"", b"\x02\x08"), framed(b"", b"")]
    )

    assert orders.ddl == "total STRUCT<cents: INT>"
    assert rows[0] == {"total": {"cents": 7}}
    assert all(row["reason"].startswith("The value names no message of its schema") for row in rows[1:])


def test_a_field_is_followed_by_its_number_and_may_widen(orders):
    first, Old = register(orders, 'syntax = "proto3"; message Row { int32 id = 1; string name = 2; }')
    orders.decode([first(Old())])
    early = orders.plan(orders.records([first(Old())]))
    second, New = register(
        orders, 'syntax = "proto3"; message Row { int64 id = 1; string title = 2; bool paid = 3; }'
    )
    values = [first(Old(id=-1, name="a")), second(New(id=2, title="b", paid=True))]

    assert orders.decode(values, decoder=early)[1] == {"id": 2, "name": "b", "unknown": {"paid": True}}
    assert orders.decode(values) == [{"id": -1, "name": "a"}, {"id": 2, "name": "b", "paid": True}]
    assert orders.ddl == "id BIGINT, name STRING, paid BOOLEAN"


def test_a_key_may_be_a_message(orders):
    framed, Row = register(orders, 'syntax = "proto3"; message Row { int32 key = 1; }')
    key, Key = register(
        orders, 'syntax = "proto3"; message Key { string id = 1; }', subject=f"{orders.name}-key"
    )

    assert orders.decode([framed(Row(key=1))], [key(Key(id="a"))]) == [{"key": 1, "key_2": {"id": "a"}}]


def test_a_message_that_the_table_was_not_made_for_is_kept(orders):
    framed, Row = register(
        orders,
        'syntax = "proto3"; message Row { int32 id = 1; } message Note { string text = 1; } message Ping {}',
    )
    decoder = orders.plan(orders.records([framed(Row())]))

    rows = orders.decode([framed(b"\x0a\x01a", b"\x02\x02"), framed(b"", b"\x02\x04")], decoder=decoder)

    assert rows == [{"unknown": {"text": "a"}}, {"unknown": {"value": {}}}]
