"""Limits how fast one host can try passwords for one user, however many connections it opens."""

import asyncio
import secrets
import time
from array import array
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from kafkalite.api.errors import UnavailableError

FREE_FAILURES = 20
FAILURE_COST_S = 0.1
MAX_WAIT_S = 8.0
MAX_SLOWED = 64  # in all lanes together, since gRPC buffers what a waiting call sends
# Hosts and names are hashed into this many lanes. Unlike a table of names, made-up ones cannot flush it.
_LANES = 1 << 16
_MAX_PROVEN = 16_384
_CROWDED = "Too many logins as this user are waiting from this host"


class GuessBrake:
    """Passwords are checked one at a time in each lane, and a failure holds up the checks behind it.

    The wait comes before the check, and for right passwords too. If only refusals were late, a guesser
    would take silence for a no, and hang up.
    """

    def __init__(self) -> None:
        self._salt = secrets.token_hex()
        self._paid_s = array("d", [0]) * _LANES  # by time.monotonic: when a lane's failures are paid for
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()  # of lanes in use
        self._slowed = 0  # checks that came to a lane with unpaid failures, and still wait
        self._proven: dict[tuple[Hashable, str], None] = {}  # connections and users, the oldest first

    @asynccontextmanager
    async def checking(self, user: str, host: str, connection: Hashable = None) -> AsyncIterator[None]:
        """Spans the check of one password. Any exception is a failure, even a cancellation.

        A `connection` that sends its password with every call does not wait while its last one was right.
        """
        lane, key = hash(f"{self._salt} {host} {user}") % _LANES, (connection, user)
        is_proven = key in self._proven
        self._proven.pop(key, None)
        turn = None if is_proven else await self._take_turn(lane)
        try:
            yield
        except BaseException:
            self._paid_s[lane] = max(self._paid_s[lane], time.monotonic()) + FAILURE_COST_S
            raise
        finally:
            if turn:
                turn.release()
        if connection is not None:
            self._proven[key] = None
            if len(self._proven) > _MAX_PROVEN:
                del self._proven[next(iter(self._proven))]

    async def _take_turn(self, lane: int) -> asyncio.Lock:
        """Gives the lane's lock, held."""
        if (is_slowed := self._owed_s(lane) > 0) and self._slowed >= MAX_SLOWED:
            raise UnavailableError(_CROWDED)
        turn = self._turns.setdefault(lane, asyncio.Lock())
        self._slowed += is_slowed
        try:
            async with asyncio.timeout(MAX_WAIT_S), AsyncExitStack() as held:
                await held.enter_async_context(turn)
                if (owed_s := self._owed_s(lane)) > 0:
                    await asyncio.sleep(owed_s)
                held.pop_all()
        except TimeoutError:
            raise UnavailableError(_CROWDED) from None
        finally:
            self._slowed -= is_slowed
        return turn

    def _owed_s(self, lane: int) -> float:
        return self._paid_s[lane] - time.monotonic() - FREE_FAILURES * FAILURE_COST_S
