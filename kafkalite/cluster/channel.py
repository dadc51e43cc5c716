"""The launcher's calls to one of its processes, over a line that has no name for others to open."""

import contextlib
import itertools
import threading
from collections.abc import Coroutine, Iterator
from typing import Any

from kafkalite.api.errors import InvalidRequestError, KafkaliteError, TimedOutError, UnavailableError
from kafkalite.cluster.line import Line

_REFUSALS = (KafkaliteError, TypeError, ValueError)  # a user's wrong argument must not stop a broker


class Channel:
    """Any thread may use it."""

    def __init__(self, line: Line, name: str) -> None:
        self._line = line
        self._name = name
        self._ids = itertools.count()
        self._sending = threading.Lock()
        self._receiving = threading.RLock()  # taken first. Unlike a Lock, only its holder can release it
        self._announced: list[object] = []

    def call(
        self, method: str, *arguments: object, timeout_s: float = 10, descriptor: int | None = None
    ) -> Any:
        """Calls a method of the object that `answer` serves. A `descriptor` becomes its last argument."""
        try:  # around `acquire` too, since Ctrl-C can fall just after it
            if self._receiving.acquire(timeout=timeout_s):
                call_id = self.tell(method, *arguments, descriptor=descriptor)
                for answered_id, result in self._answers(timeout_s):
                    if answered_id == call_id:  # else nobody waits for it any more
                        if isinstance(result, KafkaliteError):
                            raise result
                        return result
        finally:
            try:  # noqa: SIM105 (Ctrl-C could fall inside `suppress`, before the release)
                self._receiving.release()
            except RuntimeError:
                pass
        raise TimedOutError(f"{self._name} did not answer within {timeout_s:g} s")

    def tell(self, method: str, *arguments: object, descriptor: int | None = None) -> int:
        """Does not wait for the answer."""
        with self._sending, self._while_running():
            self._line.send((call_id := next(self._ids), method, arguments), descriptor)
        return call_id

    def announcements(self) -> list[object]:
        """The messages that the other end has sent without being asked."""
        with self._receiving:
            for _ in self._answers(0):
                if self._announced:
                    break
        return self._announced

    def close(self) -> None:
        with self._receiving, self._sending:
            self._line.close()

    def _answers(self, timeout_s: float) -> Iterator[tuple[int | None, Any]]:
        with self._while_running():
            while self._line.has_message(timeout_s):
                (call_id, result), _ = self._line.receive()
                if call_id is None:
                    self._announced.append(result)
                yield call_id, result

    @contextlib.contextmanager
    def _while_running(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            raise UnavailableError(f"{self._name} is not running") from None


def answer(line: Line, served: object) -> Coroutine[None, None, None] | None:
    """Answers one call, or returns the work that will. EOFError or OSError if the launcher has gone."""
    (call_id, method, arguments), descriptors = line.receive()
    try:
        result = getattr(served, method)(*arguments, *descriptors)
    except _REFUSALS as error:
        result = _refusal(error)
    if isinstance(result, Coroutine):
        return _answer_later(line, call_id, result)
    line.send((call_id, result))
    return None


async def _answer_later(line: Line, call_id: int, work: Coroutine[Any, Any, object]) -> None:
    try:
        result = await work
    except _REFUSALS as error:
        result = _refusal(error)
    line.send((call_id, result))


def _refusal(error: Exception) -> KafkaliteError:
    return error if isinstance(error, KafkaliteError) else InvalidRequestError(f"A wrong argument: {error}")
