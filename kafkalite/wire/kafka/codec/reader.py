"""Derives the function that reads one message at one version, in time and memory bounded by its bytes.

In that function `data` is the frame, `at` the position, `end` the frame's length, `n` the latest length or
count, and `budget` the elements that the message may still hold.
"""

import struct
from collections.abc import Callable
from typing import TypeVar

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request import MAX_ELEMENTS
from kafkalite.wire.kafka.codec.schema import Struct, StructField, WireType, layout
from kafkalite.wire.kafka.codec.source import FIXED_WIDTH, MAX_STRING_BYTES, GeneratedSource, runs

S = TypeVar("S", bound=Struct)
Reader = Callable[[memoryview, int], tuple[S, int]]


class _MalformedError(Exception):
    """A cause, before the message's name is put to it."""


def derive_reader(
    message: type[S],
    version: int,
    *,
    flexible: bool,
    header_tags: bool = False,
    max_elements: int = MAX_ELEMENTS,
) -> Reader[S]:
    """A function from a frame and a position to the message there and the position after it.

    With `header_tags`, it first skips the tagged fields that end a flexible header.
    """
    title = f"{message.__name__} v{version}"
    source = _ReaderSource(version, flexible=flexible)
    with source.block("def read(data, at):"):
        source.emit("end = len(data)", f"budget = {max_elements}")
        with source.block("try:"):
            if header_tags:
                source.tagged_fields([], "", "the header")
            source.emit(f"return {source.struct(message)}, at")
        source.emit(
            "except (IndexError, struct.error):",
            f" raise Invalid('Malformed {title}: it ends in the middle of a field') from None",
            "except Malformed as cause:",
            f" raise Invalid(f'Malformed {title}: {{cause}}') from None",
        )
    reader: Reader[S] = source.function(
        "read",
        title,
        new=object.__new__,
        struct=struct,
        long_varint=_long_varint,
        bad_length=_bad_length,
        Malformed=_MalformedError,
        Invalid=InvalidRequestError,
    )
    return reader


def _long_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The unsigned varint at `at`, whose first byte is known not to be its last, and the position after."""
    value = data[at] - 128
    for shift in (7, 14, 21, 28):
        at += 1
        byte = data[at]
        if byte < 128:
            return value + (byte << shift), at + 1
        value += byte - 128 << shift
    raise _MalformedError("a varint runs past five bytes")


def _bad_length(name: str, claimed: int, bytes_left: int, unit: str) -> _MalformedError:
    if claimed == -1:
        return _MalformedError(f"{name} is null, which is not allowed")
    if claimed < 0:
        return _MalformedError(f"{name} has the negative length {claimed}")
    if claimed > bytes_left:
        return _MalformedError(f"{name} claims {claimed} {unit}, but {bytes_left} bytes are left")
    limit = f"{MAX_STRING_BYTES} for a string" if unit == "bytes" else f"{MAX_ELEMENTS} for a whole message"
    return _MalformedError(f"{name} claims {claimed} {unit}, past the limit of {limit}")


class _ReaderSource(GeneratedSource):
    def struct(self, declared: type[Struct]) -> str:
        """Emits the reading of a struct, and returns the variable that holds it."""
        fields = layout(declared, self.version)
        owner = self.variable()
        self.emit(f"{owner} = new({self.constant(declared)})")
        for run in runs(fields.inline):
            if run[0].type.kind in FIXED_WIDTH:
                self._fixed([f"{owner}.{m.name}" for m in run], "".join(m.type.kind for m in run))
            else:
                self._value(run[0].type, f"{owner}.{run[0].name}", f"{declared.__name__}.{run[0].name}")
        for member in fields.absent + fields.tagged:
            self.emit(f"{owner}.{member.name} = {member.default!r}")
        if self.flexible:
            self.tagged_fields(fields.tagged, owner, declared.__name__)
        return owner

    def tagged_fields(self, known: list[StructField], owner: str, owner_name: str) -> None:
        name = f"a tagged field of {owner_name}"
        tag, stop = self.variable(), self.variable()
        with self.block("if data[at]:"):
            self._varint("n")
            self._check_count(f"the tag section of {owner_name}")
            with self.block("for _ in range(n):"):
                self._varint(tag)
                self._varint("n")
                self._check_size(name, stop)
                for member in known:
                    with self.block(f"if {tag} == {member.tag}:"):
                        self._value(member.type, f"{owner}.{member.name}", f"{owner_name}.{member.name}")
                        self.emit(f"if at != {stop}: raise Malformed('{name} is not of its stated size')")
                self.emit(f"at = {stop}")
        self.emit("else: at += 1")

    def _value(self, wire_type: WireType, target: str, name: str) -> None:
        if wire_type.kind in FIXED_WIDTH:
            self._fixed([target], wire_type.kind)
        elif wire_type.kind == "struct" and wire_type.nullable:
            self._fixed(["n"], "b")
            self.emit(f"if n < 0: {target} = None")
            with self.block("else:"):
                self.emit(f"{target} = {self.struct(wire_type.of)}")
        elif wire_type.kind == "struct":
            self.emit(f"{target} = {self.struct(wire_type.of)}")
        else:
            self._length(wire_type.kind)
            if wire_type.nullable:
                self.emit(f"if n == -1: {target} = None")
            with self.block("else:" if wire_type.nullable else "if True:"):
                if wire_type.kind == "array":
                    self._array(wire_type.of, target, name)
                else:
                    self._span(wire_type.kind, target, name)

    def _fixed(self, targets: list[str], codes: str) -> None:
        packed = struct.Struct(">" + codes)
        unpack = self.constant(packed.unpack_from)
        self.emit(f"{', '.join(targets)}, = {unpack}(data, at)", f"at += {packed.size}")

    def _varint(self, target: str) -> None:
        self.emit(
            f"{target} = data[at]",
            f"if {target} < 128: at += 1",
            f"else: {target}, at = long_varint(data, at)",
        )

    def _length(self, kind: str) -> None:
        if self.flexible:
            self._varint("n")
            self.emit("n -= 1")
        else:
            self._fixed(["n"], self.length_code(kind))

    def _check_count(self, name: str) -> None:
        # Every element takes at least a byte.
        self.emit(
            "budget -= n",
            f"if n < 0 or n > end - at or budget < 0: raise bad_length({name!r}, n, end - at, 'elements')",
        )

    def _check_size(self, name: str, stop: str, *, is_string: bool = False) -> None:
        too_long = f" or n > {MAX_STRING_BYTES}" if is_string else ""
        self.emit(
            f"{stop} = at + n",
            f"if n < 0 or {stop} > end{too_long}: raise bad_length({name!r}, n, end - at, 'bytes')",
        )

    def _span(self, kind: str, target: str, name: str) -> None:
        self._check_size(name, "stop", is_string=kind == "string")
        if kind == "string":
            self.emit(
                f"try: {target} = data[at:stop].tobytes().decode()",
                f"except UnicodeDecodeError: raise Malformed('{name} is not UTF-8')",
            )
        else:
            # Plain bytes are copied: a group keeps them for long, and a view would keep the whole frame.
            self.emit(f"{target} = data[at:stop]" + (".tobytes()" if kind == "bytes" else ""))
        self.emit("at = stop")

    def _array(self, element: WireType, target: str, name: str) -> None:
        self._check_count(name)
        items, item = self.variable(), self.variable()
        self.emit(f"{target} = {items} = []")
        with self.block("for _ in range(n):"):
            self._value(element, item, f"an element of {name}")
            self.emit(f"{items}.append({item})")
