"""The addresses that a client starts from, and why one of them may be the wrong kind."""

import asyncio
import re
import struct

from kafkalite.api.errors import ConfigError
from kafkalite.wire.grpc.security import Security

_API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0x6B6C, -1)  # version 0, with a correlation id to know it by


def parse_servers(servers: str | list[str]) -> list[str]:
    listed = servers.split(",") if isinstance(servers, str) else servers
    addresses = [address.strip() for address in listed if address.strip()]
    for address in addresses or [""]:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", address)
        if not match or not 0 < int(match[1]) < 65536:
            raise ConfigError(f"servers must be host:port,host:port,... but holds {address!r}")
    return addresses


def parse_security(security: Security | None) -> Security:
    """A file that cannot be used is an error now, and not at the first connection."""
    if security is None:
        security = Security.from_environment()
    elif not isinstance(security, Security):
        raise ConfigError(f"security must be a kafkalite.Security, not a {type(security).__name__}")
    security.channel_credentials()
    security.metadata()
    return security


async def refuse_kafka_address(address: str) -> None:
    """Raises if what did not answer gRPC there answers Kafka's protocol."""
    host, _, port = address.rpartition(":")
    try:
        async with asyncio.timeout(1):
            reader, writer = await asyncio.open_connection(host.strip("[]"), int(port))
            try:
                writer.write(_API_VERSIONS)
                answer = await reader.readexactly(8)
            finally:
                writer.close()
    except (OSError, EOFError):
        return
    if answer[4:] == _API_VERSIONS[8:12]:
        raise ConfigError(
            f"{address} speaks Kafka's protocol, and this client speaks gRPC: "
            "give it cluster.grpc_servers, not cluster.bootstrap_servers"
        )
