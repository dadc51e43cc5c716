"""Every place at which the simulation stands in for something. No decision of a broker is among them."""

import contextlib
import gc
import logging
from types import SimpleNamespace

from kafkalite.log import segment
from kafkalite.log.log import SyncJob
from tests.sim.disk import MemorySegment, run_sync

_ABSENT = object()


@contextlib.contextmanager
def standing_in(world):
    clock = world.clock
    seams = [
        (SyncJob, "run", run_sync),
        (segment, "os", SimpleNamespace(pread=MemorySegment.pread)),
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
