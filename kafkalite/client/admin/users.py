"""Users, and the credentials that the cluster stores for them."""

import asyncio
import hashlib
import secrets
from collections.abc import Iterable

from kafkalite.api import users
from kafkalite.api.errors import InvalidRequestError
from kafkalite.client.admin.asking import Asking
from kafkalite.client.operation import operation


class UserOperations(Asking):
    """The methods of Admin that concern users."""

    @operation
    async def set_password(self, user: str, password: str, *, iterations: int = users.MIN_ITERATIONS) -> None:
        """Adds a user or changes its password, for both SCRAM mechanisms. Only salted hashes are sent."""
        if not (isinstance(password, str) and password and password.isprintable()):
            raise InvalidRequestError("A password must be a string of printable characters")
        if iterations not in range(users.MIN_ITERATIONS, users.MAX_ITERATIONS + 1):
            raise InvalidRequestError(
                f"iterations must be from {users.MIN_ITERATIONS} to {users.MAX_ITERATIONS}"
            )
        changes = []
        for mechanism, hash in users.SCRAM_HASHES.items():
            salt = secrets.token_bytes(32)
            hashing = asyncio.to_thread(hashlib.pbkdf2_hmac, hash, password.encode(), salt, iterations)
            salted = users.SaltedPassword(iterations, salt, await self._run(hashing))
            changes.append(users.CredentialChange(user, mechanism, salted))
        _all_of(await self._ask_any(users.AlterUsersRequest(tuple(changes)), "setting a password"))

    @operation
    async def delete_user(self, user: str) -> None:
        """Deletes a user's stored credentials, which ends its connections. Raises if it has none."""
        _all_of(await self._ask_any(users.DescribeUsersRequest((user,)), "describing a user"))
        changes = tuple(users.CredentialChange(user, mechanism) for mechanism in users.SCRAM_HASHES)
        _all_of(await self._ask_any(users.AlterUsersRequest(changes, missing_ok=True), "deleting a user"))

    @operation
    async def describe_users(self, names: Iterable[str] | None = None) -> dict[str, dict[str, int]]:
        """The iterations of each stored credential, by user and mechanism: of these users, or else of all."""
        asked = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))
        if names is not None and not asked:
            return {}
        found = _all_of(await self._ask_any(users.DescribeUsersRequest(asked), "describing users"))
        return {each.user: {info.mechanism: info.iterations for info in each.credentials} for each in found}

    @operation
    async def principal(self) -> str:
        """Who the cluster takes this client for, such as `User:shop`."""
        await self._retrying(self._router.refresh, "logging in")
        return self._router.principal


def _all_of(answer: users.UserOutcomes) -> tuple[users.UserOutcome, ...]:
    for each in answer.users:
        if each.error:
            raise type(each.error)(f"{each.user!r}: {each.error}", each.error.code)
    return answer.users
