"""Every place at which the simulation stands in for something. No decision of a broker is among them."""

import asyncio
import contextlib
import gc
import logging
from types import SimpleNamespace

import tenacity

from kafkalite import random_id
from kafkalite.broker import membership, partition, peers, puller, registration, replicas, reports, tasks
from kafkalite.broker.controller import publisher
from kafkalite.broker.coordinator import shard
from kafkalite.broker.transactions import coordinator
from kafkalite.log import segment
from kafkalite.log.log import SyncJob
from kafkalite.rpc import connection, retry
from tests.sim.disk import MemorySegment, run_sync
from tests.sim.zookeeper import Session

_ABSENT = object()


class OrderedSet(dict):
    """A set is ordered by addresses and salted hashes, which no seed can choose."""

    def __init__(self, members=None):
        if members:
            self.update(dict.fromkeys(sorted(members) if isinstance(members, frozenset) else members))

    add = dict.setdefault

    def discard(self, member):
        self.pop(member, None)


def _backoff_s(failing_for_s):
    """It doubles. The real one grows by a tenth, and a run would be spent on retries."""
    return min(1.0, max(0.01, failing_for_s))


@contextlib.contextmanager
def standing_in(world):
    clock, network = world.clock, world.network
    time = SimpleNamespace(
        monotonic=lambda: clock.now,
        monotonic_ns=lambda: int(clock.now * 1e9),
        time_ns=lambda: int(clock.now * 1e9),
    )
    seams = [
        *((each, "time", time) for each in (tasks, tenacity)),
        (random_id, "os", SimpleNamespace(urandom=world.random.randbytes)),
        *((each, "dial", network.dial) for each in (connection, puller, registration)),
        (asyncio, "open_connection", network.open_connection),
        (membership, "Session", lambda *_, **__: Session(world)),
        (SyncJob, "run", run_sync),
        (segment, "os", SimpleNamespace(pread=MemorySegment.pread)),
        *((each, "backoff_s", _backoff_s) for each in (retry, peers, publisher)),
        *((each, "set", OrderedSet) for each in (tasks, partition, replicas, reports, shard, coordinator)),
    ]
    originals = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in seams]
    for seam in seams:
        setattr(*seam)
    gc.disable()
    try:
        with _logging_to(clock):
            yield
    finally:
        gc.enable()
        for owner, name, original in originals:
            delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)


@contextlib.contextmanager
def _logging_to(clock):
    class Tracing(logging.Handler):
        def emit(self, record):
            clock.note("says: %s", record.getMessage())

    logger = logging.getLogger("kafkalite")
    before = logger.level, logger.handlers, logger.propagate
    logger.setLevel(logging.CRITICAL if clock.trace is None else logging.INFO)
    logger.handlers, logger.propagate = [Tracing()], False
    try:
        yield
    finally:
        level, logger.handlers, logger.propagate = before
        logger.setLevel(level)
