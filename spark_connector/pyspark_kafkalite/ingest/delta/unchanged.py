"""Gives a column that has Debezium's placeholder the value that its key had before.

A row with a placeholder is called partial. Where the earlier value is not known, the row is rejected.
"""

import heapq
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pyspark_kafkalite.ingest.delta.keys import KeyIdentities
from pyspark_kafkalite.ingest.delta.rewriting import Rewriter
from pyspark_kafkalite.ingest.placeholders import carried_over, holds_placeholder, is_placeholder
from pyspark_kafkalite.ingest.rows import count_rejections
from pyspark_kafkalite.ingest.staging import StagedFile
from pyspark_kafkalite.ingest.tally import RunCounts
from pyspark_kafkalite.ingest.writer import Writer

_SLICE_ROWS = 512  # filled at a time, since the values are large
_OWN = ("topic", "key", "partition", "offset", "timestamp", "tombstone", "rejected_reason")


class _Version(NamedTuple):
    """One row of a key. They sort by their place in the log."""

    partition: int
    is_new: bool
    offset: int
    time_us: int
    file: int  # its number among all the files
    row: int  # in that file
    voids: bool  # a delete, or a rejected record, which may have changed any column
    lacks: tuple[str, ...]  # the columns that have the placeholder
    spooled: dict[str, int]  # for each column that a partial row may need, the position of its value


def completed(
    rewriter: Rewriter,
    old: Sequence[StagedFile],
    new: Sequence[StagedFile],
    tally: RunCounts,
    identities: KeyIdentities,
) -> list[StagedFile]:
    """The new files, with no placeholder left in them. Adds the rows that it rejects to `tally`."""
    if not len(rewriter.layout.fields):
        return list(new)
    with tempfile.TemporaryFile() as spool:
        completion = _Completion(replace(rewriter, schema=rewriter.layout.schema), spool, tally, identities)
        if not (partial := [file for file in new if completion.note_partial_rows(file)]):
            return list(new)
        completion.plan(old, new)
        with Writer(rewriter.staging, "part-completed", rewriter.layout) as writer:
            for file in partial:
                for rows in completion.rows_of(file, new.index(file)):
                    writer.write(rows)
            return [file for file in new if file not in partial] + writer.finish()


