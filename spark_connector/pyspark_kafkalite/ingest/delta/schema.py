"""A table's schema beside a run's, in the JSON form that Delta and Spark share."""

import json
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, Schema
from pyspark.sql.pandas.types import from_arrow_schema

from kafkalite import ConfigError

_CHILDREN = {"array": "elementType", "map": "valueType"}


def from_arrow(schema: pa.Schema) -> Any:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True).jsonValue()


def of(table: DeltaTable) -> Any:
    return json.loads(table.schema().to_json())


def for_delta(schema: Any) -> Schema:
    return Schema.from_json(json.dumps(schema))


def united(old: Any, new: Any, *, retyped: bool) -> Any:
    """`old`, and after its fields those that only `new` has. If `retyped`, all in the types of `new`."""
    if isinstance(old, str) or isinstance(new, str) or old["type"] != new["type"]:
        return new if retyped else old
    if child := _CHILDREN.get(old["type"]):
        return old | {child: united(old[child], new[child], retyped=retyped)}
    added = {field["name"]: field for field in new["fields"]}
    kept = [
        field | {"type": united(field["type"], added.pop(field["name"], field)["type"], retyped=retyped)}
        for field in old["fields"]
    ]
    return old | {"fields": [*kept, *added.values()]}


def refuse_unkept_rules(table: DeltaTable, location: object) -> None:
    """Tasks write files by themselves, so they cannot keep what others may have asked of each writer."""
    settings, fields = table.metadata().configuration, of(table)["fields"]
    rules = {
        "column mapping": settings.get("delta.columnMapping.mode", "none") != "none",
        "a CHECK constraint": any(name.startswith("delta.constraints.") for name in settings),
        "a NOT NULL column": not all(field["nullable"] for field in fields),
        "a generated column or an invariant": any(
            name.startswith(("delta.generationExpression", "delta.identity", "delta.invariants"))
            for field in fields
            for name in field["metadata"]
        ),
    }
    for rule, is_set in rules.items():
        if is_set:
            raise ConfigError(
                f"{location} has {rule}, which ingest cannot keep to. Remove that, or ingest to a new table"
            )
