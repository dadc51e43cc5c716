"""kafkalite as a Spark data source and sink. Spark finds `DefaultSource` here by itself.

Every Spark job that looks for a data source imports this module, so it loads no client and no Arrow.
"""

from typing import TYPE_CHECKING

from kafkalite import ConfigError, require_extra

try:
    import pyspark
except ModuleNotFoundError:
    require_extra("spark", "The Spark connector")
    raise

if TYPE_CHECKING:
    from pyspark.sql.datasource import (
        DataSourceReader,
        DataSourceStreamReader,
        DataSourceStreamWriter,
        DataSourceWriter,
    )
    from pyspark.sql.types import StructType

    from pyspark_kafkalite.functions import from_registry as from_registry
else:

    def __getattr__(name: str) -> object:
        if name != "from_registry":
            raise AttributeError(f"module 'pyspark_kafkalite' has no attribute {name!r}")
        check_pyspark()
        from pyspark_kafkalite.functions import from_registry

        return from_registry


_OLDEST_PYSPARK = (4, 2)


def check_pyspark() -> None:
    if tuple(map(int, pyspark.__version__.split(".")[:2])) < _OLDEST_PYSPARK:
        oldest = ".".join(map(str, _OLDEST_PYSPARK))
        raise ConfigError(
            f"The Spark connector needs pyspark {oldest} or later, and this is {pyspark.__version__}: "
            f"pip install 'pyspark>={oldest}'"
        )
    require_extra("spark", "The Spark connector")


try:
    from pyspark.sql.datasource import DataSource
except ImportError:  # Spark 3 has no Python data sources
    check_pyspark()
    raise


class DefaultSource(DataSource):
    def __init__(self, options: dict[str, str]) -> None:
        check_pyspark()  # not on import, where it would break Spark's search for other sources too
        super().__init__(options)

    @classmethod
    def name(cls) -> str:
        return "kafkalite"

    def schema(self) -> "StructType":
        from pyspark_kafkalite.columns import spark_schema
        from pyspark_kafkalite.options import includes_headers
        from pyspark_kafkalite.tables import table_schema
        from pyspark_kafkalite.worker import freeze_imports

        freeze_imports()
        if "provider" in self.options:  # CREATE TABLE
            return table_schema(self.options)
        return spark_schema(includes_headers(self.options))

    def reader(self, schema: "StructType") -> "DataSourceReader":
        from pyspark_kafkalite.options import ReadOptions
        from pyspark_kafkalite.reader import BatchReader

        return BatchReader(ReadOptions.parse(self._read_options(schema)))

    def streamReader(self, schema: "StructType") -> "DataSourceStreamReader":
        from pyspark_kafkalite.options import StreamOptions
        from pyspark_kafkalite.stream import StreamReader

        return StreamReader(StreamOptions.parse(self._read_options(schema)))

    def writer(self, schema: "StructType", overwrite: bool) -> "DataSourceWriter":
        from pyspark_kafkalite.sink.options import WriteOptions
        from pyspark_kafkalite.sink.writers import BatchWriter

        if overwrite:
            raise ConfigError('A topic cannot be overwritten: use mode("append")')
        return BatchWriter(WriteOptions.parse(self._write_options(schema), schema))

    def streamWriter(self, schema: "StructType", overwrite: bool) -> "DataSourceStreamWriter":
        """In the output mode `complete` each result is appended, as by Spark's Kafka sink."""
        from pyspark_kafkalite.sink.options import WriteOptions
        from pyspark_kafkalite.sink.writers import StreamWriter

        return StreamWriter(WriteOptions.parse(self._write_options(schema), schema, is_stream=True))

    def _read_options(self, schema: "StructType") -> dict[str, str]:
        from pyspark_kafkalite.columns import spark_schema
        from pyspark_kafkalite.options import includes_headers
        from pyspark_kafkalite.tables import read_options

        options = read_options(self.options, schema)
        if schema.simpleString() != spark_schema(includes_headers(options)).simpleString():
            raise ConfigError("The kafkalite source has fixed columns: do not give it a schema")
        return options

    def _write_options(self, schema: "StructType") -> dict[str, str]:
        from pyspark_kafkalite.tables import write_options

        return write_options(self.options, schema)
