"""Runs the console sessions of a page of the manual."""

import re
import subprocess

from tests.cli.commands import PATH


def check_sessions(page, environment, folder):
    """In order and in one shell. Each command must print what the page shows, where ... is any text."""
    sessions = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    # A command is one line, or runs to the END of its here-document.
    steps = re.findall(r"(?ms)^\$ ([^\n]*<<'END'\n.*?^END|[^\n]*)\n(.*?)(?=^\$ |\Z)", sessions)
    script = "\nprintf '\\0'\n".join(command for command, _ in steps)

    printed = subprocess.check_output(
        ["bash", "-e", "-c", script], env=environment | {"PATH": PATH}, cwd=folder, text=True
    )

    for (command, shown), output in zip(steps, printed.split("\0"), strict=True):
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert re.fullmatch(pattern, output, re.DOTALL), (command, output)
    return len(steps)
