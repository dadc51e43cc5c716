"""`kafkalite dump`: the batches of a segment file, checked as a broker checks them."""

import base64
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kafkalite.api.errors import InvalidRecordError, InvalidRequestError
from kafkalite.cli.terminal import cell, headings, printable, say, show_json
from kafkalite.log.scan import FlawError, checked_batches
from kafkalite.records import batch
from kafkalite.records.compression import Compression
from kafkalite.records.reader import Record, read_records
from kafkalite.records.transactions import read_marker

# Fixed widths, so that rows are shown as they are read.
_WIDTHS = {
    "position": 10,
    "base_offset": 11,
    "last_offset": 11,
    "count": 6,
    "size": 8,
    "leader_epoch": 12,
    "max_timestamp": 13,
    "compression": 11,
    "producer_id": 16,
    "base_sequence": 13,
    "kind": 13,
}
_CODECS = {int(codec): codec.name.lower() for codec in Compression}


def dump(path: Path, *, with_records: bool, as_json: bool) -> None:
    segments = sorted(path.glob("[0-9]*.log")) if path.is_dir() else [path]
    if not segments or path.suffix in (".index", ".timeindex", ".markers", ".checkpoint", ".metadata"):
        raise InvalidRequestError(
            f"{path} is neither a segment, such as orders-0/{0:020}.log, nor a folder that has any"
        )
    for segment in segments:
        if not stat.S_ISREG(segment.stat().st_mode):
            raise InvalidRequestError(f"{segment} is not a regular file: save the segment to one first")
        if not as_json:
            say(str(segment))
            _show_row(headings(_WIDTHS))
        for described, records in _batches(segment, with_records):
            if as_json:
                show_json(described | ({"records": list(map(_as_json, records))} if with_records else {}))
                continue
            _show_row([cell(described[key]) for key in _WIDTHS])
            for record in records:
                headers = "".join(f" {cell(name)}={_quoted(value)}" for name, value in record.headers)
                print(f"  | {record.offset} key={_quoted(record.key)} value={_quoted(record.value)}{headers}")


def _batches(segment: Path, with_records: bool) -> Iterator[tuple[dict[str, Any], list[Record]]]:
    position = 0
    with segment.open("rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        try:
            for header, content in checked_batches(file.fileno(), 0, size_bytes, 0, gaps=True):
                records = read_records(content, "", 0, 0) if with_records else []
                yield {"segment": str(segment), "position": position} | _described(header, content), records
                position += header.size_bytes
        except (FlawError, InvalidRecordError) as flaw:
            where, cause = (flaw.position, flaw.cause) if isinstance(flaw, FlawError) else (position, flaw)
            verdict = "is damaged" if position else "is damaged or is not a segment"
            raise InvalidRecordError(f"{segment} {verdict}, at position {where}: {cause}") from None


def _described(header: batch.BatchHeader, content: memoryview) -> dict[str, Any]:
    def unless_none(number: int) -> int | None:
        return None if number == -1 else number

    kind = "transactional" if header.attributes & batch.TRANSACTIONAL else "data"
    if header.attributes & batch.CONTROL:
        marker = read_marker(content)
        kind = "control" if marker is None else "commit" if marker.commit else "abort"
    return {
        "base_offset": header.base_offset,
        "last_offset": header.end_offset - 1,
        "count": header.record_count,
        "size": header.size_bytes,
        "leader_epoch": header.leader_epoch,
        "max_timestamp": unless_none(header.max_timestamp),
        "timestamp_type": "LogAppendTime" if header.attributes & batch.LOG_APPEND_TIME else "CreateTime",
        "compression": _CODECS.get(header.attributes & batch.COMPRESSION_MASK, "unknown"),
        "producer_id": unless_none(header.producer_id),
        "producer_epoch": unless_none(header.producer_epoch),
        "base_sequence": unless_none(header.base_sequence),
        "kind": kind,
        "crc": header.crc,
    }


def _as_json(record: Record) -> dict[str, Any]:
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
        **_field("key", record.key),
        **_field("value", record.value),
        "headers": [{"key": name, **_field("value", value)} for name, value in record.headers],
    }


def _field(name: str, content: bytes | None) -> dict[str, str | None]:
    if content is None:
        return {name: None}
    try:
        return {name: content.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(content).decode()}


def _quoted(content: bytes | None) -> str:
    return "null" if content is None else f"'{printable(content)}'"


def _show_row(cells: list[str]) -> None:
    print(" ".join(map(str.rjust, cells, _WIDTHS.values())))
