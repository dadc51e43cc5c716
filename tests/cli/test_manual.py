"""The sessions on the command line's page really run, in order, and print what the page shows."""

import signal
from pathlib import Path

from tests.cli.commands import ON_FREE_PORTS
from tests.cli.sessions import check_sessions

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"


def test_each_command_prints_what_the_page_shows(kafkalite, environment, tmp_path):
    up = kafkalite("up", "--data-dir", "data", "--no-ui", *ON_FREE_PORTS, env=environment, cwd=tmp_path)
    up.await_text("Ready")

    assert check_sessions(PAGE, environment, tmp_path) > 10

    assert up.end_with(signal.SIGINT) == 0
