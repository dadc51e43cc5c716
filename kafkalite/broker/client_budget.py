"""One memory budget for all clients of all listeners, and the end of those that have stalled or are idle."""

import asyncio
from collections.abc import Callable
from enum import Enum

from kafkalite.config.broker_config import BrokerConfig

_CHECK_INTERVAL_MS = 250
_CHECKS_WHEN_CALM = 4  # while the budget has room, only every so many is made
_GRACE_MS = 1000  # a client that has stalled for less keeps its memory, whatever the budget


class Stall(Enum):
    """What a connection waits for its client to do."""

    REQUEST = "its request is incomplete"
    READING = "it does not read its replies"
    IDLE = "it is idle"


class Account:
    """One connection's share of the budget."""

    __slots__ = ("_budget", "drop", "held_bytes", "progress", "quiet_ms", "resume", "seen", "stall")

    def __init__(
        self,
        budget: "ClientBudget",
        stall: Callable[[], Stall | None],
        drop: Callable[[str], None],
        resume: Callable[[], None],
    ) -> None:
        self.held_bytes = 0  # of requests that are not answered yet, and of replies that have not left
        self.progress = 0  # its connection raises it with each request and reply, and as replies leave
        self.seen: tuple[Stall | None, int] = (None, 0)  # its stall and its progress at the last check
        self.quiet_ms = 0  # for how long both have stayed the same
        self.stall, self.drop, self.resume = stall, drop, resume
        self._budget = budget

    def hold(self, size_bytes: int) -> None:
        budget = self._budget
        budget.used_bytes += size_bytes - self.held_bytes
        self.held_bytes = size_bytes
        if budget.waiting and budget.used_bytes < budget.limit_bytes:
            budget.resume_waiting()

    def may_grow(self) -> bool:
        """Whether to go on with a large request. If not, `resume` is called when it is worth asking again.

        One connection at a time may overdraw, or half-read requests could hold the budget for ever.
        """
        budget = self._budget
        if budget.used_bytes < budget.limit_bytes or budget.overdrawn is self:
            return True
        if budget.overdrawn is None:
            budget.overdrawn = self
            return True
        budget.waiting[self] = None
        return False

    def end_overdraft(self) -> None:
        """Call it when a large request has been answered."""
        if self._budget.overdrawn is self:
            self._budget.has_repaid = True
            self._release_overdraft()

    def close(self) -> None:
        self._budget.accounts.pop(self, None)
        self._budget.waiting.pop(self, None)
        self.hold(0)
        if self._budget.overdrawn is self:
            self._release_overdraft()

    def _release_overdraft(self) -> None:
        self._budget.overdrawn = None
        self._budget.resume_waiting()


class ClientBudget:
    """While it is spent, large requests wait and fetches shrink. Small requests go on.

    Clients that keep it spent by stalling are closed, those that have stalled longest first.
    """

    def __init__(self, config: BrokerConfig) -> None:
        self.used_bytes = 0
        self.limit_bytes = config.queued_max_request_bytes or 2**63
        self.accounts: dict[Account, None] = {}
        self.waiting: dict[Account, None] = {}
        self.overdrawn: Account | None = None
        self.has_repaid = False  # a request that overdrew has been answered since the last check
        self._timeouts_ms = {
            Stall.REQUEST: config.connections_max_stall_ms,
            Stall.READING: config.connections_max_idle_ms,
            Stall.IDLE: config.connections_max_idle_ms,
        }

    @property
    def is_spent(self) -> bool:
        return self.used_bytes >= self.limit_bytes

    @property
    def is_ample(self) -> bool:
        """Whether memory may be committed for the part of a request that is yet to come."""
        return self.used_bytes < min(self.limit_bytes // 4, 64 << 20)

    def open(
        self,
        stall: Callable[[], Stall | None],
        drop: Callable[[str], None],
        resume: Callable[[], None] = lambda: None,
    ) -> Account:
        """`stall` gives None while the connection waits for the broker. `drop` must close the account."""
        self.accounts[account := Account(self, stall, drop, resume)] = None
        return account

    def resume_waiting(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for account in waiting:
            account.resume()

    async def watch_forever(self) -> None:
        """Time is counted in checks, so that a pause of the broker is not held against its clients."""
        while True:
            elapsed_ms = _CHECK_INTERVAL_MS * (1 if self.is_spent else _CHECKS_WHEN_CALM)
            await asyncio.sleep(elapsed_ms / 1000)
            self.check(elapsed_ms)

    def check(self, elapsed_ms: int) -> None:
        # Those that are held back wait for the broker, as long as it serves one large request after another.
        # Behind a client that stalls, their time does count: they may all be such clients, and going through
        # a thousand of them one by one would keep every large request waiting.
        is_serving = self.has_repaid or (self.overdrawn is not None and self.overdrawn.stall() is None)
        excused, self.has_repaid = set(self.waiting if is_serving else ()), False
        stalled = []
        for account in list(self.accounts):
            stall = account.stall()
            if stall is Stall.REQUEST and account in excused:
                stall = None
            before, account.seen = account.seen, (stall, account.progress)
            account.quiet_ms = account.quiet_ms + elapsed_ms if stall and account.seen == before else 0
            if (
                stall
                and (timeout_ms := self._timeouts_ms[stall]) is not None
                and account.quiet_ms > timeout_ms
            ):
                account.drop(f"{stall.value}, for {account.quiet_ms // 1000} s")
            elif stall and account.held_bytes and account.quiet_ms >= _GRACE_MS:
                stalled.append((account, stall))
        for account, stall in sorted(stalled, key=lambda each: -each[0].quiet_ms):
            if self.is_spent:
                account.drop(f"{stall.value}, and clients hold all of queued.max.request.bytes")
