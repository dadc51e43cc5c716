"""What a partition remembers of each idempotent producer, so that a retry is stored once (KIP-98, 360)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from kafkalite.model.errors import ErrorCode, error_for
from kafkalite.records.batch import BatchHeader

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


@dataclass(slots=True)
class _Producer:
    epoch: int
    appended_ms: int
    batches: list[StoredBatch]  # of this epoch, oldest first, never empty


class Producers:
    __slots__ = ("_by_id",)

    def __init__(self) -> None:
        self._by_id: dict[int, _Producer] = {}

    def __contains__(self, producer_id: int) -> bool:
        return producer_id in self._by_id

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
        same_epoch = header.producer_epoch == producer.epoch
        expected = producer.batches[-1].next_sequence if same_epoch else 0
        if header.base_sequence == expected:
            return None
        sent = (header.base_sequence, header.last_offset_delta + 1)
        for stored in producer.batches if same_epoch else ():
            if (stored.base_sequence, stored.end_offset - stored.base_offset) == sent:
                return stored
        raise error_for(
            ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
            f"producer {header.producer_id} sent sequence {header.base_sequence} "
            f"in epoch {header.producer_epoch}, where {expected} is next",
        )

    def record(self, header: BatchHeader, base_offset: int, now_ms: int) -> None:
        """Note an appended batch that has a producer id."""
        end_offset = base_offset + header.last_offset_delta + 1
        stored = tuple.__new__(
            StoredBatch, (base_offset, end_offset, header.max_timestamp, header.base_sequence)
        )
        producer = self._by_id.get(header.producer_id)
        if producer is None or producer.epoch != header.producer_epoch:
            self._by_id[header.producer_id] = _Producer(header.producer_epoch, now_ms, [stored])
            return
        producer.appended_ms = now_ms
        producer.batches.append(stored)
        if len(producer.batches) > _REMEMBERED_BATCHES:
            del producer.batches[0]

    def expire(self, before_ms: int) -> None:
        self._by_id = {id_: each for id_, each in self._by_id.items() if each.appended_ms >= before_ms}

    def last_offsets(self, end_offset: int) -> set[int]:
        """The base offset of each producer's last batch below `end_offset`."""
        return {
            max(
                (batch.base_offset for batch in producer.batches if batch.end_offset <= end_offset),
                default=-1,
            )
            for producer in self._by_id.values()
        }

    def rewind(self, end_offset: int, recent: Iterable[BatchHeader]) -> None:
        """Forget the batches past `end_offset`, and refill from `recent`, the last batches before it.

        A batch in neither place was followed by five more or by a new epoch, so its producer cannot retry it.
        """
        cut = {id_: each for id_, each in self._by_id.items() if each.batches[-1].end_offset > end_offset}
        if not cut:
            return
        earlier = Producers()
        for header in recent:
            if header.producer_id in cut:
                earlier.record(header, header.base_offset, cut[header.producer_id].appended_ms)
        for producer_id, producer in cut.items():
            found = earlier._by_id.get(producer_id)
            kept = {batch.base_offset: batch for batch in producer.batches if batch.end_offset <= end_offset}
            if found and (found.epoch == producer.epoch or not kept):
                producer.epoch = found.epoch
                kept = {batch.base_offset: batch for batch in found.batches} | kept
            producer.batches = sorted(kept.values())[-_REMEMBERED_BATCHES:]
            if not kept:
                del self._by_id[producer_id]

    def to_rows(self) -> list[Any]:
        return [(id_, each.epoch, each.appended_ms, each.batches) for id_, each in self._by_id.items()]

    @classmethod
    def from_rows(cls, rows: list[Any]) -> Self:
        producers = cls()
        for producer_id, epoch, appended_ms, batches in rows:
            producers._by_id[producer_id] = _Producer(epoch, appended_ms, [StoredBatch(*b) for b in batches])
        return producers
