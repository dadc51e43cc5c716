"""What the reader and the writer share: building the source of one function for one message and version.

The source comes from the declarations alone. No byte from the network ever reaches it.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafkalite.wire.kafka.codec.schema import StructField

MAX_STRING_BYTES = 0x7FFF  # Kafka's limit, for compact strings too
FIXED_WIDTH = frozenset({"?", "b", "h", "i", "q", "d", "16s"})


def runs(members: list[StructField]) -> Iterator[list[StructField]]:
    """Each run of fixed-width neighbours, which one `struct` call handles, and every other member alone."""
    for fixed, group in itertools.groupby(members, lambda member: member.type.kind in FIXED_WIDTH):
        if fixed:
            yield list(group)
        else:
            yield from ([member] for member in group)


class GeneratedSource:
    def __init__(self, version: int, *, flexible: bool) -> None:
        self.version = version
        self.flexible = flexible
        self._lines: list[str] = []
        self._indent = ""
        self._globals: dict[str, Any] = {}
        self._numbers = itertools.count()

    def emit(self, *lines: str) -> None:
        self._lines += [self._indent + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.emit(opening)
        self._indent += " "
        yield
        self._indent = self._indent[:-1]

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: object) -> str:
        """A name by which the function can reach `value`."""
        name = self.variable()
        self._globals[name] = value
        return name

    def length_code(self, kind: str) -> str:
        """How a version that is not flexible gives the length of a string, of bytes or of an array."""
        return "h" if kind == "string" else "i"

    def function(self, name: str, title: str, **names: object) -> Any:
        scope = self._globals | names
        exec(compile("\n".join(self._lines), f"<{name} {title}>", "exec"), scope)
        return scope[name]
