"""Who is behind a gRPC call: its own principal, or whoever a broker's gateway makes it for."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from kafkalite.api.errors import AuthenticationError, ErrorCode
from kafkalite.api.request import Identity
from kafkalite.api.users import Reauthenticated
from kafkalite.wire.grpc.identity import CLIENT_ID_KEY, GATEWAY_KEY, MAX_CLIENT_ID_CHARACTERS, read_claim

Renew = Callable[[str], Awaitable[Reauthenticated]]  # prolongs a call's login, given a new authorization


class GrpcCaller(NamedTuple):
    identity: Identity
    gateway_id: int | None = None  # the broker whose gateway makes the call for this identity
    renew: Renew | None = None


def caller_of(call: Any, principal: str, *, is_broker: bool) -> GrpcCaller:
    """Raises if anyone but a broker claims to call for another."""
    metadata = dict(call.invocation_metadata() or ())
    if GATEWAY_KEY in metadata:
        if not is_broker:
            raise AuthenticationError(
                "Only a broker may call for another", ErrorCode.CLUSTER_AUTHORIZATION_FAILED
            )
        return GrpcCaller(*read_claim(metadata))
    client_id = unquote(metadata.get(CLIENT_ID_KEY, ""))[:MAX_CLIENT_ID_CHARACTERS]
    return GrpcCaller(Identity(principal, host_of(call.peer()), client_id))


def host_of(peer: str) -> str:
    """From gRPC's "ipv4:127.0.0.1:4321" or "ipv6:%5B::1%5D:4321"."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
