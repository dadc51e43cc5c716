"""Checks signed tokens (JWTs) against their issuer's key set. Only a broker with OAUTHBEARER imports this."""

import asyncio
import http.client
import json
import logging
import math
import time
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import jwt

from kafkalite.api.errors import AuthenticationError, ConfigError, UnavailableError
from kafkalite.config.broker_config import INT32, BrokerConfig
from kafkalite.wire.grpc.security import read_file

logger = logging.getLogger(__name__)

# Public keys only. With `none` or HS256, whoever can read the key set could sign.
ALGORITHMS = (*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")

_FETCH_TIMEOUT_S = 4
_FETCH_PAUSE_S = 1  # at least this long between fetches, whatever tokens arrive
_MAX_KEY_SET_BYTES = 1 << 20
# PyJWT lets the others through from a token or a key of an odd shape.
_MALFORMED = (
    jwt.PyJWTError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
)
# Our own words, since PyJWT's may quote the token.
_CAUSES: dict[type, str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is for another audience",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.InvalidSignatureError: "its signature is wrong",
    jwt.MissingRequiredClaimError: "it lacks one of the claims exp, iss and aud",
}

Key = dict[str, Any]  # a JSON Web Key


class KeySet:
    """The issuer's public keys. When they cannot be read again, those in hand stay."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys = _read_keys(url) if url.startswith("file:") else []
        self._is_current = bool(self._keys)  # the last attempt to read them succeeded
        self._fetched_s = -math.inf
        self._turn = asyncio.Lock()

    async def refresh(self) -> None:
        async with self._turn:
            if time.monotonic() - self._fetched_s < _FETCH_PAUSE_S:
                return
            try:
                self._keys, self._is_current = await asyncio.to_thread(_read_keys, self._url), True
            except ConfigError as error:
                self._is_current = False
                logger.error("%s. The keys stay as they were", error)
            self._fetched_s = time.monotonic()

    async def find(self, id: object, algorithm: str) -> jwt.PyJWK:
        if not self._named(id):  # the issuer may have a new key, so wait until it can be asked
            await asyncio.sleep(max(0, self._fetched_s + _FETCH_PAUSE_S - time.monotonic()))
            await self.refresh()
        if not self._named(id) and not self._is_current:
            raise UnavailableError("The broker cannot read the key set of the tokens' issuer")
        for key in self._named(id):
            if key.get("alg", algorithm) == algorithm:
                return jwt.PyJWK(key, algorithm)
        raise _refusal("the issuer has no key with its kid and algorithm")

    def _named(self, id: object) -> list[Key]:
        """A token need not name its key if there is only one."""
        return [key for key in self._keys if key.get("kid") == id or (id is None and len(self._keys) == 1)]


class Tokens:
    def __init__(self, config: BrokerConfig) -> None:
        self._config = config
        self._keys = KeySet(config.sasl_oauthbearer_jwks_endpoint_url)

    async def refresh_forever(self) -> None:
        while True:
            await self._keys.refresh()
            await asyncio.sleep(self._config.sasl_oauthbearer_jwks_endpoint_refresh_ms / 1000)

    async def check(self, token: str) -> tuple[str, float]:
        """The token's user, and the seconds for which it is still good."""
        config = self._config
        skew_s, claim = config.sasl_oauthbearer_clock_skew_seconds, config.sasl_oauthbearer_sub_claim_name
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in ALGORITHMS:
                raise _refusal("it is not signed with a public-key algorithm")
            claims = jwt.decode(
                token,
                await self._keys.find(header.get("kid"), algorithm),
                [algorithm],
                options={"require": ["exp", "iss", "aud"]},
                issuer=config.sasl_oauthbearer_expected_issuer,
                audience=config.sasl_oauthbearer_expected_audience,
                leeway=skew_s,
            )
            left_s = int(claims["exp"]) + skew_s - time.time()
        except _MALFORMED as error:
            raise _refusal(_CAUSES.get(type(error), "it is not a JWT that fits the issuer's key")) from None
        user = claims.get(claim)
        if not (isinstance(user, str) and user and user.isprintable()):
            raise _refusal(f"its claim {claim} does not name a user")
        return user, min(left_s, INT32 / 1000)


def _refusal(cause: str) -> AuthenticationError:
    return AuthenticationError(f"Authentication failed: the token is refused, because {cause}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """One could lead from HTTPS to HTTP."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _read_keys(url: str) -> list[Key]:
    try:
        if url.startswith("file:"):
            content = read_file(urllib.request.url2pathname(urlsplit(url).path))
        else:
            with urllib.request.build_opener(_NoRedirects).open(url, timeout=_FETCH_TIMEOUT_S) as reply:
                content = reply.read(_MAX_KEY_SET_BYTES)
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        raise ConfigError(f"Cannot read {url}: {error}") from None
    try:
        keys = [key for key in json.loads(content)["keys"] if key.get("use", "sig") == "sig"]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        keys = []
    if not keys or any("d" in key or "k" in key for key in keys):
        raise ConfigError(f"{url} must hold a JSON Web Key Set with public signing keys, and no secret ones")
    return keys
