"""Writes bytes to standard output, and tells what the reader of a pipe has done with them."""

import array
import fcntl
import os
import select
import stat
import sys
import termios
import time

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.00005, 0.02


class Stdout:
    """It writes past Python's buffer, which an exit would wait to flush."""

    def __init__(self, *, awaits_reader: bool) -> None:
        self._descriptor = sys.stdout.fileno()
        self._awaits_reader = awaits_reader and stat.S_ISFIFO(os.fstat(self._descriptor).st_mode)
        self._hang_up = select.poll()
        self._hang_up.register(self._descriptor, select.POLLHUP)

    def write(self, content: bytes | memoryview) -> None:
        """With `awaits_reader`, it returns only once the reader of a pipe has wanted all of it.

        An empty pipe does not show that: `head` reads a block, and drops what it does not need. So the last
        byte is kept back until the rest has gone. A reader that comes back for it had use for the rest.
        """
        view = memoryview(content)
        for left in (view[:-1], view[-1:]) if self._awaits_reader else (view,):
            while left:
                left = left[os.write(self._descriptor, left) :]
            if self._awaits_reader and view:
                self._wait_until_taken()

    def check_is_read(self) -> None:
        """Or `consume --follow | head` would outlive head until the next record."""
        if self._has_hung_up():
            raise BrokenPipeError

    def _has_hung_up(self) -> bool:
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in self._hang_up.poll(0))

    def _wait_until_taken(self) -> None:
        """No event says that a pipe is empty, so it polls."""
        pause_s = _FIRST_PAUSE_S
        while not self._is_taken():
            if self._has_hung_up() and not self._is_taken():
                raise BrokenPipeError
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _is_taken(self) -> bool:
        if sys.platform == "linux":
            unread = array.array("i", [0])
            fcntl.ioctl(self._descriptor, termios.FIONREAD, unread)
            return not unread[0]
        # On macOS a pipe's size is its unread bytes, but only while it has a reader.
        return not os.fstat(self._descriptor).st_size and not self._has_hung_up()
