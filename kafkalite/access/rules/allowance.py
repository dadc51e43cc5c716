"""A rate that is enforced after the fact: use is charged, and whoever has used too much waits it off."""

from dataclasses import dataclass

BURST_MS = 1000  # the most that idle time saves up
_HEAD_START_MS = 250  # what a new allowance has saved, so that a first small request does not wait


@dataclass(slots=True, eq=False)
class Allowance:
    rate: float  # units in a second, above 0
    paid_at_ms: float  # when all that has been charged is paid for. Before now, there is credit

    @classmethod
    def new(cls, rate: float, now_ms: int) -> "Allowance":
        return cls(rate, now_ms - _HEAD_START_MS)

    def charge(self, amount: float, now_ms: int) -> None:
        self.paid_at_ms = max(self.paid_at_ms, now_ms - BURST_MS) + 1000 * amount / self.rate

    def is_idle(self, now_ms: int) -> bool:
        return self.paid_at_ms <= now_ms - BURST_MS
