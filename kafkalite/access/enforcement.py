"""Holds a client's request to the needs in its row of the request table, for every listener."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kafkalite.access.authorizer import Authorizer
from kafkalite.api.control import Topic
from kafkalite.api.errors import AuthorizationError, ErrorCode, error_for
from kafkalite.api.partial_answers import Serve, serve_rest
from kafkalite.api.request import Identity
from kafkalite.api.request_spec import CLUSTER_NAME, Need, RequestSpec, ResourceType

_CLUSTER = ResourceType.CLUSTER


async def serve_allowed(
    authorizer: Authorizer,
    who: Identity,
    spec: RequestSpec[Any],
    topics: Mapping[str, Topic],
    serve: Serve,
    request: Any,
) -> Any:
    """Refuses the request, or the parts of it that are denied, and hides what the caller may not see.

    Nothing is awaited before `serve`, so requests keep their order.
    """
    denied_topics: dict[str, AuthorizationError] = {}
    hiding: list[Need] = []
    for need in spec.needs:
        operation, kind = need.operation, need.resource
        if need.or_on_cluster and authorizer.allows(who, need.or_on_cluster, _CLUSTER, CLUSTER_NAME):
            continue
        is_for_all = need.if_unnamed == "listed" and getattr(request, "all_topics", False)
        names = [] if is_for_all else spec.resources(kind, request, topics)
        if denied := [name for name in names if not authorizer.allows(who, operation, kind, name)]:
            if need.withheld:
                hiding.append(need)
                continue
            errors = {name: authorizer.denial(who, operation, kind, name, spec.api) for name in denied}
            if kind is not ResourceType.TOPIC:
                raise errors[denied[0]]
            denied_topics = errors | denied_topics
        elif not names:
            if need.if_unnamed == "listed":
                hiding.append(need)
            elif need.if_unnamed == "cluster" and not authorizer.allows(
                who, operation, _CLUSTER, CLUSTER_NAME
            ):
                raise authorizer.denial(who, operation, _CLUSTER, CLUSTER_NAME, spec.api)
            elif need.if_unnamed == "any" and not authorizer.allows(who, operation, kind, None):
                raise authorizer.denial(
                    who, need.or_on_cluster or operation, _CLUSTER, CLUSTER_NAME, spec.api
                )
    if denied_topics:
        subjects = spec.subjects(request, topics)
        failed = {
            i: denied_topics[each.topic] for i, each in enumerate(subjects) if each.topic in denied_topics
        }
        others = {}
        if spec.parts and spec.parts.is_all_or_none:
            skipped = error_for(ErrorCode.OPERATION_NOT_ATTEMPTED, str(failed[min(failed)]))
            others = dict.fromkeys(range(len(subjects)), skipped)
        answer = await serve_rest(spec, request, subjects, serve, others | failed)
    else:
        answer = await serve(request)
    for need in hiding:
        answer = _hidden(authorizer, who, spec, need, answer)
    return answer


def _hidden(authorizer: Authorizer, who: Identity, spec: RequestSpec[Any], need: Need, answer: Any) -> Any:
    if need.withheld:
        return replace(answer, **{need.withheld: ()})
    assert spec.listing
    shown = [
        each
        for each in getattr(answer, spec.listing)
        if authorizer.allows(who, need.operation, need.resource, _name_in(each, need.resource))
    ]
    return replace(answer, **{spec.listing: tuple(shown)})


def _name_in(listed: Any, kind: ResourceType) -> str:
    if kind is ResourceType.GROUP:
        name = listed.group_id
    elif kind is ResourceType.TRANSACTIONAL_ID:
        name = listed.transactional_id
    elif isinstance(listed, tuple):  # a partition
        name = listed[0]
    else:
        name = listed.partition.topic if hasattr(listed, "partition") else listed.name
    return str(name)
