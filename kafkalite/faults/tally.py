"""How often each fault has fired, in a file with no name that a cluster's processes share.

So `times` holds across brokers, and a count outlives the broker that made it.
"""

import fcntl
import os
import threading

_COUNT_BYTES = 8


class Tally:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._lock = threading.Lock()  # the file's lock keeps out only other processes

    def read(self, number: int) -> int:
        return int.from_bytes(os.pread(self.descriptor, _COUNT_BYTES, number * _COUNT_BYTES), "little")

    def add(self, number: int, most: int | None) -> bool:
        with self._lock:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                if (count := self.read(number)) == most:
                    return False
                os.pwrite(
                    self.descriptor, (count + 1).to_bytes(_COUNT_BYTES, "little"), number * _COUNT_BYTES
                )
                return True
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
