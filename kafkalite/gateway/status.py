"""What a caller is told when a call fails."""

import logging

from grpc import StatusCode

from kafkalite.api import errors
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.faults.kinds import InjectedError, ReplyLost

logger = logging.getLogger(__name__)

_MAX_DETAILS = 500  # characters, which escaping can make twelve bytes each. Clients take 8 KiB of trailers

_BY_CODE = {
    ErrorCode.INCONSISTENT_GROUP_PROTOCOL: StatusCode.FAILED_PRECONDITION,
    ErrorCode.TOPIC_DELETION_DISABLED: StatusCode.FAILED_PRECONDITION,
    ErrorCode.REASSIGNMENT_IN_PROGRESS: StatusCode.FAILED_PRECONDITION,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER: StatusCode.FAILED_PRECONDITION,
    ErrorCode.GROUP_MAX_SIZE_REACHED: StatusCode.RESOURCE_EXHAUSTED,
    ErrorCode.CORRUPT_MESSAGE: StatusCode.DATA_LOSS,
}
_BY_CLASS: dict[type, StatusCode] = {
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.TimedOutError: StatusCode.UNAVAILABLE,  # DEADLINE_EXCEEDED is for the caller's own deadline
    errors.InvalidRequestError: StatusCode.INVALID_ARGUMENT,
    errors.ConfigError: StatusCode.INVALID_ARGUMENT,
    errors.InvalidRecordError: StatusCode.INVALID_ARGUMENT,
    errors.RecordTooLargeError: StatusCode.INVALID_ARGUMENT,
    errors.UnknownTopicError: StatusCode.NOT_FOUND,
    errors.TopicExistsError: StatusCode.ALREADY_EXISTS,
    errors.OffsetOutOfRangeError: StatusCode.OUT_OF_RANGE,
    errors.RebalanceError: StatusCode.ABORTED,
    errors.AuthenticationError: StatusCode.PERMISSION_DENIED,
    errors.AuthorizationError: StatusCode.PERMISSION_DENIED,
    errors.FencedError: StatusCode.FAILED_PRECONDITION,
}


class Refusal(Exception):
    """A failure that Kafka has no code for."""

    def __init__(self, status: StatusCode, details: str) -> None:
        super().__init__(details)
        self.status = status


def status_of(error: Exception) -> tuple[StatusCode, str, tuple[tuple[str, str], ...]]:
    """The code, the details and the trailers."""
    status, details, trailers = StatusCode.INTERNAL, str(error), []
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, ReplyLost):  # as if the connection had broken
        status = StatusCode.UNAVAILABLE
    elif isinstance(error, KafkaliteError):
        if isinstance(error, InjectedError):
            error = errors.error_for(error.code, details)
        by_class = next((_BY_CLASS[kind] for kind in type(error).__mro__ if kind in _BY_CLASS), status)
        status = _BY_CODE.get(error.code, by_class)
        trailers.append(("kafka-error", error.code.name))
    else:
        logger.error("A call to the gRPC API failed", exc_info=error)
        details = f"The broker met a {type(error).__name__}, and its log has the details"
    return status, details[:_MAX_DETAILS], tuple(trailers)
