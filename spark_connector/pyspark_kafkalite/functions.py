"""Functions on a DataFrame's columns."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import compute
from pyspark.sql import Column
from pyspark.sql.pandas.functions import arrow_udf

from kafkalite import RegistryClient
from pyspark_kafkalite import check_pyspark
from pyspark_kafkalite.ingest.decoding import slices
from pyspark_kafkalite.ingest.registry.subjects import Subjects

_BESIDE = {"rejected_value": "binary", "rejected_reason": "string", "unknown_fields": "string"}


def from_registry(
    data: Column | str,
    subject: str | Sequence[str],
    registry: str | RegistryClient,
    *,
    message: str | None = None,
    reject_unknown_fields: bool = False,
) -> Column:
    """Decodes a binary column of a schema registry's Avro, Protobuf or JSON, each value by its own schema.

    The result is a struct, which is null for a null value. It has the fields of every version that `subject`
    has now, and then `rejected_value`, `rejected_reason` and `unknown_fields`, as in an ingest. `message`
    chooses among those of a Protobuf file. By default they are all that are not another's field.
    """
    check_pyspark()
    subjects = Subjects(registry, reject_unknown_fields=reject_unknown_fields)
    decoder = subjects.of([subject] if isinstance(subject, str) else list(subject), message, _BESIDE)
    kind = decoder.row.spark_type()
    for name, type_name in _BESIDE.items():
        kind.add(name, type_name)
    names = kind.names

    def from_registry(values: pa.Array) -> pa.Array:
        values, parts = values.cast(pa.binary()), []
        for each in (values[part] for part in slices(values, decoder.row.width)) if len(values) else [values]:
            found = decoder.decode(each)
            rejected = compute.if_else(found.reasons.is_valid(), each, None)
            columns = [*found.columns, rejected, found.reasons, found.unknown_fields]
            parts.append(pa.StructArray.from_arrays(columns, names, mask=each.is_null()))
        return pa.concat_arrays(parts)

    decoded: Column = arrow_udf(from_registry, kind)(data)  # type: ignore[call-overload]
    return decoded
