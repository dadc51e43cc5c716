"""Derives the function that writes one message at one version, as buffers that leave records uncopied.

In that function `out` is the buffer being filled and `buffers` holds the ones before it.
"""

import struct
from collections.abc import Callable
from typing import Any

from kafkalite.api.errors import InvalidRequestError
from kafkalite.wire.kafka.codec.schema import Struct, StructField, WireType, layout
from kafkalite.wire.kafka.codec.source import FIXED_WIDTH, MAX_STRING_BYTES, GeneratedSource, runs

# Bytearrays, and between them each non-empty records field, as the very object that the message held.
Buffers = list[Any]
Writer = Callable[[Struct, bytearray], Buffers]


def derive_writer(
    message: type[Struct], version: int, *, flexible: bool, header_tags: bool = False
) -> Writer:
    """A function that writes a message onto the end of a bytearray, which is the first buffer it returns.

    With `header_tags`, it first writes the empty tagged fields that end a flexible header.
    """
    title = f"{message.__name__} v{version}"
    source = _WriterSource(version, flexible=flexible)
    with source.block("def write(message, out):"):
        if header_tags:
            source.emit("out.append(0)")
        with source.block("try:"):
            source.emit("buffers = []")
            source.struct(message, "message")
        source.emit(
            "except (ValueError, struct.error) as cause:",
            f" raise Invalid(f'Cannot write {title}: {{cause}}') from cause",
            "if out: buffers.append(out)",
            "return buffers",
        )
    writer: Writer = source.function(
        "write", title, struct=struct, put_varint=_put_varint, Invalid=InvalidRequestError
    )
    return writer


def _put_varint(out: bytearray, value: int) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


class _WriterSource(GeneratedSource):
    def struct(self, declared: type[Struct], owner: str) -> None:
        fields = layout(declared, self.version)
        for run in runs(fields.inline):
            if run[0].type.kind in FIXED_WIDTH:
                self._fixed([(f"{owner}.{m.name}", m.type.kind) for m in run])
            else:
                self._member(run[0], owner, declared.__name__)
        if fields.tagged:
            self._tagged_fields(fields.tagged, owner, declared.__name__)
        elif self.flexible:
            self.emit("out.append(0)")

    def _tagged_fields(self, members: list[StructField], owner: str, owner_name: str) -> None:
        count_at, outer = self.variable(), self.variable()
        self.emit(f"{count_at} = len(out)", "out.append(0)")
        for member in members:
            with self.block(f"if {owner}.{member.name} != {member.default!r}:"):
                # The size comes first, so the value is written aside.
                self.emit(f"out[{count_at}] += 1", f"{outer} = out", "out = bytearray()")
                self._member(member, owner, owner_name)
                self.emit(
                    f"put_varint({outer}, {member.tag})",
                    f"put_varint({outer}, len(out))",
                    f"{outer} += out",
                    f"out = {outer}",
                )

    def _member(self, member: StructField, owner: str, owner_name: str) -> None:
        value = self.variable()
        self.emit(f"{value} = {owner}.{member.name}")
        self._value(member.type, value, f"{owner_name}.{member.name}")

    def _value(self, wire_type: WireType, value: str, name: str) -> None:
        kind = wire_type.kind
        if kind in FIXED_WIDTH:
            self._fixed([(value, kind)])
        elif kind == "struct" and wire_type.nullable:
            self.emit(f"out.append(255 if {value} is None else 1)")
            with self.block(f"if {value} is not None:"):
                self.struct(wire_type.of, value)
        elif kind == "struct":
            self.struct(wire_type.of, value)
        else:
            null = b"\0" if self.flexible else struct.pack(">" + self.length_code(kind), -1)
            refusal = f"raise ValueError('{name} is null, which is not allowed')"
            self.emit(f"if {value} is None: " + (f"out += {null!r}" if wire_type.nullable else refusal))
            with self.block("else:"):
                self._sized(wire_type, value, name)

    def _sized(self, wire_type: WireType, value: str, name: str) -> None:
        kind = wire_type.kind
        if kind == "string":
            self.emit(
                f"{value} = {value}.encode()",
                f"if len({value}) > {MAX_STRING_BYTES}:",
                f" raise ValueError('{name} is longer than {MAX_STRING_BYTES} bytes')",
            )
        self.emit(f"n = len({value})")
        if self.flexible:
            self.emit("if n < 127: out.append(n + 1)", "else: put_varint(out, n + 1)")
        else:
            self._fixed([("n", self.length_code(kind))])
        if kind == "array":
            item = self.variable()
            with self.block(f"for {item} in {value}:"):
                self._value(wire_type.of, item, f"an element of {name}")
        elif kind == "records":
            self.emit(f"if n: buffers += out, {value}; out = bytearray()")
        else:
            self.emit(f"out += {value}")

    def _fixed(self, values: list[tuple[str, str]]) -> None:
        for value, code in values:
            if code == "16s":  # `struct` would pad or cut it in silence
                self.emit(f"if len({value}) != 16: raise ValueError('a UUID is not 16 bytes long')")
        pack = self.constant(struct.Struct(">" + "".join(code for _, code in values)).pack)
        self.emit(f"out += {pack}({', '.join(value for value, _ in values)})")
