"""How an ingest's Parquet files are encoded."""

import pyarrow as pa
from pyarrow import parquet

from pyspark_kafkalite.ingest import files
from pyspark_kafkalite.ingest.layout import FileLayout


def test_nested_fields_get_a_dictionary_and_statistics_and_raw_bytes_get_neither(tmp_path):
    table = pa.table(
        {
            "trip": [{"stops": [{"city": "Oslo"}], "photo": b"\xff"}],
            "tags": pa.array([[("class", "first")]], pa.map_(pa.string(), pa.string())),
        }
    )
    with files.create(tmp_path / "file", table.schema, FileLayout(None)) as writer:
        writer.write_table(table)

    group = parquet.read_metadata(tmp_path / "file").row_group(0)
    columns = [group.column(number) for number in range(group.num_columns)]
    assert [(each.has_dictionary_page, each.statistics and each.statistics.min) for each in columns] == [
        (True, "Oslo"),
        (False, None),
        (True, "class"),
        (True, "first"),
    ]
