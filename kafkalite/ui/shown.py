"""Users' bytes as text that is safe to show: a preview for a list, or the whole."""

import base64
import codecs
import json
import re
from typing import Any

from kafkalite.api.unsafe_text import BEYOND_C0
from kafkalite.records.reader import Record
from kafkalite.ui.decoding import Decoder

Json = dict[str, Any]

_PREVIEW_BYTES = 4096
_PREVIEW_HEADERS = 20
_MAX_INDENTED_DEPTH = 20

_UNSEEN = re.compile(rf"[\x00-\x08\x0b-\x1f{BEYOND_C0}\u200b\ufeff]")  # the last two have no width
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[{]\s*[\]}]|[\[\]{},:]|[^\s\[\]{},:"]+')


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def preview(data: bytes | None, limit: int | None = _PREVIEW_BYTES) -> Json | None:
    """As text if it is UTF-8, and in hex otherwise."""
    if data is None:
        return None
    head = data[:limit]
    is_cut = len(head) < len(data)
    try:
        text, is_hex = visible(codecs.getincrementaldecoder("utf-8")().decode(head, final=not is_cut)), False
    except UnicodeDecodeError:
        text, is_hex = head.hex(" "), True
    return {"text": text, "isHex": is_hex, "isCut": is_cut, "size": len(data)}


def _field_preview(data: bytes | None, decoder: Decoder) -> Json | None:
    decoded = decoder.decode(data)
    shown = preview(decoded.json or data)
    return shown | {"schemaId": decoded.schema_id} if shown and decoded.json else shown


def whole(data: bytes | None, decoder: Decoder) -> Json | None:
    """Uncut, with JSON laid out, and with the bytes themselves to copy and save."""
    if data is None:
        return None
    decoded = decoder.decode(data)
    return (preview(_laid_out(decoded.json or data), None) or {}) | {
        "size": len(data),
        "base64": base64.b64encode(data).decode(),
        "decoded": decoded.json and decoded.json.decode(errors="replace"),
        "schemaId": decoded.schema_id,
        "problem": decoded.problem and visible(decoded.problem),
    }


def record_previews(records: list[Record], decoder: Decoder) -> list[Json]:
    return [
        {
            "partition": record.partition,
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": _field_preview(record.key, decoder),
            "value": _field_preview(record.value, decoder),
            "headers": [
                [visible(name[:200]), preview(each)] for name, each in record.headers[:_PREVIEW_HEADERS]
            ],
            "headerCount": len(record.headers),
        }
        for record in records
    ]


def whole_record(record: Record, decoder: Decoder) -> Json:
    return {
        "timestamp": record.timestamp,
        "key": whole(record.key, decoder),
        "value": whole(record.value, decoder),
        "headers": [[visible(name), preview(each, None)] for name, each in record.headers],
    }


def _laid_out(data: bytes) -> bytes:
    """Indents JSON, and leaves all else. Only white space changes: parsing would round long numbers."""
    try:
        json.loads(text := data.decode(), parse_int=str)
    except (ValueError, RecursionError):
        return data
    pieces, depth = [], 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        new_line = "\n" + "  " * min(depth, _MAX_INDENTED_DEPTH)
        if token in ("{", "[", ","):
            pieces.append(token + new_line)
        elif token in ("}", "]"):
            pieces.append(new_line + token)
        else:
            pieces.append(": " if token == ":" else token)
    return "".join(pieces).encode()
