"""Takes keys and values out of their framing, and has each decoded by the schema that wrote it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from kafkalite import InvalidRecordError, RegistryError, SchemaCodec
from pyspark_kafkalite.ingest.decoding import Batch, Decoded, Vector, masked, slices, validity
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.registry import avro, json_schema, protobuf
from pyspark_kafkalite.ingest.registry.readers import Reader
from pyspark_kafkalite.ingest.registry.scanner import Scanner
from pyspark_kafkalite.ingest.registry.shapes import Form, Shape, as_row, named
from pyspark_kafkalite.ingest.registry.table import Column, column_of, match

KEY = "key"
_HEADER_BYTES = 5  # a zero, and the schema's id
_MAX_READERS = 100
_MAX_REFUSED_IDS = 100_000

_Decode = Callable[[pa.BinaryArray], Decoded]


@dataclass(frozen=True, slots=True)
class Written:
    """Some values of a batch that have one writer."""

    id: int
    schema: Any  # as `SchemaCodec.schema` gives it
    message: Any  # Protobuf's descriptor, or None
    rows: Vector
    payloads: pa.BinaryArray


def shape_of(schema: Any, message: Any) -> Shape:
    if schema.type == "PROTOBUF":
        return protobuf.shape_of(message)
    return avro.shape_of(schema) if schema.type == "AVRO" else json_schema.shape_of(schema)


class Unframer:
    """A schema that cannot be fetched raises, unless the registry's refusal is of that id alone."""

    def __init__(self, codec: SchemaCodec, noun: str, own_ids: Collection[int]) -> None:
        self._codec, self._noun, self._own_ids = codec, noun, own_ids
        self._refused: dict[int, str] = {}

    def by_writer(self, values: pa.BinaryArray, batch: Batch) -> Iterator[Written]:
        """Rejects each value that is not null and has no writer."""
        starts, ends, data = batch.bounds[:-1], batch.bounds[1:], np.frombuffer(batch.data, np.uint8)
        is_there = validity(values)
        is_framed = is_there & (ends - starts >= _HEADER_BYTES)
        is_framed[is_framed] = data[starts[is_framed]] == 0
        self._reject(
            batch, np.flatnonzero(is_there & ~is_framed), "does not begin with a zero byte and a schema's id"
        )
        framed = np.flatnonzero(is_framed)
        ids = data[starts[framed, None] + np.arange(1, _HEADER_BYTES)].view(">i4").ravel()
        for id, rows in _groups(pa.array(ids.astype(np.int32)), framed):
            if refusal := self._refused.get(id) or self._fetch(id):
                if len(self._refused) < _MAX_REFUSED_IDS:
                    self._refused[id] = refusal
                self._reject(batch, rows, f"has the schema id {id}, which the registry {refusal}")
                continue
            schema: Any = self._codec.schema(id)
            payloads = batch.spans(starts[rows] + _HEADER_BYTES, ends[rows])
            if schema.type != "PROTOBUF":
                yield Written(id, schema, None, rows, payloads)
                continue
            inner = Batch(payloads)
            bodies = Scanner(inner.data).after_indexes(inner.bounds)
            for indexes, places in _groups(inner.spans(inner.bounds[:-1], bodies), np.arange(len(rows))):
                try:
                    message, _ = schema.message_of(indexes)
                except ValueError:
                    self._reject(batch, rows[places], f"names no message of its schema, {id}")
                else:
                    payloads = inner.spans(bodies[places], inner.bounds[places + 1])
                    yield Written(id, schema, message, rows[places], payloads)

    def _fetch(self, id: int) -> str | None:
        """Returns why the schema is not to be had, if it is not."""
        if id < 0:
            return "does not know"
        try:
            self._codec.schema(id)
        except InvalidRecordError:
            return "does not know"
        except RegistryError as error:
            if error.status != HTTPStatus.FORBIDDEN or id in self._own_ids or not self._own_ids:
                raise
            self._codec.client.schema(min(self._own_ids))  # raises if the user may no longer read any
            return "does not show to this user"
        return None

    def _reject(self, batch: Batch, rows: Vector, complaint: str) -> None:
        if len(rows):
            batch.reject(rows, [f"The {self._noun} {complaint}"])


