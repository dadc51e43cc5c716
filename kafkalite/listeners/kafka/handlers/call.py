"""What a handler knows of its caller, its ways to ask the broker, and the translations that all share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.errors import ErrorCode, KafkaliteError, TimedOutError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import ANONYMOUS, UNSUPPORTED_MARK, Identity, Request, RequestContext, Turns
from kafkalite.api.request_spec import CLUSTER_NAME, AclOperation, ResourceType
from kafkalite.broker.broker import Broker
from kafkalite.listeners.kafka.fetch_session import FetchSession
from kafkalite.listeners.kafka.pipelining import Pipelining
from kafkalite.wire.grpc.retry import retry

R = TypeVar("R")
T = TypeVar("T")

logger = logging.getLogger(__name__)

READ_COMMITTED = 1  # an isolation level
_MOST_LOGGED = 20  # of the unsupported things that one connection asks for
_DEFAULT_TIMEOUT_MS = 30_000
_MAX_MESSAGE_CHARACTERS = 2000  # a message may quote the request, and must still fit a string


@dataclass(slots=True)
class Caller:
    """What is known of one connection."""

    listener: str
    host: str
    number: int  # a later connection has a higher one
    principal: str = ANONYMOUS
    software: str = ""  # as its ApiVersions named it
    may_send_files: bool = True  # sendfile would go around TLS
    pipelining: Pipelining = field(default_factory=Pipelining)
    fetch_session: FetchSession | None = None
    fetch_hurried: asyncio.Future[None] | None = None  # done when its latest Fetch holds up another request
    # The header of each partition's first batch that came before this broker knew its topic's id.
    early_batches: dict[tuple[bytes, int], bytes] = field(default_factory=dict)
    turns: Turns = field(default_factory=dict)
    _identity: Identity | None = None  # that of its last request
    _logged: set[str] = field(default_factory=set)

    def log_unsupported(self, cause: str) -> None:
        """Once for each cause. Many clients show their users no more than an error's code, or nothing."""
        if cause not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(cause)
            client_id = self._identity.client_id if self._identity else ""
            who = f"client {client_id[:100]!r} ({self.software[:100] or 'unnamed software'}) at {self.host}"
            logger.warning("%s %s: %s", UNSUPPORTED_MARK, who, cause)

    def identity(self, client_id: str | None) -> Identity:
        known, client_id = self._identity, client_id or ""
        if known is None or known.client_id != client_id or known.principal != self.principal:
            known = self._identity = Identity(self.principal, self.host, client_id)
        return known


@dataclass(slots=True)
class Call:
    """One request on the wire."""

    broker: Broker
    caller: Caller
    version: int
    context: RequestContext

    @property
    def is_strict(self) -> bool:
        """Whether to answer as Kafka would, where another answer would spare the client."""
        return self.broker.config.strict_answers_enable

    def handle(self, request: Request[R]) -> Awaitable[R]:
        return self.broker.handle(self.context, request)

    def topic_name(self, topic_id: bytes) -> str | None:
        return self.broker.metadata_cache.names_by_uuid.get(topic_id)

    def operations(self, kind: ResourceType, name: str) -> int:
        """What an answer lists as the caller's authorized operations."""
        return self.broker.authorizer.operations(self.context.identity, kind, name)

    def may(self, operation: AclOperation, kind: ResourceType, name: str) -> bool:
        """Only for the shape of an answer: the broker itself refuses what is denied."""
        return self.broker.authorizer.allows(self.context.identity, operation, kind, name)

    def may_describe(self, kind: ResourceType, name: str) -> bool:
        return self.may(AclOperation.DESCRIBE, kind, name)

    def may_on_cluster(self, operation: AclOperation) -> bool:
        return self.may(operation, ResourceType.CLUSTER, CLUSTER_NAME)

    async def ask(self, request: Request[R]) -> R | KafkaliteError:
        try:
            return await self.handle(request)
        except KafkaliteError as error:
            return error


class Forwarding:
    """The changes of one request, each retried through a controller's failover until they share a timeout.

    A client that gives no timeout asks not to wait. It gets the outcome all the same, which is as quick.
    """

    def __init__(self, call: Call, timeout_ms: int = 0) -> None:
        self._call = call
        self._now = asyncio.get_running_loop().time
        self._deadline = self._now() + (timeout_ms if timeout_ms > 0 else _DEFAULT_TIMEOUT_MS) / 1000

    async def ask(self, request: Request[R], again: Request[R] | None = None) -> R | KafkaliteError:
        """`again` takes the request's place after an attempt whose outcome is unknown."""
        if (left_s := round(self._deadline - self._now(), 3)) <= 0:
            return TimedOutError("The request's timeout passed before this part of it was tried")
        first = iter([request])
        try:
            return await retry(
                lambda: self._call.handle(next(first, again or request)), left_s, "asking the controller"
            )
        except KafkaliteError as error:
            return error


def unknown_topic_id() -> KafkaliteError:
    return error_for(ErrorCode.UNKNOWN_TOPIC_ID, "No topic has this id")


def without_name(denial: KafkaliteError) -> KafkaliteError:
    """For a caller who gave only a topic's id, and may not be allowed to learn its name."""
    return error_for(denial.code, "An ACL denies this on the topic with that id. The broker's log names it")


def code_of(outcome: object) -> int:
    return outcome.code if isinstance(outcome, KafkaliteError) else 0


def message_of(outcome: object) -> str | None:
    return str(outcome)[:_MAX_MESSAGE_CHARACTERS] if isinstance(outcome, KafkaliteError) else None


def optional(number: int) -> int | None:
    return None if number == -1 else number


def or_unset(number: int | None) -> int:
    return -1 if number is None else number


def by_topic(items: Iterable[T], partition_of: Callable[[T], TopicPartition]) -> dict[str, list[T]]:
    topics: dict[str, list[T]] = {}
    for item in items:
        topics.setdefault(partition_of(item).topic, []).append(item)
    return topics


def errors_of(
    outcome: PartitionOutcomes | KafkaliteError,
) -> Callable[[str, int], KafkaliteError | None]:
    """Looks up a partition's error, which is the request's own if that failed as a whole."""
    if isinstance(outcome, KafkaliteError):
        return lambda topic, index: outcome
    errors = {each.partition: each.error for each in outcome.partitions}
    return lambda topic, index: errors.get(TopicPartition(topic, index))
