"""How a run turns values into columns, as the user asks."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from pyspark.sql.types import StructType

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.times import NANOSECONDS
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.ranges import OffsetRange


@dataclass(frozen=True, slots=True, kw_only=True)
class Values:
    schema: str | StructType | None  # a text is DDL
    reject_unknown_fields: bool
    epoch_unit: str | None
    max_rejected_percent: float | None

    @classmethod
    def parse(
        cls,
        schema: str | os.PathLike[str] | StructType | None,
        *,
        reject_unknown_fields: bool,
        epoch_unit: str | None,
        max_rejected_percent: float | None,
    ) -> Self:
        if schema is None and (reject_unknown_fields or epoch_unit or max_rejected_percent is not None):
            raise ConfigError(
                "Rejecting unknown fields, an epoch unit and a limit on rejections each need a schema"
            )
        if epoch_unit not in (None, *NANOSECONDS):
            raise ConfigError(f"The epoch unit must be one of {', '.join(NANOSECONDS)}, not {epoch_unit!r}")
        if not 0 <= (max_rejected_percent or 0) <= 100:
            raise ConfigError(
                f"The limit on rejections is a percentage from 0 to 100, not {max_rejected_percent}"
            )
        return cls(
            schema=schema
            if schema is None or isinstance(schema, StructType)
            else schemas.schema_text(schema),
            reject_unknown_fields=reject_unknown_fields,
            epoch_unit=epoch_unit,
            max_rejected_percent=max_rejected_percent,
        )

    def shape(
        self,
        start: Checkpoint,
        last: Checkpoint | None,
        ranges: list[OffsetRange],
        options: ReadOptions,
        start_spark: Callable[[], object],
    ) -> Checkpoint:
        """With the schema under which `ranges` are to land."""
        return replace(
            start,
            schema=schemas.resolve(self.schema, last, start_spark),
            schema_text=self.schema if isinstance(self.schema, str) else None,
        )

    def decoder(self, checkpoint: Checkpoint) -> JsonDecoder | None:
        if not checkpoint.schema:
            return None
        return JsonDecoder(
            FileLayout.of(checkpoint).fields,
            reject_unknown_fields=self.reject_unknown_fields,
            epoch_unit=self.epoch_unit,
        )
