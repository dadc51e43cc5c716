"""`kafkalite control`: one command for each of a local cluster's controls."""

import contextlib
import json
from typing import Any

import click

from kafkalite.api.controls import ARGUMENTS, CONTROLS, Control
from kafkalite.api.errors import ConfigError
from kafkalite.cli.commands.arguments import CommandGroup, examples, servers_option
from kafkalite.cli.terminal import show_json


@click.group(
    cls=CommandGroup,
    epilog=examples(
        "kafkalite control fail-requests Produce NOT_ENOUGH_REPLICAS --topic orders",
        "kafkalite control move-leader orders 0",
        "kafkalite control heal",
    ),
)
def control() -> None:
    """Give a running kafkalite up faults, moves and waits.

    Each command prints its result, if it has one, as JSON.
    """


def ask_up(servers: str | None, name: str, /, **arguments: object) -> Any:
    """Works a control. None if the cluster is not a `kafkalite up` of this user's."""
    from kafkalite.cli.discovery import find_up
    from kafkalite.cluster.control.client import result_of

    up = find_up(servers)
    return result_of(up.control.post(name, arguments)) if up and up.control else None


def tell_up(servers: str | None, name: str, /, **arguments: object) -> Any:
    """Works a control for which no other cluster has a way."""
    from kafkalite.cli.discovery import find_up

    if find_up(servers) is None:
        raise ConfigError(
            f"No kafkalite up of yours is running{f' at {servers}' if servers else ''}, "
            f"and there is no other way to {name.replace('_', ' ')} from here"
        )
    return ask_up(servers, name, **arguments)


def _read(_: object, parameter: click.Parameter, text: str | None) -> object:
    """A number or an object is written as in JSON. The cluster refuses one of the wrong kind."""
    kinds = ARGUMENTS[parameter.name or ""].kinds
    if text is not None and kinds != (str,):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text


def _add_command(name: str, spec: Control) -> None:
    def work(servers: str | None, **arguments: object) -> None:
        if (result := tell_up(servers, name, **arguments)) is not None:
            show_json(result)

    word, required = name.replace("_", "-"), spec.required.split()
    parameters: list[click.Parameter] = [click.Argument([each], callback=_read) for each in required]
    parameters += [
        click.Option([f"--{each.replace('_', '-')}"], callback=_read, help=ARGUMENTS[each].meaning)
        for each in spec.optional.split()
    ]
    command = click.Command(
        word,
        callback=work,
        params=parameters,
        help="\n\n".join(
            [spec.summary, *(f"{each.upper()}: {ARGUMENTS[each].meaning}" for each in required)]
        ),
        epilog=examples(f"kafkalite control {word} {spec.example}".strip()),
    )
    control.add_command(servers_option(command))


for _name, _spec in CONTROLS.items():
    _add_command(_name, _spec)
