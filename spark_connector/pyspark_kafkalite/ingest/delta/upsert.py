"""Finds the rows that an upsert leaves out: all but the latest of each key, and those that were deleted.

Keys are compared by their identities, within their topic. Within a partition the later offset
wins. A key that has moved between partitions has a last record in each, and of those the later timestamp
wins. Rejected records and those with no key take no part, and so stay.

Keys wait on the driver's disk and are compared a share at a time. Memory holds one share, and a byte a row.
"""

import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute

from pyspark_kafkalite.ingest.delta.deletes import SCHEMA, Deletes
from pyspark_kafkalite.ingest.delta.keys import KeyIdentities
from pyspark_kafkalite.ingest.delta.rewriting import Mask, Rewriter
from pyspark_kafkalite.ingest.staging import StagedFile

SHARE_BYTES = 64 << 20
_MAX_SHARES = 500  # each is an open file
_FILTER_SIZE = 1 << 24
_NO_TIME = np.iinfo(np.int64).min


def dead_rows(
    rewriter: Rewriter,
    old: Sequence[StagedFile],
    new: Sequence[StagedFile],
    deletes: Deletes,
    identities: KeyIdentities,
) -> dict[StagedFile, Mask]:
    """A mask of the rows to leave out, for each file that has any. `deletes` is told what to remember."""
    files, merge = [*new, *old], _Merge(rewriter, deletes, identities)
    of_files = (merge.entries(file, is_new=number < len(new)) for number, file in enumerate(files))
    for share in _shares(chain(*of_files, merge.earlier_deletes())):
        merge.settle(share)
    dead = np.split(np.frombuffer(merge.dead, np.bool_), merge.ends)[:-1]
    return {file: mask for file, mask in zip(files, dead, strict=True) if mask.any()}


class _Merge:
    """Decides which rows are dead. Give it the new files first.

    An entry stands for a row: it has the row's key, its place in the log, and its number in `dead`.
    """

    def __init__(self, rewriter: Rewriter, deletes: Deletes, identities: KeyIdentities) -> None:
        self._rewriter, self._deletes, self._identities = rewriter, deletes, identities
        self.dead = bytearray()  # for each row of all files in turn, and then for each earlier delete
        self.ends: list[int] = []  # of each file's rows in there
        self._is_changed = np.zeros(_FILTER_SIZE, np.bool_)  # by hash, so that most old rows need no entry
        self._truncates: dict[tuple[str, int], dict[str, Any]] = {}  # the last of each partition
        self._earlier_truncates: list[dict[str, Any]] = []

    def entries(self, file: StagedFile, *, is_new: bool) -> Iterator[pa.Table]:
        layout = self._rewriter.layout
        names = ["topic", "key", "partition", "offset", "timestamp"]
        names += ["tombstone", "rejected_reason"] if len(layout.fields) else ["value"] * is_new
        for rows in self._rewriter.read(file, [layout.name_of(name) for name in names]):
            entries = self._of_rows(rows.rename_columns(names), is_new)
            slots = entries["hash"].to_numpy() % _FILTER_SIZE
            if is_new:
                self._is_changed[slots] = True
                yield self._last_in_partitions(entries)  # now, so that one busy key cannot swell a share
            else:
                yield entries if self._truncates else entries.filter(self._is_changed[slots])
        self.ends.append(len(self.dead))

    def earlier_deletes(self) -> Iterator[pa.Table]:
        """Entries for those of earlier commits, so that a key's older record loses to its delete."""
        for deletes in self._deletes.earlier():
            truncates = deletes.filter(deletes["key"].is_null())
            self._earlier_truncates += truncates.to_pylist()
            self._deletes.remember(truncates)
            yield self._hashed(self._numbered(deletes, False, np.ones(len(deletes), np.bool_)))

    def settle(self, entries: pa.Table) -> None:
        """Marks all but the latest row of each key as dead. `entries` must have every entry of its keys."""
        entries = self._last_in_partitions(entries)
        latest = self._keep(
            entries, _is_last([_key_ids(entries)], _numbers(entries, "timestamp", "is_new", "partition"))
        )
        partitions, offsets, times, is_new, is_gone = _numbers(
            latest, "partition", "offset", "timestamp", "is_new", "is_delete"
        )
        self._deletes.remember(latest.filter(is_gone))
        for truncate in self._earlier_truncates:
            is_late = is_new & (partitions != truncate["partition"]) & (times < truncate["timestamp"])
            is_gone = is_gone | (is_late & compute.equal(latest["topic"], truncate["topic"]).to_numpy())
        for (topic, partition), truncate in self._truncates.items():
            is_before = np.where(
                partitions == partition,
                ~is_new | (offsets < truncate["offset"]),
                np.where(is_new, times < truncate["timestamp"], times <= truncate["timestamp"]),
            )
            is_gone = is_gone | (is_before & compute.equal(latest["topic"], topic).to_numpy())
        self._keep(latest, ~is_gone)

    def _of_rows(self, rows: pa.Table, is_new: bool) -> pa.Table:
        """Their entries. A truncate has no key, so it is noted apart."""
        is_typed = "tombstone" in rows.column_names
        is_delete = np.zeros(len(rows), np.bool_)
        if is_new:
            is_delete = (rows["tombstone"] if is_typed else rows["value"].is_null()).to_numpy()
        columns = {
            **{name: rows[name] for name in ("topic", "key", "partition", "offset")},
            "timestamp": rows["timestamp"].cast(pa.int64()).fill_null(_NO_TIME),
            "landed_s": np.full(len(rows), self._deletes.now_s),
        }
        entries = self._numbered(pa.table(columns, SCHEMA), is_new, is_delete)
        if is_typed:
            entries = entries.filter(rows["rejected_reason"].is_null())
            truncates = entries.filter(compute.and_(entries["key"].is_null(), entries["is_delete"]))
            self._deletes.remember(truncates)
            for each in truncates.to_pylist():
                place, self.dead[each["row"]] = (each["topic"], each["partition"]), True
                self._truncates[place] = max(
                    each, self._truncates.get(place, each), key=lambda each: each["offset"]
                )
        return self._hashed(entries)

    def _hashed(self, entries: pa.Table) -> pa.Table:
        """Those that have a key, with its identity and that one's hash. Only a delete still needs its key."""
        entries = entries.drop_null()
        identities = self._identities.of(entries["key"])
        hashes = np.fromiter(map(zlib.crc32, identities.to_numpy()), np.uint32, len(entries))
        return (
            entries.drop_columns("key")
            .append_column("key", compute.if_else(entries["is_delete"], entries["key"], None))
            .append_column("identity", identities)
            .append_column("hash", pa.array(hashes))
        )

    def _numbered(self, entries: pa.Table, is_new: bool, is_delete: Mask) -> pa.Table:
        first = len(self.dead)
        self.dead += bytes(len(entries))
        return (
            entries.append_column("is_new", pa.array(np.full(len(entries), is_new)))
            .append_column("is_delete", pa.array(is_delete))
            .append_column("row", pa.array(np.arange(first, len(self.dead))))
        )

    def _last_in_partitions(self, entries: pa.Table) -> pa.Table:
        # A new row beats an old one whatever its offset, since a log that was cut uses offsets again.
        groups = [_key_ids(entries), *_numbers(entries, "partition")]
        return self._keep(entries, _is_last(groups, _numbers(entries, "is_new", "offset")))

    def _keep(self, entries: pa.Table, stays: Mask) -> pa.Table:
        np.frombuffer(self.dead, np.bool_)[entries["row"].to_numpy()[~stays]] = True
        return entries.filter(stays)