class _Completion:
    """Finds the partial rows, plans where each gets its values, and then gives the rows of their files.

    Values wait in the spool. Memory holds a `_Version` for each row of each key that has a partial row.
    """

    def __init__(
        self, rewriter: Rewriter, spool: IO[bytes], tally: RunCounts, identities: KeyIdentities
    ) -> None:
        self._identities = identities
        self._rewriter, self._layout, self._spool, self._tally = rewriter, rewriter.layout, spool, tally
        self._unknown_fields = self._layout.name_of("unknown_fields")
        self._keys: set[bytes] = set()  # the identities of the partial rows' keys
        self._columns: set[str] = set()  # that any of them lacks
        # By file and row: where a partial row's values are, or why it is rejected.
        # None if a later row of its partition replaces it, so that it need not be filled.
        self._fates: dict[int, dict[int, dict[str, int] | str | None]] = defaultdict(dict)

    def note_partial_rows(self, file: StagedFile) -> bool:
        """True if the file has any."""
        marks = [self._layout.name_of(name) for name in ("rejected_value", "rejected_reason", "key")]
        if not any(_is_marked(rows).true_count for rows in self._rewriter.read(file, marks[:2])):
            return False
        names = [*self._layout.fields.names, self._unknown_fields]
        for rows in self._rewriter.read(file, [*marks, *names]):
            rows = rows.filter(_is_marked(rows))
            self._keys.update(self._identities.of(rows[marks[2]]).to_pylist())
            self._columns.update(name for name in names if compute.any(self._lacks(rows, name)).as_py())
        return True

    def plan(self, old: Sequence[StagedFile], new: Sequence[StagedFile]) -> None:
        histories: dict[tuple[str, bytes | None], list[_Version]] = defaultdict(list)
        keys = pa.array([*self._keys, None], pa.binary())  # a truncate has none
        for number, file in enumerate([*new, *old]):
            for topic, key, version in self._versions(file, number, keys, is_new=number < len(new)):
                histories[topic, key].append(version)
        for (topic, key), versions in histories.items():
            if key is not None:
                self._follow(versions + histories.get((topic, None), []))

    def rows_of(self, file: StagedFile, number: int) -> Iterator[pa.Table]:
        fates, first = self._fates[number], 0
        for batch in self._rewriter.read(file, self._layout.schema.names):
            for start in range(0, len(batch), _SLICE_ROWS):
                rows = batch[start : start + _SLICE_ROWS]
                yield self._changed(rows, [fates.get(row, {}) for row in range(first, first + len(rows))])
                first += len(rows)

    def _lacks(self, rows: pa.Table, name: str) -> pa.ChunkedArray:
        return (holds_placeholder if name == self._unknown_fields else is_placeholder)(rows[name])

    def _versions(
        self, file: StagedFile, number: int, keys: pa.BinaryArray, *, is_new: bool
    ) -> Iterator[tuple[str, bytes | None, _Version]]:
        own, columns, first = [self._layout.name_of(name) for name in _OWN], sorted(self._columns), 0
        # Keys first, so that the large columns are read only from files that have one of them.
        batches = self._rewriter.read(file, own[1:2])
        if not any(
            compute.any(compute.is_in(self._identities.of(rows[0]), keys)).as_py() for rows in batches
        ):
            return
        for batch in self._rewriter.read(file, own + columns):
            batch = batch.set_column(1, own[1], self._identities.of(batch[1]))
            places = np.flatnonzero(compute.is_in(batch[1], keys))
            rows = batch.take(places)
            rows = rows.set_column(4, own[4], rows[4].cast(pa.int64()).fill_null(0))
            cells = zip(*(rows[name].to_pylist() for name in own), strict=True)
            lacking = {name: self._lacks(rows, name).to_pylist() for name in columns}
            for at, (topic, key, partition, offset, time_us, is_delete, reason) in enumerate(cells):
                if key is None and not is_delete:
                    continue
                lacks = tuple(name for name in columns if lacking[name][at])
                place = (partition, is_new, offset, time_us, number, first + int(places[at]))
                # A large value is never null, so a null is that of a column which was added later.
                known = {
                    name: self._put(cell.as_py()) for name in columns if (cell := rows[name][at]).is_valid
                }
                yield topic, key, _Version(*place, bool(is_delete or reason), lacks, known)
            first += len(batch)

    def _follow(self, versions: list[_Version]) -> None:
        """Goes through the rows of one key, in the order by which an upsert finds the latest."""
        logs = [list(log) for _, log in groupby(sorted(versions), attrgetter("partition"))]
        known: dict[str, int] = {}
        last_filled: dict[int, _Version] = {}  # by partition
        for version in heapq.merge(*logs, key=attrgetter("time_us", "is_new")):
            fates = self._fates[version.file]
            lacks = [name for name in version.lacks if name != self._unknown_fields]
            if unknown := [name for name in lacks if name not in known]:
                fates[version.row] = (
                    f"The field {unknown[0]} has Debezium's placeholder for an unchanged value, "
                    "and the key's earlier value is not known"
                )
            if unknown or version.voids:
                known = {}
                continue
            taken = {name: known[name] for name in lacks}
            if (name := self._unknown_fields) in version.lacks:
                before = self._get(known[name]) if name in known else None
                taken[name] = self._put(carried_over(self._get(version.spooled[name]), before))
            known = version.spooled | taken
            if earlier := last_filled.pop(version.partition, None):
                self._fates[earlier.file][earlier.row] = None
            if taken:
                fates[version.row], last_filled[version.partition] = taken, version

    def _changed(self, rows: pa.Table, fates: list[dict[str, int] | str | None]) -> pa.Table:
        if all(fate == {} for fate in fates):
            return rows
        rows = rows.filter([fate is not None for fate in fates])
        fates, name_of = [fate for fate in fates if fate is not None], self._layout.name_of
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in self._columns:
            cells = [
                self._get(fate[name]) if isinstance(fate, dict) and name in fate else cell
                for fate, cell in zip(fates, rows[name].to_pylist(), strict=True)
            ]
            columns[name] = pa.array(cells, rows[name].type)
        reasons = pa.array([fate if isinstance(fate, str) else None for fate in fates], pa.string())
        if reasons.null_count < len(reasons):
            places = compute.if_else(reasons.is_valid(), None, pa.array(range(len(rows))))
            for name in [*self._layout.fields.names, self._unknown_fields]:
                columns[name] = columns[name].take(places)
            own = [name_of(name) for name in ("topic", "partition", "offset", "rejected_value")]
            records = rows.select(own).rename_columns(["topic", "partition", "offset", "value"])
            self._tally.add(count_rejections(records, reasons))
        why, value = name_of("rejected_reason"), name_of("rejected_value")
        columns[why] = compute.coalesce(rows[why], reasons)
        columns[value] = compute.if_else(compute.is_valid(columns[why]), rows[value], None)
        return pa.table(columns, rows.schema)

    def _put(self, value: Any) -> int:
        position = self._spool.seek(0, os.SEEK_END)
        pickle.dump(value, self._spool)
        return position

    def _get(self, position: int) -> Any:
        self._spool.seek(position)
        return pickle.load(self._spool)


def _is_marked(rows: pa.Table) -> pa.BooleanArray:
    """Of rows that begin with rejected_value and rejected_reason."""
    return compute.and_(rows[0].is_valid(), rows[1].is_null()).combine_chunks()
