"""What a partition remembers of each producer: its last batches, so that a retry is stored once (KIP-98,
360), its epoch, and its open transaction."""

import json
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from kafkalite.api.data import FIRST_GATEWAY_PRODUCER_ID, ProducerId
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.transactions import ActiveProducer
from kafkalite.log.markers import Ending
from kafkalite.records.batch import CONTROL, TRANSACTIONAL, BatchHeader
from kafkalite.records.transactions import Marker

_REMEMBERED_BATCHES = 5
_SEQUENCE_MASK = 2**31 - 1


class StoredBatch(NamedTuple):
    base_offset: int
    end_offset: int
    timestamp_ms: int
    base_sequence: int

    @property
    def next_sequence(self) -> int:
        return (self.base_sequence + self.end_offset - self.base_offset) & _SEQUENCE_MASK


class _StoredMarker(NamedTuple):
    offset: int
    epoch: int
    coordinator_epoch: int


_NO_MARKER = _StoredMarker(-1, -1, -1)


@dataclass(slots=True)
class _ProducerState:
    epoch: int
    appended_ms: int
    batches: list[StoredBatch]  # those of this epoch that have a sequence, oldest first
    saw_epoch_begin: bool = False  # so with no batches 0 is next. Otherwise any sequence may be
    unsequenced: StoredBatch | None = None  # the last marker or write from a coordinator
    marker: _StoredMarker = _NO_MARKER

    @property
    def last(self) -> StoredBatch | None:
        return max(filter(None, [*self.batches[-1:], self.unsequenced]), default=None)


