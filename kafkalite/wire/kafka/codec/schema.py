"""The words in which a message is declared, and the layout that a declaration gives at one version.

A `Struct` lists its fields in wire order. Besides the aliases here, a field may be a `bool`, a `str`,
`bytes`, another `Struct` or a `list` of one type, and `| None` makes it nullable.
"""

import dataclasses
import threading
from collections.abc import Sized
from types import NoneType
from typing import Annotated, Any, NamedTuple, TypeVar, cast, dataclass_transform, get_args, get_origin

T = TypeVar("T")

# The mark on a fixed-width type is its code in the `struct` module.
Int8 = Annotated[int, "b"]
Int16 = Annotated[int, "h"]
Int32 = Annotated[int, "i"]
Int64 = Annotated[int, "q"]
Float64 = Annotated[float, "d"]
Uuid = Annotated[bytes, "16s"]
# Record batches are never copied: they are read as a view of the frame and written as a buffer of their
# own. The writer asks only for their length in bytes, so a Payload may be, say, a slice of a file.
RecordsView = Annotated[memoryview, "records"]
Payload = Annotated[Sized, "records"]

NO_UUID = bytes(16)

_KIND_OF_TYPE = {bool: "?", str: "string", bytes: "bytes"}
_LAST_VERSION = 0x7FFF
_completing = threading.Lock()


class _Presence(NamedTuple):
    since: int = 0
    until: int = _LAST_VERSION
    nullable_since: int = 0
    tag: int | None = None


def field(
    default: T, *, since: int = 0, until: int = _LAST_VERSION, nullable_since: int = 0, tag: int | None = None
) -> T:
    """A field that is on the wire from version `since` to `until`, both included.

    At other versions it reads as `default` and is not written, so one handler serves them all. A field
    with a `tag` is written only when it differs from `default`. A default of `[]` is a new list each time.
    """
    metadata = {"presence": _Presence(since, until, nullable_since, tag)}
    if default == []:
        return cast(T, dataclasses.field(default_factory=list, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(kw_only_default=True)
class Struct:
    """A message or a part of one: a keyword-only dataclass, from the moment that it is first used.

    Making every dataclass on import would add tens of milliseconds to a broker's start.
    """

    def __init__(self, **values: Any) -> None:
        _complete(type(self))
        type(self).__init__(self, **values)


def _complete(struct: type[Any]) -> tuple[dataclasses.Field[Any], ...]:
    with _completing:
        if not dataclasses.is_dataclass(struct):
            dataclasses.dataclass(kw_only=True)(struct)
    return dataclasses.fields(struct)


class WireType(NamedTuple):
    kind: str  # a code of the `struct` module, "string", "bytes", "records", "array" or "struct"
    nullable: bool = False
    of: Any = None  # an array's element WireType, or a struct's class


class StructField(NamedTuple):
    name: str
    type: WireType
    default: object
    tag: int | None


class Layout(NamedTuple):
    """A struct's fields at one version."""

    inline: list[StructField]  # in wire order
    tagged: list[StructField]  # in the order of their tags
    absent: list[StructField]


def layout(struct: type[Struct], version: int) -> Layout:
    result = Layout([], [], [])
    for declared in _complete(struct):
        presence = declared.metadata.get("presence", _Presence())
        wire_type = _wire_type(declared.type, may_be_null=version >= presence.nullable_since)
        if presence.tag is not None and wire_type.kind == "struct":  # None only means that it is left out
            wire_type = wire_type._replace(nullable=False)
        default = [] if declared.default_factory is list else declared.default
        member = StructField(declared.name, wire_type, default, presence.tag)
        if not presence.since <= version <= presence.until:
            result.absent.append(member)
        elif presence.tag is None:
            result.inline.append(member)
        else:
            result.tagged.append(member)
    return result


def _wire_type(annotation: Any, *, may_be_null: bool = False) -> WireType:
    arguments = get_args(annotation)
    if NoneType in arguments:
        return _wire_type(arguments[0])._replace(nullable=may_be_null)
    if get_origin(annotation) is Annotated:
        return WireType(arguments[1])
    if get_origin(annotation) is list:
        return WireType("array", of=_wire_type(arguments[0]))
    if issubclass(annotation, Struct):
        return WireType("struct", of=annotation)
    return WireType(_KIND_OF_TYPE[annotation])
