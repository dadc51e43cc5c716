"""The time by which a broker deletes things. It follows the wall clock, but not at once over a jump."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection

from kafkalite.api.control import ClockReading, ClockRequest
from kafkalite.api.errors import KafkaliteError
from kafkalite.world.world import World

logger = logging.getLogger(__name__)

_DRIFT_MS = 2000  # a smaller step is not a jump
_RESTART_MS = 60_000  # nor is a shorter time since the last run
_AGREEMENT_MS = 300_000  # two machines whose clocks are this close agree
_CHECK_INTERVAL_S = 5
_ANSWER_TIMEOUT_S = 2


class TrustedClock:
    """It runs on the steady clock, from the last wall time that it believed.

    While the two disagree, either may be right. So whatever is stamped gets the later, whatever expires is
    judged by the earlier, and nothing looks older than it is.
    """

    def __init__(self, world: World, last_run_ms: int | None) -> None:
        self._world = world
        wall_ms = world.wall_ms()
        trusted_ms = (
            wall_ms if last_run_ms is None or abs(wall_ms - last_run_ms) <= _RESTART_MS else last_run_ms
        )
        self._offset_ms = trusted_ms - world.steady_ms()  # of the trusted time from the steady clock
        self._jump_ms = 0  # how far the wall clock is ahead, when that is more than a drift
        self._jumped_at_ms = 0  # on the steady clock
        # If it starts with its wall clock behind, it has only the last run's time, which may be long past.
        # `lagged_ms` is then the times that it went by, from its start until it had a better one.
        self._lagging_from_ms = trusted_ms if trusted_ms > wall_ms else None
        self.lagged_ms = range(0)

    def trusted_ms(self) -> int:
        return self._read()[1]

    def latest_ms(self) -> int:
        return max(self._read())

    def bounds_ms(self) -> list[int]:
        """The earliest and the latest that the time may be."""
        return sorted(self._read())

    async def reading(self, _: ClockRequest) -> ClockReading:
        return ClockReading(self._world.wall_ms())

    async def settle_jumps(
        self, wait_ms: int, live: Collection[int], ask: Callable[[int, ClockRequest], Awaitable[ClockReading]]
    ) -> None:
        """Believes a jump once it has lasted, if the clocks of most live brokers agree. Runs for ever."""

        async def agrees(broker_id: int) -> bool:
            with contextlib.suppress(KafkaliteError, TimeoutError):
                reading = await asyncio.wait_for(ask(broker_id, ClockRequest()), _ANSWER_TIMEOUT_S)
                return abs(reading.wall_ms - self._world.wall_ms()) <= _AGREEMENT_MS
            return False

        while True:
            await asyncio.sleep(_CHECK_INTERVAL_S)
            if self._has_jumped_for(wait_ms):
                votes = await asyncio.gather(*map(agrees, list(live)))
                if 2 * sum(votes) > len(votes) and self._has_jumped_for(wait_ms):
                    logger.info("The wall clock is believed, after its jump of %+d s", self._jump_ms // 1000)
                    self._offset_ms, self._jump_ms = self._offset_ms + self._jump_ms, 0

    def _has_jumped_for(self, wait_ms: int) -> bool:
        self._read()
        return bool(self._jump_ms) and self._world.steady_ms() - self._jumped_at_ms >= wait_ms

    def _read(self) -> tuple[int, int]:
        """The wall time and the trusted time."""
        wall_ms, steady_ms = self._world.wall_ms(), self._world.steady_ms()
        ahead_ms = wall_ms - steady_ms - self._offset_ms
        if self._lagging_from_ms is not None and ahead_ms >= -_DRIFT_MS:
            self.lagged_ms, self._lagging_from_ms = range(self._lagging_from_ms, wall_ms), None
        if -_DRIFT_MS <= ahead_ms <= _DRIFT_MS:
            self._offset_ms += ahead_ms
            self._jump_ms = 0
            return wall_ms, wall_ms
        if abs(ahead_ms - self._jump_ms) > _DRIFT_MS:
            logger.info("The wall clock has jumped by %+d s: nothing expires by that yet", ahead_ms // 1000)
            self._jumped_at_ms = steady_ms
        self._jump_ms = ahead_ms
        return wall_ms, wall_ms - ahead_ms
