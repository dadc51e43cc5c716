"""What a gRPC call's metadata says of who calls, besides its credentials. Values are percent-encoded."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from kafkalite.api.errors import ConfigError, InvalidRequestError
from kafkalite.api.request import Identity

Metadata = tuple[tuple[str, str], ...]

CLIENT_ID_KEY = "client-id"
# These three are a gateway's claim to call for another, which a listener takes only from a broker.
GATEWAY_KEY = "kafkalite-gateway"  # its broker's id
_PRINCIPAL_KEY = "kafkalite-principal"
_HOST_KEY = "kafkalite-host"

DEFAULT_CLIENT_ID = "kafkalite"
MAX_CLIENT_ID_CHARACTERS = 255  # encoded, it must leave room in gRPC's 8 KiB of metadata


def client_id_metadata(client_id: object) -> Metadata:
    if not isinstance(client_id, str) or not 0 < len(client_id) <= MAX_CLIENT_ID_CHARACTERS:
        raise ConfigError(
            f"client_id must be a string of 1 to {MAX_CLIENT_ID_CHARACTERS} characters, not {client_id!r}"
        )
    return ((CLIENT_ID_KEY, quote(client_id, errors="replace")),)


def claim_metadata(identity: Identity, gateway_id: int) -> Metadata:
    """The client that makes the call sends the identity's client id as its own."""
    values = {GATEWAY_KEY: str(gateway_id), _PRINCIPAL_KEY: identity.principal, _HOST_KEY: identity.host}
    return tuple((key, quote(value)) for key, value in values.items())


def read_claim(metadata: Mapping[str, str]) -> tuple[Identity, int]:
    try:
        identity = Identity(*(unquote(metadata[key]) for key in (_PRINCIPAL_KEY, _HOST_KEY, CLIENT_ID_KEY)))
        return identity, int(metadata[GATEWAY_KEY])
    except (KeyError, ValueError) as error:
        raise InvalidRequestError(f"The metadata of a gateway's call is not whole: {error}") from None
