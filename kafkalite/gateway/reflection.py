"""gRPC's standard reflection service. schema.py says why it is not grpcio's own.

No file here imports another, or has an extension.
"""

import contextlib
from typing import Any

from grpc import StatusCode

from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.schema import FILES, POOL, SERVICES, message

_Response = message("ServerReflectionResponse", "grpc.reflection.v1")


async def reflect(call: GatewayCall) -> None:
    while (request := await call.receive()) is not None:
        await call.admit(request)
        await call.send(_Response(valid_host=request.host, original_request=request, **_answer(request)))


def _answer(request: Any) -> dict[str, Any]:
    if (kind := request.WhichOneof("message_request")) is None:
        return _error(StatusCode.INVALID_ARGUMENT, "The request asks for nothing")
    asked = getattr(request, kind)
    with contextlib.suppress(KeyError):
        match kind:
            case "list_services":
                return {"list_services_response": {"service": [{"name": name} for name in SERVICES]}}
            case "file_by_filename" | "file_containing_symbol":
                name = asked if kind == "file_by_filename" else _file_of(asked)
                return {"file_descriptor_response": {"file_descriptor_proto": [FILES[name]]}}
            case "all_extension_numbers_of_type":
                name = POOL.FindMessageTypeByName(asked).full_name
                return {"all_extension_numbers_response": {"base_type_name": name}}
    return _error(StatusCode.NOT_FOUND, f"Found nothing for {kind} {asked}")


def _file_of(symbol: str) -> str:
    try:
        return str(POOL.FindFileContainingSymbol(symbol).name)
    except KeyError:  # a pool does not look among methods
        return str(POOL.FindMethodByName(symbol).containing_service.file.name)


def _error(status: StatusCode, text: str) -> dict[str, Any]:
    return {"error_response": {"error_code": status.value[0], "error_message": text}}
