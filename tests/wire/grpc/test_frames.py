import dataclasses
import subprocess
import sys
import types
import typing
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, message_factory

from kafkalite import ErrorCode, InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.data import ProduceBatch, ProduceRequest
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.wire.grpc.frames import BODIES, POOL, encode_call, join_frame, split_frame

ROOT = Path(__file__).parents[3]
Frame = message_factory.GetMessageClass(POOL.FindMessageTypeByName("kafkalite.v1.Frame"))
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


@pytest.mark.parametrize("kind", [kind for kind in BODIES.values() if dataclasses.is_dataclass(kind)])
def test_every_value_crosses_the_wire_unchanged(kind):
    calls = [(1, example(kind, empty=False)), (2, example(kind, empty=True))]
    assert split_frame(join_frame([encode_call(*call) for call in calls])) == calls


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
