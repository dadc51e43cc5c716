"""Parses and compares schemas in a process of its own, within a limit of CPU time.

A schema is its sender's program: one pattern can keep Python's matcher busy for years, with the interpreter
locked. Here that costs one refusal, and look-ups go on meanwhile.
"""

import asyncio
import contextlib
import functools
import hashlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from kafkalite.registry.errors import RegistryError, invalid_schema, shortened
from kafkalite.registry.formats import parse
from kafkalite.registry.schemas import Source

T = TypeVar("T")

MAX_CPU_S = 10
_MAX_PROBLEMS = 20
_MAX_REMEMBERED_BYTES = 16 << 20
_SERVE = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as judge; judge.serve(float(sys.argv[1]))"
)

_parsed = functools.lru_cache(maxsize=256)(parse)


def canonical(source: Source, normalize: bool, is_new: bool) -> str:
    schema = _parsed(source)
    if is_new:
        schema.check()
    text = schema.canonical(normalize)
    if source.type == "PROTOBUF" and text != source.text:
        # A descriptor can hold what no text can, and the text is what must be read later.
        return _parsed(Source(source.type, text, source.dependencies)).canonical(normalize)
    return text


def standalone(source: Source, normalize: bool) -> str:
    return _parsed(source).standalone(normalize)


def serialized(source: Source) -> str:
    schema: Any = _parsed(source)
    return str(schema.serialized())


def problems(reader: Source, writer: Source) -> list[str]:
    found = _parsed(reader).problems_reading(_parsed(writer))
    return [shortened(each) for each in islice(found, _MAX_PROBLEMS)]


class Judge:
    """Runs the functions above. Its process starts when it is first needed, and again after it has died."""

    def __init__(self, max_cpu_s: float = MAX_CPU_S) -> None:
        self._max_cpu_s = max_cpu_s
        self._thread = ThreadPoolExecutor(1, "kafkalite-registry-judge")
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: dict[bytes, bytes] = {}  # by a digest of the call, the least recently used first
        self._answers_bytes = 0

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        key = hashlib.sha256(repr((function.__name__, arguments)).encode()).digest()
        if key not in self._answers:
            loop = asyncio.get_running_loop()
            answer = await loop.run_in_executor(self._thread, self._ask, (function, arguments))
            if key not in self._answers:
                self._answers[key] = answer
                self._answers_bytes += len(key) + len(answer)
        answer = self._answers[key] = self._answers.pop(key)
        while self._answers_bytes > _MAX_REMEMBERED_BYTES:
            self._answers_bytes -= len(key) + len(self._answers.pop(next(iter(self._answers))))
        result: T = pickle.loads(answer)
        return result

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if process := self._process:
            process.kill()
        self._thread.shutdown()
        self._reap()

    def _ask(self, call: object) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self._reap()
            command = [sys.executable, "-c", _SERVE, str(self._max_cpu_s), *sys.path]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(call, self._process.stdin)
            self._process.stdin.flush()
            answer: bytes | RegistryError = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            if (status := self._reap()) == -signal.SIGPROF:
                raise invalid_schema(f"it takes more than {self._max_cpu_s:g} s to work through") from None
            raise RegistryError(f"The process that parses schemas ended with status {status}", 500) from None
        if isinstance(answer, RegistryError):
            raise answer
        return answer

    def _reap(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with contextlib.suppress(BrokenPipeError), process:
            pass  # leaving the block closes its pipes
        return process.wait()


def serve(max_cpu_s: float) -> None:
    """The judge's process. It ends when its input does, or by SIGPROF when a call has used up its time."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library that prints cannot corrupt an answer
    sys.setrecursionlimit(4000)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_PROF, max_cpu_s)
            answer: bytes | RegistryError
            try:
                answer = pickle.dumps(function(*arguments))
            except RegistryError as error:
                answer = error
            except Exception as error:  # the libraries meet some malformed schemas with whatever comes
                answer = invalid_schema(f"{type(error).__name__}: {error}")
            signal.setitimer(signal.ITIMER_PROF, 0)
            pickle.dump(answer, answers)
            answers.flush()
