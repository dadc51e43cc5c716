"""DescribeClientQuotas and AlterClientQuotas."""

from typing import Any

from kafkalite.api import quotas
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.listeners.kafka.handlers.call import Call, Forwarding, code_of, message_of
from kafkalite.wire.kafka.messages import quotas as wire

_USER, _CLIENT_ID, _IP = "user", "client-id", "ip"
_EXACT, _DEFAULT, _ANY = range(3)


def _entity(quota: quotas.Quota) -> dict[str, str | None]:
    """The name of each of its parts, which is None for the default."""
    names = {_USER: quota.user, _CLIENT_ID: quota.client_id}
    return {type: name or None for type, name in names.items() if name is not None}


def _check_filter(components: list[wire.ComponentData]) -> None:
    types = [each.entity_type for each in components]
    for each in components:
        if not each.entity_type or types.count(each.entity_type) > 1:
            raise InvalidRequestError("A filter must name each of its entity types, and once only")
        if each.entity_type not in (_USER, _CLIENT_ID, _IP):
            cause = f"There are no quotas for entities of type {each.entity_type!r:.100}"
            raise error_for(ErrorCode.UNSUPPORTED_VERSION, cause)
        if each.match_type not in (_EXACT, _DEFAULT, _ANY) or (each.match_type == _EXACT) == (
            each.match is None
        ):
            raise InvalidRequestError("A filter takes a name for an exact match, and for no other")
    if _IP in types and len(types) > 1:
        raise InvalidRequestError("An address cannot be combined with a user or a client id")


def _matches(entity: dict[str, str | None], request: wire.DescribeClientQuotasRequest) -> bool:
    return (not request.strict or len(entity) == len(request.components)) and all(
        each.entity_type in entity and (each.match_type == _ANY or entity[each.entity_type] == each.match)
        for each in request.components
    )


async def describe_client_quotas(
    call: Call, request: wire.DescribeClientQuotasRequest
) -> wire.DescribeClientQuotasResponse:
    try:
        found = await call.handle(quotas.DescribeQuotasRequest())
        _check_filter(request.components)
    except KafkaliteError as error:
        return wire.DescribeClientQuotasResponse(
            error_code=error.code, error_message=message_of(error), entries=None
        )
    return wire.DescribeClientQuotasResponse(
        entries=[
            wire.DescribedEntry(
                entity=[wire.EntityData(entity_type=type, entity_name=name) for type, name in entity.items()],
                values=[wire.ValueData(key=key, value=value) for key, value in quota.limits.items()],
            )
            for quota in found.quotas
            if _matches(entity := _entity(quota), request)
        ]
    )


def _alteration(entry: wire.AlterationEntry, validate_only: bool) -> quotas.AlterQuotaRequest:
    if any(each.entity_name == "" for each in entry.entity):
        raise InvalidRequestError("An entity's name cannot be empty. Null stands for the default")
    names = {each.entity_type: each.entity_name or quotas.DEFAULT for each in entry.entity}
    if others := names.keys() - {_USER, _CLIENT_ID}:
        raise InvalidRequestError(f"Only users and client ids have quotas here, not {min(others)!r:.100}")
    if len(names) < len(entry.entity) or len({each.key for each in entry.ops}) < len(entry.ops):
        raise InvalidRequestError("The request names an entity type, or one of its limits, twice")
    limits = {each.key: each.value for each in entry.ops if not each.remove}
    unset = tuple(each.key for each in entry.ops if each.remove)
    return quotas.AlterQuotaRequest(
        quotas.Quota(names.get(_USER), names.get(_CLIENT_ID), limits), unset, validate_only
    )


async def alter_client_quotas(
    call: Call, request: wire.AlterClientQuotasRequest
) -> wire.AlterClientQuotasResponse:
    controller, entries = Forwarding(call), []
    for entry in request.entries:
        try:
            outcome: object = await controller.ask(_alteration(entry, request.validate_only))
        except KafkaliteError as error:
            outcome = error
        entries.append(
            wire.AlteredEntry(
                error_code=code_of(outcome), error_message=message_of(outcome), entity=entry.entity
            )
        )
    return wire.AlterClientQuotasResponse(entries=entries)


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_CLIENT_QUOTAS: describe_client_quotas,
    wire.ALTER_CLIENT_QUOTAS: alter_client_quotas,
}
