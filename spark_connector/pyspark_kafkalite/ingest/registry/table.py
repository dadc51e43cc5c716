"""A table's columns: made from a writer's shape, and merged over versions and with what has landed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.pandas import types as conversions

from pyspark_kafkalite.ingest.registry.nodes import Wire
from pyspark_kafkalite.ingest.registry.shapes import Field, Form, Refine, Shape
from pyspark_kafkalite.ingest.schemas import MAX_DIGITS, is_wider

# Past either of these, as where a type recurs, a value is one column of JSON text.
MAX_DEPTH = 24
MAX_COLUMNS = 10_000
# In a column's metadata.
_SOURCE = "kafkalite.field"  # its field's name, if that is not its own
_IS_BRANCH = "kafkalite.branch"  # of a union


@dataclass(eq=False)
class Column:
    form: Form
    kind: pa.DataType = field(default_factory=pa.null)  # of a scalar
    children: list["Column"] = field(default_factory=list)  # as a shape's fields
    source: str = ""  # the name of its field
    aliases: frozenset[str] = frozenset()
    name: str = ""  # empty until it has landed or `name_children` has named it
    type_name: str = ""
    refine: Refine | None = None  # of the newest version, from which an older one's plain numbers get a time
    # The newest version's field, until `default` is made from it for the records of these names that lack it.
    newest: Field | None = None
    default: pa.Array | None = None
    records: frozenset[str] = frozenset()

    @property
    def width(self) -> int:
        return 1 + sum(each.width for each in self.children)

    def arrow_type(self, *, as_written: bool = False) -> pa.DataType:
        """With `as_written`, its fields have the names that writers give them."""
        inner = [each.arrow_type(as_written=as_written) for each in self.children]
        if self.form == Form.SCALAR:
            return pa.string() if pa.types.is_null(self.kind) else self.kind
        if self.form == Form.LIST:
            return pa.list_(inner[0])
        if self.form == Form.MAP:
            return pa.map_(*(each.type for each in inner[0]))
        names = [each.source if as_written else each.name or each.source for each in self.children]
        return pa.struct(list(zip(names, inner, strict=True)))

    def spark_type(self) -> Any:
        if self.form == Form.SCALAR:
            return conversions.from_arrow_type(self.arrow_type(), prefer_timestamp_ntz=True)
        if self.form == Form.LIST:
            return types.ArrayType(self.children[0].spark_type())
        if self.form == Form.MAP:
            return types.MapType(*(each.spark_type() for each in self.children[0].children))
        struct = types.StructType()
        for each in self.children:
            metadata = {
                _SOURCE: each.source != each.name and each.source,
                _IS_BRANCH: self.form == Form.UNION,
            }
            struct.add(each.name, each.spark_type(), metadata={k: v for k, v in metadata.items() if v})
        return struct


def landed(kind: Any, name: str = "", source: str = "") -> Column:
    """From Spark's type."""
    if isinstance(kind, types.StructType):
        children = [landed(f.dataType, f.name, f.metadata.get(_SOURCE, f.name)) for f in kind]
        column = Column(
            Form.UNION if any(_IS_BRANCH in f.metadata for f in kind) else Form.STRUCT, children=children
        )
    elif isinstance(kind, types.ArrayType):
        column = Column(Form.LIST, children=[landed(kind.elementType)])
    elif isinstance(kind, types.MapType):
        entry = types.StructType().add("key", kind.keyType).add("value", kind.valueType)
        column = Column(Form.MAP, children=[landed(entry)])
    else:
        column = Column(Form.SCALAR, conversions.to_arrow_type(kind, timezone="UTC"))
    column.name, column.source = name, source
    return column


