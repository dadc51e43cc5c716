"""Why a dial failed. To gRPC a refused certificate is like a dead broker, so TLS is tried by itself."""

import asyncio
import contextlib
import ssl

from kafkalite.api.errors import AuthenticationError, ConfigError
from kafkalite.wire.grpc.security import Security, check_pem_files

_TIMEOUT_S = 2


async def refuse_tls_mismatch(address: str, security: Security) -> None:
    """Raises if TLS is what stands in the way. No password is sent."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_TIMEOUT_S):
            await (_try_tls(address, security) if security.uses_tls else _try_for_tls(address))


async def _try_tls(address: str, security: Security) -> None:
    context = check_pem_files(
        ssl.PROTOCOL_TLS_CLIENT, security.ca_file, security.certificate_file, security.key_file
    )
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not security.ca_file:
        context.load_default_certs()
    try:
        # A broker that is just dying may close one connection after its handshake, but not three.
        for _ in range(3):
            if await _is_greeted(address, context):
                return
    except ssl.SSLCertVerificationError as error:
        trusted = security.ca_file or "the public authorities"
        raise AuthenticationError(
            f"The certificate of {address} is not trusted: {error.verify_message} (checked against {trusted})"
        ) from None
    except (ssl.SSLError, ConnectionResetError) as error:
        if "ALERT" not in (getattr(error, "reason", None) or ""):
            if await _answers_in_the_clear(address):
                raise AuthenticationError(
                    f"{address} does not speak TLS, which this client asks for"
                ) from None
            return
    if security.certificate_file:
        raise AuthenticationError(f"{address} does not accept the certificate in {security.certificate_file}")
    raise AuthenticationError(
        f"{address} demands a client certificate: give certificate_file, or set KAFKALITE_CERTIFICATE_FILE"
    )


async def _try_for_tls(address: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = (
        False,
        ssl.CERT_NONE,
    )  # nothing is sent, and nothing believed
    try:
        await _is_greeted(address, context)
    except ssl.SSLError as error:
        if "ALERT" not in (error.reason or ""):
            return
    raise AuthenticationError(
        f"{address} speaks TLS: give this client security=Security(ca_file=...), or set KAFKALITE_CA_FILE"
    )


async def _is_greeted(address: str, context: ssl.SSLContext) -> bool:
    """In TLS 1.3 a client's handshake ends before the server has judged it. gRPC then speaks first."""
    context.set_alpn_protocols(["h2"])
    reader, writer = await _open(address, context)
    try:
        if writer.get_extra_info("ssl_object").selected_alpn_protocol() is None:
            raise ConfigError(
                f"{address} does not speak gRPC: give cluster.grpc_servers, not cluster.bootstrap_servers"
            )
        return bool(await reader.read(1))
    except ConnectionError:
        return False
    finally:
        writer.transport.abort()


async def _answers_in_the_clear(address: str) -> bool:
    reader, writer = await _open(address, None)
    try:
        return (await reader.read(4))[3:] == b"\x04"  # HTTP/2's SETTINGS
    finally:
        writer.transport.abort()


async def _open(
    address: str, context: ssl.SSLContext | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    host, _, port = address.rpartition(":")
    return await asyncio.open_connection(host.strip("[]"), int(port), ssl=context)
