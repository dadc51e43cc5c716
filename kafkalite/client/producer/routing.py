"""How batches reach their leader, and what its answer means: for the Producer, and for the gateway."""

from collections.abc import Iterable

from kafkalite.api.data import ProduceBatch, ProduceRequest
from kafkalite.api.errors import KafkaliteError, UnavailableError, UnknownTopicError

PRODUCE_LANE = "produce"  # a stream of its own, so that metadata never queues behind records


def produce_request(
    batches: Iterable[ProduceBatch],
    acks: int,
    request_timeout_s: float,
    transactional_id: str | None = None,
    own_epoch: bool = False,
) -> ProduceRequest:
    """The broker gives up before the client does, so that it can say why."""
    timeout_ms = round(request_timeout_s * 1000) * 9 // 10
    return ProduceRequest(tuple(batches), acks, timeout_ms, transactional_id, own_epoch)


def is_retriable(error: KafkaliteError) -> bool:
    """An unknown topic is, since its leader may be late to learn of it. Fresh metadata then decides."""
    return isinstance(error, UnavailableError | UnknownTopicError)
