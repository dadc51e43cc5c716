"""Turns keys and values that are framed with a schema's id into JSON, through the schema registry."""

from collections.abc import Callable
from typing import NamedTuple

from kafkalite.api.errors import InvalidRecordError, KafkaliteError
from kafkalite.registry import SchemaCodec


class Decoded(NamedTuple):
    json: bytes | None = None
    schema_id: int | None = None
    problem: str | None = None  # why a field that looks framed stays as it is


class Decoder:
    """For one request. It blocks, and asks the registry about each id once, whatever the answer."""

    def __init__(self, find_codec: Callable[[], SchemaCodec | None]) -> None:
        self._find_codec = find_codec
        self._problems: dict[int, str] = {}  # by id
        self._outage: str | None = None

    def decode(self, field: bytes | None) -> Decoded:
        if field is None or not SchemaCodec.is_framed(field):
            return Decoded()
        id, _ = SchemaCodec.unframe(field)
        if problem := self._outage or self._problems.get(id):
            return Decoded(problem=problem)
        is_known = False
        try:
            if (codec := self._find_codec()) is None:
                return Decoded()
            is_known = bool(codec.schema(id))
            return Decoded(codec.to_json(field), id)
        except InvalidRecordError as error:
            if not is_known:
                self._problems[id] = str(error)
            return Decoded(problem=str(error))
        except KafkaliteError as error:
            self._outage = str(error)
            return Decoded(problem=self._outage)