class Producers:
    """What one partition knows of its producers: their epochs, last batches and open transactions."""

    __slots__ = ("_by_id", "_open", "first_open_offset")

    def __init__(self) -> None:
        self._by_id: dict[int, _ProducerState] = {}
        self._open: OrderedDict[int, int] = OrderedDict()  # each transaction's first offset, rising
        self.first_open_offset: int | None = None

    def __contains__(self, producer_id: int) -> bool:
        """Whether the producer's next sequence is known."""
        producer = self._by_id.get(producer_id)
        return producer is not None and (bool(producer.batches) or producer.saw_epoch_begin)

    def check(self, header: BatchHeader) -> StoredBatch | None:
        """The earlier copy of an exact retry, or None for a batch that may be appended."""
        producer = self._by_id.get(header.producer_id)
        if producer is None:
            return None
        if header.producer_epoch < producer.epoch:
            raise error_for(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"producer {header.producer_id} sent epoch {header.producer_epoch}, "
                f"but has already written with epoch {producer.epoch}",
            )
        if header.base_sequence < 0:
            return None
        batches = producer.batches if header.producer_epoch == producer.epoch else ()
        expected = batches[-1].next_sequence if batches else 0
        if header.base_sequence != expected:
            sent = (header.base_sequence, header.last_offset_delta + 1)
            for stored in batches:
                if (stored.base_sequence, stored.end_offset - stored.base_offset) == sent:
                    return stored
        if self._open and header.producer_id in self._open and not header.attributes & TRANSACTIONAL:
            raise error_for(
                ErrorCode.INVALID_TXN_STATE,
                f"producer {header.producer_id} sent a batch that is not transactional, "
                f"but has had a transaction open since offset {self._open[header.producer_id]}",
            )
        if header.base_sequence == expected or header.producer_id not in self:
            return None
        if not batches and header.producer_id >= FIRST_GATEWAY_PRODUCER_ID:
            return None
        raise error_for(
            ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
            f"producer {header.producer_id} sent sequence {header.base_sequence} "
            f"in epoch {header.producer_epoch}, where {expected} is next",
        )

    def check_coordinator(self, producer_id: int, coordinator_epoch: int) -> None:
        producer = self._by_id.get(producer_id)
        if producer and coordinator_epoch < producer.marker.coordinator_epoch:
            raise error_for(
                ErrorCode.TRANSACTION_COORDINATOR_FENCED,
                f"a coordinator with epoch {coordinator_epoch} sent a marker for producer {producer_id}, "
                f"which already has one from epoch {producer.marker.coordinator_epoch}",
            )

    def has_open(self, producer_id: int, producer_epoch: int) -> bool:
        return producer_id in self._open and self._by_id[producer_id].epoch == producer_epoch

    def describe(self) -> tuple[ActiveProducer, ...]:
        return tuple(
            ActiveProducer(
                ProducerId(id_, each.epoch),
                (each.batches[-1].next_sequence - 1) & _SEQUENCE_MASK if each.batches else None,
                last.timestamp_ms if (last := each.last) else each.appended_ms,
                None if each.marker == _NO_MARKER else each.marker.coordinator_epoch,
                self._open.get(id_),
            )
            for id_, each in self._by_id.items()
        )

    def record(self, header: BatchHeader, base_offset: int, now_ms: int) -> None:
        """Note an appended batch that has a producer id. A marker goes to `end_transaction` instead."""
        end_offset = base_offset + header.last_offset_delta + 1
        stored = tuple.__new__(
            StoredBatch, (base_offset, end_offset, header.max_timestamp, header.base_sequence)
        )
        producer = self._by_id.get(header.producer_id)
        if producer is None:
            producer = self._by_id[header.producer_id] = _ProducerState(header.producer_epoch, now_ms, [])
        elif producer.epoch != header.producer_epoch:
            producer.epoch, producer.batches, producer.saw_epoch_begin = header.producer_epoch, [], True
        producer.appended_ms = now_ms
        if header.base_sequence < 0:
            producer.unsequenced = stored
        else:
            producer.batches.append(stored)
            if len(producer.batches) > _REMEMBERED_BATCHES:
                del producer.batches[0]
        # A batch that compaction has emptied opens nothing: it may have outlived its marker.
        if header.attributes & TRANSACTIONAL and header.record_count and not header.attributes & CONTROL:
            self._open.setdefault(header.producer_id, base_offset)
            if self.first_open_offset is None:
                self.first_open_offset = base_offset

    def end_transaction(self, header: BatchHeader, marker: Marker, offset: int, now_ms: int) -> Ending:
        producer_id = header.producer_id
        epoch = self._by_id[producer_id].epoch if producer_id in self._by_id else header.producer_epoch
        self.record(header, offset, now_ms)
        producer = self._by_id[producer_id]
        previous = producer.marker
        producer.marker = _StoredMarker(offset, header.producer_epoch, marker.coordinator_epoch)
        unstable_offset = offset if self.first_open_offset is None else self.first_open_offset
        first_offset = self._open.pop(producer_id, offset)
        self.first_open_offset = next(iter(self._open.values()), None)
        aborted = not marker.commit and first_offset < offset
        return Ending(offset, first_offset, unstable_offset, producer_id, aborted, epoch, *previous)

    def expire(self, before_ms: int) -> None:
        self._by_id = {
            id_: each
            for id_, each in self._by_id.items()
            if each.appended_ms >= before_ms or id_ in self._open
        }

    def last_offsets(self, end_offset: int) -> set[int]:
        """The base offset of each producer's last batch below `end_offset`, and of its last marker."""
        return {each.marker.offset for each in self._by_id.values()} | {
            max((batch.base_offset for batch in each.batches if batch.end_offset <= end_offset), default=-1)
            for each in self._by_id.values()
        }

    def rewind(self, end_offset: int, recent: Iterable[BatchHeader], undone: Iterable[Ending] = ()) -> None:
        """Forget the batches past `end_offset`, among which `undone` is each producer's first marker.

        Refill from `recent`, the last batches before that offset. A batch in neither place was followed by
        five more or by a new epoch, so its producer cannot retry it.
        """
        cut = {
            id_: each
            for id_, each in self._by_id.items()
            if (last := each.last) and last.end_offset > end_offset
        }
        still_open = {id_: first for id_, first in self._open.items() if first < end_offset}
        open_epochs = {id_: self._by_id[id_].epoch for id_ in still_open}
        for ending in undone:
            id_ = ending.producer_id
            cut[id_] = self._by_id.setdefault(id_, _ProducerState(ending.producer_epoch, 0, []))
            cut[id_].marker = _StoredMarker(*ending[-3:])
            if ending.first_offset < end_offset:
                still_open[id_], open_epochs[id_] = ending.first_offset, ending.producer_epoch
        self._set_open(still_open.items())
        earlier = Producers()
        for header in recent if cut else ():
            if header.producer_id in cut:
                earlier.record(header, header.base_offset, 0)
        for id_, producer in cut.items():
            if not _rewind(producer, end_offset, earlier._by_id.get(id_), open_epochs.get(id_)):
                del self._by_id[id_]

    def _set_open(self, first_offsets: Iterable[tuple[int, int]]) -> None:
        self._open = OrderedDict(sorted(first_offsets, key=lambda pair: pair[1]))
        self.first_open_offset = next(iter(self._open.values()), None)

    def encode_below(self, offset: int) -> bytes:
        """What a replica whose log starts at `offset` cannot learn from that log. It is for `adopt`."""
        rows = [
            (id_, each.epoch, each.appended_ms, batches)
            for id_, each in self._by_id.items()
            if (batches := [batch for batch in each.batches if batch.end_offset <= offset])
        ]
        return json.dumps(rows, separators=(",", ":")).encode() if rows else b""

    def adopt(self, encoded: bytes) -> None:
        for id_, epoch, appended_ms, batches in json.loads(encoded) if encoded else ():
            self._by_id[id_] = _ProducerState(epoch, appended_ms, [StoredBatch(*batch) for batch in batches])

    def to_rows(self) -> list[Any]:
        return [
            (
                id_,
                self._open.get(id_),
                p.epoch,
                p.appended_ms,
                p.batches,
                p.saw_epoch_begin,
                p.unsequenced,
                p.marker,
            )
            for id_, p in self._by_id.items()
        ]

    @classmethod
    def from_rows(cls, rows: list[Any]) -> Self:
        producers = cls()
        for id_, _, epoch, appended_ms, batches, saw_epoch_begin, unsequenced, marker in rows:
            producers._by_id[id_] = _ProducerState(
                epoch,
                appended_ms,
                [StoredBatch(*batch) for batch in batches],
                saw_epoch_begin,
                unsequenced and StoredBatch(*unsequenced),
                _StoredMarker(*marker),
            )
        producers._set_open((id_, first) for id_, first, *_ in rows if first is not None)
        return producers


def _rewind(
    producer: _ProducerState, end_offset: int, found: _ProducerState | None, open_epoch: int | None
) -> bool:
    """`found` is what the last batches before the offset show. False if nothing is left of the producer."""
    if producer.marker.offset >= end_offset:
        producer.marker = _NO_MARKER
    if producer.unsequenced and producer.unsequenced.end_offset > end_offset:
        producer.unsequenced = found.unsequenced if found else None
    kept = {batch.base_offset: batch for batch in producer.batches if batch.end_offset <= end_offset}
    if found and (found.epoch == producer.epoch or not kept):
        producer.epoch, producer.saw_epoch_begin = found.epoch, found.saw_epoch_begin
        kept = {batch.base_offset: batch for batch in found.batches} | kept
    elif not kept:
        if open_epoch is None and producer.marker == _NO_MARKER:
            return False
        producer.epoch = producer.marker.epoch if open_epoch is None else open_epoch
        producer.saw_epoch_begin = False
    producer.batches = sorted(kept.values())[-_REMEMBERED_BATCHES:]
    return True
