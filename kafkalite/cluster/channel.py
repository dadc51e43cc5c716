"""The launcher's private line to one of its processes: a socket pair, with no name for others to open."""

import itertools
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from kafkalite.model.errors import KafkaliteError, TimedOutError, UnavailableError


class Channel:
    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self._name = name
        self._ids = itertools.count()
        self._lock = threading.RLock()

    def call(
        self, method: str, *arguments: object, timeout_s: float = 10, descriptor: int | None = None
    ) -> Any:
        """Calls a method of the object that `answer` serves at the other end."""
        with self._lock:
            call_id = next(self._ids)
            try:
                self.connection.send((call_id, method, arguments))
                if descriptor is not None:
                    send_handle(self.connection, descriptor, 0)
                while self.connection.poll(timeout_s):
                    answered_id, result = self.connection.recv()
                    if answered_id == call_id:  # else it is for a call that timed out
                        if isinstance(result, KafkaliteError):
                            raise result
                        return result
            except KafkaliteError:
                raise
            except (EOFError, OSError):
                raise UnavailableError(f"{self._name} is not running") from None
        raise TimedOutError(f"{self._name} did not answer within {timeout_s:g} s")


def answer(connection: Connection, served: object) -> None:
    """Answers one call. EOFError or OSError if the launcher has gone."""
    call_id, method, arguments = connection.recv()
    try:
        result = getattr(served, method)(*arguments)
    except KafkaliteError as error:
        result = error
    connection.send((call_id, result))
