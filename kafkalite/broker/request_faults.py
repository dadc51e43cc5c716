"""What faults do to a client's request. It is the same for both listeners, which only translate."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kafkalite.broker.faults import ArmedFault, Faults
from kafkalite.broker.view import View
from kafkalite.model.admin import DeleteTopicRequest, PartitionOutcome, PartitionOutcomes
from kafkalite.model.calls import KAFKA_CALLS, kafka_name
from kafkalite.model.data import FetchRequest, FetchResponse, ProduceBatch, ProduceRequest
from kafkalite.model.errors import ErrorCode, KafkaliteError, UnavailableError, UnknownTopicError
from kafkalite.model.faults import Fault, ReplyLost
from kafkalite.model.ids import TopicPartition
from kafkalite.model.metadata import Metadata, MetadataRequest, TopicMetadata

Subject = tuple[str | None, int | None]  # a topic and a partition, as far as a request names them
_UNNAMED: Subject = (None, None)
_RETRIED = {*UnavailableError.codes, *UnknownTopicError.codes, ErrorCode.CORRUPT_MESSAGE}


class RequestFaults:
    def __init__(self, faults: Faults, view: View, on_refusal: Callable[[ProduceBatch], None]) -> None:
        self._faults = faults
        self._view = view
        self._on_refusal = on_refusal

    async def serve(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        subjects = self._subjects(request)  # now, since the request may delete its topic
        errors = {} if isinstance(request, MetadataRequest) else self._errors(request, subjects)
        answer = await (self._serve_rest(request, handler, errors) if errors else handler(request))
        return await self.reply(request, answer, subjects)

    async def reply(self, request: Any, answer: Any, subjects: Sequence[Subject] = ()) -> Any:
        subjects = subjects or self._subjects(request)
        if isinstance(answer, FetchResponse):  # it may have been waiting since before the fault
            answer = self._fail_fetched(request, answer, subjects)
        elif isinstance(answer, Metadata):
            subjects = [(topic.name, None) for topic in answer.topics]
            answer = self._fail_described(request, answer, subjects)
        for armed in self._facing(request, ".reply"):
            if any(_covers(armed.fault, each) for each in subjects or [_UNNAMED]) and armed.fire():
                if armed.fault.action == "lose":
                    raise ReplyLost(f"A fault was injected at {armed.fault.point}")
                await asyncio.wait([armed.lifted], timeout=armed.fault.delay_s)
        return answer

    def _facing(self, request: Any, suffix: str = "") -> Iterator[ArmedFault]:
        point, group = f"{kafka_name(request)}{suffix}", getattr(request, "group_id", None)
        return (
            each
            for each in self._faults.armed
            if each.is_at(point, None) and each.fault.group in (None, group)
        )

    def _subjects(self, request: Any) -> list[Subject]:
        call = KAFKA_CALLS.get(kafka_name(request) or "")
        if isinstance(request, DeleteTopicRequest):
            return [(next((t.name for t in self._view.topics.values() if t.id == request.id), None), None)]
        if call and call.parts and (parts := getattr(request, call.parts)):
            return list(map(_partition_of, parts))
        if call and call.topic and not isinstance(request, MetadataRequest):
            return [(getattr(request, call.topic), None)]
        return [_UNNAMED]

    def _errors(self, request: Any, subjects: Sequence[Subject | None]) -> dict[int, KafkaliteError]:
        """By each subject's place. A fault fires once for a request, however many parts it fails."""
        errors: dict[int, KafkaliteError] = {}
        for armed in self._facing(request):
            fault = armed.fault
            hit = [i for i, each in enumerate(subjects) if each and i not in errors and _covers(fault, each)]
            if hit and armed.fire():
                # Not of its code's class, or a broker that forwards the request would retry it unseen.
                error = KafkaliteError(f"A fault was injected at {fault.point}", fault.code)
                errors |= dict.fromkeys(hit, error)
        return errors

    async def _serve_rest(
        self, request: Any, handler: Callable[[Any], Awaitable[Any]], errors: dict[int, KafkaliteError]
    ) -> Any:
        call = KAFKA_CALLS[kafka_name(request) or ""]
        if not call.parts or not (parts := getattr(request, call.parts)):
            raise errors[0]
        rest = replace(request, **{call.parts: tuple(p for i, p in enumerate(parts) if i not in errors)})
        if isinstance(rest, FetchRequest):
            rest = replace(rest, max_wait_ms=0)  # an error is answered at once
        for place in sorted(errors) if isinstance(request, ProduceRequest) else ():
            if errors[place].code in _RETRIED:
                self._on_refusal(parts[place])
        if call.failed is None:
            served = (await handler(rest)).partitions if len(errors) < len(parts) else ()
            failed = (PartitionOutcome(_partition_of(parts[i]), error) for i, error in errors.items())
            return PartitionOutcomes((*failed, *served))
        answer = await handler(rest)
        others = iter(getattr(answer, call.answers))
        outcomes = [call.failed(error=errors[i]) if i in errors else next(others) for i in range(len(parts))]
        return replace(answer, **{call.answers: tuple(outcomes)})

    def _fail_fetched(
        self, request: Any, answer: FetchResponse, subjects: Sequence[Subject]
    ) -> FetchResponse:
        found = answer.partitions
        errors = self._errors(
            request, [s if f.records else None for s, f in zip(subjects, found, strict=False)]
        )
        return FetchResponse(
            tuple(type(f)(error=errors[i]) if i in errors else f for i, f in enumerate(found))
        )

    def _fail_described(self, request: Any, answer: Metadata, subjects: Sequence[Subject]) -> Metadata:
        """Kafka's Metadata has errors for topics only."""
        errors = self._errors(request, subjects)
        topics = (
            TopicMetadata(t.name, error=errors[i]) if i in errors else t for i, t in enumerate(answer.topics)
        )
        return replace(answer, topics=tuple(topics))


def _partition_of(part: Any) -> TopicPartition:
    return TopicPartition(*(part if isinstance(part, tuple) else part.partition))


def _covers(fault: Fault, subject: Subject) -> bool:
    return fault.topic in (None, subject[0]) and fault.partition in (None, subject[1])
