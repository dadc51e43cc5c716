import asyncio
import contextlib

import pytest

from kafkalite.api.control import ClockReading
from kafkalite.config.topic_config import DAY_MS
from kafkalite.world import trusted_clock
from kafkalite.world.trusted_clock import TrustedClock

NOW_MS = 1_700_000_000_000


class Machine:
    elapsed_ms = skew_ms = 0

    def steady_ms(self):
        return self.elapsed_ms

    def wall_ms(self):
        return NOW_MS + self.elapsed_ms + self.skew_ms


@pytest.mark.parametrize("skew_ms", [8 * DAY_MS, -8 * DAY_MS])
def test_through_a_jump_the_true_time_lies_within_the_bounds(skew_ms):
    clock = TrustedClock(machine := Machine(), None)
    machine.elapsed_ms, machine.skew_ms = 3000, skew_ms
    assert clock.bounds_ms() == sorted([NOW_MS + 3000, NOW_MS + 3000 + skew_ms])
    machine.skew_ms = 0
    assert clock.bounds_ms() == [NOW_MS + 3000] * 2


def test_a_start_with_the_clock_behind_says_which_times_it_went_by_until_the_clock_was_right():
    machine = Machine()
    machine.skew_ms = -8 * DAY_MS
    clock = TrustedClock(machine, NOW_MS - DAY_MS)
    assert (clock.latest_ms(), clock.lagged_ms) == (NOW_MS - DAY_MS, range(0))
    machine.skew_ms = 0
    assert (clock.latest_ms(), clock.lagged_ms) == (NOW_MS, range(NOW_MS - DAY_MS, NOW_MS))


def test_a_start_long_after_the_last_run_counts_as_a_jump():
    assert TrustedClock(Machine(), NOW_MS - 8 * DAY_MS).bounds_ms() == [NOW_MS - 8 * DAY_MS, NOW_MS]
    assert TrustedClock(Machine(), NOW_MS - 5000).bounds_ms() == [NOW_MS] * 2


@pytest.mark.parametrize(
    ("elapsed_ms", "others_agree", "is_believed"),
    [(999, True, False), (1000, False, False), (1000, True, True)],
)
def test_a_jump_is_believed_once_it_has_lasted_if_most_brokers_agree(
    monkeypatch, elapsed_ms, others_agree, is_believed
):
    monkeypatch.setattr(trusted_clock, "_CHECK_INTERVAL_S", 0)
    clock = TrustedClock(machine := Machine(), NOW_MS - DAY_MS)
    clock.bounds_ms()
    machine.elapsed_ms = elapsed_ms

    async def ask(broker_id, _):
        return ClockReading(NOW_MS if others_agree or broker_id == 0 else NOW_MS - DAY_MS)

    async def settle():
        settling = asyncio.create_task(clock.settle_jumps(1000, [0, 1, 2], ask))
        for _ in range(50):
            await asyncio.sleep(0)
        settling.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await settling

    asyncio.run(settle())
    assert (clock.trusted_ms() == machine.wall_ms()) is is_believed
