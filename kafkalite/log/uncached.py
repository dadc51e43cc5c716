"""Reads what the disk holds. The page cache can go on showing bytes that the disk has lost."""

import errno
import mmap
import os

from kafkalite.log.scan import FlawError

_DIRECT = getattr(os, "O_DIRECT", 0)  # macOS has none


def read_uncached(path: str, position: int, size_bytes: int) -> bytes:
    """May run in any thread. It gives less if the file is short, and raises FlawError if the disk cannot."""
    try:
        try:
            return _read(path, position, size_bytes, _DIRECT)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        return _read(path, position, size_bytes, 0)  # this file system has no direct reads
    except OSError as error:
        if error.errno in (errno.EIO, errno.EBADMSG, errno.ENOENT):
            raise FlawError(position, f"the file cannot be read: {error.strerror}") from error
        raise


def _read(path: str, position: int, size_bytes: int, flags: int) -> bytes:
    """A direct read needs whole pages, in the file and in memory. It leaves readers' cached pages alone."""
    lead_bytes = position % mmap.PAGESIZE
    page_count = -(-(lead_bytes + size_bytes) // mmap.PAGESIZE)
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        with mmap.mmap(-1, page_count * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as pages:
            read_bytes = os.preadv(descriptor, [pages], position - lead_bytes)
            return pages[lead_bytes : min(read_bytes, lead_bytes + size_bytes)]
    finally:
        os.close(descriptor)
