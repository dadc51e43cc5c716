"""A writer's schema in terms that the three formats share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import pyarrow as pa

from pyspark_kafkalite.ingest.decoding import FieldValues, Vector
from pyspark_kafkalite.ingest.registry.nodes import Wire

Read = Callable[[FieldValues, Vector, Vector], pa.Array]  # from the scanner's numbers, and which are valid
Refine = Callable[[FieldValues, pa.Array], pa.Array]


class Form(Enum):
    SCALAR = auto()
    STRUCT = auto()
    UNION = auto()  # as a column, a struct with a field for each branch
    LIST = auto()
    MAP = auto()  # a list of structs, each of a key and a value


@dataclass(eq=False)
class Shape:
    """A type. Shapes form a graph, which has a cycle where the schema is recursive."""

    name: str  # with no namespace
    form: Form
    wire: Wire = Wire.RECORD
    size: int = 0
    # A struct's, a union's branches, or the one element of a list or a map.
    fields: list["Field"] = field(default_factory=list)
    aliases: frozenset[str] = frozenset()
    to_json: Callable[[bytes], bytes] = bytes  # from its own bytes, or ValueError
    # A scalar has a kind. It is read, or refined from a plain shape, or with neither it is JSON text.
    kind: pa.DataType = field(default_factory=pa.null)
    read: Read | None = None
    plain: "Shape | None" = None
    refine: Refine | None = None

    @property
    def branches(self) -> list["Field"]:
        """Of a union, those that are not null."""
        return [each for each in self.fields if each.shape.form != Form.UNION]


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    shape: Shape
    aliases: frozenset[str] = frozenset()  # what else it may be known by in another version
    default: bytes | None = None  # Avro's, encoded: for the records of writers that lack the field
    number: int = 0  # Protobuf's, as are the rest
    oneof: str | None = None
    is_zero_if_unset: bool = False
    if_unset: object = None


def named(name: str, shape: Shape) -> Shape:
    """A struct of that one field, whose bytes are the field's own."""
    return Shape("", Form.STRUCT, fields=[Field(name, shape)])


def as_row(shape: Shape) -> Shape:
    """A value's shape as a table's: one that has no fields becomes the column `value`."""
    inner = [each.shape for each in shape.branches] if shape.form == Form.UNION else [shape]
    has_fields = any(each.form == Form.STRUCT and each.fields for each in inner)
    return shape if has_fields else named("value", shape)
