"""The settings of a process that is nothing but a broker, which a library could not take on itself."""

import asyncio
import ctypes
import logging
import os
import resource
import sys
import time

_OPEN_FILES = 10_240  # the most that macOS grants everywhere
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_IDLE_CHECK_S = 0.2
_IDLE_CHECKS = 3  # in a row, so that a pause between two bursts does not cost the second its memory

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def prepare_process() -> None:
    """Call it before gRPC starts."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns of every attempt to reconnect
    os.umask(0o077)  # its files are private, even in a directory that someone else made
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    # gRPC's event engine hands each message to another thread, which adds a fifth to a small write's cost.
    os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # a broker never forks
    sys.setswitchinterval(0.0005)  # how long the cleaner's thread can keep each step of a request waiting
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)  # or each of gRPC's threads keeps its own pool of freed frames
        # Memory that is given back under load has to be mapped again, a page at a time.
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


async def return_memory_when_idle() -> None:
    """Freed frames are kept for reuse under load, and given back to the system when it ends."""
    trimmed_at_s = checked_at_s = time.process_time()
    idle_checks = 0
    while _IS_GLIBC:
        await asyncio.sleep(_IDLE_CHECK_S)
        used_s = time.process_time()
        idle_checks = idle_checks + 1 if used_s - checked_at_s < _IDLE_CHECK_S / 20 else 0
        if idle_checks >= _IDLE_CHECKS and used_s - trimmed_at_s > _IDLE_CHECK_S / 2:
            _libc.malloc_trim(0)
            trimmed_at_s = used_s
        checked_at_s = used_s
