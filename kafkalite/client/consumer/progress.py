"""How far the caller has got with the last poll's records, so that a close commits no unprocessed one.

An exception that the caller has caught cannot be seen from `close`, but the loop that it ended can.

Only built-in iterators run when the caller loops. Python code there would slow each record, and would give
Ctrl-C a place to land between a poll's return and the caller having its records.
"""

import itertools
import operator
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from kafkalite.api.ids import TopicPartition
from kafkalite.records.reader import Record


class Polled(list[Record]):
    """The list that `poll` returns. Each loop over it takes its iterator from `begin_loop`."""

    __slots__ = ("__weakref__", "begin_loop", "watched")

    def __init__(self, records: Iterable[Record] = ()) -> None:
        super().__init__(records)
        self.watched: list[Iterator[Record]] = []  # the iterator for the first loop, if one is set
        plain = map(list.__iter__, iter(weakref.ref(self), None))
        self.begin_loop = itertools.chain(self.watched, plain).__next__

    __iter__: Any = property(operator.attrgetter("begin_loop"))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


class PollProgress:
    """Of the caller's first loop over one poll's records."""

    __slots__ = ("_ahead", "_end", "_records")

    def __init__(self, records: list[Record], *, has_begun: bool = False) -> None:
        self._records = records
        self._ahead = list.__iter__(records)
        self._end = iter([None])  # taken when the loop asks for more than there is
        if has_begun:
            next(self._ahead, None)
        if isinstance(records, Polled):
            records.watched.append(itertools.chain(self._ahead, filter(None, self._end)))

    @property
    def is_finished(self) -> bool:
        return not operator.length_hint(self._end)

    def unprocessed(self, *, trusts_last: bool) -> dict[TopicPartition, int]:
        """Each partition's first offset among the record in hand and those after it, if the loop was left.

        With `trusts_last`, a loop that was left at its last record counts as finished.
        """
        ahead = operator.length_hint(self._ahead)
        if self.is_finished or ahead == len(self._records) or (trusts_last and not ahead):
            return {}
        left = [record for record in self._records[-ahead - 1 :] if isinstance(record, Record)]
        left.sort(key=operator.attrgetter("offset"), reverse=True)
        return {TopicPartition(record.topic, record.partition): record.offset for record in left}

    def release(self) -> None:
        """The list and its watched iterator refer to each other, which would keep the records in memory."""
        if isinstance(self._records, Polled):
            self._records.watched.clear()
