"""What a broker's process holds, as the system sees it."""

import contextlib
import threading

import psutil

MB = 1 << 20


def memory_mb(broker):
    """Its own pages. Mapped files are the page cache's, which the system takes back."""
    memory = psutil.Process(broker.pid).memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / MB


def descriptors(broker):
    return psutil.Process(broker.pid).num_fds()


def cpu_s(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


class Growth:
    """The most that any broker's memory rises above where it stood, while this is entered."""

    def __init__(self, brokers):
        self.mb = 0.0
        self._before = {broker: memory_mb(broker) for broker in brokers}
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._has_ended.set()
        self._thread.join()

    def _watch(self):
        is_last = False
        while not is_last:
            is_last = self._has_ended.wait(0.02)
            for broker, before in self._before.items():
                with contextlib.suppress(psutil.NoSuchProcess):
                    self.mb = max(self.mb, memory_mb(broker) - before)
