"""Writes the manual's generated tables, between their markers: `python -m tests.system.manual_tables`."""

import re
from pathlib import Path

from kafkalite.api.controls import CONTROLS
from kafkalite.cli import app
from kafkalite.wire.kafka.messages import APIS
from tests.cli.settings_page import listed, table

DOCS = Path(__file__).parents[2] / "docs"


def calls():
    by_versions = {}
    for api in sorted(APIS.values(), key=lambda api: (api.versions[0], api.versions[-1], api.name)):
        by_versions.setdefault((api.versions[0], api.versions[-1]), []).append(api.name)
    return table(
        ["Calls", "Versions"],
        [
            [", ".join(names), f"{low} to {high}" if high > low else f"{low}"]
            for (low, high), names in by_versions.items()
        ],
    )


def commands():
    return table(
        ["Command", "Does"],
        [[f"`{name}`", command.get_short_help_str(limit=200)] for name, command in app.commands.items()],
    )


def controls():
    by_arguments = {}
    for name, control in CONTROLS.items():
        optional = f"[{listed(control.optional.split())}]" if control.optional else ""
        by_arguments.setdefault(f"{listed(control.required.split())} {optional}".strip(), []).append(name)
    return table(
        ["Controls", "Arguments"], [[listed(names), arguments] for arguments, names in by_arguments.items()]
    )


TABLES = {"kafka-clients.md": calls, "cli.md": commands, "testing.md": controls}


def render(page):
    start, end = f"<!-- generated: {TABLES[page].__name__} -->", "<!-- end -->"
    text, count = re.subn(
        f"{start}.*?{end}", f"{start}\n{TABLES[page]()}\n{end}", (DOCS / page).read_text(), flags=re.DOTALL
    )
    assert count == 1
    return text


if __name__ == "__main__":
    for page in TABLES:
        (DOCS / page).write_text(render(page))
