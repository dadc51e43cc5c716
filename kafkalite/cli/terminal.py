"""What commands print. Text from users and brokers passes through here, so that it stays text."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from kafkalite.api.unsafe_text import BEYOND_C0

FAILED = 1
MISUSED = 2
UNHEALTHY = 3

_BEYOND_C0 = rf"{BEYOND_C0}\ud800-\udfff"  # a lone surrogate is a byte that is not UTF-8
_UNSAFE = re.compile(rf"[\x00-\x08\x0a-\x1f{_BEYOND_C0}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_C0}]")


def printable(text: str | bytes) -> str:
    """With control characters but the tab, and bytes that are not UTF-8, written as Python's escapes."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_json(text: str) -> str:
    """The same JSON, with the control characters escaped that JSON allows in a string."""
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def report(message: object, *details: str) -> None:
    lines = [f"kafkalite: {message}", *details]
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def say(line: str) -> None:
    print(printable(line))


def show_json(value: object) -> None:
    print(json.dumps(value))


def show_result(value: object, sentence: str, *, as_json: bool) -> None:
    if as_json:
        show_json(value)
    else:
        say(sentence)


def show_facts(facts: Mapping[str, object]) -> None:
    _show_cells([[label, cell(fact)] for label, fact in facts.items()], set())


def show_table(rows: Sequence[Mapping[str, object]], columns: str, *, if_empty: str = "") -> None:
    """`columns` has the keys to show, with spaces between them. Nothing is wrapped or cut, so grep works."""
    keys = columns.split()
    if rows:
        numbers = {at for at, key in enumerate(keys) if any(type(row[key]) is int for row in rows)}
        _show_cells([headings(keys), *([cell(row[key]) for key in keys] for row in rows)], numbers)
    elif if_empty:
        print(if_empty, file=sys.stderr)


def headings(keys: Iterable[str]) -> list[str]:
    return [key.upper().replace("_", "-") for key in keys]


def cell(value: object) -> str:
    match value:
        case None | False | "" | []:
            return "-"
        case True:
            return "yes"
        case list() | tuple():
            return ",".join(map(cell, value))
    return printable(str(value)).replace("\t", "\\t")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _show_cells(rows: Sequence[Sequence[str]], right_aligned: set[int]) -> None:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)]
        cells = [gaps[at] + text if at in right_aligned else text + gaps[at] for at, text in enumerate(row)]
        print("  ".join(cells).rstrip())
