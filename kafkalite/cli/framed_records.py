"""How `kafkalite consume` shows the keys and values that a schema registry can decode."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from kafkalite.api.errors import InvalidRecordError
from kafkalite.cli.terminal import report
from kafkalite.records.reader import Record

if TYPE_CHECKING:
    from kafkalite import RegistryClient, SchemaCodec

_MAX_REMEMBERED_IDS = 10_000


class FramedRecords:
    """A field that only looks framed, as a small 8-byte number does, is shown as it is."""

    def __init__(self, connect: Callable[[], "RegistryClient"], *, reports: bool) -> None:
        """With `reports`, the first field of each id that cannot be decoded gets a notice."""
        self._connect = connect
        self._reports = reports
        self._unknown_ids: set[int] = set()
        self._reported_ids: set[int] = set()

    @staticmethod
    def may_be_among(lines: bytes, as_json: bool) -> bool:
        """Whether any field of these lines, as `LineWriter` wrote them, can begin with a zero byte."""
        return (b'":"\\u0000' in lines or b'_base64":"A' in lines) if as_json else b"\0" in lines

    def shown(self, field: bytes | None) -> bytes:
        return self._decoded(field) or field or b""

    def in_object(self, line: bytes, record: Record) -> bytes:
        """The record's line of --json, with each decoded field nested in it beside its schema's id."""
        import orjson

        fields: dict[str, object] = {}
        raw = {"key": record.key, "value": record.value}
        for label, content in orjson.loads(line).items():
            name = label.removesuffix("_base64")
            if (field := raw.get(name)) and (decoded := self._decoded(field)):
                fields |= {name: orjson.Fragment(decoded), f"{name}_schema_id": self._codec.unframe(field)[0]}
            else:
                fields[label] = content
        return orjson.dumps(fields) + b"\n"

    @functools.cached_property
    def _codec(self) -> "SchemaCodec":
        from kafkalite.registry import SchemaCodec

        return SchemaCodec(self._connect())

    def _decoded(self, field: bytes | None) -> bytes | None:
        if field is None or not self._codec.is_framed(field):
            return None
        if (id := self._codec.unframe(field)[0]) in self._unknown_ids:
            return None
        is_known = False
        try:
            is_known = bool(self._codec.schema(id))
            return self._codec.to_json(field)
        except InvalidRecordError as error:
            if not is_known and len(self._unknown_ids) < _MAX_REMEMBERED_IDS:
                self._unknown_ids.add(id)
            if self._reports and id not in self._reported_ids and len(self._reported_ids) < 10:
                self._reported_ids.add(id)
                report(f"{error}. Such records are shown as they are")
        return None
