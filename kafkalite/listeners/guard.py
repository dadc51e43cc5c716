"""Who may call a gRPC listener. The check is made once for each call, before any message of it is read."""

import asyncio
import base64
import hmac
import logging
import ssl
from typing import Any

import grpc

from kafkalite.listeners.plain.entry import HEALTH_PREFIX
from kafkalite.listeners.users import REFUSAL_DELAY_S, Users, WrongPassword
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.errors import AuthenticationError, ErrorCode
from kafkalite.model.metadata import Endpoint
from kafkalite.rpc.security import broker_secret, check_pem_files, read_file
from kafkalite.rpc.stream import PEER_CONTROL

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


class Guard(grpc.aio.ServerInterceptor):
    """A certificate, where one is demanded, has been checked by then."""

    def __init__(self, config: BrokerConfig, endpoint: Endpoint) -> None:
        self._users = Users(config.sasl_users_file) if endpoint.uses_sasl else None
        path = config.inter_broker_secret_file
        self._secret = broker_secret(path).encode() if path else None

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        authorization = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        try:
            self._check(method, authorization)
        except AuthenticationError as error:
            if method == f"{HEALTH_PREFIX}Check" and not authorization:
                return _for_the_whole_server(await continuation(handler_call_details))
            return _refusing(error)
        return await continuation(handler_call_details)

    def _check(self, method: str, authorization: str) -> None:
        scheme, _, encoded = authorization.partition(" ")
        scheme = scheme.lower()
        try:
            proof = base64.b64decode(encoded)
        except ValueError:
            proof = b""
        if self._secret and scheme == "bearer" and hmac.compare_digest(proof, self._secret):
            return
        if self._secret and method.startswith(_PEER_PREFIX):
            raise AuthenticationError(
                "Only brokers may call this service, with the secret of inter.broker.secret.file",
                ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
            )
        if self._users:
            name, colon, password = proof.partition(b":")
            if scheme != "basic" or not colon:
                raise AuthenticationError(
                    "A username and password are needed, as the metadata `authorization: Basic ...`"
                )
            self._users.check(name.decode(errors="replace"), password)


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
