import base64
import importlib.util
import json

import pytest
from confluent_kafka.schema_registry.confluent import meta_pb2
from google.protobuf import descriptor_pb2, struct_pb2

from kafkalite.registry import RegistryError
from tests.registry.shapes import parsed, rules

SCALAR, KIND = "FIELD_SCALAR_KIND_CHANGED", "FIELD_KIND_CHANGED"
LABEL, NAMED = "FIELD_NUMERIC_LABEL_CHANGED", "FIELD_NAMED_TYPE_CHANGED"


def proto(text, references=None):
    return parsed("PROTOBUF", text, references)


def serialized(module):
    return base64.b64encode(module.DESCRIPTOR.serialized_pb).decode()


# A message's old body, its new one, and the rules broken backward (new reads old) and forward.
CHANGES_3 = {
    "add a field": ("", "string a = 1;", "", ""),
    "rename a field": ("string a = 1;", "string b = 1;", "", ""),
    "renumber a field": ("string a = 1;", "string a = 2;", "", ""),
    "int32 to uint64": ("int32 a = 1;", "uint64 a = 1;", "", ""),
    "bool to int64": ("bool a = 1;", "int64 a = 1;", "", ""),
    "enum to int32": ("E a = 1;", "int32 a = 1;", "", ""),
    "sint32 to sint64": ("sint32 a = 1;", "sint64 a = 1;", "", ""),
    "fixed32 to sfixed32": ("fixed32 a = 1;", "sfixed32 a = 1;", "", ""),
    "fixed64 to sfixed64": ("fixed64 a = 1;", "sfixed64 a = 1;", "", ""),
    "string to bytes": ("string a = 1;", "bytes a = 1;", "", ""),
    "int32 to sint32": ("int32 a = 1;", "sint32 a = 1;", SCALAR, SCALAR),
    "fixed32 to fixed64": ("fixed32 a = 1;", "fixed64 a = 1;", SCALAR, SCALAR),
    "float to double": ("float a = 1;", "double a = 1;", SCALAR, SCALAR),
    "int32 to string": ("int32 a = 1;", "string a = 1;", SCALAR, SCALAR),
    "string to message": ("string a = 1;", "A a = 1;", KIND, KIND),
    "one message to another": ("A a = 1;", "B a = 1;", NAMED, NAMED),
    "make a field optional": ("int32 a = 1;", "optional int32 a = 1;", "", ""),
    "repeat a string": ("string a = 1;", "repeated string a = 1;", "", ""),
    "repeat a message": ("A a = 1;", "repeated A a = 1;", "", ""),
    "repeat a number": ("int32 a = 1;", "repeated int32 a = 1;", LABEL, LABEL),
    "rename a map": ("map<string, int32> a = 1;", "map<string, int64> b = 1;", "", ""),
    "change a map's values": ("map<string, int32> a = 1;", "map<string, string> a = 1;", SCALAR, SCALAR),
    "add a nested message": ("", "message N {}", "", "MESSAGE_REMOVED"),
    "change a nested message": ("message N { bool a = 1; }", "message N { bytes a = 1; }", SCALAR, SCALAR),
    "add an enum value": ("enum N { X = 0; }", "enum N { X = 0; Y = 1; }", "", ""),
    "move one field into a new oneof": ("bool a = 1;", "oneof o { bool a = 1; }", "", ""),
    "move two": (
        "bool a = 1; bool b = 2;",
        "oneof o { bool a = 1; bool b = 2; }",
        "MULTIPLE_FIELDS_MOVED_TO_ONEOF",
        "",
    ),
    "move one into a oneof that exists": (
        "oneof o { bool a = 1; } bool b = 2;",
        "oneof o { bool a = 1; bool b = 2; }",
        "FIELD_MOVED_TO_EXISTING_ONEOF",
        "",
    ),
    "add to a oneof": (
        "oneof o { bool a = 1; }",
        "oneof o { bool a = 1; bool b = 2; }",
        "",
        "ONEOF_FIELD_REMOVED",
    ),
    "add a whole oneof": ("", "oneof o { bool a = 1; bool b = 2; }", "", ""),
}
CHANGES_2 = {
    "add a required field": ("", "required bool a = 1;", "REQUIRED_FIELD_ADDED", "REQUIRED_FIELD_REMOVED"),
    "require a field": ("optional bool a = 1;", "required bool a = 1;", "REQUIRED_FIELD_ADDED", ""),
}


@pytest.mark.parametrize(("syntax", "changes"), [("proto3", CHANGES_3), ("proto2", CHANGES_2)])
def test_a_change_is_judged_by_the_rules_for_updating_a_message(syntax, changes):
    """Each change is a message, and all are in one file, so that protoc runs only twice."""
    start = f'syntax = "{syntax}"; message A {{}} message B {{}} enum E {{ ZERO = 0; }}'
    old, new = (
        proto(
            start + "".join(f"message M{n} {{ {change[side]} }}" for n, change in enumerate(changes.values()))
        )
        for side in (0, 1)
    )
    found = {name: [set(), set()] for name in changes}
    for side, (reader, writer) in enumerate([(new, old), (old, new)]):
        for problem in reader.problems_reading(writer):
            rule, path, _ = problem.split(": ", 2)
            found[list(changes)[int(path.partition(".")[0][1:])]][side].add(rule)
    assert {name: tuple(map(" ".join, sides)) for name, sides in found.items()} == {
        name: change[2:] for name, change in changes.items()
    }


def test_a_package_may_not_change():
    assert rules(proto("package a; message M {}"), proto("package b; message M {}")) == "PACKAGE_CHANGED"


