"""Frames made by kio, an independent codec that is generated from Kafka's own message specs."""

import dataclasses
import io
import uuid
from datetime import UTC, datetime, timedelta
from types import NoneType
from typing import get_args, get_origin

from kio.index import load_request_schema, load_response_schema
from kio.schema.errors import ErrorCode
from kio.serial import entity_writer

from kafkalite.wire.kafka.codec.api import read_request_header
from kafkalite.wire.kafka.messages import APIS

CORRELATION_ID = 0x01020304
CLIENT_ID = "clïent"

# Kafka 4 dropped OffsetCommit v1, so kio has none. It has a test of its own.
# The others are newer than kio, and the differential test checks them against Kafka itself.
UNKNOWN_TO_KIO = {("OffsetCommit", 1), ("DeleteGroups", 3), ("ApiVersions", 5), ("TxnOffsetCommit", 6)}
CALLS = [(api, v) for api in APIS.values() for v in api.versions if (api.name, v) not in UNKNOWN_TO_KIO]
SCHEMA_OF = {"request": load_request_schema, "response": load_response_schema}


def split_optional(annotation):
    arguments = get_args(annotation)
    return (arguments[0], True) if NoneType in arguments else (annotation, False)


def filled(schema, rng, *, nulls=False):
    """A kio entity with no field at its default; with `nulls`, about half of the nullable ones are null."""
    values = {}
    for field in dataclasses.fields(schema):
        annotation, optional = split_optional(field.type)
        kafka_type = field.metadata.get("kafka_type")
        if nulls and optional and rng.random() < 0.5:
            values[field.name] = None
        elif kafka_type == "bool":
            values[field.name] = rng.random() < 0.5 if nulls else field.default is not True
        elif get_origin(annotation) is tuple:
            count = rng.randrange(3) if nulls else 2
            element = get_args(annotation)[0]
            values[field.name] = tuple(_value(element, kafka_type, rng, nulls) for _ in range(count))
        else:
            values[field.name] = _value(annotation, kafka_type, rng, nulls)
    return schema(**values)


def _value(annotation, kafka_type, rng, nulls):
    match kafka_type:
        case None:
            return filled(annotation, rng, nulls=nulls)
        case "string":
            return f"é{rng.randrange(1000)}" + "x" * rng.choice([0, 1, 122, 200])
        case "bytes" | "records":
            return rng.randbytes(rng.choice([1, 126, 127, 300]))
        case "float64":
            return rng.uniform(-1e9, 1e9)
        case "uuid":
            return uuid.UUID(bytes=rng.randbytes(16))
        case "error_code":
            return ErrorCode(rng.randrange(1, 35))
        case "datetime_i64":
            return datetime.fromtimestamp(rng.randrange(2**31), UTC)
        case "timedelta_i32" | "timedelta_i64":
            return timedelta(seconds=rng.randrange(100, 100_000))
    return rng.choice([-1, 1]) * rng.randrange(3, 2 ** (int(kafka_type.removeprefix("int")) - 1))


def frame_of(entity):
    """The header and body of a kio request or response, with no length prefix."""
    known = {
        "request_api_key": entity.__api_key__,
        "request_api_version": entity.__version__,
        "correlation_id": CORRELATION_ID,
        "client_id": CLIENT_ID,
    }
    header = entity.__header_schema__
    out = io.BytesIO()
    entity_writer(header)(out, header(**{f.name: known[f.name] for f in dataclasses.fields(header)}))
    entity_writer(type(entity))(out, entity)
    return out.getvalue()


def read(api, version, side, frame):
    if side == "response":
        return api.read_response(version, memoryview(frame))[1]
    return api.read_request(version, read_request_header(memoryview(frame))[1])


def write(api, version, side, message):
    """The frame, once its length prefix has been checked and removed."""
    if side == "response":
        data = b"".join(api.write_response(version, CORRELATION_ID, message))
    else:
        data = b"".join(api.write_request(version, CORRELATION_ID, message, client_id=CLIENT_ID))
    assert int.from_bytes(data[:4]) == len(data) - 4
    return data[4:]
