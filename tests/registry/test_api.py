import asyncio
import http.client
import json
import pickle
from dataclasses import replace

import pytest
from confluent_kafka import schema_registry as confluent

from kafkalite import InvalidRecordError
from kafkalite.registry import Reference, RegistryClient, Schema, SchemaCodec, judge
from kafkalite.registry.schemas import MAX_REFERENCES, Source, resolve
from tests.registry.shapes import field, order, record, refused

WRAPPER = Schema(
    json.dumps(record(field("order", "Order"), name="Wrapper")), "AVRO", (Reference("Order", "a", 1),)
)


def raw(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def test_a_schema_has_one_id_under_every_subject_however_it_is_laid_out(registry):
    first, second = registry.register("a", order("x")), registry.register("a", order("x", "y?"))
    spaced = Schema(json.dumps(json.loads(order("x").text), indent=2, sort_keys=True))
    assert second == first + 1
    assert registry.register("a", spaced) == registry.register("b/c {d}%2F", spaced) == first
    assert registry.subjects() == ["a", "b/c {d}%2F"]
    assert registry.versions("a") == [1, 2] and registry.version("a").id == second
    assert registry.schema(first) == order("x")
    assert registry.request("GET", "subjects", "a", "versions", 1, "schema") == json.loads(spaced.text)
    assert registry.request("GET", "schemas", "ids", first, "subjects") == registry.subjects()
    assert [each["id"] for each in registry.request("GET", "schemas", latestOnly="true")] == [second, first]
    assert registry.request("GET", "subjects", subjectPrefix=":*:", offset=1, limit=1) == ["b/c {d}%2F"]


def test_confluents_own_client_manages_subjects_settings_and_metadata(registry):
    client = confluent.SchemaRegistryClient({"url": registry.url})
    owned = confluent.Metadata(None, confluent.MetadataProperties({"owner": "shop"}), None)
    first = client.register_schema_full_response(
        "a", confluent.Schema(order("x").text, "AVRO", metadata=owned)
    )
    second = confluent.Schema(order("x", "y?").text, "AVRO")
    assert client.test_compatibility("a", second)
    id = client.register_schema("a", second)
    client.clear_caches()
    assert client.get_schema_by_guid(first.guid).schema_str == order("x").text
    assert client.lookup_schema("a", second).schema_id == id
    assert client.get_latest_with_metadata("a", {"owner": "shop"}).version == 2
    assert client.set_compatibility("a", "full") == {"compatibility": "FULL"}
    assert (client.get_compatibility(), client.get_compatibility("a")) == ("BACKWARD", "FULL")
    assert client.delete_subject("a") == [1, 2]


def test_metadata_that_is_taken_can_always_be_listed(registry):
    registry.register("a", order(metadata=f'{{"n":{10**30}}}'))
    with refused(42201, "levels deep"):
        registry.register("b", order(metadata='{"n":' * 200 + "1" + "}" * 200))
    assert [each.schema.metadata for each in registry.latest_versions()] == [f'{{"n":{10**30}}}']


def test_each_thing_that_is_missing_or_wrong_has_confluents_code(registry):
    registry.register("a", order("x"))
    for code, method, path, body in [
        (40401, "GET", "subjects/b/versions", None),
        (40401, "POST", "subjects/b", order("x").to_json()),
        (40401, "DELETE", "subjects/b", None),
        (40401, "DELETE", "config/a", None),
        (40402, "GET", "subjects/a/versions/2", None),
        (40402, "POST", "compatibility/subjects/a/versions/2", order("x").to_json()),
        (40403, "GET", "schemas/ids/999999", None),
        (40403, "POST", "subjects/a", order("y").to_json()),
        (40405, "DELETE", "subjects/a", None),
        (40407, "DELETE", "subjects/a/versions/1", None),
        (40408, "GET", "config/a", None),
        (40409, "GET", "mode/a", None),
        (404, "GET", "nothing", None),
        (405, "PUT", "subjects", {}),
        (409, "POST", "subjects/a/versions", order("y").to_json()),
        (409, "POST", "subjects/a/versions", Schema("{}", "JSON").to_json()),
        (422, "POST", "subjects/a/versions", []),
        (422, "PUT", "config", {"overrideRuleSet": {"domainRules": [{"type": "ENCRYPT"}]}}),
        (42201, "POST", "subjects/a/versions", {}),
        (42201, "POST", "subjects/a/versions", {"schema": "{"}),
        (42201, "POST", "subjects/a/versions", {"schema": '{"type": "fixed", "name": "f", "size": []}'}),
        (42201, "POST", "subjects/a/versions", {"schema": "{}", "schemaType": "XML"}),
        (42201, "POST", "subjects/a/versions", {"schema": '"int"', "references": [{"name": "x"}]}),
        (42201, "POST", "subjects/a/versions", order("x", "y?").to_json() | {"version": 3}),
        (
            42201,
            "POST",
            "subjects/b/versions",
            replace(WRAPPER, references=(Reference("Order", "a", 2),)).to_json(),
        ),
        (42202, "GET", "subjects/a/versions/0", None),
        (42203, "PUT", "config", {"compatibility": "SIDEWAYS"}),
        (42204, "PUT", "mode", {"mode": "WRITEONLY"}),
        (42205, "POST", "subjects/b/versions", order("y").to_json() | {"id": 7}),
        (42205, "PUT", "mode", {"mode": "IMPORT"}),
        (42208, "POST", "subjects/b\n/versions", order("x").to_json()),
        (42208, "POST", "subjects/:.other:b/versions", order("x").to_json()),
        (42209, "POST", "subjects/b/versions", {"schema": " " * 1_000_000 + '"int"'}),
    ]:
        with refused(code):
            registry.request(method, *path.split("/"), body=body, permanent="true")
    assert registry.subjects() == ["a"] and registry.versions("a") == [1]


def test_a_body_that_is_not_json_and_a_request_from_a_web_page_are_refused(server):
    for body in (b"", b"{", b"\xff", b'{"schema": "\\ud800"}', b"[" * 100_000):
        assert raw(server, "POST", "/subjects/a/versions", body)[0] == 400
    assert raw(server, "GET", "/subjects/")[0] == 200
    assert raw(server, "GET", "/subjects", Origin="https://shop.example")[0] == 403
    assert raw(server, "GET", "/subjects", Host="shop.example:8081")[0] == 403


@pytest.mark.parametrize(
    ("level", "taken"),
    [
        ("NONE", "harmless drops needs-old needs-new"),
        ("BACKWARD", "harmless drops needs-old"),
        ("BACKWARD_TRANSITIVE", "harmless drops"),
        ("FORWARD", "harmless drops needs-old needs-new"),
        ("FORWARD_TRANSITIVE", "harmless needs-old needs-new"),
        ("FULL", "harmless drops needs-old"),
        ("FULL_TRANSITIVE", "harmless"),
    ],
)
def test_a_level_says_which_way_to_read_and_how_far_back(registry, level, taken):
    registry.register("a", order("x"))
    registry.register("a", order("x?", "y?"))
    registry.request("PUT", "config", body={"compatibility": level})
    successors = {
        "harmless": order("x?", "y?", "z?"),
        "drops": order("y?"),  # a field that the first version needs
        "needs-old": order("x?", "y"),  # one that the first version lacks
        "needs-new": order("x?", "y?", "z"),  # one that both lack
    }
    assert [name for name, each in successors.items() if not registry.problems("a", each)] == taken.split()


def test_a_refusal_names_the_field_the_rule_and_the_version(registry):
    registry.register("a", order("x"))
    registry.request("PUT", "config", "a", body={"compatibility": "FORWARD"})
    with refused(409, r"READER_FIELD_MISSING_DEFAULT_VALUE: Order.x: .*\(version 1 reading the new schema\)"):
        registry.register("a", order())


def test_a_change_that_cannot_be_judged_is_refused(registry):
    registry.register("a", Schema('{"enum": ["x"]}', "JSON"))
    with refused(409, "CANNOT_BE_JUDGED"):
        registry.register("a", Schema(r'{"pattern": "\\p{L}"}', "JSON"))


def test_a_comparison_that_would_never_end_is_stopped_and_the_next_is_served():
    endless = Source("JSON", '{"pattern": "^(a+)+$"}'), Source("JSON", json.dumps({"enum": ["a" * 60 + "b"]}))

    async def ask(judging):
        with refused(42201, "takes more than 0.5 s"):
            await judging.call(judge.problems, *endless)
        assert await judging.call(judge.standalone, Source("AVRO", '{"type": "int"}'), False) == '"int"'

    judging = judge.Judge(max_cpu_s=0.5)
    try:
        asyncio.run(ask(judging))
    finally:
        judging.close()


def test_a_schema_may_refer_to_only_so_many_others():
    def endless(reference):
        return Schema('"int"', references=(Reference(f"{reference.name}+", "a", 1),))

    with refused(42201, f"more than {MAX_REFERENCES} schemas"):
        resolve(WRAPPER, endless)


def test_normalizing_makes_one_schema_of_two_that_differ_in_order(registry):
    one, other = (
        Schema('{"title": "T", "type": "null"}', "JSON"),
        Schema('{"type": "null", "title": "T"}', "JSON"),
    )
    assert registry.register("a", one) != registry.register("a", other)
    registry.request("PUT", "config", "b", body={"normalize": True})
    assert registry.register("b", other) == registry.register("c", one, normalize="true")


def test_a_soft_deletion_keeps_the_id_and_a_hard_one_never_frees_it(registry):
    first, second = registry.register("a", order("x")), registry.register("a", order("x", "y?"))
    assert registry.request("DELETE", "subjects", "a", "versions", "latest") == 2
    assert registry.version("a").id == first and registry.schema(second) == order("x", "y?")
    with refused(40406):
        registry.request("DELETE", "subjects", "a", "versions", 2)
    assert registry.register("a", order("x", "y?")) == second
    assert registry.request("GET", "subjects", "a", "versions", deleted="true") == [1, 3]

    assert registry.request("DELETE", "subjects", "a") == [1, 3]
    assert registry.subjects() == [] and registry.request("GET", "subjects", deleted="true") == ["a"]
    with refused(40404):
        registry.request("DELETE", "subjects", "a")
    assert registry.request("DELETE", "subjects", "a", permanent="true") == [1, 3]
    with refused(40403):
        registry.schema(second)
    assert registry.register("a", order("z")) == second + 1
    assert registry.versions("a") == [1]


def test_a_schema_cannot_go_while_a_record_may_need_it_through_a_reference(registry):
    registry.register("a", order("x"))
    id = registry.register("b", replace(WRAPPER, references=(Reference("Order", "a", -1),)))
    assert registry.schema(id).references == WRAPPER.references
    assert registry.request("GET", "subjects", "a", "versions", 1, "referencedby") == [id]
    resolved = registry.schema(id, format="resolved").text
    assert registry.request("POST", "subjects", "b", body={"schema": resolved})["id"] == id
    value = SchemaCodec(registry).encoder("b")(b'{"order": {"x": 1}}')

    with refused(42206, f"ids: {id}"):
        registry.request("DELETE", "subjects", "a")
    registry.request("DELETE", "subjects", "b")
    registry.request("DELETE", "subjects", "a")
    with refused(42206):
        registry.request("DELETE", "subjects", "a", permanent="true")
    with refused(42201, "which is deleted"):
        registry.register("c", WRAPPER)
    assert SchemaCodec(registry).to_json(value) == b'{"order":{"x":1}}'


def test_an_import_keeps_its_ids_and_versions_and_later_ids_follow_them(registry):
    id = registry.register("b", order()) + 1000

    def bring(schema, **numbers):
        return registry.request("POST", "subjects", "a", "versions", body=schema.to_json() | numbers)

    registry.request("PUT", "mode", "a", body={"mode": "IMPORT"})
    assert bring(order("x"), id=id, version=5) == bring(order("x"), id=id, version=5) == {"id": id}
    bring(order("incompatible"), id=id - 1, version=6)
    for numbers in ({"id": id}, {"id": id + 1, "version": 5}, {}, {"id": 2**31}):
        with refused(42205):
            bring(order("y"), **numbers)
    assert registry.request("DELETE", "mode", "a") == {"mode": "IMPORT"}
    assert registry.register("a", order()) == id - 1000
    assert registry.register("a", order("z?")) == id + 1
    assert registry.versions("a") == [5, 6, 7, 8]


def test_read_only_mode_refuses_every_change_but_that_of_the_mode(registry):
    registry.register("a", order("x"))
    registry.request("PUT", "mode", body={"mode": "READONLY"})
    for method, path, body in [
        ("POST", "subjects/b/versions", order().to_json()),
        ("DELETE", "subjects/a", None),
        ("PUT", "config", {"compatibility": "NONE"}),
    ]:
        with refused(42205, "read-only"):
            registry.request(method, *path.split("/"), body=body)
    registry.request("PUT", "mode", "b", body={"mode": "READWRITE"})
    registry.register("b", order())
    registry.request("PUT", "mode", body={"mode": "READONLY_OVERRIDE"})
    with refused(42205, "read-only"):
        registry.register("b", order("x?"))


def test_an_alias_stands_for_its_subject_and_a_group_starts_compatibility_afresh(registry):
    registry.register("a", order("x", metadata='{"properties":{"major":"1"}}'))
    registry.request("PUT", "config", "a", body={"compatibilityGroup": "major"})
    registry.request("PUT", "config", "other", body={"alias": "a"})
    assert registry.problems("other", order("y"))
    registry.register("other", order("y", metadata='{"properties":{"major":"2"}}'))
    assert registry.versions("a") == [1, 2]


def test_the_codec_tells_a_bad_value_from_a_bad_registry(registry):
    id = registry.register("a", order("x"))
    codec = pickle.loads(pickle.dumps(SchemaCodec(registry)))
    frame = b"\0" + id.to_bytes(4)
    assert codec.encoder("a")(b'{"x": 1}') == frame + b"\x02"
    for value, cause in [
        (b"text", "zero byte"),
        (frame, "does not fit"),
        (b"\0\x7f\0\0\0", "no schema with"),
    ]:
        with pytest.raises(InvalidRecordError, match=cause):
            codec.to_json(value)
    with refused(404):
        SchemaCodec(RegistryClient(f"{registry.url}/wrong")).to_json(frame)
