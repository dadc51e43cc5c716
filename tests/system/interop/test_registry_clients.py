"""A Go and a Node client of the schema registry each read a value of ours, and write some that we read."""

import json
import subprocess
from pathlib import Path

import pytest

from kafkalite import RegistryClient, SchemaCodec
from kafkalite.registry import Schema
from tests.system.interop.toolchains import go_module, node_script

DRIVERS = Path(__file__).with_name("drivers")
NOTE = Schema('{"type": "record", "name": "Note", "fields": [{"name": "text", "type": "string"}]}')
ORDER = {"total": {"cents": 950}}


@pytest.fixture
def codec(shared_cluster):
    return SchemaCodec(RegistryClient(shared_cluster.schema_registry_url))


@pytest.fixture
def seen_by(codec, fresh_name):
    def run(command):
        codec.client.register(f"{fresh_name}-note", NOTE)
        framed = codec.encoder(f"{fresh_name}-note")('{"text": "żółw"}'.encode())
        seen = json.loads(subprocess.check_output([*command, codec.client.url, fresh_name, framed.hex()]))
        assert (seen["read"], seen["refusal"]) == ({"text": "żółw"}, 409)
        return seen

    return run


def test_franz_go_registers_with_references_checks_and_configures(seen_by, codec):
    seen = seen_by(go_module(DRIVERS / "franz_registry"))
    assert [json.loads(codec.to_json(bytes.fromhex(each))) for each in seen["written"]] == [ORDER]
    assert (seen["compatible"], seen["level"]) == (False, "NONE")


def test_kafkajs_registers_and_reads_each_format_with_references(seen_by, codec):
    seen = seen_by(node_script(DRIVERS / "kafka_js_registry.cjs", "@kafkajs/confluent-schema-registry@4.1.0"))
    assert seen["reread"] == [ORDER] * 3
    # Its Protobuf values lack the message indexes of Confluent's framing, so only it can read those.
    assert [json.loads(codec.to_json(bytes.fromhex(each))) for each in seen["written"][:2]] == [ORDER] * 2