def test_a_change_inside_a_reference_is_found_and_named():
    order = 'syntax = "proto3"; import "shop/money.proto"; message Order { Money total = 1; }'
    old, new = (
        proto(order, {"shop/money.proto": f'syntax = "proto3"; message Money {{ {type} cents = 1; }}'})
        for type in ("int64", "string")
    )
    assert list(new.problems_reading(old)) == [
        f"{SCALAR}: Money.cents (field 1): int64 cannot be read as string"
    ]


EVERYTHING_3 = r"""
syntax = "proto3";
package shop.v1;
import public "google/protobuf/timestamp.proto";
import "google/protobuf/descriptor.proto";
import "google/type/money.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
option java_package = "com.\"shop\".żółw";
option optimize_for = SPEED;
extend google.protobuf.FieldOptions { repeated double weights = 50000; }
message Order {
  option deprecated = true;
  reserved 20, 30 to max;
  reserved "old";
  message Before {}
  map<string, Line> lines = 3;
  message Line { int64 count = 1 [json_name = "n"]; }
  optional string note = 1 [(confluent.field_meta) = { tags: "PII" params { key: "k" value: "v" } }];
  oneof payment { google.type.Money cash = 4; confluent.type.Decimal credit = 5; }
  google.protobuf.Timestamp placed_at = 2 [(weights) = 0.5, (weights) = -inf];
  enum State {
    option allow_alias = true; NEW = 0; PAID = 2; SETTLED = 2 [deprecated = true]; reserved -3, 9 to max;
  }
}
message Receipt { repeated sint32 marks = 1 [packed = false]; }
service Shop { rpc Watch(Order) returns (stream Receipt) { option deprecated = true; } }
"""
EVERYTHING_2 = r"""
message Old {
  required string name = 1 [default = "a\n\"b"];
  optional bytes raw = 2 [default = "\000\xff"];
  optional double ratio = 3 [default = -inf];
  repeated group Part = 4 { optional Kind kind = 1 [default = SOME]; }
  extensions 100 to max;
  extend Old { optional bool inner = 101; }
}
enum Kind { NONE = 0; SOME = 1; }
extend Old { optional int32 outer = 100; }
"""
EDITION = """
edition = "2023";
option features.field_presence = IMPLICIT;
message New { reserved gone; int32 n = 1 [features.field_presence = EXPLICIT]; repeated New more = 2; }
"""


@pytest.mark.parametrize("text", [EVERYTHING_3, EVERYTHING_2, EDITION], ids=["proto3", "proto2", "edition"])
def test_the_canonical_text_compiles_to_the_same_descriptor(text):
    schema = proto(text)
    assert proto(schema.canonical(False)).file == schema.file


@pytest.mark.parametrize("module", [descriptor_pb2, struct_pb2, meta_pb2])
def test_a_descriptor_and_its_text_are_one_schema(module):
    text = proto(serialized(module)).canonical(False)
    assert proto(text).canonical(False) == text


def test_a_map_that_javas_serializer_has_written_out_is_that_map():
    entry = "message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }"
    written_out = proto(f'syntax = "proto3"; message M {{ repeated .M.TagsEntry tags = 1; {entry} }}')
    assert written_out.file == proto('syntax = "proto3"; message M { map<string, int32> tags = 1; }').file


def test_normalizing_ignores_the_order_of_fields():
    one, other = (
        proto(f'syntax = "proto3"; message M {{ {body} }}')
        for body in ("bool a = 1; bool b = 2;", "bool b = 2; bool a = 1;")
    )
    assert one.canonical(False) != other.canonical(False)
    assert one.canonical(True) == other.canonical(True)


def test_a_value_names_its_message_by_indexes():
    schema = proto(EVERYTHING_3)
    order = {"note": "", "placed_at": "2024-02-29T12:00:00Z", "lines": {"a": {"count": "2"}}}
    first = schema.encoder(None)(json.dumps(order).encode())
    assert first[0] == 0 and json.loads(schema.to_json(first)) == order
    assert schema.encoder("Receipt")(b"{}") == b"\x02\x02"
    assert schema.encoder("shop.v1.Order.Line")(b'{"n": 1}') == b"\x04\x00\x04\x08\x01"
    assert schema.to_json(b"\x04\x00\x04\x08\x01") == b'{"count":"1"}'
    for payload in (b"", b"\x01", b"\x02\x10", b"\x00\xff"):
        with pytest.raises(ValueError):
            schema.to_json(payload)
    for text in (b'{"nose": ""}', b"[]", b"{"):
        with pytest.raises(ValueError):
            schema.encoder(None)(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('syntax = "proto3";\nmessage M { Thing t = 1; }', r'2:13: "Thing" is not defined'),
        ("nonsense", "neither .proto text nor a descriptor"),
        ("message M { " * 500, "recursion"),
    ],
    ids=["type", "word", "depth"],
)
def test_a_malformed_schema_is_refused_with_its_cause(text, cause):
    with pytest.raises(RegistryError, match=cause):
        proto(text)


def test_an_import_never_reads_or_writes_a_file(tmp_path):
    (other := tmp_path / "other.proto").write_text("message Secret {}")
    with pytest.raises(RegistryError, match="not found"):
        proto(f'import "{other}"; import "../{other.relative_to(other.parents[3])}"; import "0.source";')
    with pytest.raises(RegistryError, match="cannot be the name of an import"):
        proto("message M {}", {str(other): "message Other {}"})
    assert other.read_text() == "message Secret {}"


def test_without_the_extra_a_descriptor_is_read_and_text_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert proto(serialized(struct_pb2)).to_json(b"\x00") == b"{}"
    with pytest.raises(RegistryError, match=r'pip install ".\[protobuf\]"$'):
        proto("message M {}")
