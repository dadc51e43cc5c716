import dataclasses
import subprocess
import sys
import types
import typing
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from kafkalite import ErrorCode, InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.data import FetchPosition, FetchRequest, ProduceBatch, ProduceRequest, ProducerId
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.wire.grpc.codec.layouts import BODIES, DESCRIPTORS
from kafkalite.wire.grpc.frames import encode_call, join_frame, split_frame

ROOT = Path(__file__).parents[3]
POOL = descriptor_pool.DescriptorPool()
for file in DESCRIPTORS.file:
    POOL.Add(file)
Frame = message_factory.GetMessageClass(POOL.FindMessageTypeByName("kafkalite.v1.Frame"))
VALUES = [kind for kind in BODIES.values() if dataclasses.is_dataclass(kind)]
REQUEST = ProduceRequest(
    tuple(ProduceBatch(TopicPartition("t", n), bytes([n]) * 200) for n in range(2)), -1, 5
)


def example(kind, empty):
    """With `empty`, all that may be absent is; else all that may be absent is present and zero."""
    arguments = typing.get_args(kind)
    if kind == Records:
        return b"" if empty else b"records"
    if kind is KafkaliteError:
        return None
    if typing.get_origin(kind) is types.UnionType:
        return None if empty else example(arguments[0], empty=True)
    if typing.get_origin(kind) is tuple:
        return () if empty else (example(arguments[0], False), example(arguments[0], True))
    if typing.get_origin(kind) is dict:
        return {} if empty else {example(arguments[0], False): example(arguments[1], False)}
    if kind in (int, float, str, bytes, bool):
        return kind() if empty else {int: -7, float: 0.5, str: "é", bytes: b"\xff", bool: True}[kind]
    return kind(**{name: example(hint, empty) for name, hint in kind.__annotations__.items()})


def holds(message, value):
    """Whether protobuf's own reading of a message has the value's fields under their names."""
    if isinstance(value, dict):
        return dict(message) == value
    if type(value) is tuple:
        return len(message) == len(value) and all(map(holds, message, value))
    if not hasattr(message, "DESCRIPTOR"):
        return message == value
    for name, hint in type(value).__annotations__.items():
        part = getattr(value, name)
        if hint == Records:
            is_same = message.records_size == len(part)
        elif part is None or (types.NoneType in typing.get_args(hint) and not message.HasField(name)):
            is_same = part is None and not message.HasField(name)
        else:
            is_same = holds(getattr(message, name), part)
        if not is_same:
            return False
    return True


@pytest.mark.parametrize("kind", VALUES)
def test_every_value_crosses_the_wire_unchanged_and_protobuf_reads_and_writes_the_same(kind):
    calls = [(1, example(kind, empty=False)), (2**40, example(kind, empty=True))]
    frame = join_frame([encode_call(*call) for call in calls])
    theirs = Frame.FromString(frame)

    assert split_frame(frame) == split_frame(theirs.SerializeToString()) == calls
    for call, (call_id, value) in zip(theirs.calls, calls, strict=True):
        assert call.id == call_id
        assert holds(getattr(call, call.WhichOneof("body")), value)


@pytest.mark.parametrize("number", [0, 1, 127, 128, 2**31, 2**63 - 1, -1, -(2**31) - 1, -(2**63)])
def test_a_number_of_any_size_is_kept(number):
    frame = join_frame([encode_call(1, ProducerId(number, -(2**31)))])
    assert split_frame(frame) == [(1, ProducerId(number, -(2**31)))]
    assert Frame.FromString(frame).calls[0].producer_id.id == number


@pytest.mark.parametrize(
    "body",
    [
        ProducerId(2**63, 0),
        ProducerId(0, 2**31),
        ProducerId(1.5, 0),
        ProducerId("", 0),
        FetchRequest((FetchPosition(TopicPartition(b"t", 0), 0, 0),), 0, 0),
        FetchRequest((FetchPosition(TopicPartition("\ud800", 0), 0, 0),), 0, 0),
    ],
)
def test_a_value_that_its_field_cannot_hold_is_refused(body):
    with pytest.raises(InvalidRequestError, match="wrong type or size"):
        encode_call(1, body)


def test_fields_of_a_later_version_are_skipped_and_absent_ones_are_zero():
    unknown = b"\xf8\x07\x05" + b"\xf9\x07" + bytes(8) + b"\xfa\x07\x02ab" + b"\xfd\x07" + bytes(4)
    frame = Frame(calls=[{"id": 1, "fetch_request": {"partitions": [{}]}}])
    for message in (frame, frame.calls[0], frame.calls[0].fetch_request.partitions[0]):
        message.MergeFromString(unknown)

    position = FetchPosition(TopicPartition("", 0), 0, 0)
    assert split_frame(frame.SerializeToString()) == [(1, FetchRequest((position,), 0, 0, 0))]


def test_an_error_keeps_its_class_its_code_and_its_words():
    [(_, error)] = split_frame(
        join_frame([encode_call(1, UnavailableError("why", ErrorCode.NOT_CONTROLLER))])
    )
    assert (type(error), error.code, str(error)) == (UnavailableError, ErrorCode.NOT_CONTROLLER, "why")


def test_a_frame_is_plain_protobuf_in_whatever_order_its_fields_come():
    frame = Frame.FromString(join_frame([encode_call(1, REQUEST)]))
    assert frame.records == bytes(200) + b"\x01" * 200
    reordered = (
        Frame(calls=frame.calls).SerializeToString() + Frame(records=frame.records).SerializeToString()
    )
    assert split_frame(reordered) == split_frame(frame.SerializeToString()) == [(1, REQUEST)]


@pytest.mark.parametrize("frame", [b"\xff\xff", b"\x12\x00", encode_call(1, REQUEST).call])
def test_a_malformed_frame_is_a_clear_error(frame):
    with pytest.raises(InvalidRequestError):
        split_frame(frame)


def test_the_descriptors_are_those_of_the_protos(tmp_path):
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("protos/kafkalite/v1/*.proto"))
    command = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-Iprotos",
        f"--descriptor_set_out={tmp_path / 'set'}",
    ]
    subprocess.run([*command, *protos], cwd=ROOT, check=True)
    fresh, shipped = (
        descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())
        for path in (tmp_path / "set", ROOT / "kafkalite/wire/grpc/descriptors.binpb")
    )
    assert fresh == shipped, "run: make protos"
