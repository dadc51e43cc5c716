"""Answers a request of which some parts are refused before it is served, by an ACL or by a fault."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.data import FetchRequest
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.metadata import Metadata, MetadataRequest, TopicMetadata
from kafkalite.api.request import Subject
from kafkalite.api.request_spec import RequestSpec, partition_of

Serve = Callable[[Any], Awaitable[Any]]
Errors = Mapping[int, KafkaliteError]  # by the place of the subject that each fails


async def serve_rest(
    spec: RequestSpec[Any], request: Any, subjects: Sequence[Subject], serve: Serve, errors: Errors
) -> Any:
    """Raises the first error if the request has no parts that can fail alone."""
    if isinstance(request, MetadataRequest):
        return await _describe_rest(request, serve, subjects, errors)
    if not spec.parts or not (parts := getattr(request, spec.parts.field)):
        raise errors[min(errors)]
    field, answers, failed, _, has_own_error = spec.parts
    rest = replace(request, **{field: tuple(p for i, p in enumerate(parts) if i not in errors)})
    if isinstance(rest, FetchRequest):
        rest = replace(rest, max_wait_ms=0)  # an error is answered at once
    if failed is None:
        try:
            served = (await serve(rest)).partitions if len(errors) < len(parts) else ()
        except KafkaliteError as failure:
            if has_own_error:
                raise
            served = [PartitionOutcome(partition_of(each), failure) for each in getattr(rest, field)]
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
