"""What a RequestFault does to a client's request. It is the same for every listener.

A listener may put one request on the wire to the broker as several, such as one for each topic of a
CreateTopics. They share an `ApiCall`, so a fault fires once for them all.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kafkalite.api.control import Topic
from kafkalite.api.data import Fetched, FetchResponse, ProduceBatch, ProduceRequest
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError, UnknownTopicError
from kafkalite.api.metadata import MetadataRequest
from kafkalite.api.partial_answers import Errors, Serve, serve_rest
from kafkalite.api.request import ApiCall, Identity, Subject
from kafkalite.api.request_spec import RequestSpec
from kafkalite.faults.armed import ArmedFault, Faults
from kafkalite.faults.kinds import (
    SPARED_CLIENT_ID,
    DelayReply,
    Fail,
    InjectedError,
    LoseReply,
    ReplyLost,
    RequestFault,
)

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
        if isinstance(request, ProduceRequest):
            for place, batch in enumerate(request.batches):
                if place in errors and errors[place].code in _RETRIED:
                    self._on_refusal(batch)
        answer = await (serve_rest(spec, request, subjects, serve, errors) if errors else serve(request))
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
                and who.client_id != SPARED_CLIENT_ID
                and (fault.user is None or who.principal in (fault.user, f"User:{fault.user}"))
            ):
                yield armed, fault

    def _errors(self, call: ApiCall, who: Identity, subjects: Sequence[Subject | None]) -> Errors:
        errors: dict[int, KafkaliteError] = {}
        for armed, fault in self._facing(call, who):
            hit = [i for i, each in enumerate(subjects) if each and i not in errors and _covers(fault, each)]
            if isinstance(fault.effect, Fail) and hit and (armed in call.failed_by or armed.fire()):
                call.failed_by.add(armed)
                error = InjectedError(f"A fault was injected at {call.api}", fault.effect.code)
                errors |= dict.fromkeys(hit, error)
        return errors


def _covers(fault: RequestFault, subject: Subject) -> bool:
    return (
        fault.topic in (None, subject.topic)
        and fault.partition in (None, subject.partition)
        and fault.group in (None, subject.group)
    )
