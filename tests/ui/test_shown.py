import contextlib
import json

import pytest

from kafkalite.registry import RegistryClient, SchemaCodec
from kafkalite.ui.decoding import Decoder
from kafkalite.ui.shown import whole
from tests.support.ports import reserve_port


def text_of(data):
    return whole(data, Decoder(lambda: None))["text"]


def test_json_is_laid_out_and_none_of_its_tokens_change():
    value = {"a": [1, {}, [], {"b": None}], 'q"{,:': "\\", "é": True}
    assert text_of(json.dumps(value).encode()) == json.dumps(value, indent=2)
    assert text_of(b'{"n":1.10,"n":1e400}') == '{\n  "n": 1.10,\n  "n": 1e400\n}'


@pytest.mark.parametrize("text", ["{not, json}", "[" * 100_000])
def test_other_text_is_left_as_it_is(text):
    assert text_of(text.encode()) == text


def test_a_framed_value_is_shown_as_it_is_when_the_registry_is_away():
    with contextlib.ExitStack() as stack:
        codec = SchemaCodec(RegistryClient(f"http://127.0.0.1:{reserve_port(stack)}", timeout=0.05))
        shown = whole(b"\0\0\0\0\1\xff", Decoder(lambda: codec))
    assert (shown["text"], shown["schemaId"]) == ("00 00 00 00 01 ff", None)
    assert "Cannot reach the schema registry" in shown["problem"]
