"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import astuple
from typing import Any

from kafkalite.api import admin
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.api.ids import check_topic_name
from kafkalite.config.dynamic_settings import BROKER_SETTINGS, DYNAMIC, THROTTLES
from kafkalite.config.group_config import GroupConfig
from kafkalite.config.settings import declared, type_of
from kafkalite.config.topic_config import TopicConfig
from kafkalite.listeners.kafka.handlers.call import Call, Forwarding, code_of, message_of
from kafkalite.wire.kafka.messages import configs as wire
from kafkalite.wire.kafka.messages.topics import CreatableTopicConfig

SOURCES = {"topic": 1, "dynamic_broker": 2, "dynamic_default": 3, "broker": 4, "default": 5, "group": 8}
_TYPES = {"BOOLEAN": 1, "STRING": 2, "INT": 3, "LONG": 5, "DOUBLE": 6, "LIST": 7}
_TOPIC, _BROKER, _GROUP = 2, 4, 32
_SETTINGS = {_TOPIC: declared(TopicConfig), _BROKER: BROKER_SETTINGS, _GROUP: declared(GroupConfig)}
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)

_Setting = CreatableTopicConfig | wire.AlterableConfig | wire.IncrementalAlterableConfig


def properties_of(
    settings: Iterable[_Setting], if_null: ErrorCode = ErrorCode.INVALID_REQUEST
) -> dict[str, str]:
    properties = {}
    for each in settings:
        if each.value is None:
            raise error_for(if_null, f"{each.name} must have a value")
        properties[each.name] = each.value
    return properties


def _check_resource(call: Call, kind: int, name: str) -> None:
    """An empty broker name stands for the defaults that Kafka lets one set on a running cluster."""
    if kind not in _SETTINGS:
        raise InvalidRequestError(f"Only topics, brokers and groups have settings, not type {kind}")
    if kind == _GROUP and not name:
        raise InvalidRequestError("The group id is empty")
    if kind == _BROKER and name not in ("", str(call.broker.config.broker_id)):
        raise InvalidRequestError(f"This is broker {call.broker.config.broker_id}, not {name!r}")


async def describe_configs(call: Call, request: wire.DescribeConfigsRequest) -> wire.DescribeConfigsResponse:
    results = []
    for (kind, name), keys in {
        (each.resource_type, each.resource_name): set(each.configuration_keys or ())
        for each in request.resources
    }.items():
        result = wire.DescribeConfigsResult(error_message=None, resource_type=kind, resource_name=name)
        try:
            result.configs = [
                _described(each, request, kind)
                for each in await _entries(call, kind, name)
                if not keys or each.name in keys
            ]
        except KafkaliteError as error:
            result.error_code, result.error_message = error.code, message_of(error)
        results.append(result)
    return wire.DescribeConfigsResponse(results=results)


async def _entries(call: Call, kind: int, name: str) -> tuple[admin.ConfigEntry, ...]:
    _check_resource(call, kind, name)
    if kind == _GROUP:
        return (await call.handle(admin.DescribeGroupConfigRequest(name))).entries
    if kind == _TOPIC:
        check_topic_name(name)
    request = admin.DescribeConfigRequest(name if kind == _TOPIC else None, cluster_defaults=not name)
    return (await call.handle(request)).entries


def _described(
    entry: admin.ConfigEntry, request: wire.DescribeConfigsRequest, kind: int
) -> wire.DescribeConfigsResourceResult:
    field = _SETTINGS[kind].get(entry.name)
    return wire.DescribeConfigsResourceResult(
        name=entry.name,
        value=entry.value,
        read_only=kind == _BROKER and entry.name not in DYNAMIC,
        config_source=SOURCES[entry.source],
        synonyms=[
            wire.DescribeConfigsSynonym(name=each.name, value=each.value, source=SOURCES[each.source])
            for each in (entry.synonyms if request.include_synonyms else ())
        ],
        config_type=_TYPES[type_of(field) if field else "LONG" if entry.name in THROTTLES else "INT"],
        documentation=field.metadata["doc"] if field and request.include_documentation else None,
    )


async def alter_configs(call: Call, request: wire.AlterConfigsRequest) -> wire.AlterConfigsResponse:
    def change(resource: wire.AlterConfigsResource) -> admin.AlterTopicConfigRequest:
        return admin.AlterTopicConfigRequest(
            resource.resource_name,
            properties_of(resource.configs),
            replace=True,
            validate_only=request.validate_only,
        )

    return await _alter(call, request.resources, change)


async def incremental_alter_configs(
    call: Call, request: wire.IncrementalAlterConfigsRequest
) -> wire.AlterConfigsResponse:
    def change(resource: wire.IncrementalAlterConfigsResource) -> admin.AlterTopicConfigRequest:
        settings: dict[int, list[_Setting]] = {_SET: [], _DELETE: [], _APPEND: [], _SUBTRACT: []}
        for each in resource.configs:
            if each.config_operation not in settings:
                raise InvalidRequestError(f"There is no operation {each.config_operation} on a setting")
            settings[each.config_operation].append(each)
        return admin.AlterTopicConfigRequest(
            resource.resource_name,
            properties_of(settings[_SET]),
            tuple(each.name for each in settings[_DELETE]),
            validate_only=request.validate_only,
            append=properties_of(settings[_APPEND]),
            subtract=properties_of(settings[_SUBTRACT]),
        )

    return await _alter(call, request.resources, change)


async def _alter(
    call: Call, resources: list[Any], change: Callable[[Any], admin.AlterTopicConfigRequest]
) -> wire.AlterConfigsResponse:
    controller = Forwarding(call)
    counts = Counter((each.resource_type, each.resource_name) for each in resources)
    responses = []
    for resource in resources:
        kind, name = resource.resource_type, resource.resource_name
        outcome: object = None
        try:
            _check_resource(call, kind, name)
            settings = [each.name for each in resource.configs]
            if counts[kind, name] > 1 or len(set(settings)) < len(settings):
                raise InvalidRequestError("The request names this resource, or one of its settings, twice")
            asked = change(resource)
            if kind == _TOPIC:
                outcome = await controller.ask(asked)
            elif kind == _GROUP:
                outcome = await controller.ask(admin.AlterGroupConfigRequest(*astuple(asked)))
            else:
                _, *changes = astuple(asked)
                outcome = await controller.ask(
                    admin.AlterBrokerConfigRequest(int(name) if name else None, *changes)
                )
        except KafkaliteError as error:
            outcome = error
        responses.append(
            wire.AlterConfigsResourceResponse(
                error_code=code_of(outcome),
                error_message=message_of(outcome),
                resource_type=kind,
                resource_name=name,
            )
        )
    return wire.AlterConfigsResponse(responses=responses)


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_CONFIGS: describe_configs,
    wire.ALTER_CONFIGS: alter_configs,
    wire.INCREMENTAL_ALTER_CONFIGS: incremental_alter_configs,
}
