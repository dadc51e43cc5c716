"""How a destination's Parquet files are encoded, and what keeps files of several schemas readable as one."""

import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import parquet
from pyspark.sql.pandas.types import from_arrow_schema

from kafkalite import replace_file, sync_path
from pyspark_kafkalite.ingest.layout import FileLayout

_SUMMARY = "_common_metadata"  # Parquet's usual name for it. Spark takes the directory's schema from there


def create(sink: Path | IO[bytes], schema: pa.Schema, layout: FileLayout) -> parquet.ParquetWriter:
    # Raw bytes seldom repeat and no query prunes by them, so hashing and comparing them is wasted.
    comparable = [
        path for field in schema for path, kind in _leaves(field.name, field.type) if kind != pa.binary()
    ]
    rising = [layout.name_of("offset"), layout.name_of("timestamp")]
    return parquet.ParquetWriter(
        sink,
        _for_spark(schema),
        compression="snappy",
        use_dictionary=[name for name in comparable if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=comparable,
    )


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """The columns that Parquet makes of a field, by its names for them."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(f"{path}.{field.name}", field.type)
    elif pa.types.is_map(kind):
        yield from _leaves(f"{path}.key_value.key", kind.key_type)
        yield from _leaves(f"{path}.key_value.value", kind.item_type)
    elif pa.types.is_list(kind):
        yield from _leaves(f"{path}.list.element", kind.value_type)
    else:
        yield path, kind


def describe(root: Path, layout: FileLayout) -> None:
    """Stores the newest schema, as a Parquet file with no rows."""
    parquet.write_metadata(_for_spark(layout.whole_schema), stream := pa.BufferOutputStream())
    path, content = root / _SUMMARY, stream.getvalue().to_pybytes()
    if not path.exists() or path.read_bytes() != content:
        replace_file(path, content, sync=True)


def widen(root: Path, scratch: Path, layout: FileLayout) -> None:
    """Rewrites each file that has a narrower type. It can be repeated from any point.

    A reader takes a column's type from one file. If that were a narrow one, Spark and pyarrow would fail on
    the others, and DuckDB would round their values.
    """
    paths = [
        path
        for path in root.rglob("*.parquet")
        if not any(part.startswith(("_", ".")) for part in path.relative_to(root).parts)
    ]
    scratch.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(lambda path: _widen(path, scratch / f"{uuid.uuid4().hex}.staged", layout), paths))


def _widen(path: Path, staged: Path, layout: FileLayout) -> None:
    with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        old, wanted = file.schema_arrow, {field.name: field for field in layout.schema}
        new = pa.schema([wanted.get(field.name, field) for field in old])
        if new.types != old.types:
            with create(staged, new, layout) as writer:
                for number in range(file.num_row_groups):
                    writer.write_table(file.read_row_group(number).cast(new))
            sync_path(staged)
            path.with_name(f".{path.name}.crc").unlink(missing_ok=True)  # of a file that Spark compacted
            os.replace(staged, path)
    sync_path(path.parent, folder=True)


def _for_spark(schema: pa.Schema) -> pa.Schema:
    """With Spark's own form of it, by which alone Spark can tell a VARIANT from a struct."""
    text = from_arrow_schema(schema, prefer_timestamp_ntz=True).json()
    return schema.with_metadata({"org.apache.spark.sql.parquet.row.metadata": text})
