"""Keeps a producer's batches in order before a partition has any state for it.

A partition takes any sequence from a producer that it does not know, because the state may have expired or
the topic may be new. So if batch 0 is refused while batch 1 is on its way, batch 1 would overtake it.
"""

from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.records.batch import BatchHeader

_REMEMBERED = 100_000
_SEQUENCES = 2**31


class RefusedBatches:
    def __init__(self) -> None:
        self._earliest: dict[tuple[TopicPartition, int], tuple[int, int]] = {}  # epoch and sequence

    def on_refusal(self, partition: TopicPartition, header: BatchHeader) -> None:
        """Remembers a refused batch that its producer will send again."""
        if header.producer_id >= 0 and self._overtaken(partition, header) is None:
            self._earliest[partition, header.producer_id] = (header.producer_epoch, header.base_sequence)
            if len(self._earliest) > _REMEMBERED:
                del self._earliest[next(iter(self._earliest))]

    def admit(self, partition: TopicPartition, header: BatchHeader, *, known: bool) -> None:
        """`known` says that the partition has state for the producer, which then keeps the order."""
        if not self._earliest:
            return
        if not known and (sequence := self._overtaken(partition, header)) is not None:
            raise error_for(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"Producer {header.producer_id} sent sequence {header.base_sequence} to {partition}, "
                f"but must first send {sequence} again",
            )
        self._earliest.pop((partition, header.producer_id), None)

    def _overtaken(self, partition: TopicPartition, header: BatchHeader) -> int | None:
        epoch, sequence = self._earliest.get((partition, header.producer_id), (None, 0))
        is_later = 0 < (header.base_sequence - sequence) % _SEQUENCES < _SEQUENCES // 2
        return sequence if epoch == header.producer_epoch and is_later else None
