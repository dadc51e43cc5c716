import json
import signal

import pytest

from kafkalite import Producer, RegistryClient
from kafkalite.records.partitioner import partition_for_key
from kafkalite.registry import Schema
from tests.cli.commands import on_a_terminal

NOTE = {"type": "record", "name": "Note", "fields": [{"name": "text", "type": "string"}]}


@pytest.fixture(autouse=True)
def registry(shared_cluster, monkeypatch):
    monkeypatch.setenv("KAFKALITE_SCHEMA_REGISTRY", shared_cluster.schema_registry_url)
    return RegistryClient(shared_cluster.schema_registry_url)


@pytest.fixture
def note_id(registry, topic):
    return registry.register(topic, Schema(json.dumps(NOTE)))


def test_a_file_as_windows_saves_it_is_registered_with_its_references_and_shown(run, topic, tmp_path):
    (money := tmp_path / "Money.PROTO").write_bytes(b'\xef\xbb\xbfsyntax = "proto3";\r\nmessage Money {}\r\n')
    (order := tmp_path / "order.proto").write_text('import "m.proto"; message O { optional Money m = 1; }')
    run("schemas", "register", f"{topic}:money", money).out  # noqa: B018 - it checks the exit code
    assert "m.proto" in run("schemas", "register", topic, order).refusal()

    added = run("schemas", "register", topic, order, "--reference", f"m.proto={topic}:money", "--json").json
    assert added | {"type": "PROTOBUF"} in run("schemas", "--json").json
    assert "  optional .Money m = 1;\n" in run("schemas", "show", "--id", added["id"]).out
    assert run("schemas", "show", topic, 1, "--json").json["references"][0]["version"] == 1


def test_check_exits_with_3_for_an_incompatible_schema_and_changes_nothing(
    run, registry, topic, note_id, tmp_path
):
    (path := tmp_path / "note.json").write_text(json.dumps(NOTE | {"fields": []}))
    assert "give --type" in run("schemas", "check", topic, path).refusal(2)
    assert run("schemas", "check", topic, path, "--type", "avro", "--json").json["compatible"]
    path.write_text(json.dumps(NOTE | {"name": "Memo"}))
    ended = run("schemas", "check", topic, path, "--type", "avro")
    assert ended.code == 3 and b"NAME_MISMATCH" in ended.data
    assert registry.versions(topic) == [1]


def test_produce_frames_keys_and_values_and_consume_shows_them_as_json(
    run, produce, stored, registry, topic, note_id
):
    key_id = registry.register(f"{topic}-key", Schema('"long"'))
    options = ["--subject", topic, "--key-subject", f"{topic}-key", "-K", "|", "--tombstones"]
    assert "2 records" in produce('\ufeff1|{"text": "a\\nb"}\r\n\r\n2|', *options).out

    key_frame, frame = (b"\0" + id.to_bytes(4) for id in (key_id, note_id))
    assert [(each.key, each.value) for each in stored()] == [
        (key_frame + b"\2", frame + b"\6a\nb"),
        (key_frame + b"\4", None),
    ]
    assert run("consume", topic, "-K", "|").out == '1|{"text":"a\\nb"}\n2|\n'
    [first] = run("consume", topic, "--json", "--count", 1).json_lines
    assert first | {"timestamp": 0} == {
        "topic": topic,
        "partition": 0,
        "offset": 0,
        "timestamp": 0,
        "headers": [],
        "key": 1,
        "key_schema_id": key_id,
        "value": {"text": "a\nb"},
        "value_schema_id": note_id,
    }
    assert run("consume", topic, "--raw").data + b"\n\n" == run("consume", topic, "--no-decode").data


def test_a_framed_key_chooses_its_partition_as_a_stock_producers_does(
    produce, stored, shared_admin, registry, topic
):
    shared_admin.add_partitions(topic, 5)
    registry.register(topic, Schema('"long"'))
    assert (
        "20 records" in produce("".join(f"{n}:v\n" for n in range(20)), "--key-subject", topic, "-K", ":").out
    )
    assert all(each.partition == partition_for_key(each.key, 5) for each in stored())


def test_a_line_that_does_not_fit_stops_produce_with_its_number_and_field(produce, stored, topic, note_id):
    refusal = produce('{"text": "a"}\n\n{"text": 7}\n{"text": "c"}\n', "--subject", topic).refusal()
    assert "line 3" in refusal and "$.text: 7 is not a valid string" in refusal
    assert len(stored()) == 1
    assert "not found" in produce("{}", "--subject", "missing").refusal()


def test_what_only_looks_framed_is_shown_as_it_is(run, shared_cluster, topic, note_id):
    frame = b"\0" + note_id.to_bytes(4)
    values = [b"plain", (7).to_bytes(8), (8).to_bytes(8), frame + b"\x7f", frame + b"\x06\xc2\x9b\x1b"]
    with Producer(shared_cluster.grpc_servers) as producer:
        for value in values:
            producer.send(topic, value)
    ended = run("consume", topic)
    assert ended.data.split(b"\n") == [*values[:-1], b'{"text":"\xc2\x9b\\u001b"}', b""]
    assert len(ended.err.splitlines()) == 2
    code, shown = on_a_terminal(["consume", topic, "--from", "-1"])
    assert code == 0 and "text" in shown and shown.strip().isprintable()


def test_the_registry_command_serves_the_same_schemas_until_a_signal(
    kafkalite, shared_cluster, topic, note_id
):
    command = kafkalite("registry", "--servers", shared_cluster.grpc_servers, "--port", 0)
    command.await_text("http://127.0.0.1:")
    assert RegistryClient(command.out.split()[-1]).version(topic).id == note_id
    assert (command.end_with(signal.SIGTERM), command.err) == (0, "")


def test_a_filtered_record_is_decoded_and_no_other(run, shared_cluster, topic, note_id):
    with Producer(shared_cluster.grpc_servers) as producer:
        for text in (b"one", b"two"):
            producer.send(topic, b"\0" + note_id.to_bytes(4, "big") + b"\x06" + text)

    assert run("consume", topic, "--text", "two").out == '{"text":"two"}\n'
    [line] = run("consume", topic, "--text", "two", "--json").json_lines
    assert (line["offset"], line["value"]) == (1, {"text": "two"})
