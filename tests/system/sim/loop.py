"""Simulated time, and an event loop for each simulated process. Time leaps from one timer to the next."""

import asyncio
import contextlib
import itertools
from collections import deque
from heapq import heappop, heappush

START_S = 1000.0
_WALL_START_MS = 1_700_000_000_000


class Violation(AssertionError):
    """The cluster has broken a promise."""


def require(condition, message, *values):
    if not condition:
        raise Violation(message % values)


class Call:
    __slots__ = ("arguments", "function", "process")

    def __init__(self, process, function, arguments):
        self.process, self.function, self.arguments = process, function, arguments

    def cancel(self):
        self.function = None


class Clock:
    def __init__(self, *, traced):
        self.now = START_S
        self.timers = []  # a heap
        self.order = itertools.count()
        self.processes = []
        self.running = None
        self.trace = [] if traced else None

    @property
    def wall_ms(self):
        """The true time."""
        return _WALL_START_MS + int(self.now * 1000)

    def note(self, text, *values):
        if self.trace is not None and not self.running.is_dead:
            self.trace.append(f"{self.now - START_S:9.4f}  {self.running.name:9} {text % values}")

    def run(self, task):
        """A step is one timer and all that it sets off. Only timers cross from one process to another."""
        timers = self.timers
        while not task.done():
            timer = at, _, call = heappop(timers)
            process = call.process
            if call.function is None or process.is_dead:
                continue
            if process.held is not None:
                process.held.append(timer)
                continue
            if at > self.now:
                self.now = at
            if process is not self.running:
                self.enter(process)
            call.function(*call.arguments)
            ready = process.ready
            while ready:
                call = ready.popleft()
                if call.function:
                    call.function(*call.arguments)
            if process.after_step:
                process.after_step()
        return task.result()

    def enter(self, process):
        self.running = process
        asyncio._set_running_loop(process)

    def close(self):
        """Unwinds what still waits. Left to the collector, it would unwind in the middle of another run."""
        for process in self.processes:
            process.is_dead = True
        for process in self.processes:
            self.enter(process)
            for task in process.tasks:
                if not task.done():
                    with contextlib.suppress(RuntimeError):
                        task.get_coro().close()
        asyncio._set_running_loop(None)


class Process(asyncio.AbstractEventLoop):
    """Once it is dead nothing of it runs, not even a `finally`. While it is paused its timers pile up."""

    def __init__(self, clock, name, thread_delay_s=None):
        self.name = name
        self.host = None
        self.is_dead = False
        self.held = None
        self.ready = deque()
        self.tasks = []
        self.after_step = None
        self._clock = clock
        self._thread_delay_s = thread_delay_s
        clock.processes.append(self)

    def pause(self):
        self.held = self.held or []

    def resume(self):
        for timer in self.held or ():
            heappush(self._clock.timers, timer)
        self.held = None

    def time(self):
        return self._clock.now

    def call_soon(self, callback, *args, context=None):
        call = Call(self, callback, args)
        self.ready.append(call)
        return call

    def call_later(self, delay, callback, *args, context=None):
        call, clock = Call(self, callback, args), self._clock
        # Time always moves, or code that sleeps out a rounding error would never wake later.
        heappush(clock.timers, (clock.now + (delay if delay > 1e-5 else 1e-5), next(clock.order), call))
        return call

    def call_at(self, when, callback, *args, context=None):
        call, clock = Call(self, callback, args), self._clock
        heappush(clock.timers, (when, next(clock.order), call))
        return call

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **_):
        task = asyncio.Task(coro, loop=self)
        self.tasks.append(task)
        return task

    def run_in_executor(self, executor, func, *args):
        done = self.create_future()

        def finish():
            try:
                settle(done, func(*args))
            except OSError as error:
                settle(done, error)

        self.call_later(self._thread_delay_s(), finish)
        return done

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only abandoned futures come here: an exception in a callback ends the run by itself."""


def settle(future, outcome):
    if not future.done():
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
