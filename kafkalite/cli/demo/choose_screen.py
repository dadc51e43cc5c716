"""Tells a story live on a terminal, and else in plain lines."""

import contextlib
import sys
from contextlib import AbstractContextManager

from kafkalite.cli.demo.screen import Screen


def open_screen(title: str, *, by_step: bool) -> AbstractContextManager[Screen]:
    if sys.stdout.isatty():
        from kafkalite.cli.demo.live import LiveScreen, console

        if console.is_interactive:
            return LiveScreen(title, by_step=by_step)
    print(title, flush=True)
    return contextlib.nullcontext(Screen())
