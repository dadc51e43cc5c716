"""The columns and folders of a destination, and how they may change from one run to the next."""

from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from kafkalite import ConfigError
from pyspark_kafkalite.columns import spark_schema
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.partitioning import Partitioning

_BESIDE_TYPED = [
    pa.field("rejected_value", pa.binary()),
    pa.field("rejected_reason", pa.string()),
    pa.field("unknown_fields", pa.string()),
    pa.field("tombstone", pa.bool_()),
]
_ADVICE = "Run it as before, or ingest to a new directory"


class Event(NamedTuple):
    """Where Debezium's `op` and `after` are, in a schema that describes the whole event."""

    columns: list[str]  # of the schema
    path: list[str]  # of the struct that has them
    row: pa.Schema


class FileLayout:
    def __init__(
        self,
        schema: dict[str, Any] | None,
        *,
        partition_by_date: bool = False,
        partition_by: str | None = None,
        upsert: bool = False,
        envelope: str | None = None,
    ) -> None:
        self.upsert, self.envelope = upsert, envelope
        self.fields = schemas.to_arrow(schema) if schema else pa.schema([])  # as declared
        if event := _event_in(self.fields) if envelope else None:
            self.fields = event.row
        self.event = event
        own = list(schemas.to_arrow(spark_schema(include_headers=True).jsonValue()))
        if schema:
            own = [field for field in own if field.name != "value"] + _BESIDE_TYPED
        self._taken = {name.lower() for name in self.fields.names}
        own = [field.with_name(self.name_of(field.name)) for field in own]
        self.schema = pa.schema([*schemas.stored_type(pa.struct(self.fields)), *own])  # of a file
        if partition_by_date:
            partition_by = f"date({self.name_of('timestamp')})"
        self.partitioning = Partitioning.of(partition_by, self.schema, self.name_of) if partition_by else None
        folders = [self.partitioning.column] if self.partitioning else []
        self.whole_schema = pa.schema([*self.schema, *folders])  # as a reader of the directory sees it

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "FileLayout":
        return cls(
            checkpoint.schema,
            partition_by_date=checkpoint.partition_by_date,
            partition_by=checkpoint.partition_by,
            upsert=checkpoint.upsert,
            envelope=checkpoint.envelope,
        )

    def name_of(self, own_column: str) -> str:
        """A field of the schema keeps its name, and the record's own column gives way."""
        while own_column.lower() in self._taken:
            own_column = f"kafka_{own_column}"
        return own_column


def _event_in(schema: pa.Schema) -> Event | None:
    whole = pa.struct(schema)
    for path, kind in [
        ([], whole),
        *((["payload"], field.type) for field in whole if field.name == "payload"),
    ]:
        parts = {field.name: field.type for field in kind} if types.is_struct(kind) else {}
        if parts.get("op") == pa.string() and types.is_struct(parts.get("after", pa.null())):
            return Event(schema.names, path, pa.schema(list(parts["after"])))
    return None


def check_change(last: Checkpoint, wanted: Checkpoint) -> bool:
    """Refuses a layout that the files which have landed would not fit. True if a type becomes wider."""
    for option, was, now in [
        ("--upsert", last.upsert, wanted.upsert),
        ("--envelope", last.envelope, wanted.envelope),
    ]:
        if was != now:
            raise ConfigError(f"The table was written {'with' if was else 'without'} {option}. {_ADVICE}")
    old, new = FileLayout.of(last), FileLayout.of(wanted)
    is_widening = wanted.schema != last.schema and _check_schema(last, wanted, old, new)
    if old.partitioning != new.partitioning:
        how = f"with partitioning by {old.partitioning}" if old.partitioning else "without partitioning"
        raise ConfigError(f"The directory was written {how}. {_ADVICE}")
    return is_widening


def _check_schema(last: Checkpoint, wanted: Checkpoint, old: FileLayout, new: FileLayout) -> bool:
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
        if schemas.is_wider(old, new):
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
