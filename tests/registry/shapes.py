"""Short ways to write the schemas that these tests need."""

import contextlib
import json

import pytest

from kafkalite.registry import RegistryError, Schema
from kafkalite.registry.formats import parse
from kafkalite.registry.schemas import Source


def field(name, type, **rest):
    return {"name": name, "type": type, **rest}


def record(*fields, name="Order", **rest):
    return {"type": "record", "name": name, "fields": list(fields), **rest}


def parsed(type, schema, references=None):
    def text(each):
        return each if type == "PROTOBUF" else json.dumps(each)

    return parse(Source(type, text(schema), tuple((n, text(s)) for n, s in (references or {}).items())))


def rules(reader, writer):
    """The names of the rules that stop `reader` from reading what `writer` wrote."""
    return " ".join(sorted({problem.partition(":")[0] for problem in reader.problems_reading(writer)}))


def order(*names, **rest):
    """An Avro schema with these fields. One whose name ends in ? has a default."""
    fields = (field(n.rstrip("?"), "int", **({"default": 0} if n.endswith("?") else {})) for n in names)
    return Schema(json.dumps(record(*fields), separators=(",", ":")), **rest)


@contextlib.contextmanager
def refused(error_code, match=None):
    with pytest.raises(RegistryError, match=match) as raised:
        yield
    assert raised.value.error_code == error_code, raised.value
