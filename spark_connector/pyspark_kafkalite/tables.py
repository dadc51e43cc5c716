"""Carries the options of `CREATE TABLE ... USING kafkalite` to the table's reads and writes.

Spark shows a Python source those options once, when it asks for the columns. A SELECT or an INSERT gives it
only the columns, so the options travel in the metadata of the column `topic`.

A write is given the columns of its query, and a query of one table can bring that table's metadata to a write
that is meant for another. To tell the two apart, `topic` is a VARCHAR. Spark leaves that mark on a query's
column, and takes it off when it fits the column to the table that is written. It fits only a column of
another type, so each table has a length of its own.
"""

import json
import zlib
from collections.abc import Mapping

from pyspark.sql.types import StructType

from kafkalite import ConfigError
from pyspark_kafkalite.columns import spark_schema
from pyspark_kafkalite.option_values import Options
from pyspark_kafkalite.options import READ_OPTIONS, TOPIC_OPTIONS
from pyspark_kafkalite.security import SECRETS, security_settings

_OPTIONS = "kafkalite.options"
_VARCHAR = "__CHAR_VARCHAR_TYPE_STRING"
_LENGTHS = range(249, 4000)  # enough for any topic's name, and not too much for a database's column
_OF_WRITES = ("topic", "transactional")  # those that can hold for every write to a table


def table_schema(properties: Mapping[str, str]) -> StructType:
    """Among a table's properties, those of its OPTIONS clause have a prefix."""
    declared = {
        name.removeprefix("option."): text for name, text in properties.items() if name.startswith("option.")
    }
    given = Options(declared, (*READ_OPTIONS, *_OF_WRITES), {})
    given.servers()
    advice = "the catalog would show the secret. Give username and passwordFile, and PEM files"
    given.refuse(dict.fromkeys(SECRETS, advice))
    security_settings(given)
    schema = spark_schema(given.flag("includeHeaders", default=False))
    text = json.dumps(declared, sort_keys=True)
    length = _LENGTHS[zlib.crc32(text.encode()) % len(_LENGTHS)]
    schema["topic"].metadata = {_OPTIONS: text, _VARCHAR: f"varchar({length})"}
    return schema


def read_options(options: Mapping[str, str], schema: StructType) -> dict[str, str]:
    """A query's own options come before its table's."""
    table = _table_options(options, _metadata(schema))
    if "topic" in table and not any(name.lower() in {**table, **options} for name in TOPIC_OPTIONS):
        table["subscribe"] = table["topic"]
    return {name: text for name, text in table.items() if name not in _OF_WRITES} | dict(options)


def write_options(options: Mapping[str, str], schema: StructType) -> dict[str, str]:
    metadata = _metadata(schema)
    table = _table_options(options, {} if _VARCHAR in metadata else metadata)
    if "subscribe" in table and "," not in table["subscribe"]:
        table.setdefault("topic", table["subscribe"])
    of_reads = {name.lower() for name in READ_OPTIONS if not name.startswith("kafka.")}
    return {name: text for name, text in table.items() if name not in of_reads} | dict(options)


def _metadata(schema: StructType) -> Mapping[str, str]:
    return schema["topic"].metadata if "topic" in schema.names else {}


def _table_options(options: Mapping[str, str], metadata: Mapping[str, str]) -> dict[str, str]:
    if "servers" in options or "kafka.bootstrap.servers" in options:
        return {}
    if _OPTIONS not in metadata:
        raise ConfigError(
            "The option servers must be set, to the brokers' addresses. Spark passes on a table's "
            "options only if CREATE TABLE lists no columns and has no AS SELECT. To copy a table's rows to "
            "itself, name the columns: INSERT INTO t (key, value) SELECT key, value FROM t"
        )
    table: dict[str, str] = json.loads(metadata[_OPTIONS])
    return table
