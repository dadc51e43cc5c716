"""Who is calling the registry. The cluster checks each password, so its users are the registry's."""

import asyncio
import hashlib
import ipaddress
import secrets
import time
from dataclasses import replace

from aiohttp import BasicAuth, web

from kafkalite import aio
from kafkalite.api.errors import AuthenticationError, ConfigError, TimedOutError
from kafkalite.api.request import ANONYMOUS
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.security import Security

_TRUSTED_S = 5  # how long the cluster's word on a password holds
_TIMEOUT_S = 5
_MAX_CHECKS = 16  # at a time, each with a connection of its own


class Guard:
    """It demands a password if `security`, which is that of some client of the cluster, has one."""

    def __init__(self, servers: str | list[str], security: Security, is_local_only: bool) -> None:
        self._servers = servers
        self._security = security
        self._is_local_only = is_local_only
        self._accepted: dict[str, tuple[bytes, float]] = {}  # by user: a password's digest, and until when
        self._checks = asyncio.Semaphore(_MAX_CHECKS)

    async def admit(self, request: web.Request) -> str:
        """Gives the principal. As in Kafka, a login counts before a certificate."""
        # A browser sends these for any page that asks it to, and would add a password that it has cached.
        if "Origin" in request.headers:
            raise RegistryError("Requests from web pages are refused", Code.FORBIDDEN)
        if self._is_local_only and not _is_local_name(request.url.host or ""):
            raise RegistryError("The registry is served only as localhost or by its address", Code.FORBIDDEN)
        if self._security.username:
            return f"User:{await self._user(request)}"
        if self._security.certificate_file and (tls := request.get_extra_info("ssl_object")):
            return certificate_principal(tls.getpeercert(binary_form=True))
        return ANONYMOUS

    async def _user(self, request: web.Request) -> str:
        refused = RegistryError(
            "Unauthorized: give the name and password of a user of the cluster", Code.UNAUTHORIZED
        )
        try:
            user, password, _ = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            security = replace(self._security, username=user, password=password, password_file=None)
        except (ValueError, ConfigError):
            raise refused from None
        if not (user := str(user)):
            raise refused
        digest = hashlib.sha256(password.encode()).digest()
        known, until = self._accepted.get(user, (b"", 0))
        if known == digest and time.monotonic() < until:
            return user
        try:
            if not await self._is_let_in(security):
                if known == digest:
                    self._accepted.pop(user, None)
                raise refused
            if not self._accepted and await self._is_let_in(replace(security, password=secrets.token_hex())):
                raise ConfigError("it takes any password: give the registry a listener that checks them")
        except TimedOutError:
            if known != digest:  # otherwise its last word stands, so that look-ups outlast an outage
                raise
        self._accepted[user] = digest, time.monotonic() + _TRUSTED_S
        return user

    async def _is_let_in(self, security: Security) -> bool:
        try:
            async with self._checks, aio.Admin(self._servers, security=security, timeout=_TIMEOUT_S) as admin:
                await admin.describe_cluster()
        except AuthenticationError:
            return False
        return True


def _is_local_name(host: str) -> bool:
    """Not one that a web page's owner could point at this machine."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".internal"))
    return True
