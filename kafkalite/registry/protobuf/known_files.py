"""The files that a Protobuf schema may import without a reference, as in Confluent's registry."""

import functools
import importlib
import re

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from kafkalite.extras import how_to_install
from kafkalite.registry.errors import RegistryError

NAME = re.compile(r"(?:google/(?:protobuf|type)|confluent(?:/type)?)/\w+\.proto")


def needs_extra() -> RegistryError:
    return RegistryError(
        f"This Protobuf schema needs more than the plain install: {how_to_install('protobuf')}"
    )


def _fields(*fields: str) -> str:
    """Each is a name and a type, after a * if it is repeated. They are numbered from 1."""
    written = []
    for number, field in enumerate(fields, 1):
        name, kind = field.removeprefix("*").split()
        label = "REPEATED" if field.startswith("*") else "OPTIONAL"
        kind = f"TYPE_MESSAGE type_name: '{kind}'" if "." in kind else f"TYPE_{kind.upper()}"
        written.append(f"field {{ name: '{name}' number: {number} label: LABEL_{label} type: {kind} }}")
    return " ".join(written)


_META_OPTIONS = " ".join(
    f"extension {{ name: '{name}_meta' extendee: '.google.protobuf.{name.title().replace('_', '')}Options' "
    "number: 1088 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: '.confluent.Meta' }"
    for name in ("file", "message", "field", "enum", "enum_value")
)
_META_FIELDS = ("doc string", "*params .confluent.Meta.ParamsEntry", "*tags string", "*rules .confluent.Rule")
_CONFLUENT = {
    "confluent/meta.proto": f"""
        package: 'confluent' dependency: 'google/protobuf/descriptor.proto' {_META_OPTIONS}
        message_type {{
            name: 'Meta' {_fields(*_META_FIELDS)}
            nested_type {{
                name: 'ParamsEntry' {_fields("key string", "value string")} options {{ map_entry: true }}
            }}
        }}
        message_type {{
            name: 'Rule' {_fields("name string", "doc string", "expr string", "sql string")}
        }}""",
    "confluent/type/decimal.proto": f"""
        package: 'confluent.type'
        message_type {{ name: 'Decimal' {_fields("value bytes", "precision uint32", "scale int32")} }}""",
    "confluent/type/variant.proto": f"""
        package: 'confluent.type'
        message_type {{ name: 'Variant' {_fields("metadata bytes", "value bytes")} }}""",
}


@functools.lru_cache(maxsize=128)
def known_file(name: str) -> FileDescriptorProto | None:
    if name in _CONFLUENT:
        return text_format.Parse(_CONFLUENT[name], FileDescriptorProto(name=name, syntax="proto3"))
    if not (NAME.fullmatch(name) and name.startswith("google/")):
        return None
    module = f"{name.removesuffix('.proto').replace('/', '.')}_pb2"
    try:
        return FileDescriptorProto.FromString(importlib.import_module(module).DESCRIPTOR.serialized_pb)
    except ModuleNotFoundError as error:
        if error.name == module:
            return None
        raise needs_extra() from None
