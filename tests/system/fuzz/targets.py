"""What must hold for any bytes at all. Each target takes them, and has valid inputs to start from."""

import ctypes
import logging
import random
import struct
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from kafkalite.api.errors import InvalidRecordError, InvalidRequestError, KafkaliteError
from kafkalite.config.topic_config import TopicConfig
from kafkalite.log.log import LogDamagedError, LogSlice
from kafkalite.records.admission import admit
from kafkalite.records.arrow import decode_table
from kafkalite.records.batch import HEADER, batches
from kafkalite.records.compaction import OffsetMap, retain
from kafkalite.records.compression import Compression
from kafkalite.records.reader import read_records
from kafkalite.records.search import first_at_or_after
from kafkalite.wire.grpc.frames import encode_call, join_frame, split_frame
from kafkalite.wire.kafka.codec.api import read_request_header
from kafkalite.wire.kafka.messages import APIS
from tests.log.disk import Disk
from tests.records.samples import altered, batch_of
from tests.wire.grpc.test_frames import VALUES, example
from tests.wire.kafka import oracle

ROWS = [(1000, b"k", b"v", [("h", b"x")]), (3000, None, b"w" * 70, []), (2000, b"k", None, [("é", None)])]


def alone(data):
    """In an allocation of exactly its size, so that a read of one byte too many is noticed."""
    return memoryview((ctypes.c_ubyte * len(data)).from_buffer_copy(data)).cast("B")


def compacted(batch):
    offsets = OffsetMap(1000)
    offsets.add(batch)
    return retain(batch, offsets, drop_tombstones=False, delete_horizon_ms=5, keep_empty=True)


def codec(data):
    """A batch is refused with our own error, or else every decoder reads it, and they agree."""
    batch = alone(altered(data) if len(data) >= HEADER.size else data)
    decoders = {
        "records": lambda: read_records(batch, "t", 0, 0),
        "table": lambda: decode_table([("t", 0, batch, 0, None)]),
        "search": lambda: first_at_or_after(batch, 2500, 0),
        "compacted": lambda: compacted(batch),
    }
    decoded = {}
    for name, decode in decoders.items():
        with suppress(InvalidRecordError):
            decoded[name] = decode()
    with suppress(InvalidRecordError):
        read_records(alone(data), "t", 0, 0)
    if "table" in decoded:
        decoded["table"].validate(full=True)
    try:
        header, stored = admit(
            batch, TopicConfig(compression_type="uncompressed", message_timestamp_after_max_ms=2**63 - 1), 0
        )
    except KafkaliteError:
        return False
    assert decoded.keys() == decoders.keys()
    records = read_records(stored, "t", 0, 0)
    assert records == decoded["records"]
    assert [record.offset for record in records] == list(range(header.record_count))
    assert [record.value for record in records] == decoded["table"]["value"].to_pylist()
    last = {record.key: record.offset for record in records if record.key is not None}
    assert [each.offset for each in read_records(decoded["compacted"], "t", 0, 0)] == sorted(last.values())
    return True


def codec_inputs():
    return [bytes(batch_of(ROWS, each)) for each in Compression]


def messages(data):
    """A request is refused with our own error, or else it is written and read again unchanged."""
    try:
        header, rest = read_request_header(memoryview(data))
        if (api := APIS.get(header.request_api_key)) is None:
            return False
        version = header.request_api_version
        request = api.read_request(version, rest)
    except InvalidRequestError:
        return False
    assert oracle.read(api, version, "request", oracle.write(api, version, "request", request)) == request
    return True


def messages_inputs():
    schemas = [oracle.SCHEMA_OF["request"](api.key, version) for api, version in oracle.CALLS]
    return [oracle.frame_of(oracle.filled(schema, random.Random(1), nulls=True)) for schema in schemas]


def frames(data):
    """A gRPC frame is refused with our own error, or else its calls are written and read again unchanged."""
    try:
        calls = split_frame(bytes(data), is_bounded=True)
        again = join_frame([encode_call(*call) for call in calls])
    except InvalidRequestError:
        return False
    assert join_frame([encode_call(*call) for call in split_frame(again)]) == again
    return True


def frames_inputs():
    return [join_frame([encode_call(1, example(kind, empty=False))]) for kind in VALUES]


EDIT = struct.Struct(">BBHB")  # which file, what to do to it, where, and with what
ABORTED_OFFSET = 6


@cache
def killed_log():
    """Several segments with epochs, producers and transactions, written on after its last checkpoint."""
    logging.getLogger("kafkalite").setLevel(logging.CRITICAL)
    scratch = tempfile.TemporaryDirectory()
    disk = Disk(Path(scratch.name), segment_bytes=400, index_interval_bytes=100)
    for epoch in range(3):
        disk.fill(2, epoch=epoch)
        disk.fill(1, epoch=epoch, producer=(7, 0, epoch, True))
        disk.end(7, commit=epoch != 1, epoch=epoch)
        if epoch == 1:
            disk.restart()
    good = disk.bytes()
    disk.kill()
    whole = disk.contents()
    disk.open()
    return scratch, disk, whole, good


def recovery(data):
    """However its files were harmed, a log opens, serves only batches it was given, and can be mended."""
    _, disk, whole, good = killed_log()
    files = {path: bytearray(content) for path, content in whole.items()}
    for which, action, position, byte in EDIT.iter_unpack(data[: len(data) - len(data) % EDIT.size]):
        path = list(whole)[which % len(whole)]
        content = files.setdefault(path, bytearray())
        at = position % (len(content) + 1)
        match action % 8:
            case 0:
                del files[path]
            case 1:
                del content[at:]
            case 2:
                content += bytes([byte]) * (position % 200)
            case 3:
                content[at : at + byte] = bytes(len(content[at : at + byte]))
            case _:
                content[at : at + 1] = [byte]
    disk.log.close(discard=True)
    disk.put_back(files)

    log, served, offset = disk.open_log(), b"", 0
    with suppress(LogDamagedError):
        while found := log.slice(offset, end_offset=log.end_offset, max_bytes=1):
            served, offset = served + log.read(found, LogSlice.read), found.end_offset
    # The CRC does not cover a batch's leader epoch.
    got, given = (
        [(header.base_offset, bytes(batch[16:])) for header, batch in batches(each)]
        for each in (served, good)
    )
    assert got == given[: len(got)]
    was_whole = log.damage is None
    if not was_whole:
        log.cut_damage()
    end_offset = log.end_offset
    assert disk.append(epoch=2**31 - 1) == end_offset
    assert [header.base_offset for header, _ in batches(disk.bytes())] == list(range(end_offset + 1))
    assert end_offset == ABORTED_OFFSET or ABORTED_OFFSET not in [offset for offset, _, _ in disk.committed()]
    return was_whole


def recovery_inputs():
    return [EDIT.pack(which, action, 70, 1) for which in range(14) for action in range(5)]


TARGETS = {
    "codec": (codec, codec_inputs),
    "messages": (messages, messages_inputs),
    "frames": (frames, frames_inputs),
    "recovery": (recovery, recovery_inputs),
}
