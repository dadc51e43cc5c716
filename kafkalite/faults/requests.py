"""What a RequestFault does to a client's request. It is the same for every listener.

A listener may put one request on the wire to the broker as several, such as one for each topic of a
CreateTopics. They share an `ApiCall`, so a fault fires once for them all.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.control import Topic
from kafkalite.api.data import Fetched, FetchRequest, FetchResponse, ProduceBatch, ProduceRequest
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError, UnknownTopicError
from kafkalite.api.metadata import Metadata, MetadataRequest, TopicMetadata
from kafkalite.api.request import ApiCall, Identity, Subject
from kafkalite.api.request_spec import RequestSpec, partition_of
from kafkalite.faults.armed import ArmedFault, Faults
from kafkalite.faults.kinds import DelayReply, Fail, InjectedError, LoseReply, ReplyLost, RequestFault

Serve = Callable[[Any], Awaitable[Any]]
Errors = dict[int, KafkaliteError]  # by the place of the subject that each fails

_RETRIED = {*UnavailableError.codes, *UnknownTopicError.codes, ErrorCode.CORRUPT_MESSAGE}


class RequestFaults:
    """Applies the armed faults to clients' requests, once for each request on the wire."""

    def __init__(
        self, faults: Faults, topics: Mapping[str, Topic], on_refusal: Callable[[ProduceBatch], None]
    ) -> None:
        """`on_refusal` hears of each failed batch that its producer will send again."""
        self._faults = faults
        self._topics = topics
        self._on_refusal = on_refusal

    async def serve(
        self, call: ApiCall, who: Identity, spec: RequestSpec[Any], request: Any, serve: Serve
    ) -> Any:
        """Fails what a fault singles out, and serves the rest."""
        subjects = spec.subjects(request, self._topics)  # now, since the request may delete its topic
        is_metadata = isinstance(request, MetadataRequest)
        errors = {} if is_metadata and subjects[0].topic is None else self._errors(call, who, subjects)
        if not errors:
            answer = await serve(request)
        elif is_metadata:
            answer = await _describe_rest(request, serve, subjects, errors)
        else:
            answer = await self._serve_rest(spec, request, serve, errors)
        return self.on_served(call, who, subjects, answer)

    def on_served(self, call: ApiCall, who: Identity, subjects: Sequence[Subject], answer: Any) -> Any:
        """A fetch may have been waiting since before the fault, so the records that it found fail now."""
        call.served += subjects
        if not isinstance(answer, FetchResponse):
            return answer
        found = answer.partitions
        errors = self._errors(
            call, who, [s if f.records else None for s, f in zip(subjects, found, strict=False)]
        )
        return FetchResponse(
            tuple(Fetched(error=errors[i]) if i in errors else f for i, f in enumerate(found))
        )

    async def before_reply(self, call: ApiCall, who: Identity) -> None:
        """Delays or loses the reply, once all of the call has been served."""
        for armed, fault in self._facing(call, who):
            is_covered = any(_covers(fault, each) for each in call.served)
            match fault.effect:
                case LoseReply() if is_covered and armed.fire():
                    raise ReplyLost(f"A fault lost the reply to {call.api}")
                case DelayReply(delay_s) if is_covered and armed.fire():
                    await asyncio.wait([armed.lifted], timeout=delay_s)

    def _facing(self, call: ApiCall, who: Identity) -> Iterator[tuple[ArmedFault, RequestFault]]:
        for armed in self._faults.armed:
            if (
                isinstance(fault := armed.fault, RequestFault)
                and fault.api == call.api
                and fault.client_id in (None, who.client_id)
                and (fault.user is None or who.principal in (fault.user, f"User:{fault.user}"))
            ):
                yield armed, fault

    def _errors(self, call: ApiCall, who: Identity, subjects: Sequence[Subject | None]) -> Errors:
        errors: Errors = {}
        for armed, fault in self._facing(call, who):
            hit = [i for i, each in enumerate(subjects) if each and i not in errors and _covers(fault, each)]
            if isinstance(fault.effect, Fail) and hit and (armed in call.failed_by or armed.fire()):
                call.failed_by.add(armed)
                error = InjectedError(f"A fault was injected at {call.api}", fault.effect.code)
                errors |= dict.fromkeys(hit, error)
        return errors

    async def _serve_rest(self, spec: RequestSpec[Any], request: Any, serve: Serve, errors: Errors) -> Any:
        if not spec.parts or not (parts := getattr(request, spec.parts.field)):
            raise errors[min(errors)]
        field, answers, failed = spec.parts
        rest = replace(request, **{field: tuple(p for i, p in enumerate(parts) if i not in errors)})
        if isinstance(rest, FetchRequest):
            rest = replace(rest, max_wait_ms=0)  # an error is answered at once
        for place in sorted(errors) if isinstance(request, ProduceRequest) else ():
            if errors[place].code in _RETRIED:
                self._on_refusal(parts[place])
        if failed is None:
            served = (await serve(rest)).partitions if len(errors) < len(parts) else ()
            refused = (PartitionOutcome(partition_of(parts[i]), error) for i, error in errors.items())
            return PartitionOutcomes((*refused, *served))
        answer = await serve(rest)
        others = iter(getattr(answer, answers))
        outcomes = [failed(error=errors[i]) if i in errors else next(others) for i in range(len(parts))]
        return replace(answer, **{answers: tuple(outcomes)})


async def _describe_rest(
    request: MetadataRequest, serve: Serve, subjects: Sequence[Subject], errors: Errors
) -> Metadata:
    """Kafka's Metadata has errors for topics only. A topic that fails is not created."""
    names = [str(each.topic) for each in subjects]
    failed = {names[i]: TopicMetadata(names[i], error=error) for i, error in errors.items()}
    answer: Metadata = await serve(replace(request, topics=tuple(n for n in names if n not in failed)))
    topics = {topic.name: topic for topic in answer.topics} | failed
    return replace(answer, topics=tuple(topics[name] for name in dict.fromkeys(names) if name in topics))


def _covers(fault: RequestFault, subject: Subject) -> bool:
    return (
        fault.topic in (None, subject.topic)
        and fault.partition in (None, subject.partition)
        and fault.group in (None, subject.group)
    )
