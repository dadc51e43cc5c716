"""The sessions on the command line's page really run, in order, and print what the page shows."""

import re
import signal
import subprocess
from pathlib import Path

from tests.cli.commands import ON_FREE_PORTS, PATH

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"


def test_each_command_prints_what_the_page_shows(kafkalite, environment, tmp_path):
    sessions = "".join(re.findall(r"```console\n(.*?)```", PAGE.read_text(), re.DOTALL))
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]
    up = kafkalite("up", "--data-dir", "data", "--no-ui", *ON_FREE_PORTS, env=environment, cwd=tmp_path)
    up.await_text("Ready")
    script = "\nprintf '\\0'\n".join(command for command, _ in steps)

    printed = subprocess.check_output(
        ["bash", "-e", "-c", script], env=environment | {"PATH": PATH}, cwd=tmp_path, text=True
    )

    assert len(steps) > 10
    for (command, shown), output in zip(steps, printed.split("\0"), strict=True):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), output, re.DOTALL), (
            command,
            output,
        )
    assert up.end_with(signal.SIGINT) == 0
