"""What a producer is told of the batches that were on their way when an earlier one was refused.

They are out of order, and Kafka says so. But librdkafka then takes a new epoch, and under it sends again all
that is in doubt in any partition, which is so stored twice. Told only to try again, it keeps its epoch.
"""

from kafkalite.model.data import Appended, ProduceBatch
from kafkalite.model.errors import ErrorCode, UnavailableError, UnknownTopicError, error_for
from kafkalite.model.ids import TopicPartition
from kafkalite.records.batch import HEADER, read_header

_RETRIED = {*UnavailableError.codes, *UnknownTopicError.codes}
_REMEMBERED = 10_000
_SEQUENCES = 2**31


class Pipelining:
    """Of one connection. A batch is excused once, so a gap that its producer never fills is still named."""

    def __init__(self) -> None:
        self._following: dict[TopicPartition, tuple[int, int, int]] = {}  # producer id, epoch and sequence

    def answer(self, batch: ProduceBatch, appended: Appended) -> Appended:
        error = appended.error
        if error is None or len(batch.records) < HEADER.size:
            return appended
        header = read_header(batch.records)
        producer = header.producer_id, header.producer_epoch
        follows = self._following.pop(batch.partition, None) == (*producer, header.base_sequence)
        if follows and error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
            error = error_for(ErrorCode.NOT_ENOUGH_REPLICAS, "The batch before this one must be sent again")
            appended = Appended(error=error)
        if error.code in _RETRIED and header.producer_id >= 0:
            sequence = (header.base_sequence + header.record_count) % _SEQUENCES
            self._following[batch.partition] = (*producer, sequence)
            if len(self._following) > _REMEMBERED:
                del self._following[next(iter(self._following))]
        return appended
