"""What librdkafka is told of a batch that arrives while an earlier one waits to be sent again.

It is out of order, and Kafka says so. But librdkafka then takes a new epoch, and under it sends again all
that is in doubt in any partition, which is so stored twice. Told only to try again, it keeps its epoch.
"""

from kafkalite.api.data import Appended, ProduceBatch
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import InjectedError
from kafkalite.records.batch import HEADER, read_header

_NAMES = "rdkafka", "confluent-kafka"  # each binding gives its own
_REMEMBERED = 10_000
_SEQUENCES = 2**31


class Pipelining:
    """Of one connection. A batch is excused once, so a gap that its producer never fills is still named."""

    def __init__(self) -> None:
        self._excused: dict[TopicPartition, tuple[tuple[int, int], int]] = {}  # the producer, and up to where

    def answer(self, software: str, batch: ProduceBatch, appended: Appended) -> Appended:
        error = appended.error
        if error is None or len(batch.records) < HEADER.size or not any(name in software for name in _NAMES):
            return appended
        if error.code != ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER or isinstance(error, InjectedError):
            self._excused.pop(batch.partition, None)  # those behind it have a new reason
            return appended
        header = read_header(batch.records)
        producer = header.producer_id, header.producer_epoch
        excused, sequence = self._excused.get(batch.partition, (None, 0))
        if excused == producer and (sequence - header.base_sequence) % _SEQUENCES < _SEQUENCES // 2:
            return appended
        self._excused[batch.partition] = producer, header.base_sequence
        if len(self._excused) > _REMEMBERED:
            del self._excused[next(iter(self._excused))]
        return Appended(error=error_for(ErrorCode.NOT_ENOUGH_REPLICAS, f"Send it again in order: {error}"))
