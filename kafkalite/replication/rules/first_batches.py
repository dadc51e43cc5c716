"""Keeps a producer's batches in order before a partition has any state for it.

A partition takes any sequence from a producer that it does not know, because the state may have expired or
the topic may be new. So if batch 0 is refused while batch 1 is on its way, batch 1 would overtake it.
"""

from collections import OrderedDict
from typing import NamedTuple

from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.records.batch import BatchHeader

_REMEMBERED = 100_000
_SEQUENCES = 2**31


class _Refusal(NamedTuple):
    epoch: int
    sequence: int  # the earliest that was refused
    time_ms: int  # of the producer's latest refusal


class RefusedBatches:
    """For each producer and partition, the earliest batch that this broker refused and has not seen again."""

    def __init__(self) -> None:
        self._earliest: OrderedDict[tuple[TopicPartition, int], _Refusal] = OrderedDict()  # oldest first

    def __bool__(self) -> bool:
        return bool(self._earliest)

    def on_refusal(self, partition: TopicPartition, header: BatchHeader, now_ms: int) -> None:
        """Remembers a refused batch that its producer will send again."""
        if header.producer_id >= 0:
            key, earlier = (partition, header.producer_id), self._overtaken(partition, header)
            sequence = header.base_sequence if earlier is None else earlier
            self._earliest[key] = _Refusal(header.producer_epoch, sequence, now_ms)
            self._earliest.move_to_end(key)
            if len(self._earliest) > _REMEMBERED:
                self._earliest.popitem(last=False)

    def expire(self, before_ms: int) -> None:
        """Forgets old refusals, whose retries went to another leader.

        A refuses batch 5, and B stores 5 to 9. The producer goes quiet until its state expires, and A leads
        again. If A still waited for 5, it would refuse 10.
        """
        while self._earliest and next(iter(self._earliest.values())).time_ms < before_ms:
            self._earliest.popitem(last=False)

    def admit(self, partition: TopicPartition, header: BatchHeader, *, known: bool) -> None:
        """`known` says that the partition has state for the producer, which then keeps the order."""
        if not known and (sequence := self._overtaken(partition, header)) is not None:
            raise error_for(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"Producer {header.producer_id} sent sequence {header.base_sequence} to {partition}, "
                f"but must first send {sequence} again",
            )
        self._earliest.pop((partition, header.producer_id), None)

    def _overtaken(self, partition: TopicPartition, header: BatchHeader) -> int | None:
        epoch, sequence, _ = self._earliest.get((partition, header.producer_id), (None, 0, 0))
        is_later = 0 < (header.base_sequence - sequence) % _SEQUENCES < _SEQUENCES // 2
        return sequence if epoch == header.producer_epoch and is_later else None
