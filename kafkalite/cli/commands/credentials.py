"""The options by which a command gets into a Kafka cluster that has TLS or SASL."""

import os
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

import kafkalite
from kafkalite.api.errors import ConfigError
from kafkalite.cli.commands.arguments import InputFile

if TYPE_CHECKING:
    from kafkalite import Security

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILES = {
    "password_file": "Holds the user's password.",
    "token_file": "Holds a token for OAUTHBEARER, and is read again before that expires.",
    "ca_file": "Use TLS, and trust these PEM certificates.",
    "certificate_file": "The client's PEM certificate, and perhaps its key.",
    "key_file": "That certificate's key.",
}


def _read_properties(_: object, __: object, file: IO[str] | None) -> dict[str, str]:
    if file is None:
        return {}
    import javaproperties

    try:
        properties = javaproperties.loads(file.read())
    except ValueError as error:
        raise click.BadParameter(f"{file.name} is not a properties file in UTF-8: {error}") from None
    if not all(re.fullmatch(r"[\w.-]+", name) for name in properties):
        raise click.BadParameter(f"{file.name} has a line that is not like security.protocol=SASL_SSL")
    return {name: value.strip() for name, value in properties.items()}


_OPTIONS = [
    click.option(
        "--command-config",
        "kafka_config",
        metavar="FILE",
        type=InputFile(encoding="utf-8-sig"),
        callback=_read_properties,
        help="A Java client's properties, as for Kafka's tools: bootstrap.servers, ssl.*, sasl.* and so on.",
    ),
    click.option("--tls", is_flag=True, help="Use TLS, and trust the public authorities."),
    click.option(
        "--sasl-mechanism",
        type=click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], case_sensitive=False),
        metavar="NAME",
        help="PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER. By default the strongest that works.",
    ),
    click.option("--username", metavar="NAME", help="Log in with SASL."),
    *(
        click.option(f"--{name.replace('_', '-')}", metavar="FILE", type=_FILE, help=meaning)
        for name, meaning in _FILES.items()
    ),
]


def credential_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_security(options: dict[str, Any]) -> "Security | None":
    """Removes its options. Each one replaces its variable, such as KAFKALITE_CA_FILE. None if none is set."""
    mechanism = options.pop("sasl_mechanism")
    given = {name: value for name in ("tls", "username", *_FILES) if (value := options.pop(name))}
    if not (given or mechanism):
        return None
    variables = dict(os.environ)
    for name, value in given.items():
        # A path is made absolute, since Spark's workers may have another working directory.
        variables[f"KAFKALITE_{name.upper()}"] = str(value.absolute() if name in _FILES else value)
        if name in ("password_file", "token_file"):
            variables.pop(f"KAFKALITE_{name.removesuffix('_file').upper()}", None)
    try:
        security = kafkalite.Security.from_environment(variables)
    except ConfigError as error:
        raise click.UsageError(f"{error}, and the options") from None
    if mechanism is None:
        return security
    if not security.logs_in:
        raise click.UsageError("--sasl-mechanism needs --username and --password-file, or --token-file")
    values = {each.name: getattr(security, each.name) for each in fields(security)}
    return kafkalite.KafkaSecurity(mechanism=mechanism, **values)
