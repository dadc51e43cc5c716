"""The messages of this API, in a pool of their own, so that no version of protobuf is ruled out.

That is also why health and reflection are served by this package, and not by grpcio-health-checking and
grpcio-reflection. Each release of those demands one major version of protobuf (1.86 demands 7.35.1 or a later
7) and a grpcio as new as itself, which would fix both for the program that kafkalite is installed beside.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

POOL = descriptor_pool.DescriptorPool()
FILES: dict[str, bytes] = {}  # as reflection gives them: with their comments, which a pool drops
SERVICES: list[str] = []
STREAMING_METHODS: set[str] = set()  # in either direction

for _file in descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("descriptors.binpb").read_bytes()
).file:
    POOL.Add(_file)
    FILES[_file.name] = _file.SerializeToString()
    SERVICES += [f"{_file.package}.{service.name}" for service in _file.service]
    STREAMING_METHODS |= {
        f"{_file.package}.{service.name}.{method.name}"
        for service in _file.service
        for method in service.method
        if method.client_streaming or method.server_streaming
    }


def message(name: str, package: str = "kafkalite.api.v1") -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"{package}.{name}"))


def given(request: Any, field: str) -> Any:
    """The value of an optional field, or None."""
    return getattr(request, field) if request.HasField(field) else None
