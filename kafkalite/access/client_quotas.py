"""Holds clients to their quotas, as Kafka does: a request is served, and then its connection waits.

The door charges what each request uses. A listener asks `delay_ms` before it starts a connection's next one.
Meanwhile it reads no further, so what a throttled client sends waits in that client's memory.
"""

import functools
import math
import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar

from kafkalite.access.rules import quotas
from kafkalite.access.rules.allowance import BURST_MS, Allowance
from kafkalite.api.data import FetchRequest, ProduceRequest
from kafkalite.api.partial_answers import Serve
from kafkalite.api.quotas import CONSUMER_BYTE_RATE, PRODUCER_BYTE_RATE, REQUEST_PERCENTAGE, Quotas
from kafkalite.api.request import Identity, Turns
from kafkalite.metadata.rules.entity_configs import EntityConfigs

R = TypeVar("R")

RECHECK_MS = 500  # a listener that is told to wait asks again after this long, since the quota may be lifted

_LIMITS_OF_API = {
    "Produce": (PRODUCER_BYTE_RATE, REQUEST_PERCENTAGE),
    "Fetch": (CONSUMER_BYTE_RATE, REQUEST_PERCENTAGE),
}
_MAX_REQUEST_DEBT_MS = 1000  # as in Kafka, so that a throttled member's heartbeats still come in time
_MAX_CLIENT_ID_CHARACTERS = 4096  # no quota names a longer one
_REMEMBERED_SHARES = 4096
_FEW_ALLOWANCES = 1024


class ClientQuotas:
    def __init__(self, entities: EntityConfigs, steady_ms: Callable[[], int]) -> None:
        self.is_on = False  # whether any quota is set
        self._entities = entities
        self._steady_ms = steady_ms
        self._allowances: dict[quotas.Share, Allowance] = {}  # a changed rate is a new share, with no debt
        self._prune_at_count = _FEW_ALLOWANCES
        self._share_of = functools.lru_cache(_REMEMBERED_SHARES)(
            functools.partial(quotas.share_of, stored=entities.get)
        )
        for type in quotas.ENTITY_TYPES:
            entities.watch(type, self._on_change)

    async def describe(self) -> Quotas:
        stored = map(self._entities.of_type, quotas.ENTITY_TYPES)
        return Quotas(tuple(quota for each in stored for quota in quotas.quotas_in(each)))

    def delay_ms(self, turns: Turns, who: Identity, api: str) -> int:
        """How long a connection must still wait before such a request starts.

        It waits for what was owed at its own last charge, and not for what others have added since: so the
        connections that share a quota take turns. A new one waits for all that is owed as it comes.
        """
        due_ms = 0.0
        for limit in _LIMITS_OF_API.get(api, (REQUEST_PERCENTAGE,)):
            if allowance := self._allowance(who, limit):
                if limit not in turns or turns[limit][0] is not allowance:
                    turns[limit] = allowance, allowance.paid_at_ms
                due_ms = max(due_ms, turns[limit][1])
        return max(0, math.floor(due_ms) - self._steady_ms())

    async def serve_charged(self, turns: Turns, who: Identity, serve: Serve, request: Any) -> Any:
        """Charges the bytes of a Produce as it starts, and those of a Fetch as it ends."""
        if type(request) is ProduceRequest:
            self._charge(turns, who, PRODUCER_BYTE_RATE, sum([len(each.records) for each in request.batches]))
        elif type(request) is FetchRequest and (allowance := self._allowance(who, CONSUMER_BYTE_RATE)):
            if request.max_bytes > (most_bytes := math.ceil(allowance.rate * BURST_MS / 1000)):
                request = replace(request, max_bytes=most_bytes, min_bytes=min(request.min_bytes, most_bytes))
            answer = await serve(request)
            self._charge(
                turns, who, CONSUMER_BYTE_RATE, sum([len(each.records) for each in answer.partitions])
            )
            return answer
        return await serve(request)

    def timed(self, turns: Turns, who: Identity, work: Awaitable[R]) -> Awaitable[R]:
        """Charges the time for which the work holds the loop, and not the time for which it waits."""
        if self._allowance(who, REQUEST_PERCENTAGE) is None:
            return work
        return _timing(work, lambda spent_s: self._charge(turns, who, REQUEST_PERCENTAGE, 100 * spent_s))

    def _charge(self, turns: Turns, who: Identity, limit: str, amount: float) -> None:
        if amount and (allowance := self._allowance(who, limit)):
            allowance.charge(amount, now_ms := self._steady_ms())
            if limit == REQUEST_PERCENTAGE:
                allowance.paid_at_ms = min(allowance.paid_at_ms, now_ms + _MAX_REQUEST_DEBT_MS)
            turns[limit] = allowance, allowance.paid_at_ms

    def _allowance(self, who: Identity, limit: str) -> Allowance | None:
        user, client_id = who.principal.removeprefix("User:"), who.client_id[:_MAX_CLIENT_ID_CHARACTERS]
        if (share := self._share_of(limit, user, client_id)) is None:
            return None
        if (allowance := self._allowances.get(share)) is None:
            now_ms = self._steady_ms()
            if len(self._allowances) >= self._prune_at_count:
                self._allowances = {
                    k: each for k, each in self._allowances.items() if not each.is_idle(now_ms)
                }
                self._prune_at_count = max(_FEW_ALLOWANCES, 2 * len(self._allowances))
            allowance = self._allowances[share] = Allowance.new(share.rate, now_ms)
        return allowance

    def _on_change(self, _: object) -> None:
        self._share_of.cache_clear()
        self.is_on = any(any(quotas.quotas_in(self._entities.of_type(type))) for type in quotas.ENTITY_TYPES)
        # A quota that is lifted and set again starts with no debt.
        self._allowances = {
            share: allowance
            for share, allowance in self._allowances.items()
            if share == self._share_of(share.limit, share.user or "", share.client_id or "")
        }


@types.coroutine
def _timing(work: Awaitable[R], on_end: Callable[[float], None]) -> Generator[Any, None, R]:
    """Awaits the work, and adds up the seconds that its steps take."""
    steps, spent_s = work.__await__(), 0.0
    thrown: BaseException | None = None
    try:
        while True:
            start_s = perf_counter()
            try:
                awaited = steps.throw(thrown) if thrown else steps.send(None)
            except StopIteration as stop:
                result: R = stop.value
                return result
            finally:
                thrown, spent_s = None, spent_s + perf_counter() - start_s
            try:
                yield awaited
            except BaseException as error:  # such as a cancellation, which is the work's to handle
                thrown = error
    finally:
        on_end(spent_s)
