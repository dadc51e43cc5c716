"""ApiVersions, which says what is served, and the answer to a call or version that is not."""

import re
from typing import Any

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.request import ListenerRequest
from kafkalite.listeners.kafka.handlers.call import Call, Caller, code_of
from kafkalite.wire.kafka.codec.api import Api, RequestHeader
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import APIS
from kafkalite.wire.kafka.messages import cluster as wire
from kafkalite.wire.kafka.messages.unserved import NAMES, REFUSED

# The level of each that is in force. The levels below it are served too.
FEATURES = {"group.version": 1, "transaction.version": 2}
_FEATURES_EPOCH = 1  # a client keeps the levels with the highest, so it must rise when they change
_SOFTWARE_NAME = r"[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?"  # KIP-511
_ADVERTISED = APIS | {key: api for key, (api, _) in REFUSED.items()}


def _versions(api: Api[Any, Any]) -> wire.ApiVersion:
    return wire.ApiVersion(api_key=api.key, min_version=api.advertised[0], max_version=api.advertised[-1])


async def api_versions(call: Call, request: wire.ApiVersionsRequest) -> wire.ApiVersionsResponse:
    software = (request.client_software_name, request.client_software_version)
    is_misnamed = call.version >= 3 and not all(re.fullmatch(_SOFTWARE_NAME, each) for each in software)
    if is_misnamed or (request.cluster_id is None) != (request.node_id == -1):
        return wire.ApiVersionsResponse(error_code=ErrorCode.INVALID_REQUEST)
    this = (call.broker.metadata_cache.cluster_id, call.broker.config.broker_id)
    if request.cluster_id is not None and (request.cluster_id, request.node_id) != this:  # KIP-1242
        return wire.ApiVersionsResponse(error_code=ErrorCode.REBOOTSTRAP_REQUIRED)
    call.caller.software = request.client_software_name
    if code := code_of(await call.ask(ListenerRequest("ApiVersions"))):
        return wire.ApiVersionsResponse(error_code=code)
    return wire.ApiVersionsResponse(
        api_keys=[_versions(_ADVERTISED[key]) for key in sorted(_ADVERTISED)],
        supported_features=[
            wire.SupportedFeatureKey(name=name, min_version=0, max_version=level)
            for name, level in FEATURES.items()
            if call.version >= 4  # older clients fail on a minimum of 0 (KAFKA-17011)
        ],
        finalized_features_epoch=_FEATURES_EPOCH,
        finalized_features=[
            wire.FinalizedFeatureKey(name=name, min_version_level=level, max_version_level=level)
            for name, level in FEATURES.items()
        ],
    )


def refuse(caller: Caller, header: RequestHeader) -> Buffers:
    """The reply to a call or version that is not served. It raises if the protocol has none."""
    key, version = header.request_api_key, header.request_api_version
    code, api = ErrorCode.UNSUPPORTED_VERSION, _ADVERTISED.get(key)
    if api is wire.API_VERSIONS:  # a newer client begins so, and then asks again
        versions = wire.ApiVersionsResponse(error_code=code, api_keys=[_versions(api)])
        return api.write_response(0, header.correlation_id, versions)
    if api is None:
        cause = f"API key {key}{f' ({NAMES[key]})' if key in NAMES else ''} is not supported"
    elif key in REFUSED:
        cause = f"{api.name} is not supported: {REFUSED[key][1]}"
    else:
        cause = f"{api.name} v{version} is not supported: use v{api.versions[0]} to v{api.versions[-1]}"
    caller.log_unsupported(cause)
    if api is None or version not in api.versions:
        raise InvalidRequestError(cause, code)
    return api.write_response(
        version, header.correlation_id, api.response(error_code=code, error_message=cause)
    )


HANDLERS: dict[Any, Any] = {wire.API_VERSIONS: api_versions}
