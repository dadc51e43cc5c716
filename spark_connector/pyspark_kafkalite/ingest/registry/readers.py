"""Reads one writer's Avro or Protobuf into a table's columns, and keeps what they have no place for."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from pyspark_kafkalite.ingest.decoding import (
    Batch,
    Decoded,
    FieldValues,
    MisfitError,
    Vector,
    masked,
    reason,
    reject_repeated_keys,
    validity,
)
from pyspark_kafkalite.ingest.registry import scalars
from pyspark_kafkalite.ingest.registry.nodes import Node, Wire
from pyspark_kafkalite.ingest.registry.scanner import Scanner
from pyspark_kafkalite.ingest.registry.shapes import Field, Form, Shape, named
from pyspark_kafkalite.ingest.registry.table import Column, column_of, match
from pyspark_kafkalite.ingest.unknown_fields import Members, Sorted, in_arrays, in_objects, members


class _Plan(NamedTuple):
    node: Node
    # Once the node is filled. It is given the values' rows, and which values are there.
    read: Callable[[Batch, Vector, Vector], Sorted]

    def result(self, batch: Batch, rows: Vector) -> Sorted:
        return self.read(batch, rows, self.node.kept()[1])


class Reader:
    def __init__(
        self, shape: Shape, row: Column, *, is_protobuf: bool, reject_unknown_fields: bool = False
    ) -> None:
        self._is_protobuf = is_protobuf
        self._reject_unknown_fields = reject_unknown_fields
        self._passing: dict[Shape, Node] = {}
        self._root = self._plan(shape, row, "")

    def decode(self, payloads: pa.BinaryArray) -> Decoded:
        batch, rows = Batch(payloads), np.arange(len(payloads))
        places, faults = Scanner(batch.data).scan(self._root.node, batch.bounds, self._is_protobuf)
        if faults:
            batch.reject(rows[places >= 0], [reason(*each) for each in faults], places[places >= 0])
        values, unknown = self._root.result(batch, rows)
        unknown = pa.nulls(len(rows), pa.string()) if unknown is None else unknown
        columns = [*(values.field(place) for place in range(values.type.num_fields)), unknown]
        self._root.node.release()
        if batch.verdicts.any() or values.null_count:
            good = masked(rows, (batch.verdicts == 0) & validity(values))
            columns = [each.take(good) for each in columns]
        return Decoded(columns[:-1], columns[-1], batch.reason_of_each(), batch.unknown_counts())

    def _plan(self, shape: Shape, column: Column, path: str, if_unset: object = None) -> _Plan:
        if column.form == Form.UNION and shape.form != Form.UNION and not self._is_protobuf:
            shape = named(shape.name, shape) if shape.name else shape
        if shape.form == Form.UNION and column.form != Form.UNION:
            return self._any_branch(shape, column, path)
        if column.form == Form.SCALAR:
            if shape.read or shape.plain:
                return self._scalar(shape, column, path, if_unset)
            if types.is_string(column.arrow_type()) and not (self._is_protobuf and shape.wire == Wire.ARRAY):
                return self._json_text(shape, path)
        elif column.form == shape.form and shape.wire == Wire.ARRAY:
            return self._collection(shape, column, path)
        elif {column.form, shape.form} <= {Form.STRUCT, Form.UNION}:
            return self._struct(shape, column, path)
        node, _ = self._bytes_of(shape, path)
        return _Plan(
            node,
            lambda batch, rows, _: _misfits(FieldValues(batch, path, rows), node.kept()[1], shape, column),
        )

    def _scalar(self, shape: Shape, column: Column, path: str, if_unset: object) -> _Plan:
        kind, plain, refine = column.arrow_type(), shape.plain or shape, shape.refine
        if types.is_integer(plain.kind):  # a version may have added a logical type, or taken it away
            if types.is_integer(kind):
                refine = None
            elif types.is_temporal(kind) and not refine and not self._is_protobuf:
                refine = column.refine
        if read_numbers := plain.read:
            node = Node(plain.wire, path, plain.size)
        else:
            inner = self._struct(plain, column_of(plain), path)
            node = inner.node

        def read(batch: Batch, rows: Vector, is_there: Vector) -> Sorted:
            part, (numbers, is_set) = FieldValues(batch, path, rows), node.kept()
            values, unknown = (
                Sorted(read_numbers(part, numbers, is_there)) if read_numbers else inner.result(batch, rows)
            )
            if refine:
                values = refine(part, values)
            if if_unset is not None and values.type == shape.kind:
                values = compute.if_else(is_there & ~is_set, pa.scalar(if_unset, shape.kind), values)
            converted = scalars.fitted(part, values, kind)
            return (
                _misfits(part, is_there, shape, column) if converted is None else Sorted(converted, unknown)
            )

        return _Plan(node, read)

    def _struct(self, shape: Shape, column: Column, path: str) -> _Plan:
        """Also a union whose column has a field for each branch."""
        node, kind, prefix = Node(shape.wire, path, shape.size), column.arrow_type(), f"{path}." * bool(path)
        is_union, is_message = shape.form == Form.UNION, shape.wire in (Wire.MESSAGE, Wire.GROUP)
        fields = shape.branches if is_union else shape.fields
        places = dict(zip(fields, match(column.children, [(f.name, f.aliases) for f in fields]), strict=True))
        plans: dict[Field, _Plan] = {}
        for each, child in places.items():
            if child:
                plans[each] = self._plan(each.shape, child, prefix + each.name, each.if_unset)
            elif not is_message:
                plans[each] = self._json_text(each.shape, prefix + each.name)
        for each in shape.fields:
            if each in plans:
                rivals = (
                    [plan.node for f, plan in plans.items() if f.oneof == each.oneof] if each.oneof else []
                )
                node.add(plans[each].node, each.number, rivals)
            elif is_union:
                node.add(None)
        if rest := is_message and self._json_text(shape, path):
            node.add(rest.node)

        def read(batch: Batch, rows: Vector, is_there: Vector) -> Sorted:
            if is_union:
                is_there = np.logical_or.reduce(
                    [is_there & False, *(p.node.kept()[1] for p in plans.values())]
                )
            found: dict[Column, pa.Array] = {}
            left: list[Members] = []
            for each, plan in plans.items():
                is_filled = each.is_zero_if_unset or each.if_unset is not None
                values, unknown = plan.read(batch, rows, is_there if is_filled else plan.node.kept()[1])
                if child := places[each]:
                    found[child] = values
                else:
                    unknown = values
                    self._note_unknown(batch, prefix + each.name, rows[validity(values)])
                if unknown is not None:
                    left.append(members(each.name, unknown))
            if rest and rest.node.kept()[1].any():
                left.append(self._rest(FieldValues(batch, prefix, rows), rest.result(batch, rows).values))
            columns = [found[c] if c in found else _absent(c, shape, len(rows)) for c in column.children]
            values = pa.StructArray.from_arrays(columns, fields=list(kind), mask=pa.array(~is_there))
            return Sorted(values, in_objects(left, len(rows)) if left else None)

        return _Plan(node, read)

    def _rest(self, message: FieldValues, objects: pa.StringArray) -> Members:
        """The members of the objects that hold a Protobuf message's fields which have no column."""
        owners = np.flatnonzero(compute.not_equal(objects, "{}").fill_null(False))
        texts, rows_with = objects.take(owners), dict[str, list[int]]()
        for row, text in zip(message.rows[owners].tolist(), texts.to_pylist(), strict=True):
            for name in json.loads(text):
                rows_with.setdefault(name, []).append(row)
        for name, rows in rows_with.items():
            self._note_unknown(message.batch, message.path + name, np.array(rows))
        return compute.utf8_slice_codeunits(texts, 1, -1), owners

    def _note_unknown(self, batch: Batch, path: str, rows: Vector) -> None:
        if self._reject_unknown_fields:
            batch.reject(rows, [reason(path, "is not in the schema")])
        batch.unknown.append(([path], np.zeros(len(rows), np.intp), rows))

    def _any_branch(self, shape: Shape, column: Column, path: str) -> _Plan:
        node, plans = Node(Wire.UNION, path, shape.size), []
        for each in shape.fields:
            if each in shape.branches:
                plans.append(self._plan(each.shape, column, path))
            node.add(plans[-1].node if each in shape.branches else None)

        def read(batch: Batch, rows: Vector, is_there: Vector) -> Sorted:
            results = [plan.result(batch, rows) for plan in plans]
            if len(results) <= 1:
                return results[0] if results else Sorted(pa.nulls(len(rows), column.arrow_type()))
            chosen = np.argmax([plan.node.kept()[1] for plan in plans], axis=0)
            values = pa.concat_arrays([each.values for each in results])
            unknown = [each.unknown for each in results if each.unknown is not None]
            values = values.take(chosen * len(rows) + np.arange(len(rows)))
            return Sorted(values, compute.coalesce(*unknown) if unknown else None)

        return _Plan(node, read)

    def _collection(self, shape: Shape, column: Column, path: str) -> _Plan:
        node, kind = Node(Wire.ARRAY, path), column.arrow_type()
        element = self._plan(shape.fields[0].shape, column.children[0], path)
        node.add(element.node)

        def read(batch: Batch, rows: Vector, is_there: Vector) -> Sorted:
            offsets, mask = _offsets(node), pa.array(~is_there)
            owners = np.repeat(np.arange(len(rows)), np.diff(offsets))
            inner, unknown = element.result(batch, rows[owners])
            if column.form == Form.LIST:
                values = pa.ListArray.from_arrays(offsets, inner, kind, mask=mask)
            else:
                keys = inner.field(0).fill_null(pa.scalar(0).cast(kind.key_type))  # if it was rejected
                reject_repeated_keys(FieldValues(batch, path, rows[owners]), keys, owners)
                values = pa.MapArray.from_arrays(offsets, keys, inner.field(1), kind, mask=mask)
            return Sorted(values, None if unknown is None else in_arrays(unknown, owners, len(rows)))

        return _Plan(node, read)

    def _json_text(self, shape: Shape, path: str) -> _Plan:
        """The format's own library writes it, once for each distinct value."""
        node, spans = self._bytes_of(shape, path)

        def to_json(payload: bytes) -> bytes:
            try:
                return shape.to_json(payload)
            except (ValueError, RecursionError):
                raise MisfitError("cannot be written as JSON: it is malformed, or nested too deep") from None

        def read(batch: Batch, rows: Vector, _: Vector) -> Sorted:
            part = FieldValues(batch, path, rows)
            payloads = scalars.spans(part, *spans.kept(), kind=pa.binary())
            if self._is_protobuf:
                lists = pa.ListArray.from_arrays(_offsets(node), payloads, mask=pa.array(~node.kept()[1]))
                payloads = compute.binary_join(lists, b"")
            return Sorted(part.each(payloads, pa.string(), to_json))

        return _Plan(node, read)

    def _bytes_of(self, shape: Shape, path: str) -> tuple[Node, Node]:
        """A node that takes a value's bytes as they are, and the one that then has their spans."""
        if self._is_protobuf:
            (pieces := Node(Wire.PIECES, path)).add(spans := Node(Wire.BYTES, path))
            return pieces, spans
        (span := Node(Wire.SPAN, path)).add(self._passing_over(shape))
        return span, span

    def _passing_over(self, shape: Shape) -> Node:
        if shape not in self._passing:
            node = self._passing[shape] = Node(shape.wire, "", shape.size, keeps=False)
            for each in shape.fields:
                is_null = shape.form == Form.UNION and each not in shape.branches
                node.add(None if is_null else self._passing_over(each.shape))
        return self._passing[shape]


