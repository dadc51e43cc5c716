"""Who may call a gRPC listener. The check is made once for each call, before any message of it is read."""

import asyncio
import base64
import hmac
import logging
import ssl
from typing import Any, NamedTuple

import grpc

from kafkalite.api.errors import AuthenticationError, ErrorCode
from kafkalite.api.metadata import Endpoint
from kafkalite.api.request import ANONYMOUS, BROKER_PRINCIPAL
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.gateway.entry import HEALTH_PREFIX
from kafkalite.listeners.auth.users import REFUSAL_DELAY_S, Users, WrongPassword
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.security import broker_secret, check_pem_files, read_file
from kafkalite.wire.grpc.stream import PEER_CONTROL

logger = logging.getLogger(__name__)

_PEER_PREFIX = PEER_CONTROL.rpartition("/")[0] + "/"


def server_credentials(config: BrokerConfig) -> grpc.ServerCredentials:
    is_mutual = config.ssl_client_auth == "required"
    check_pem_files(ssl.PROTOCOL_TLS_SERVER, config.ssl_truststore_location, config.ssl_keystore_location)
    key_and_chain = read_file(config.ssl_keystore_location)
    return grpc.ssl_server_credentials(
        [(key_and_chain, key_and_chain)],
        read_file(config.ssl_truststore_location) if is_mutual else None,
        require_client_auth=is_mutual,
    )


class _Authorization(NamedTuple):
    """A call's `authorization` metadata."""

    scheme: str  # in lower case
    proof: bytes

    @classmethod
    def of(cls, metadata: dict[str, str]) -> "_Authorization":
        scheme, _, encoded = metadata.get("authorization", "").partition(" ")
        try:
            return cls(scheme.lower(), base64.b64decode(encoded))
        except ValueError:
            return cls(scheme.lower(), b"")

    def login(self) -> tuple[str, bytes] | None:
        """A user's name and password."""
        name, colon, password = self.proof.partition(b":")
        return (name.decode(errors="replace"), password) if self.scheme == "basic" and colon else None


class Guard(grpc.aio.ServerInterceptor):
    """A certificate, where one is demanded, has been checked by then."""

    def __init__(self, config: BrokerConfig, endpoint: Endpoint) -> None:
        self._users = Users(config.sasl_users_file) if endpoint.uses_sasl else None
        self._secret = broker_secret(config.inter_broker_secret_file).encode()

    def principal_of(self, call: Any) -> str:
        """Of a call that has been let in. As in Kafka, a login counts before a certificate."""
        authorization = _Authorization.of(dict(call.invocation_metadata() or ()))
        if self._is_brokers(authorization):
            return BROKER_PRINCIPAL
        if self._users:
            login = authorization.login()
            return f"User:{login[0]}" if login else ANONYMOUS  # a health check needs none
        if certificates := call.auth_context().get("x509_pem_cert"):
            return certificate_principal(ssl.PEM_cert_to_DER_cert(certificates[0].decode()))
        return ANONYMOUS

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        authorization = _Authorization.of(dict(handler_call_details.invocation_metadata or ()))
        try:
            self._check(method, authorization)
        except AuthenticationError as error:
            if method == f"{HEALTH_PREFIX}Check" and not authorization.scheme:
                return _for_the_whole_server(await continuation(handler_call_details))
            return _refusing(error)
        return await continuation(handler_call_details)

    def _is_brokers(self, authorization: _Authorization) -> bool:
        return authorization.scheme == "bearer" and hmac.compare_digest(authorization.proof, self._secret)

    def _check(self, method: str, authorization: _Authorization) -> None:
        if self._is_brokers(authorization):
            return
        if method.startswith(_PEER_PREFIX):
            raise AuthenticationError(
                "Only brokers may call this service, with the secret of inter.broker.secret.file",
                ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
            )
        if self._users:
            if (login := authorization.login()) is None:
                raise AuthenticationError(
                    "A username and password are needed, as the metadata `authorization: Basic ...`"
                )
            self._users.check(*login)


def _for_the_whole_server(check: Any) -> Any:
    """A probe has no credentials. It is answered, but its request, of whatever size, is not read."""

    async def answer(_: object, context: Any) -> Any:
        return await check.unary_unary(b"", context)

    return grpc.stream_unary_rpc_method_handler(answer)


def _refusing(error: AuthenticationError) -> Any:
    is_forbidden = error.code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
    status = grpc.StatusCode.PERMISSION_DENIED if is_forbidden else grpc.StatusCode.UNAUTHENTICATED

    async def refuse(_: object, context: Any) -> None:
        cause = error.detail if isinstance(error, WrongPassword) else error
        logger.warning("Refusing a call from %s: %s", context.peer(), cause)
        await asyncio.sleep(REFUSAL_DELAY_S)
        await context.abort(status, str(error))

    return grpc.stream_stream_rpc_method_handler(refuse)
