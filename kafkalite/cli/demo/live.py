"""A story in a terminal: its sentences scroll above a board that follows the cluster."""

import contextlib
import os
import re
import select
import sys
import termios
import textwrap
import time
from collections.abc import Iterator
from typing import Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.rule import Rule
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from kafkalite.cli.demo.audit import Verdict
from kafkalite.cli.demo.board import LEGEND, board
from kafkalite.cli.demo.screen import Screen
from kafkalite.ui.watch import Watcher

_MAX_WIDTH = 110
_READING_S_PER_WORD = 0.08
_UNBROKEN = re.compile(r"(?<=\d) (?=m?s\b)|(?:(?<=roker)|(?<=epoch)) (?=\d)")
_DURATION = re.compile(r"\b\d[\d,.]* m?s\b")

console = Console(highlight=False, markup=False, emoji=False)


class LiveScreen(Screen):
    def __init__(self, title: str, *, by_step: bool) -> None:
        super().__init__()
        self.by_step = by_step
        self._title = title
        self._steps = 0
        self._watcher: Watcher | None = None
        self._status: RenderableType = ""
        self._keyboard: int | None = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._keyboard = stack.enter_context(_unechoed_keyboard())
            console.print(self._title, style="bold")
            live = Live(console=console, get_renderable=self._draw, refresh_per_second=8, transient=True)
            stack.callback(live.stop)
            live.start()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @contextlib.contextmanager
    def showing(self, watcher: Watcher) -> Iterator[None]:
        self._watcher = watcher
        try:
            yield
        finally:
            self._watcher = None
            self.await_("Stopping the cluster")

    def step(self, title: str) -> None:
        if self.by_step and self._steps and self._keyboard is not None:
            termios.tcflush(self._keyboard, termios.TCIFLUSH)
            self._status = Text(f"Press Enter for the next step: {title}", "reverse")
            self._await_enter(None)
            self._status = ""
        self._steps += 1
        console.print(f"\n{self._steps}. {title}", style="bold cyan")

    def say(self, sentence: str) -> None:
        self._status = ""
        _print_wrapped(sentence, "   ")
        if not self.by_step:
            self.linger(len(sentence.split()) * _READING_S_PER_WORD)

    def await_(self, what: str) -> None:
        self._status = Spinner("line", Text(what, "dim"))

    def linger(self, seconds: float) -> None:
        self._await_enter(seconds)

    def conclude(self, verdict: Verdict) -> None:
        self._resources.close()
        table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in verdict.findings:
            table.add_column(name, justify="right")
        found = verdict.findings.values()
        table.add_row("Acknowledged", *(f"{each.acknowledged:,}" for each in found))
        table.add_row("Read", *(f"{each.rows:,}" for each in found))
        for fault in ("missing", "repeated", "never_sent", "keys_out_of_order"):
            counts = [getattr(each, fault) for each in found]
            cells = [Text(f"{count:,}", "bold red" if count else "green") for count in counts]
            table.add_row(fault.replace("_", " ").capitalize(), *cells)
        console.print(Padding(table, (1, 0, 1, 3), expand=False))
        _print_wrapped(str(verdict), style="bold green" if verdict.passed else "bold red")

    def _draw(self) -> RenderableType:
        watcher = self._watcher
        if watcher is None or watcher.snapshot is None:
            return self._status
        drawn = Group(
            "",
            Rule(LEGEND, style="dim", align="right"),
            board(watcher.snapshot, watcher.groups, _width()),
            self._status,
        )
        return Padding(drawn, (0, console.width - _width(), 0, 0))

    def _await_enter(self, seconds: float | None) -> None:
        if self._keyboard is None:
            time.sleep(seconds or 0)
        elif select.select([self._keyboard], [], [], seconds)[0]:
            os.read(self._keyboard, 4096)


def _width() -> int:
    return min(console.width, _MAX_WIDTH)


def _print_wrapped(sentence: str, indent: str = "", style: str = "") -> None:
    """A number stays on one line with its unit, or with what it numbers."""
    joined = _UNBROKEN.sub("\N{NO-BREAK SPACE}", sentence)
    lines = textwrap.wrap(joined, max(10, _width() - len(indent)), break_on_hyphens=False)
    text = Text("\n".join(indent + line for line in lines).replace("\N{NO-BREAK SPACE}", " "), style)
    text.highlight_regex(_DURATION, "bold yellow")
    console.print(text)


@contextlib.contextmanager
def _unechoed_keyboard() -> Iterator[int | None]:
    """An echoed Enter would move the cursor from under the board. A job in the background has no keyboard."""
    keyboard = sys.stdin.fileno() if sys.stdin and sys.stdin.isatty() else None
    try:
        is_ours = keyboard is not None and os.tcgetpgrp(keyboard) == os.getpgrp()
    except OSError:  # another session's terminal
        is_ours = False
    if keyboard is None or not is_ours:
        yield None
        return
    before, quiet = termios.tcgetattr(keyboard), termios.tcgetattr(keyboard)
    quiet[3] &= ~termios.ECHO
    try:
        termios.tcsetattr(keyboard, termios.TCSANOW, quiet)
        yield keyboard
    finally:
        with contextlib.suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)
