"""Lets clients in by password or token, and ends the sessions of those whose right to be in has lapsed."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from kafkalite.access.guess_brake import GuessBrake
from kafkalite.api.errors import AuthenticationError, KafkaliteError
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.listener_config import OAUTHBEARER
from kafkalite.listeners.auth.users import Source, Users
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.metadata.rules.scram_credentials import USERS
from kafkalite.world.tasks import Tasks

REFUSAL_DELAY_S = 0.1  # as in Kafka, so that a client that tries again at once does not spin
EXPIRED = "its session has expired, and it did not authenticate again"
_FILE_CHECK_INTERVAL_S = 1


@dataclass(frozen=True, slots=True)
class Login:
    """One successful authentication."""

    user: str
    source: Source | Literal["token"]
    expires_s: float  # by time.monotonic, and infinite if it never does

    @property
    def principal(self) -> str:
        return f"User:{self.user}"

    @property
    def lifetime_ms(self) -> int | None:
        """What is left of it. Never 0, which to Kafka's clients means for ever."""
        left_s = self.expires_s - time.monotonic()
        return None if left_s == math.inf else max(1, int(left_s * 1000))


class Session:
    """A connection or a call, from its login until `close`. `end` is given the cause, and must close it."""

    def __init__(
        self, logins: "Logins", login: Login, end: Callable[[str], None], expire: Callable[[], None]
    ) -> None:
        self.login, self.end = login, end
        self._logins, self._expire = logins, expire
        self._timer: asyncio.TimerHandle | None = None
        logins.sessions.add(self)
        self.renew(login)

    def renew(self, login: Login) -> None:
        if login.user != self.login.user:
            raise AuthenticationError("Authentication failed: a session cannot pass to another user")
        self.login = login
        self.expire_in(login.expires_s - time.monotonic())

    def expire_in(self, delay_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        if delay_s < math.inf and self in self._logins.sessions:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._expire)

    def close(self) -> None:
        self._logins.sessions.discard(self)
        self.expire_in(math.inf)


class Logins:
    """Of one listener that uses SASL."""

    def __init__(self, config: BrokerConfig, entities: EntityConfigs, tasks: Tasks) -> None:
        self.users = Users(config.sasl_users_file, entities)
        self.brake = GuessBrake()
        self.sessions: set[Session] = set()
        self._max_lifetime_s = config.connections_max_reauth_ms / 1000 or math.inf
        self._takes_passwords = config.takes_passwords
        self._tokens = None
        if OAUTHBEARER in config.sasl_enabled_mechanisms:
            from kafkalite.listeners.auth.tokens import Tokens

            self._tokens = Tokens(config)
            tasks.start(self._tokens.refresh_forever())
        entities.watch(USERS, lambda _: self._end_removed())
        tasks.start(self._watch_file())

    async def by_password(
        self, user: str, password: bytes, host: str, connection: str | None = None
    ) -> Login:
        if not self._takes_passwords:
            raise AuthenticationError("Authentication failed: this cluster takes tokens, and no passwords")
        async with self.brake.checking(user, host, connection):
            return self.admit(user, await self.users.check(user, password))

    async def by_token(self, token: str) -> Login:
        if self._tokens is None:
            raise AuthenticationError("Authentication failed: this cluster takes no tokens")
        user, left_s = await self._tokens.check(token)
        return self.admit(user, "token", left_s)

    def admit(self, user: str, source: Source | Literal["token"], lifetime_s: float = math.inf) -> Login:
        """For a user who has given proof."""
        login = Login(user, source, time.monotonic() + min(lifetime_s, self._max_lifetime_s))
        self.check_holds(login)
        return login

    def check_holds(self, login: Login) -> None:
        """A login may lapse at any await between its proof and the start of its session."""
        if self._is_removed(login):
            raise self.users.refusal(login.user)
        if time.monotonic() >= login.expires_s:
            raise AuthenticationError(f"Authentication failed: {EXPIRED}")

    def _is_removed(self, login: Login) -> bool:
        return login.source != "token" and not self.users.has(login.user, login.source)

    def _end_removed(self) -> None:
        for session in [each for each in self.sessions if self._is_removed(each.login)]:
            session.end(f"the user {session.login.user!r} has been removed")

    async def _watch_file(self) -> None:
        seen = self.users.listed()
        while True:
            await asyncio.sleep(_FILE_CHECK_INTERVAL_S)
            if (listed := self.users.listed()) is not seen:
                seen = listed
                self._end_removed()


@asynccontextmanager
async def refusing_slowly() -> AsyncIterator[None]:
    """A refusal takes the same time, however much work it took to reach."""
    due_s = time.monotonic() + REFUSAL_DELAY_S
    try:
        yield
    except KafkaliteError:
        await asyncio.sleep(due_s - time.monotonic())
        raise
