"""Who is calling the registry. The cluster checks each login, so its users are the registry's."""

import asyncio
import hashlib
import ipaddress
import re
import secrets
import time
from dataclasses import replace

from aiohttp import BasicAuth, web

from kafkalite import aio
from kafkalite.access.guess_brake import GuessBrake
from kafkalite.api.errors import AuthenticationError, ConfigError, TimedOutError
from kafkalite.api.request import ANONYMOUS
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.permissions import is_recent
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.security import Security

_TRUSTED_S = 5  # how long the cluster's word on a password holds
_TIMEOUT_S = 5
_MAX_CHECKS = 16  # at a time, each with a connection of its own


class Guard:
    """It demands a password or a token if `security`, that of some client of the cluster, logs in."""

    def __init__(self, servers: str | list[str], security: Security, is_local_only: bool) -> None:
        self._servers = servers
        self._security = security
        self._anonymous = replace(
            security, username=None, password=None, password_file=None, token=None, token_file=None
        )
        self._is_local_only = is_local_only
        # By user: a password's digest, when the cluster last took it, and when to ask again.
        self._accepted: dict[str, tuple[bytes, float, float]] = {}
        self._brake = GuessBrake()  # the cluster's does not see guesses that are compared with those digests
        self._tokens: dict[bytes, tuple[str, float]] = {}  # by a token's digest: its user, and until when
        self._checks = asyncio.Semaphore(_MAX_CHECKS)

    async def admit(self, request: web.Request) -> str:
        """Gives the principal. As in Kafka, a login counts before a certificate."""
        # A browser sends these for any page that asks it to, and would add a password that it has cached.
        if "Origin" in request.headers:
            raise RegistryError("Requests from web pages are refused", Code.FORBIDDEN)
        if self._is_local_only and not _is_local_name(request.url.host or ""):
            raise RegistryError("The registry is served only as localhost or by its address", Code.FORBIDDEN)
        if self._security.logs_in:
            return f"User:{await self._user(request)}"
        if self._security.certificate_file and (tls := request.get_extra_info("ssl_object")):
            return certificate_principal(tls.getpeercert(binary_form=True))
        return ANONYMOUS

    async def _user(self, request: web.Request) -> str:
        refused = RegistryError(
            "Unauthorized: give the name and password of a user of the cluster, or a token", Code.UNAUTHORIZED
        )
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and re.fullmatch(r"[\w.-]+", token, re.ASCII):
            if bearer := await self._bearer(token):
                return bearer
            raise refused
        try:
            user, password, _ = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            security = replace(self._anonymous, username=user, password=password)
        except (ValueError, ConfigError):
            raise refused from None
        if not (user := str(user)):
            raise refused
        async with self._brake.checking(user, request.remote or "", request.get_extra_info("peername")):
            if not await self._is_right(user, password, security):
                raise refused
        return user

    async def _is_right(self, user: str, password: str, security: Security) -> bool:
        digest = hashlib.sha256(password.encode()).digest()
        known, taken_s, until = self._accepted.get(user, (b"", 0, 0))
        if known == digest and time.monotonic() < until:
            return True
        try:
            if not await self._principal_of(security):
                if known == digest:
                    self._accepted.pop(user, None)
                return False
            if not self._accepted:
                await self._check_refuses(replace(security, password=secrets.token_hex()))
            taken_s = time.monotonic()
        except TimedOutError:
            if known != digest or not is_recent(taken_s):
                raise
        self._accepted[user] = digest, taken_s, time.monotonic() + _TRUSTED_S
        return True

    async def _bearer(self, token: str) -> str | None:
        """The token's user, if the cluster takes it."""
        digest, now_s = hashlib.sha256(token.encode()).digest(), time.monotonic()
        user, until = self._tokens.get(digest, ("", 0))
        if now_s >= until:
            if not (principal := await self._principal_of(replace(self._anonymous, token=token))):
                return None
            if not self._tokens:
                await self._check_refuses(replace(self._anonymous, token=secrets.token_hex()))
            user = principal.removeprefix("User:")
            self._tokens = {key: held for key, held in self._tokens.items() if now_s < held[1]}
            self._tokens[digest] = user, now_s + _TRUSTED_S
        return user

    async def _check_refuses(self, made_up: Security) -> None:
        if await self._principal_of(made_up):
            raise ConfigError("it takes any password or token: give the registry a listener that checks them")

    async def _principal_of(self, security: Security) -> str | None:
        """None if the cluster does not let it in."""
        try:
            async with self._checks, aio.Admin(self._servers, security=security, timeout=_TIMEOUT_S) as admin:
                return await admin.principal()
        except AuthenticationError:
            return None


def _is_local_name(host: str) -> bool:
    """Not one that a web page's owner could point at this machine."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".internal"))
    return True
