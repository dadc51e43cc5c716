"""Apache's checker judges whether one Avro schema reads another. This names the field behind each verdict."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from avro import compatibility as apache
from avro.constants import NAMED_TYPES

from kafkalite.registry.avro.values import decimal_of

_MISMATCH = apache.SchemaIncompatibilityType.type_mismatch


def problems(reader: Any, writer: Any) -> Iterator[str]:
    return _Checker().explain(reader, writer, getattr(reader, "name", "the value"))


class _Checker(apache.ReaderWriterCompatibilityChecker):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._explained: set[apache.ReaderWriter] = set()

    def calculate_compatibility(self, reader: Any, writer: Any, location: list[str]) -> Any:
        # The specification has a rule for decimals that the checker leaves out.
        read, written = decimal_of(reader), decimal_of(writer)
        if read and written and (read.scale != written.scale or read.precision < written.precision):
            return apache.incompatible(_MISMATCH, f"{written} cannot be read as {read}", location)
        if reader.type == "union" and writer.type in NAMED_TYPES:
            # It would compare every field of every branch, although only one with the right name can match.
            named = [
                b for b in reader.schemas if b.type == writer.type and apache.schema_name_equals(b, writer)
            ]
            reader = SimpleNamespace(type="union", schemas=named)
        return super().calculate_compatibility(reader, writer, location)

    def check_reader_writer_record_fields(self, reader: Any, writer: Any, location: list[str]) -> Any:
        return super().check_reader_writer_record_fields(reader, _indexed(writer), location)

    def explain(self, reader: Any, writer: Any, path: str) -> Iterator[str]:
        result, pair = self.get_compatibility(reader, writer), apache.ReaderWriter(reader, writer)
        if result.compatibility is apache.SchemaCompatibilityType.compatible or pair in self._explained:
            return
        self._explained.add(pair)
        if writer.type == "union":
            for branch in writer.schemas:
                yield from self.explain(reader, branch, path)
        elif reader.type == "union":
            if alike := [each for each in reader.schemas if _label(each) == _label(writer)]:
                yield from self.explain(alike[0], writer, path)
            else:
                yield f"MISSING_UNION_BRANCH: {path}: the reader's union has no {_label(writer)}"
        elif reader.type != writer.type:
            yield f"TYPE_MISMATCH: {path}: {_label(writer)} cannot be read as {_label(reader)}"
        elif reader.type in NAMED_TYPES and not apache.schema_name_equals(reader, writer):
            yield f"NAME_MISMATCH: {path}: {reader.fullname} has no alias for {writer.fullname}"
        elif reader.type == "array":
            yield from self.explain(reader.items, writer.items, f"{path}[]")
        elif reader.type == "map":
            yield from self.explain(reader.values, writer.values, f"{path}{{}}")
        elif reader.type == "record":
            yield from self._explain_fields(reader, _indexed(writer), path)
        else:
            yield f"{result.incompatibilities[0].name.upper()}: {path}: {', '.join(result.messages)}"

    def _explain_fields(self, reader: Any, writer: Any, path: str) -> Iterator[str]:
        for field in reader.fields:
            if written := apache.lookup_writer_field(writer, field):
                yield from self.explain(field.type, written.type, f"{path}.{field.name}")
            elif not field.has_default:
                yield (
                    f"READER_FIELD_MISSING_DEFAULT_VALUE: {path}.{field.name}: "
                    "the field has no default, and the writer's schema lacks it"
                )


def _indexed(record: Any) -> Any:
    """The library builds `fields_dict` anew for each field that it looks up."""
    return SimpleNamespace(type=record.type, fields_dict=record.fields_dict, props={})


def _label(schema: Any) -> str:
    return str(getattr(schema, "fullname", schema.type))