def column_of(shape: Shape) -> Column:
    """Breadth first, so that a schema which is too large loses its deepest columns."""
    root, count = Column(Form.SCALAR), 0
    waiting: list[tuple[Column, Shape, tuple[Shape, ...]]] = [(root, shape, ())]
    for column, shape, around in waiting:  # which grows meanwhile
        fields = shape.fields
        if shape.form == Form.UNION:
            fields = shape.branches
            if widest := [each for each in fields if all(_holds(each.shape, o.shape) for o in fields)]:
                shape = widest[0].shape
                fields = shape.fields
        column.type_name = shape.name
        if shape.plain and shape.plain.read and pa.types.is_temporal(shape.kind):
            column.refine = shape.refine
        is_entry = bool(around) and around[-1].form == Form.MAP
        is_too_much = shape in around or len(around) >= MAX_DEPTH or count >= MAX_COLUMNS
        if shape.form == Form.SCALAR or (shape.form == Form.UNION and not fields):
            column.kind = shape.kind
        elif not fields or (is_too_much and not is_entry and shape.wire != Wire.ARRAY):
            column.kind = pa.string()
        else:
            column.form, count = shape.form, count + len(fields)
            for each in fields:
                child = Column(Form.SCALAR, source=each.name, aliases=each.aliases, newest=each)
                child.records = shape.aliases | {shape.name}
                column.children.append(child)
                waiting.append((child, each.shape, (*around, shape)))
    return root


def _holds(one: Shape, other: Shape) -> bool:
    """Whether one branch of a union can stand for another, as a long can for an int."""
    return one is other or bool(one.read and other.read and is_wider(other.kind, one.kind))


def merge(column: Column, other: Column, *, has_landed: bool = False) -> None:
    """Adds what `other` has. Where they differ, `column` prevails, unless a wider type holds both."""
    column.aliases |= other.aliases | {other.source}
    if has_landed:
        column.newest, column.records = other.newest, other.records
    _merge_type(column, other, has_landed)


def _merge_type(column: Column, other: Column, has_landed: bool) -> None:
    column.refine = column.refine or other.refine
    if column.form == Form.SCALAR and pa.types.is_null(column.kind):
        column.form, column.kind, column.children = other.form, other.kind, other.children
        column.type_name = other.type_name
    elif column.form == other.form == Form.SCALAR:
        column.kind = _holding_both(column.kind, other.kind)
    elif column.form == other.form:
        _merge_children(column, other.children, has_landed)
    elif column.form == Form.UNION and (other.children or not pa.types.is_null(other.kind)):
        branch = Column(other.form, other.kind, other.children, other.type_name)
        _merge_children(column, [branch], has_landed)
    elif other.form == Form.UNION:
        for each in other.children:
            _merge_type(column, each, has_landed)


def _holding_both(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Failing any, the first."""
    candidates = [kind, other, pa.float64()]
    if pa.types.is_decimal(kind) and pa.types.is_decimal(other):
        scale = max(kind.scale, other.scale)
        precision = scale + max(kind.precision - kind.scale, other.precision - other.scale)
        candidates += [pa.decimal128(precision, scale)] if precision <= MAX_DIGITS else []
    return next(
        (wide for wide in candidates if all(t == wide or is_wider(t, wide) for t in (kind, other))), kind
    )


def _merge_children(column: Column, others: list[Column], has_landed: bool) -> None:
    pairs = match(column.children, [(each.source, each.aliases) for each in others])
    for found, other in zip(pairs, others, strict=True):
        if found:
            merge(found, other, has_landed=has_landed)
        else:
            other.newest = other.newest if has_landed else None  # a field that was removed has no default
            column.children.append(other)


def match(columns: list[Column], fields: Sequence[tuple[str, frozenset[str]]]) -> list[Column | None]:
    """The column for each field's name and aliases, if it has one. No two get the same."""
    found: list[Column | None] = [None] * len(fields)
    ways: list[Callable[[str, frozenset[str]], Collection[str]]] = [
        lambda name, aliases: [name],
        lambda name, aliases: [name, *sorted(aliases)],
        lambda name, aliases: [name.lower()],
    ]
    for keys_of in ways:
        used = set(found)
        free = {
            key: each
            for each in reversed(columns)
            if each not in used
            for key in keys_of(each.source, each.aliases)
        }
        for place, (name, aliases) in enumerate(fields):
            for key in () if found[place] else keys_of(name, aliases):
                if (column := free.get(key)) and column not in used:
                    found[place] = column
                    used.add(column)
                    break
    return found


def name_children(column: Column, reserved: Collection[str] = ()) -> None:
    """A new column has its field's name, with a number after it if that is taken in any letter case."""
    taken = {name.lower() for name in (*reserved, *(each.name for each in column.children))}
    for each in column.children:
        if each.source and not each.name:
            each.name, number = each.source, 1
            while each.name.lower() in taken:
                number += 1
                each.name = f"{each.source}_{number}"
            taken.add(each.name.lower())
        name_children(each)
