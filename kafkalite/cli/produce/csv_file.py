"""A CSV file's rows as JSON lines.

It is read twice. The first pass checks every row and finds each column's kind, so that no column changes its
kind on the way and a bad file sends nothing. Arrow's own inference would turn 007 into 7, and round long ids.
"""

import csv
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv
from pyarrow import compute

from kafkalite.api.errors import InvalidRecordError
from kafkalite.cli.produce.json_text import json_lines, json_text
from kafkalite.cli.produce.source import BLOCK_BYTES

_DELIMITERS = ",;\t|"
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$"  # as in JSON
_NO_VALUE = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "\\n"])  # among numbers or booleans
_BOOLEANS = pa.array(["true", "false"])
_LAYOUT = "The first line must name the columns: see --skip-lines and --delimiter"
_CAUSES = {  # by a word in Arrow's error
    "UTF8": "it has text in another encoding: save it as UTF-8",
    "straddl": f"a row is longer than {BLOCK_BYTES} bytes, or a quote is never closed",
}


@dataclass(slots=True)
class _CsvColumn:
    """What its values so far have been."""

    name: str
    has_decimal_comma: bool
    is_indented: bool  # the header has a space after each delimiter, so one before a value is layout too
    is_blank: bool = True
    has_numbers: bool = False
    has_booleans: bool = False
    has_text: bool = False

    def note(self, values: pa.Array) -> None:
        if self.has_text:
            return
        values = self._plain(values.unique())
        self.is_blank &= not compute.any(compute.not_equal(values, "")).as_py()
        values = values.filter(compute.invert(compute.is_in(values, _NO_VALUE)))
        numbers = compute.match_substring_regex(values, _NUMBER).true_count
        booleans = compute.is_in(values, _BOOLEANS).true_count
        self.has_numbers |= numbers > 0
        self.has_booleans |= booleans > 0
        self.has_text = numbers + booleans < len(values)

    def as_json(self, values: pa.Array) -> pa.Array:
        if self.has_text or self.has_numbers == self.has_booleans:
            values = compute.utf8_ltrim(values, " ") if self.is_indented else values
            return json_text(compute.if_else(compute.equal(values, ""), None, values))
        values = self._plain(values)
        return compute.if_else(compute.is_in(values, _NO_VALUE), None, values).cast(pa.large_string())

    def _plain(self, values: pa.Array) -> pa.Array:
        """A number or a boolean as JSON has it."""
        values = compute.ascii_lower(compute.utf8_trim_whitespace(values))
        if self.has_decimal_comma:  # then 1.234 is no fraction, and stays text
            return compute.replace_substring(compute.replace_substring(values, ".", "_"), ",", ".")
        return values


class CsvFile:
    def __init__(self, path: str, delimiter: str | None, skip_lines: int, has_decimal_comma: bool) -> None:
        self._path = path
        self._delimiter, self._header_line, names = _read_header(path, delimiter, skip_lines)
        is_indented = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        self._columns = [_CsvColumn(name.strip(), has_decimal_comma, is_indented) for name in names]
        self.row_count = self.blank_count = 0
        last = ""
        for batch in self._batches():
            self.row_count += len(batch)
            for column, values in zip(self._columns, batch.columns, strict=True):
                column.note(values)
            last = batch.columns[-1][-1].as_py()
        self._check_last_quote(last)
        # pandas leaves the first column, its index, without a name.
        for number, column in enumerate(self._columns[1:], 2):
            if not column.name and not column.is_blank:
                raise InvalidRecordError(f"its column {number} has no name. {_LAYOUT}")

    def lines(self) -> Iterator[bytes]:
        kept = {number: each for number, each in enumerate(self._columns) if each.name or not each.is_blank}
        for batch in self._batches():
            texts = [column.as_json(batch[number]) for number, column in kept.items()]
            yield json_lines([column.name for column in kept.values()], texts)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        """Of text, without the header and the rows that have no value, and never empty."""
        if not (names := list(map(str, range(len(self._columns))))):
            return

        def on_uneven(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f" \t\x1a{self._delimiter}"):
                return "skip"
            uneven.append(
                f"the header has {row.expected_columns} columns, and the row {row.text[:80]!r} "
                f"has {row.actual_columns}. {_LAYOUT}"
            )
            return "error"

        uneven: list[str] = []
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, skip_rows=self._header_line, column_names=names
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=on_uneven
        )
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        self.blank_count = 0
        try:
            # Given a path, Arrow would decompress the file by its name.
            with (
                pa.OSFile(self._path) as file,
                pyarrow.csv.open_csv(file, reading, parsing, converting) as reader,
            ):
                for number, batch in enumerate(reader):
                    rows = batch if number else batch[1:]
                    has_value = compute.not_equal(compute.binary_join_element_wise(*rows.columns, ""), "")
                    self.blank_count += has_value.false_count
                    if has_value.true_count:
                        yield rows.filter(has_value)
        except pa.ArrowInvalid as error:
            causes = uneven + [cause for word, cause in _CAUSES.items() if word in str(error)]
            raise InvalidRecordError(causes[0] if causes else str(error)) from None

    def _check_last_quote(self, last_value: str) -> None:
        """Arrow takes all that follows a quote that is never closed as one value."""
        unclosed = f'"{last_value.replace(chr(34), 2 * chr(34))}'.encode()
        with open(self._path, "rb") as file:
            file.seek(max(0, os.path.getsize(self._path) - len(unclosed) - 1))
            if file.read(1) in f"{self._delimiter}\r\n".encode() and file.read() == unclosed:
                raise InvalidRecordError(f"the quote before {last_value[:40]!r} is never closed")


def _read_header(path: str, delimiter: str | None, skip_lines: int) -> tuple[str, int, list[str]]:
    """The delimiter, how many lines come before the header, and its names."""
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(BLOCK_BYTES), "")):
            if number < skip_lines or not line.strip(f' \r\n"{_DELIMITERS}'):
                continue
            if hint := re.fullmatch(r'"?sep=(.)"?\s*', line):  # Excel's
                delimiter = delimiter or hint[1]
                continue
            delimiter = delimiter or max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)
            return delimiter, number, next(csv.reader(itertools.chain([line], file), delimiter=delimiter))
    return ",", 0, []