def _numbers(entries: pa.Table, *names: str) -> list[npt.NDArray[Any]]:
    return [entries[name].to_numpy() for name in names]


def _key_ids(entries: pa.Table) -> npt.NDArray[np.int64]:
    topics, keys = (
        entries[name].combine_chunks().dictionary_encode().indices.to_numpy()
        for name in ("topic", "identity")
    )
    return np.asarray(topics.astype(np.int64) << 32 | keys)


def _is_last(groups: list[npt.NDArray[Any]], order: list[npt.NDArray[Any]]) -> Mask:
    """Whether each entry is, by `order`, the last of those that have its values in `groups`."""
    places = np.lexsort([*groups, *order][::-1])
    is_last = np.ones(len(places), np.bool_)
    is_last[places[:-1]] = np.any([np.diff(each[places]) != 0 for each in groups], axis=0)
    return is_last


def _shares(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same entries, regrouped so that those of one key are in one table."""
    with ExitStack() as stack:
        spool = stack.enter_context(tempfile.TemporaryFile())
        for table in tables:
            _append(spool, table)
        count = min(-(-spool.tell() // SHARE_BYTES), _MAX_SHARES)
        shares = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(count)]
        for table in _tables_in(spool):
            numbers = table["hash"].to_numpy() % count
            order = np.argsort(numbers)
            table, bounds = table.take(order), np.searchsorted(numbers[order], np.arange(count + 1))
            for share, first, end in zip(shares, bounds, bounds[1:], strict=False):
                _append(share, table[first:end])
        yield from (pa.concat_tables(_tables_in(share)) for share in shares if share.tell())


def _append(file: IO[bytes], table: pa.Table) -> None:
    if len(table):
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)


def _tables_in(file: IO[bytes]) -> Iterator[pa.Table]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pa.ipc.open_stream(file).read_all()
