"""How a run turns keys and values into columns: not at all, by a schema of JSON, or by a registry."""

import os
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql.types import StructType

from kafkalite import ConfigError, RegistryClient
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.decoding import Decoder
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.json.inference import infer
from pyspark_kafkalite.ingest.registry.subjects import Subjects
from pyspark_kafkalite.ingest.times import NANOSECONDS

INFER = "infer"


class Typed(NamedTuple):
    schema: dict[str, Any] | None  # in Spark's JSON form
    text: str | None  # the DDL that gave it
    decoder: Decoder | None


class ValueFormat:
    def __init__(
        self,
        schema: str | os.PathLike[str] | StructType | None,
        schema_registry: str | RegistryClient | None = None,
        *,
        reject_unknown_fields: bool = False,
        epoch_unit: str | None = None,
    ) -> None:
        self.is_typed = schema is not None or schema_registry is not None
        if schema is not None and schema_registry is not None:
            raise ConfigError("Give a schema or a schema registry, not both")
        if not self.is_typed and (reject_unknown_fields or epoch_unit):
            raise ConfigError("Rejecting unknown fields and an epoch unit each need a schema")
        if epoch_unit not in (None, *NANOSECONDS):
            raise ConfigError(f"The epoch unit must be one of {', '.join(NANOSECONDS)}, not {epoch_unit!r}")
        self._options: dict[str, Any] = {
            "reject_unknown_fields": reject_unknown_fields,
            "epoch_unit": epoch_unit,
        }
        self._subjects = None if schema_registry is None else Subjects(schema_registry, **self._options)
        self._infers = schema == INFER
        self._given = None
        if not (schema is None or self._infers):
            self._given = schema if isinstance(schema, StructType) else schemas.schema_text(schema)

    def resolve(
        self,
        topics: list[str],
        *,
        last_schema: dict[str, Any] | None,
        last_text: str | None,
        taken: Collection[str],
        sample: Callable[[], pa.Table],
        start_spark: Callable[[], object],
    ) -> Typed:
        """Call it after the offsets to land are fixed. `sample` gives the keys and values of some of them.

        `taken` are the names of the destination's columns, which a new field cannot have.
        """
        if self._subjects:
            table = self._subjects.table(topics, last_schema, taken, cache(sample))
            return Typed(table.schema, None, table.decoder)
        text = self._given if isinstance(self._given, str) else None
        schema: dict[str, Any] | None
        if self._infers:
            schema = infer(sample()["value"], last_schema, taken)
        elif text and text == last_text:
            schema = last_schema
        elif self._given is None:
            schema = None
        else:
            schema = schemas.parse(self._given, start_spark)
        return Typed(schema, text, JsonDecoder(schemas.to_arrow(schema), **self._options) if schema else None)
