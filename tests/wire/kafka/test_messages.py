"""Every served version of every message, against kio."""

import dataclasses
import random
import struct
import subprocess
import sys
import uuid
from datetime import datetime, timedelta
from typing import get_args, get_origin

import pytest

from kafkalite.wire.kafka.codec.schema import NO_UUID, layout
from kafkalite.wire.kafka.messages import APIS
from kafkalite.wire.kafka.messages.offsets import OFFSET_COMMIT
from tests.wire.kafka.oracle import CALLS, SCHEMA_OF, filled, frame_of, read, split_optional, write

every_call = pytest.mark.parametrize(("api", "version"), CALLS, ids=repr)
both_sides = pytest.mark.parametrize("side", SCHEMA_OF)


def our_name(field):
    is_time = field.metadata.get("kafka_type", "").startswith(("timedelta", "datetime"))
    return field.name + ("_ms" if is_time else "")


def assert_same(ours, theirs):
    if dataclasses.is_dataclass(theirs):
        for field in dataclasses.fields(theirs):
            assert_same(getattr(ours, our_name(field)), getattr(theirs, field.name))
    elif isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, timedelta):
        assert timedelta(milliseconds=ours) == theirs
    elif isinstance(theirs, datetime):
        assert ours == theirs.timestamp() * 1000
    elif isinstance(theirs, uuid.UUID):
        assert ours == theirs.bytes
    else:
        assert ours == theirs or (theirs is None and ours in (NO_UUID, -1))


@every_call
@both_sides
def test_a_message_reads_as_kio_wrote_it_and_writes_back_the_same_bytes(api, version, side):
    for seed in range(6):
        entity = filled(SCHEMA_OF[side](api.key, version), random.Random(seed), nulls=seed > 0)
        frame = frame_of(entity)
        message = read(api, version, side, frame)
        assert_same(message, entity)
        assert write(api, version, side, message) == frame, f"seed {seed}"


def assert_same_declaration(ours, theirs, version):
    fields = layout(ours, version)
    members = {member.name: member for member in fields.inline + fields.tagged}
    assert members.keys() == {our_name(field) for field in dataclasses.fields(theirs)}
    for field in dataclasses.fields(theirs):
        member = members[our_name(field)]
        annotation, optional = split_optional(field.type)
        assert member.tag == field.metadata.get("tag")
        if member.type.kind == "struct":
            assert_same_declaration(member.type.of, annotation, version)
            continue
        if member.type.kind not in ("16s", "q"):  # kio reads the zero UUID and the time -1 as None
            assert member.type.nullable == optional, member.name
        if get_origin(annotation) is tuple and member.type.of.kind == "struct":
            assert_same_declaration(member.type.of.of, get_args(annotation)[0], version)
        if dataclasses.MISSING not in (member.default, field.default):
            assert_same(member.default, field.default)


@every_call
@both_sides
def test_a_declaration_has_kafkas_fields_tags_nulls_and_defaults(api, version, side):
    assert_same_declaration(getattr(api, side), SCHEMA_OF[side](api.key, version), version)


def test_offset_commit_v1_has_a_timestamp_for_each_partition_and_no_retention_time():
    header = struct.pack(">hhih", 8, 1, 7, -1)
    body = struct.pack(">h1sih1s ih1s iiqqh2s", 1, b"g", 5, 1, b"m", 1, 1, b"t", 1, 3, 42, 1700, 2, b"md")

    request = read(OFFSET_COMMIT, 1, "request", header + body)

    assert (request.generation_id_or_member_epoch, request.retention_time_ms) == (5, -1)
    assert dataclasses.astuple(request.topics[0].partitions[0]) == (3, 42, -1, 1700, "md")
    assert b"".join(OFFSET_COMMIT.write_request(1, 7, request))[4:] == header + body


def test_offset_commit_v1_is_answered_as_v2_is():
    frame = frame_of(filled(SCHEMA_OF["response"](OFFSET_COMMIT.key, 2), random.Random(0)))
    assert write(OFFSET_COMMIT, 1, "response", read(OFFSET_COMMIT, 1, "response", frame)) == frame


def test_only_produce_is_advertised_beyond_what_is_served():
    wider = {
        api.name: (api.advertised, api.versions) for api in APIS.values() if api.advertised != api.versions
    }
    assert wider == {"Produce": (range(14), range(3, 14))}


def test_importing_the_declarations_derives_nothing():
    script = (
        "import dataclasses, kafkalite.wire.kafka.messages\n"
        "from kafkalite.wire.kafka.codec.schema import Struct\n"
        "print(sum(map(dataclasses.is_dataclass, Struct.__subclasses__())))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"