def settle_defaults(column: Column) -> None:
    """Reads each default into its column's type. The columns can then be pickled."""
    for each in column.children:
        settle_defaults(each)
        newest, each.newest = each.newest, None
        if newest and newest.default is not None:
            row = Column(Form.STRUCT, children=[each])
            reader = Reader(named(each.source, newest.shape), row, is_protobuf=False)
            each.default = reader.decode(pa.array([newest.default], pa.binary())).columns[0]


def _absent(column: Column, record: Shape, size: int) -> pa.Array:
    """The column of a field that the writer's record lacks."""
    if column.default is None or column.records.isdisjoint({record.name, *record.aliases}):
        return pa.nulls(size, column.arrow_type())
    return column.default.take(np.zeros(size, np.int8))


def _misfits(part: FieldValues, is_there: Vector, shape: Shape, column: Column) -> Sorted:
    kind = column.spark_type().simpleString().partition("<")[0].upper()
    part.reject(is_there, f"is {shape.name} in its writer's schema, and its column is {kind}")
    return Sorted(pa.nulls(len(is_there), column.arrow_type()))


def _offsets(array: Node) -> Vector:
    offsets = np.zeros(len(array.kept()[0]) + 1, np.int32)
    offsets[1:] = array.kept()[0]
    return offsets
