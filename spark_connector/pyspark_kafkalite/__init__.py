"""kafkalite as a Spark data source. Spark finds `DefaultSource` here by itself.

Every Spark job that looks for a data source imports this module, so it loads no client and no Arrow.
"""

from typing import TYPE_CHECKING

import pyspark

from kafkalite import ConfigError

if TYPE_CHECKING:
    from pyspark.sql.datasource import DataSourceReader
    from pyspark.sql.types import StructType

_OLDEST_PYSPARK = (4, 2)


def check_pyspark() -> None:
    if tuple(map(int, pyspark.__version__.split(".")[:2])) < _OLDEST_PYSPARK:
        oldest = ".".join(map(str, _OLDEST_PYSPARK))
        raise ConfigError(
            f"The Spark connector needs pyspark {oldest} or later, and this is {pyspark.__version__}: "
            f"pip install 'pyspark>={oldest}'"
        )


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
        from pyspark_kafkalite.options import ReadOptions

        return spark_schema(ReadOptions.parse(self.options).include_headers)

    def reader(self, schema: "StructType") -> "DataSourceReader":
        from pyspark_kafkalite.options import ReadOptions
        from pyspark_kafkalite.reader import BatchReader

        if schema != self.schema():
            raise ConfigError("The kafkalite source has fixed columns: do not give it a schema")
        return BatchReader(ReadOptions.parse(self.options))
