"""The columns and folders of a destination, and how they may change from one run to the next."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from kafkalite import ConfigError
from pyspark_kafkalite.columns import spark_schema
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.checkpoint import Checkpoint

_BESIDE_TYPED = [
    pa.field("rejected_value", pa.binary()),
    pa.field("rejected_reason", pa.string()),
    pa.field("unknown_fields", pa.string()),
    pa.field("tombstone", pa.bool_()),
]
_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}  # of an integer of so many bits
_ADVICE = "Run it as before, or ingest to a new directory"


class FileLayout:
    def __init__(self, schema: dict[str, Any] | None, *, partition_by_date: bool) -> None:
        self.partition_by_date = partition_by_date
        self.fields = schemas.to_arrow(schema) if schema else pa.schema([])  # as declared
        own = list(schemas.to_arrow(spark_schema(include_headers=True).jsonValue()))
        if schema:
            own = [field for field in own if field.name != "value"] + _BESIDE_TYPED
        self._taken = {name.lower() for name in self.fields.names}
        own = [field.with_name(self.name_of(field.name)) for field in own]
        self.schema = pa.schema([*schemas.stored_type(pa.struct(self.fields)), *own])  # of a file
        folders = [pa.field(self.name_of("date"), pa.date32())] * partition_by_date
        self.whole_schema = pa.schema([*self.schema, *folders])  # as a reader of the directory sees it

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "FileLayout":
        return cls(checkpoint.schema, partition_by_date=checkpoint.partition_by_date)

    def name_of(self, own_column: str) -> str:
        """A field of the schema keeps its name, and the record's own column gives way."""
        while own_column.lower() in self._taken:
            own_column = f"kafka_{own_column}"
        return own_column


def check_change(last: Checkpoint, wanted: Checkpoint) -> bool:
    """Refuses a layout that the files which have landed would not fit. True if a type becomes wider."""
    if wanted.partition_by_date != last.partition_by_date:
        was = "with" if last.partition_by_date else "without"
        raise ConfigError(f"The directory was written {was} partitioning by date. {_ADVICE}")
    if wanted.schema == last.schema:
        return False
    old, new = FileLayout.of(last), FileLayout.of(wanted)
    try:
        if not (last.schema and wanted.schema):
            raise ConfigError("Its values are either all raw or all typed")
        for name in old.whole_schema.names[len(old.fields) :]:
            if new.name_of(name) != name:
                raise ConfigError(f"It has a column {name} already, so that field must stay an unknown one")
        return _compare(pa.struct(old.fields), pa.struct(new.fields), "")
    except ConfigError as error:
        raise ConfigError(
            f"The directory was written with {schemas.describe(last.schema)}, and this run has "
            f"{schemas.describe(wanted.schema)}. {error}. {_ADVICE}"
        ) from None


def _compare(old: pa.DataType, new: pa.DataType, path: str) -> bool:
    if old == new:
        return False
    before, after = _parts(old, path), _parts(new, path)
    if not (before and after and old.id == new.id):
        if _is_wider(old, new):
            return True
        raise ConfigError(f"The type of {path} may only become wider")
    for name in before:
        if name not in after:
            raise ConfigError(f"The field {name} cannot be removed or renamed")
    for name, field in after.items():
        if not field.nullable and (name not in before or before[name].nullable):
            raise ConfigError(f"The field {name} cannot be NOT NULL, since rows that have landed may lack it")
    changes = [_compare(field.type, after[name].type, name) for name, field in before.items()]
    return any(changes)


def _parts(kind: pa.DataType, path: str) -> dict[str, pa.Field]:
    """By their paths."""
    if types.is_struct(kind) and not schemas.is_variant(kind):
        return {f"{path}.{field.name}" if path else field.name: field for field in kind}
    if types.is_map(kind):
        return {path: kind.item_field}
    return {path: kind.value_field} if types.is_list(kind) else {}


def _is_wider(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether `new` holds every value of `old` exactly."""
    if types.is_decimal(new) and (types.is_integer(old) or types.is_decimal(old)):
        precision, scale = (
            (old.precision, old.scale) if types.is_decimal(old) else (_DIGITS[old.bit_width], 0)
        )
        return bool(new.scale >= scale and new.precision - new.scale >= precision - scale)
    if types.is_float64(new) or (types.is_integer(old) and types.is_integer(new)):
        return bool((types.is_integer(old) or types.is_floating(old)) and old.bit_width < new.bit_width)
    return bool(types.is_date(old) and new == pa.timestamp("us"))