@dataclass
class FramedDecoder:
    """Of values, or of keys, which are the one field of their `row`. It can be pickled until it is used."""

    codec: SchemaCodec
    row: Column
    own_ids: frozenset[int]  # of the schemas that the columns were made from
    is_key: bool = False
    reject_unknown_fields: bool = False
    epoch_unit: str | None = None

    def __post_init__(self) -> None:
        self._noun = KEY if self.is_key else "value"
        self._unframer = Unframer(self.codec, self._noun, self.own_ids)
        self._writers: dict[tuple[int, Any], _Decode | None] = {}

    def decode(self, values: pa.BinaryArray) -> Decoded:
        batch, parts = Batch(values), []
        for each in self._unframer.by_writer(values, batch):
            if (writer := (each.id, each.message)) not in self._writers:
                if len(self._writers) >= _MAX_READERS:
                    self._writers.clear()
                self._writers[writer] = self._reader(each)
            if decode := self._writers[writer]:
                parts.append((each.rows, decode(each.payloads)))
            else:
                why = f"The {self._noun} was written with the schema {each.id}, which does not fit the table"
                batch.reject(each.rows, [why])
        if len(parts) == 1 and len(parts[0][0]) == len(values):
            return parts[0][1]

        places, count = np.full(len(values), -1), 0
        for rows, _ in parts:
            places[rows], count = np.arange(count, count + len(rows)), count + len(rows)
        kinds = [*(each.arrow_type() for each in self.row.children), pa.string(), pa.string()]
        arrays = [[*each.columns, each.unknown_fields, each.reasons] for _, each in parts]
        order = masked(places, places >= 0)
        *columns, unknown, reasons = (
            pa.concat_arrays(pieces).take(order)
            for pieces in zip([pa.nulls(0, kind) for kind in kinds], *arrays, strict=True)
        )
        counts = sum((each.unknown_counts for _, each in parts), Counter[str]())
        return Decoded(columns, unknown, compute.coalesce(reasons, batch.reason_of_each()), counts)

    def _reader(self, writer: Written) -> _Decode | None:
        """None for a stranger's schema that has none of the table's fields."""
        own = shape_of(writer.schema, writer.message)
        shape = named(KEY, own) if self.is_key else as_row(own)
        given, wanted = column_of(shape), self.row
        if self.is_key:
            given, wanted = given.children[0], wanted.children[0]
        if writer.id not in self.own_ids and {given.form, wanted.form} <= {Form.STRUCT, Form.UNION}:
            fields = [(each.source, each.aliases) for each in given.children]
            if not any(match(wanted.children, [*fields, (given.type_name, frozenset())])):
                return None
        if writer.schema.type == "JSON":
            is_object = shape is own or (
                not self.is_key and own.kind == pa.string() and not self._has("value")
            )
            return self._json("" if is_object else shape.fields[0].name)
        is_protobuf = writer.schema.type == "PROTOBUF"
        return Reader(
            shape, self.row, is_protobuf=is_protobuf, reject_unknown_fields=self.reject_unknown_fields
        ).decode

    def _has(self, source: str) -> bool:
        return any(each.source == source for each in self.row.children)

    def _json(self, into: str) -> _Decode | None:
        if (into and not self._has(into)) or not _has_only_text_keys(self.row):
            return None
        decoder = JsonDecoder(
            pa.schema(self.row.arrow_type(as_written=True)),
            reject_unknown_fields=self.reject_unknown_fields,
            epoch_unit=self.epoch_unit,
        )
        kinds = [each.arrow_type() for each in self.row.children]

        def decode(payloads: pa.BinaryArray) -> Decoded:
            found = decoder.decode_slice(payloads, into)
            renamed = [
                each if each.type == kind else each.view(kind)
                for each, kind in zip(found.columns, kinds, strict=True)
            ]
            return found._replace(columns=renamed)

        return decode


@dataclass(frozen=True)
class RegistryDecoder:
    """The key's column is the last. It is filled for a tombstone and for a rejected value too."""

    values: FramedDecoder
    keys: FramedDecoder | None

    def decode(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        for each in slices(values, self.values.row.width):
            if self.keys is None:
                yield self.values.decode(values[each])
                continue
            for part in slices(keys[each], self.keys.row.width):
                key, these = self.keys.decode(keys[each][part]), values[each][part]
                if key.reasons.null_count < len(these):
                    these = compute.if_else(key.reasons.is_null(), these, None)
                value = self.values.decode(these)
                reasons = compute.coalesce(key.reasons, value.reasons)
                yield value._replace(columns=[*value.columns, *key.columns], reasons=reasons)


def _groups(labels: pa.Array, rows: Vector) -> Iterator[tuple[Any, Vector]]:
    """Each distinct label with its rows, in order."""
    encoded = labels.dictionary_encode()
    codes = encoded.indices.to_numpy()
    if len(encoded.dictionary) > 1:
        rows = rows[np.argsort(codes, kind="stable")]
    return zip(encoded.dictionary.to_pylist(), np.split(rows, np.bincount(codes).cumsum()), strict=False)


def _has_only_text_keys(column: Column) -> bool:
    """As JSON's maps have."""
    is_other = column.form == Form.MAP and column.arrow_type().key_type != pa.string()
    return not is_other and all(map(_has_only_text_keys, column.children))
