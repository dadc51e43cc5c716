"""A topic's subjects in a real registry, and its records decoded as a task would, with no Spark."""

import io
import json
import pickle
import struct

import fastavro
import pyarrow as pa

from kafkalite import RegistryClient
from kafkalite.registry import Schema
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.registry.subjects import Subjects


def record(*fields, name="Order", **others):
    """Each field is a name, a type and perhaps its other attributes."""
    listed = [{"name": each[0], "type": each[1], **(each[2] if each[2:] else {})} for each in fields]
    return {"type": "record", "name": name, "fields": listed, **others}


def frame(id, payload):
    return struct.pack(">Bi", 0, id) + payload


def avro_bytes(schema, value):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()


def damaged(rng, payload):
    at = rng.randrange(len(payload) + 1)
    return payload[:at] + rng.randbytes(rng.randrange(3)) + payload[at + rng.choice([0, 1, 1, 99]) :]


class FramedTopic:
    """Each `decode` is a run, whose table the next one finds."""

    def __init__(self, url, name):
        self.client, self.name, self.schema = RegistryClient(url), name, None

    def register(self, schema, type="AVRO", *, subject=None, references=()):
        subject = subject or f"{self.name}-value"
        self.client.request("PUT", "config", subject, body={"compatibility": "NONE"})
        text = schema if type == "PROTOBUF" else json.dumps(schema)
        return self.client.register(subject, Schema(text, type, tuple(references)))

    def avro(self, schema, **options):
        """Registers it, and gives a function from a value to its framed bytes."""
        id, parsed = self.register(schema, **options), fastavro.parse_schema(schema)
        return lambda value: frame(id, avro_bytes(parsed, value))

    @property
    def ddl(self):
        return schemas.ddl(self.schema)

    def records(self, values, keys=None):
        columns = {"topic": [self.name] * len(values), "key": keys or [None] * len(values), "value": values}
        return pa.table(
            {name: pa.array([b"before", *each], pa.binary())[1:] for name, each in columns.items()}
        )

    def plan(self, records=None, taken=(), **options):
        table = Subjects(self.client, **options).table([self.name], self.schema, taken, lambda: records)
        self.schema = json.loads(json.dumps(table.schema))
        return pickle.loads(pickle.dumps(table.decoder))

    def decode(self, values, keys=None, *, decoder=None, **options):
        """A row's columns that are not null, with its `unknown` fields or the `reason` to reject it."""
        records = self.records(values, keys)
        decoder = decoder or self.plan(records, **options)
        fields, rows = schemas.stored_type(pa.struct(schemas.to_arrow(self.schema))), []
        for each in decoder.decode(records["value"].chunk(0), records["key"].chunk(0)):
            assert [column.type for column in each.columns] == [field.type for field in fields]
            names = [*(field.name for field in fields), "unknown", "reason"]
            table = pa.table([*each.columns, each.unknown_fields, each.reasons], names)
            table.validate(full=True)
            rows, self.unknown_counts = rows + table.to_pylist(), each.unknown_counts
        for row in rows:
            row["unknown"] = row["unknown"] and json.loads(row["unknown"])
        return [{name: value for name, value in row.items() if value is not None} for row in rows]
