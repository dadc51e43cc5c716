"""What a local cluster's faults do to the requests of its schema registry."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from kafkalite.cluster.injection import REGISTRY, Injector
from kafkalite.faults.kinds import REGISTRY_API, DelayReply, FailWithStatus, LoseReply, RequestFault
from kafkalite.registry.errors import RegistryError

_CHECK_INTERVAL_S = 0.02  # so that lifting a delay ends it


async def suffer_faults(
    injector: Injector, principal: str, topic: str | None, serve: Callable[[], Awaitable[Any]]
) -> Any:
    """`topic` is that of the subject in the request's path."""
    facing = [
        (injected, fault)
        for injected in injector.in_force
        for fault in injected.within(REGISTRY)
        if isinstance(fault, RequestFault)
        and fault.api == REGISTRY_API
        and fault.topic in (None, topic)
        and (fault.user is None or principal in (fault.user, f"User:{fault.user}"))
    ]
    for injected, fault in facing:
        if isinstance(fault.effect, FailWithStatus) and injector.fire(injected, fault.times):
            raise RegistryError(f"A fault was injected at {REGISTRY_API}", fault.effect.error_code)
    try:
        return await serve()
    finally:  # a refusal is a reply too
        for injected, fault in facing:
            match fault.effect:
                case LoseReply() if injector.fire(injected, fault.times):
                    raise ConnectionAbortedError
                case DelayReply(delay_s) if injector.fire(injected, fault.times):
                    until = time.monotonic() + delay_s
                    while injected in injector.in_force and (left_s := until - time.monotonic()) > 0:
                        await asyncio.sleep(min(left_s, _CHECK_INTERVAL_S))
