"""What a caller may do, by the cluster's ACLs: those of a subject's topic, or the cluster's for the rest."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import Literal

from kafkalite import aio
from kafkalite.api.acls import AclFilter
from kafkalite.api.errors import ErrorCode, KafkaliteError, TimedOutError
from kafkalite.api.request_spec import CLUSTER_NAME
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.subjects import topic_of
from kafkalite.wire.grpc.security import Security

# To read a subject takes DESCRIBE, which every producer and consumer of its topic has.
Operation = Literal["DESCRIBE", "WRITE", "DELETE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS"]

_TIMEOUT_S = 5
_RECHECK_S = 5  # ACLs are turned on by a restart of the brokers
_MAX_REMEMBERED = 100_000
_OUTAGE_GRACE_S = 300


def is_recent(said_s: float) -> bool:
    """Whether what the cluster said then still stands while it is silent.

    Look-ups should outlast a restart. But the cluster may only be out of reach, and have revoked the right.
    """
    return time.monotonic() - said_s < _OUTAGE_GRACE_S


class Permissions:
    """The cluster is asked each time. While it does not answer, what it recently allowed stays allowed."""

    def __init__(self, servers: str | list[str], security: Security) -> None:
        self._servers = servers
        self._security = security
        self._admin: aio.Admin | None = None
        self._unguarded_s: float | None = None  # when the cluster said that it has no authorizer
        self._check: asyncio.Task[None] | None = None  # of that
        self._checked_at = 0.0
        self._allowed: dict[tuple[str, ...], float] = {}  # with when the cluster said so
        self._silent_until = 0.0  # so that each request does not wait out an outage anew

    async def allowed(self, caller: "Caller", operation: Operation, kind: str, names: set[str]) -> set[str]:
        if await self._has_no_acls():
            return names
        keys = {name: (caller.principal, caller.host, operation, kind, name) for name in names}
        was_allowed = all(is_recent(self._allowed.get(key, -math.inf)) for key in keys.values())
        if was_allowed and time.monotonic() < self._silent_until:
            return names
        try:
            found = await self._connected().authorized(
                operation, kind, names, principal=caller.principal, host=caller.host
            )
        except TimedOutError:
            self._silent_until = time.monotonic() + _TIMEOUT_S
            if was_allowed:
                return names
            raise
        if len(self._allowed) > _MAX_REMEMBERED:
            self._allowed.clear()
        for key in keys.values():
            self._allowed.pop(key, None)
        self._allowed.update((keys[name], time.monotonic()) for name in found)
        return set(found)

    async def close(self) -> None:
        if self._check:
            self._check.cancel()
        if self._admin:
            await self._admin.close()

    async def _has_no_acls(self) -> bool:
        """Only the first answer is waited for, so a cluster without ACLs costs a look-up nothing."""
        if self._check is None or (self._check.done() and time.monotonic() - self._checked_at > _RECHECK_S):
            self._check = asyncio.create_task(self._ask_for_acls())
        if not self._checked_at:
            await asyncio.shield(self._check)
        is_secured = self._security.logs_in or self._security.certificate_file
        return self._unguarded_s is not None and (not is_secured or is_recent(self._unguarded_s))

    async def _ask_for_acls(self) -> None:
        try:
            await self._connected().list_acls(AclFilter(resource_type="CLUSTER", operation="ALL"))
            self._unguarded_s = None
        except TimedOutError:
            pass  # its last word stands
        except KafkaliteError as error:  # any other is met again, and reported, by the next question
            self._unguarded_s = time.monotonic() if error.code == ErrorCode.SECURITY_DISABLED else None
        self._checked_at = time.monotonic()

    def _connected(self) -> aio.Admin:
        self._admin = self._admin or aio.Admin(self._servers, security=self._security, timeout=_TIMEOUT_S)
        return self._admin


@dataclass(frozen=True, slots=True)
class Caller:
    principal: str
    host: str
    permissions: Permissions

    async def require(self, operation: Operation, subject: str | None) -> None:
        """On the whole registry, if there is no subject."""
        kind, name = ("CLUSTER", CLUSTER_NAME) if subject is None else ("TOPIC", topic_of(subject))
        if not await self.permissions.allowed(self, operation, kind, {name}):
            raise self.refusal(operation, "the cluster" if subject is None else f"TOPIC {name!r}")

    async def readable(self, subjects: list[str]) -> list[str]:
        topics = await self.permissions.allowed(self, "DESCRIBE", "TOPIC", set(map(topic_of, subjects)))
        return [each for each in subjects if topic_of(each) in topics]

    def refusal(self, operation: Operation, what: str) -> RegistryError:
        return RegistryError(f"{self.principal} is not allowed {operation} on {what}", Code.FORBIDDEN)
