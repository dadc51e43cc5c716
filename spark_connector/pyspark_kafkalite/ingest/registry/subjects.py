"""Makes a table, and its decoder, from what the registry has for some topics."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute
from pyspark.sql import types

from kafkalite import ConfigError, RegistryClient, RegistryError, SchemaCodec
from pyspark_kafkalite.ingest.decoding import Batch
from pyspark_kafkalite.ingest.registry import protobuf, table
from pyspark_kafkalite.ingest.registry.decoder import KEY, FramedDecoder, RegistryDecoder, Unframer, shape_of
from pyspark_kafkalite.ingest.registry.readers import settle_defaults
from pyspark_kafkalite.ingest.registry.shapes import as_row, named

_IS_KEY = "kafkalite.key"  # in the metadata of the key's column
_SUBJECT_NOT_FOUND = 40401


class Table(NamedTuple):
    schema: dict[str, Any]  # in Spark's JSON form
    decoder: RegistryDecoder


class Subjects:
    def __init__(
        self,
        registry: str | RegistryClient,
        *,
        reject_unknown_fields: bool = False,
        epoch_unit: str | None = None,
    ) -> None:
        self._codec = SchemaCodec(RegistryClient(registry) if isinstance(registry, str) else registry)
        self._reject_unknown_fields, self._epoch_unit = reject_unknown_fields, epoch_unit
        self._ids: dict[tuple[str, int], int] = {}  # by subject and version

    def table(
        self,
        topics: list[str],
        last_schema: dict[str, Any] | None,
        taken: Collection[str],
        sample: Callable[[], pa.Table],
    ) -> Table:
        """`taken` are the destination's column names. `sample` gives some of the records that are to land.

        Call it once their offsets are fixed: each version that wrote one of them is registered by then.
        """
        fields = list(types.StructType.fromJson(last_schema)) if last_schema else []
        last_value, last_key = (
            [each for each in fields if (_IS_KEY in each.metadata) == is_key] for is_key in (False, True)
        )
        by_topic = {topic: self._ids_of(f"{topic}-value") for topic in topics}
        ids = [id for each in by_topic.values() for id in each]
        if others := [topic for topic in topics if not by_topic[topic]]:
            # Their subjects are named in another way, such as after their records.
            records = sample().filter(compute.field("topic").isin(others))
            ids += sorted({id for id, _ in self._writers(records["value"], ids)}, reverse=True)
            if not ids and any(map(SchemaCodec.is_framed, records["value"].drop_null().to_pylist())):
                last_value = []  # another registry, or an emptied one, would reject every value
        values = self._decoder(ids, lambda: self._messages(sample()["value"], ids), last_value)
        if not values:
            missing = ", ".join(f"{topic}-value" for topic in others) or "with a message"
            raise ConfigError(
                f"{self._codec.client.url} has no subject {missing}, and no value names a schema of that "
                "registry. For plain JSON, give a schema instead"
            )
        table.name_children(values.row, taken)

        by_topic = {topic: self._ids_of(f"{topic}-key") for topic in topics}
        ids = [id for each in by_topic.values() for id in each] if all(by_topic.values()) else []
        keys = self._decoder(ids, lambda: self._messages(sample()["key"], ids), last_key, is_key=True)
        schema = values.row.spark_type()
        if keys:
            table.name_children(keys.row, [*taken, *schema.names])
            [field] = keys.row.spark_type()
            schema.add(field.name, field.dataType, metadata=field.metadata | {_IS_KEY: True})
        for each in filter(None, (values, keys)):
            settle_defaults(each.row)
        return Table(schema.jsonValue(), RegistryDecoder(values, keys))

    def of(self, subjects: list[str], message: str | None, taken: Collection[str]) -> FramedDecoder:
        """For a table of its own. `message` is a Protobuf message's name, with or without its package."""
        ids = []
        for subject in subjects:
            if not (found := self._ids_of(subject)):
                raise ConfigError(f"{self._codec.client.url} has no subject {subject}")
            ids += found
        known = self._message_names(ids)
        names = {name for name in known if f".{name}".endswith(f".{message}")} if message else set()
        if message and len(names) != 1:
            raise ConfigError(f"The message must be one of {', '.join(sorted(known)) or 'a Protobuf schema'}")
        if not (decoder := self._decoder(ids, lambda: names, [])):
            raise ConfigError("Give a subject that has a record or a message")
        table.name_children(decoder.row, taken)
        settle_defaults(decoder.row)
        return decoder

    def _ids_of(self, subject: str) -> list[int]:
        """The newest version first, and those that were deleted last, since their records may remain."""
        client, versions = self._codec.client, list[int]()
        for query in ({"deleted": "true"}, {}):
            try:
                versions = sorted(client.versions(subject, **query), reverse=True) + versions
            except RegistryError as error:
                if error.error_code != _SUBJECT_NOT_FOUND:
                    raise
                break
        newest = versions[:1]  # a subject that is deleted for good and made again has its numbers again
        for version in dict.fromkeys(versions):
            if (subject, version) not in self._ids or version in newest:
                self._ids[subject, version] = client.version(subject, version, deleted="true").id
        return [self._ids[subject, version] for version in versions]

    def _decoder(
        self,
        ids: list[int],
        message_names: Callable[[], Collection[str]],
        landed: list[types.StructField],
        *,
        is_key: bool = False,
    ) -> FramedDecoder | None:
        """Its new columns have no names yet. `message_names` chooses among a Protobuf file's messages."""
        schemas: list[Any] = [self._codec.schema(id) for id in dict.fromkeys(ids)]
        known = self._message_names(ids)
        names = known.intersection(message_names()) if len(known) > 1 else known
        row = None
        for schema in schemas:
            for message in (
                _chosen(schema, names, guesses=not landed) if schema.type == "PROTOBUF" else [None]
            ):
                shape = shape_of(schema, message)
                column = table.column_of(named(KEY, shape) if is_key else as_row(shape))
                if row:
                    table.merge(row, column)
                row = row or column
        if landed:
            newer, row = row, table.landed(types.StructType(landed))
            if newer:
                table.merge(row, newer, has_landed=True)
        if row is None:
            return None
        rejects = self._reject_unknown_fields and not is_key
        return FramedDecoder(self._codec, row, frozenset(ids), is_key, rejects, self._epoch_unit)

    def _message_names(self, ids: list[int]) -> set[str]:
        schemas: list[Any] = [self._codec.schema(id) for id in ids]
        return {name for each in schemas if each.type == "PROTOBUF" for name in each.messages()}

    def _messages(self, values: pa.ChunkedArray, own_ids: list[int]) -> set[str]:
        return {message.full_name for _, message in self._writers(values, own_ids) if message}

    def _writers(self, values: pa.ChunkedArray, own_ids: list[int]) -> Iterator[tuple[int, Any]]:
        unframer = Unframer(self._codec, "value", own_ids)
        for chunk in values.chunks:
            yield from ((each.id, each.message) for each in unframer.by_writer(chunk, Batch(chunk)))


def _chosen(schema: Any, names: Collection[str], *, guesses: bool) -> list[Any]:
    """With no names to go by, the only outermost message, or if it `guesses` all of them."""
    if not names:
        outermost = protobuf.outermost_messages(schema)
        return outermost if guesses or len(outermost) == 1 else []
    return [message for name, message in schema.messages().items() if name in names]
