"""The addresses that a client starts from, and which protocol one of them speaks."""

import asyncio
import contextlib
import re
import ssl
import struct

from kafkalite.api.errors import AuthenticationError, ConfigError, ErrorCode, UnavailableError
from kafkalite.client.kafka.security import KafkaSecurity
from kafkalite.wire.grpc.connection import HANDSHAKE_TIMEOUT_S
from kafkalite.wire.grpc.security import Security

_API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0x6B6C, -1)  # version 0, with a correlation id to know it by
_TLS_ALERT = 21  # the type of a TLS record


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
    if isinstance(security, KafkaSecurity):
        security.tls_context()
    else:
        security.channel_credentials()
    security.metadata()
    return security


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def only_reads(address: str, wanted: str) -> ConfigError:
    return ConfigError(
        f"{address} speaks Kafka's protocol, over which this client only reads assigned partitions, "
        f"so it cannot {wanted}. For kafkalite, give cluster.grpc_servers, not cluster.bootstrap_servers. "
        'For Apache Kafka, use a Kafka client, or write with Spark\'s own connector: format("kafka")'
    )


async def speaks_kafka(address: str, security: Security) -> bool:
    """False for gRPC, and for whatever it cannot tell, which a gRPC dial then explains. No secret is sent."""
    looks = [_look_in_the_clear, _look_through_tls]
    try:
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
            for look in reversed(looks) if security.uses_tls else looks:
                with contextlib.suppress(ssl.SSLError, ConnectionResetError, BrokenPipeError, EOFError):
                    is_kafka = await look(address, security)
                    break
            else:
                return False
    except OSError as error:
        cause = "does not answer" if isinstance(error, TimeoutError) else f"cannot be reached: {error}"
        raise UnavailableError(f"{address} {cause}", ErrorCode.NETWORK_EXCEPTION) from None
    if is_kafka and security.uses_tls and look is _look_in_the_clear:
        raise AuthenticationError(f"{address} does not speak TLS, which this client asks for")
    if is_kafka and not security.uses_tls and look is _look_through_tls:
        raise AuthenticationError(
            f"{address} speaks TLS: give this client security=Security(ca_file=...), set KAFKALITE_CA_FILE, "
            "or in Spark set kafka.security.protocol"
        )
    return is_kafka


async def _look_in_the_clear(address: str, security: Security) -> bool:
    reader, writer = await asyncio.open_connection(*host_and_port(address))
    try:
        writer.write(_API_VERSIONS)
        answer = await reader.readexactly(8)
        if answer[0] == _TLS_ALERT:
            raise ssl.SSLError
        return answer[4:] == _API_VERSIONS[8:12]
    finally:
        writer.close()


async def _look_through_tls(address: str, security: Security) -> bool:
    """gRPC agrees on HTTP/2 in its handshake. The dial that follows checks the certificate."""
    if security.certificate_file or (isinstance(security, KafkaSecurity) and security.certificate_pem):
        context = KafkaSecurity.of(security).tls_context()  # in TLS 1.2 no handshake ends without it
        assert context
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    _, writer = await asyncio.open_connection(*host_and_port(address), ssl=context)
    try:
        return writer.get_extra_info("ssl_object").selected_alpn_protocol() is None
    finally:
        writer.transport.abort()
