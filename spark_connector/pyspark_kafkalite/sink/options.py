"""The options and columns of a write, under the names of Spark's Kafka sink, checked before any task runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pyspark.sql import types

from kafkalite import ConfigError, JointTransaction
from pyspark_kafkalite.option_values import Options, a_name, one_of, whole_number
from pyspark_kafkalite.security import security_settings

_PRODUCER_SETTINGS = {
    "kafka.batch.size": "batch_size",
    "kafka.buffer.memory": "buffer_memory",
    "kafka.delivery.timeout.ms": "delivery_timeout_ms",
    "kafka.linger.ms": "linger_ms",
    "kafka.max.block.ms": "max_block_ms",
    "kafka.metadata.max.age.ms": "metadata_max_age_ms",
    "kafka.request.timeout.ms": "request_timeout_ms",
}
_KNOWN = ("topic", "transactional", "includeHeaders", "queryName", "txnAppId", "txnVersion")
_TRANSACTION_TIMEOUT_MS = 20_000  # how long readers can wait behind a driver that has died
_REFUSED = {
    "kafka.interceptor.classes": "no Java client is involved",
    "kafka.key.serializer": "keys are bytes or strings; cast the column",
    "kafka.value.serializer": "values are bytes or strings; cast the column",
    "kafka.partitioner.class": "add a column named partition",
    "kafka.partitioner.ignore.keys": "add a column named partition",
    "kafka.transactional.id": "set txnAppId and txnVersion",
}
_TYPES = {
    "topic": ("string",),
    "key": ("binary", "string"),
    "value": ("binary", "string"),
    "headers": ("array<struct<key:string,value:binary>>",),
    "partition": ("int",),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteOptions:
    servers: str
    producer_settings: Mapping[str, Any]
    topic: str | None  # None is each row's own
    columns: Mapping[str, int]  # the positions of those that are sent
    is_transactional: bool
    transaction_timeout_ms: int
    app_id: str | None
    version: int | None  # of a batch job with an `app_id`. A stream has its micro-batch's id
    query_labels: tuple[str | None, ...]  # a stream's name and checkpoint, where the options give them

    @classmethod
    def parse(cls, options: Mapping[str, str], schema: types.StructType, *, is_stream: bool = False) -> Self:
        given = Options(options, _KNOWN, _REFUSED)
        settings: dict[str, Any] = given.numbers(_PRODUCER_SETTINGS, 0) | security_settings(given)
        codec = given.get("kafka.compression.type", one_of("none", "gzip", "snappy", "lz4", "zstd"))
        settings["compression"] = None if codec == "none" else codec
        settings["acks"] = given.get("kafka.acks", one_of("all", "-1", "0", "1")) or "all"
        is_transactional = given.flag("transactional", default=True)
        if is_transactional and settings["acks"] in ("0", "1"):
            raise ConfigError(f"kafka.acks={settings['acks']} can lose records: it needs transactional=false")
        topic = given.get("topic", a_name)
        app_id, version = given.get("txnAppId", a_name), given.get("txnVersion", whole_number(0))
        if is_stream and version is not None:
            raise ConfigError("A stream takes no txnVersion: its micro-batches have their own numbers")
        if not is_stream and (app_id is None) != (version is None):
            raise ConfigError("The options txnAppId and txnVersion go together")
        if app_id and not is_transactional:
            raise ConfigError("The option txnAppId needs transactional=true")
        timeout_ms = given.get("kafka.transaction.timeout.ms", whole_number(1))
        return cls(
            servers=given.servers(),
            producer_settings=settings,
            topic=topic,
            columns=_columns(schema, needs_topic=topic is None),
            is_transactional=is_transactional,
            transaction_timeout_ms=timeout_ms or _TRANSACTION_TIMEOUT_MS,
            app_id=app_id,
            version=version,
            query_labels=(given.get("queryName", str), given.get("checkpointLocation", str))
            if is_stream
            else (),
        )

    def joint(self, job: str, run: str, sequence: int | None) -> JointTransaction:
        """The topic is part of the id, so that one job's writes to two topics do not stand for each other."""
        return JointTransaction(f"spark-write-{job}:{self.topic or ''}", run, sequence)


def _columns(schema: types.StructType, *, needs_topic: bool) -> dict[str, int]:
    """Others are left out, `timestamp` among them, so that what was read can be written as it is."""
    names = schema.fieldNames()
    if "value" not in names:
        raise ConfigError(f"A write needs a column named value, and has only {', '.join(names)}")
    if needs_topic and "topic" not in names:
        raise ConfigError("A write needs the option topic, or a column named topic")
    columns = {}
    for name, allowed in _TYPES.items():
        if name in names and (needs_topic or name != "topic"):
            if names.count(name) > 1:
                raise ConfigError(f"There is more than one column named {name}")
            kind = schema[name].dataType
            text = "string" if isinstance(kind, types.StringType) else kind.simpleString()  # any collation
            if text not in allowed:
                raise ConfigError(f"The column {name} must be {' or '.join(allowed)}, not {text}: cast it")
            columns[name] = names.index(name)
    return columns
