"""DescribeAcls, CreateAcls and DeleteAcls."""

from collections.abc import Mapping, Sequence
from typing import Any

from kafkalite.api import acls
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.request_spec import AclOperation, ResourceType
from kafkalite.listeners.kafka.handlers.call import Call, Forwarding, code_of, message_of
from kafkalite.wire.kafka.messages import acls as wire

_ANY = 1  # in a filter, for each kind
_OPERATIONS, _RESOURCE_TYPES = AclOperation.__members__, ResourceType.__members__
_PATTERN_TYPES = acls.PATTERN_TYPES | {acls.MATCH: 2}


def _name(codes: Mapping[str, int], code: int) -> str:
    """A code that has no name is passed on as text, for the rules to refuse."""
    return next((name for name, each in codes.items() if each == code), str(code))


def _filter(asked: wire.DescribeAclsRequest) -> acls.AclFilter:
    def wanted(codes: Mapping[str, int], code: int) -> str | None:
        return None if code == _ANY else _name(codes, code)

    return acls.AclFilter(
        asked.principal_filter,
        wanted(_OPERATIONS, asked.operation),
        wanted(_RESOURCE_TYPES, asked.resource_type_filter),
        asked.resource_name_filter,
        wanted(_PATTERN_TYPES, asked.pattern_type_filter),
        wanted(acls.PERMISSIONS, asked.permission_type),
        asked.host_filter,
    )


def _resource(acl: acls.Acl) -> dict[str, Any]:
    return {
        "resource_type": _RESOURCE_TYPES[acl.resource_type],
        "resource_name": acl.name,
        "pattern_type": _PATTERN_TYPES[acl.pattern_type],
    }


def _entry(acl: acls.Acl) -> dict[str, Any]:
    return {
        "principal": acl.principal,
        "host": acl.host,
        "operation": _OPERATIONS[acl.operation],
        "permission_type": acls.PERMISSIONS[acl.permission],
    }


def _each(answer: acls.AclOutcomes | KafkaliteError, count: int) -> Sequence[acls.Acls]:
    return [acls.Acls(error=answer)] * count if isinstance(answer, KafkaliteError) else answer.outcomes


async def describe_acls(call: Call, request: wire.DescribeAclsRequest) -> wire.DescribeAclsResponse:
    found = await call.ask(acls.DescribeAclsRequest(_filter(request)))
    if isinstance(found, KafkaliteError):
        return wire.DescribeAclsResponse(error_code=found.code, error_message=message_of(found))
    resources: dict[tuple[str, str, str], wire.DescribeAclsResource] = {}
    for acl in found.acls:
        if (key := (acl.resource_type, acl.name, acl.pattern_type)) not in resources:
            resources[key] = wire.DescribeAclsResource(**_resource(acl), acls=[])
        resources[key].acls.append(wire.AclDescription(**_entry(acl)))
    return wire.DescribeAclsResponse(resources=list(resources.values()))


async def create_acls(call: Call, request: wire.CreateAclsRequest) -> wire.CreateAclsResponse:
    added = tuple(
        acls.Acl(
            each.principal,
            _name(_OPERATIONS, each.operation),
            _name(_RESOURCE_TYPES, each.resource_type),
            each.resource_name,
            _name(_PATTERN_TYPES, each.resource_pattern_type),
            _name(acls.PERMISSIONS, each.permission_type),
            each.host,
        )
        for each in request.creations
    )
    answer = await Forwarding(call).ask(acls.CreateAclsRequest(added))
    return wire.CreateAclsResponse(
        results=[
            wire.AclCreationResult(error_code=code_of(each.error), error_message=message_of(each.error))
            for each in _each(answer, len(added))
        ]
    )


async def delete_acls(call: Call, request: wire.DeleteAclsRequest) -> wire.DeleteAclsResponse:
    answer = await Forwarding(call).ask(acls.DeleteAclsRequest(tuple(map(_filter, request.filters))))
    return wire.DeleteAclsResponse(
        filter_results=[
            wire.DeleteAclsFilterResult(
                error_code=code_of(each.error),
                error_message=message_of(each.error),
                matching_acls=[
                    wire.DeleteAclsMatchingAcl(**_resource(acl), **_entry(acl)) for acl in each.acls
                ],
            )
            for each in _each(answer, len(request.filters))
        ]
    )


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_ACLS: describe_acls,
    wire.CREATE_ACLS: create_acls,
    wire.DELETE_ACLS: delete_acls,
}
