"""The schema of JSON values: as the user gives it, and what it may hold."""

import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import types
from pyspark.sql.pandas import types as conversions

from kafkalite import ConfigError

MAX_DIGITS = 38  # of Spark's decimals
_EXAMPLE = "'id BIGINT, name STRING'"
_MAX_FILE_BYTES = 1 << 20
_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}  # of an integer of so many bits
_SCALARS = (
    types.BooleanType,
    types.IntegralType,
    types.FractionalType,
    types.StringType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    types.BinaryType,
    types.VariantType,
)


def schema_text(schema: str | os.PathLike[str]) -> str:
    """The DDL itself, or that of the file which it names."""
    # DDL has a space, a colon or a backtick between a name and its type.
    if isinstance(schema, str) and re.search(r"[\s:`]|^$", schema) and not os.path.isfile(schema):
        text = schema
    else:
        try:
            with Path(schema).expanduser().open("rb") as file:
                content = file.read(_MAX_FILE_BYTES + 1)
            if len(content) > _MAX_FILE_BYTES:
                raise ConfigError(f"The schema file {schema} is larger than 1 MiB")
            is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = content.decode("utf-16" if is_wide else "utf-8-sig")
        except OSError as error:
            raise ConfigError(
                f"Cannot read the schema file {schema}: {error.strerror}. "
                f"A schema is a file, or DDL such as {_EXAMPLE}"
            ) from None
        except UnicodeDecodeError:
            raise ConfigError(f"{schema} is not UTF-8 text: save it as UTF-8") from None
    if not (text := text.strip().rstrip(";,").strip()):
        raise ConfigError(f"The schema is empty. It is DDL such as {_EXAMPLE}")
    return text


def parse(given: str | types.StructType, start_spark: Callable[[], object]) -> dict[str, Any]:
    """In Spark's JSON form, without comments, which may change from run to run."""
    schema: types.DataType | str = given
    if isinstance(schema, str):
        start_spark()
        try:
            schema = types.DataType.fromDDL(schema)
        except PySparkException as error:
            reason = str(error).strip().splitlines()[0]
            raise ConfigError(f"The schema is not DDL such as {_EXAMPLE}: {reason}") from None
    if not isinstance(schema, types.StructType):
        raise ConfigError(f"The schema must name its fields, as in {_EXAMPLE}")
    return cast(dict[str, Any], _plain(schema, "The schema").jsonValue())


def describe(schema: dict[str, Any] | None) -> str:
    if schema is None:
        return "no schema"
    fields = types.StructType.fromJson(schema)
    columns = [f"{f.name} {f.dataType.simpleString()}{'' if f.nullable else ' not null'}" for f in fields]
    return f"the schema '{', '.join(columns)}'"


def ddl(schema: dict[str, Any]) -> str:
    """What `parse` takes. It needs no Spark session."""
    return _fields_ddl(types.StructType.fromJson(schema), " ")


def _fields_ddl(struct: types.StructType, separator: str) -> str:
    def quoted(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"`{name.replace('`', '``')}`"

    return ", ".join(
        f"{quoted(f.name)}{separator}{_type_ddl(f.dataType)}{'' if f.nullable else ' NOT NULL'}"
        for f in struct
    )


def _type_ddl(kind: types.DataType) -> str:
    if isinstance(kind, types.StructType):
        return f"STRUCT<{_fields_ddl(kind, ': ')}>"
    if isinstance(kind, types.MapType):
        return f"MAP<{_type_ddl(kind.keyType)}, {_type_ddl(kind.valueType)}>"
    if isinstance(kind, types.ArrayType):
        return f"ARRAY<{_type_ddl(kind.elementType)}>"
    return kind.simpleString().upper()


def is_wider(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether `new` is another type, and holds every value of `old` exactly."""
    is_integer, is_decimal = pa.types.is_integer, pa.types.is_decimal
    if is_decimal(new) and (is_integer(old) or is_decimal(old)):
        precision, scale = (old.precision, old.scale) if is_decimal(old) else (_DIGITS[old.bit_width], 0)
        return bool(old != new and new.scale >= scale and new.precision - new.scale >= precision - scale)
    if pa.types.is_float64(new) or (is_integer(old) and is_integer(new)):
        return bool((is_integer(old) or pa.types.is_floating(old)) and old.bit_width < new.bit_width)
    return bool(pa.types.is_date(old) and new == pa.timestamp("us"))


def to_arrow(schema: dict[str, Any]) -> pa.Schema:
    return conversions.to_arrow_schema(types.StructType.fromJson(schema), timezone="UTC")


def is_variant(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and conversions.is_variant(kind)


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Nullable throughout, since the row of a rejected value is all null."""
    if pa.types.is_struct(kind) and not is_variant(kind):
        return pa.struct([(field.name, stored_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, stored_type(kind.item_type))
    return pa.list_(stored_type(kind.value_type)) if pa.types.is_list(kind) else kind


def _plain(kind: types.DataType, where: str) -> types.DataType:
    if isinstance(kind, types.StructType):
        if not kind.names or len({name.lower() for name in kind.names}) < len(kind.names):
            raise ConfigError(f"{where} must have fields, and their names must differ by more than case")
        return types.StructType(
            [types.StructField(f.name, _plain(f.dataType, f"The field {f.name}"), f.nullable) for f in kind]
        )
    if isinstance(kind, types.ArrayType):
        return types.ArrayType(_plain(kind.elementType, where), kind.containsNull)
    if isinstance(kind, types.MapType):
        if not isinstance(kind.keyType, types.StringType):
            raise ConfigError(f"{where} must have STRING keys, as a JSON object has")
        return types.MapType(kind.keyType, _plain(kind.valueType, where), kind.valueContainsNull)
    if not isinstance(kind, _SCALARS):
        raise ConfigError(
            f"{where} is {kind.simpleString()}, which ingest does not read from JSON. Use BOOLEAN, a number "
            "type, STRING, BINARY, DATE, TIMESTAMP, TIMESTAMP_NTZ, ARRAY, MAP, STRUCT or VARIANT"
        )
    return kind
