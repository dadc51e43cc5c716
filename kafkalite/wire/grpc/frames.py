"""Calls to the bytes of a Frame and back, copying records once on the way out and never on the way in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from kafkalite.api import (
    acls,
    admin,
    control,
    data,
    groups,
    metadata,
    quotas,
    replication,
    transactions,
    users,
)
from kafkalite.api.errors import InvalidRequestError, KafkaliteError
from kafkalite.api.ids import Records
from kafkalite.wire.grpc.bounds import ALWAYS_WITHIN_BYTES, check_elements, check_size
from kafkalite.wire.grpc.convert import decoder, encoder

# A pool of our own, so that users can load stubs generated from the same protos, with any protobuf.
POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("descriptors.binpb").read_bytes()
).file:
    POOL.Add(_file)

_Frame: Any = message_factory.GetMessageClass(POOL.FindMessageTypeByName("kafkalite.v1.Frame"))
_RECORDS_TAG = b"\x0a"

_VALUES = {"Error": KafkaliteError} | {
    name: value
    for module in (acls, admin, control, data, groups, metadata, quotas, replication, transactions, users)
    for name, value in vars(module).items()
}
BODIES: dict[str, type] = {
    field.name: _VALUES[field.message_type.name]
    for field in POOL.FindOneofByName("kafkalite.v1.Call.body").fields
    if field.message_type
}
_FIELD_OF_BODY = {kind: name for name, kind in BODIES.items()}


@dataclass(slots=True)
class EncodedCall:
    call: bytes  # a Frame that holds just this call: protobuf merges messages that are laid end to end
    records: list[Records]
    size_bytes: int


def encode_call(call_id: int, body: object) -> EncodedCall:
    kind: type = KafkaliteError if isinstance(body, KafkaliteError) else type(body)
    records: list[Records] = []
    try:
        fields = {"id": call_id, _FIELD_OF_BODY[kind]: encoder(kind)(body, records)}
        call = _Frame(calls=[fields]).SerializeToString()
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(
            f"A value in {kind.__name__} has the wrong type or size: {error}"
        ) from error
    return EncodedCall(call, records, len(call) + sum(map(len, records)))


def join_frame(calls: Sequence[EncodedCall]) -> bytes:
    if len(calls) == 1 and not calls[0].records:
        return calls[0].call
    records = [piece for call in calls for piece in call.records]
    size = sum(map(len, records))
    prefix = bytearray(_RECORDS_TAG)
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return b"".join([prefix, *records, *[call.call for call in calls]])


def check_bounds(call: EncodedCall) -> None:
    if len(call.call) > ALWAYS_WITHIN_BYTES:
        check_size(len(call.call))
        check_elements(_Frame.FromString(call.call))


def split_frame(frame: bytes, *, is_bounded: bool = False) -> list[tuple[int, Any]]:
    """Each call's id and body. Their records are views of the frame."""
    view = memoryview(frame)
    position, end = _leading_records(frame) if frame[:1] == _RECORDS_TAG else (0, 0)
    needs_checks = is_bounded and len(frame) - end > ALWAYS_WITHIN_BYTES
    if needs_checks:
        check_size(len(frame) - end)
    try:
        message = _Frame.FromString(view[end:])
    except DecodeError as error:
        raise InvalidRequestError(f"Not a Frame: {error}") from error
    if needs_checks:
        check_elements(message)
    if elsewhere := message.records:  # protobuf allows a writer any order of fields
        view, position, end = memoryview(elsewhere), 0, len(elsewhere)

    def take(size: int) -> Records:
        nonlocal position
        position += size
        if position > min(end, len(view)):
            raise InvalidRequestError("A Frame holds fewer bytes of records than its calls claim")
        return view[position - size : position]

    calls = []
    for call in message.calls[:]:
        if (name := call.WhichOneof("body")) is None:
            raise InvalidRequestError("A Call has no body that this version knows")
        calls.append((call.id, decoder(BODIES[name])(getattr(call, name), take)))
    return calls


def _leading_records(frame: bytes) -> tuple[int, int]:
    """Where the records start and end, in a frame whose first field they are."""
    size = 0
    for index, byte in enumerate(frame[1:6]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return index + 2, index + 2 + size
    return 0, 0
