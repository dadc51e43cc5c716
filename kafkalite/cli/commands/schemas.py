"""The commands of the schema registry: the one that runs it, and those that use it."""

import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from kafkalite.cli.commands.arguments import (
    CommandGroup,
    InputFile,
    Target,
    Whole,
    examples,
    json_option,
    registry_option,
    target_options,
)
from kafkalite.cli.terminal import UNHEALTHY, printable, say, show_json, show_result, show_table
from kafkalite.config.container_ports import SCHEMA_REGISTRY

if TYPE_CHECKING:
    from kafkalite.registry import Schema

_TYPE_OF_SUFFIX = {".avsc": "AVRO", ".proto": "PROTOBUF"}


@click.command(epilog=examples("kafkalite registry --servers broker0:50051,broker1:50051"))
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=Whole(0, 65_535), default=SCHEMA_REGISTRY, help="0 takes a free one.")
@click.option(
    "--key-store",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Serve TLS with the key and certificate in this PEM file. Needed if the cluster uses TLS.",
)
@click.option(
    "--allow-unauthenticated-network",
    is_flag=True,
    help="Listen beyond loopback although the cluster has no users or certificates.",
)
@target_options
def registry(target: Target, **options: Any) -> None:
    """Run a schema registry for any cluster until Ctrl-C.

    Any number may serve one cluster. On a secured one, it demands what the cluster demands.
    """
    from kafkalite.cli.up import stop_signals
    from kafkalite.registry.server import RegistryServer

    with target.admin() as admin:
        admin.describe_cluster()
    with RegistryServer(target.servers, **options) as server:
        server.load()
        signals = stop_signals()
        print(f"Schema registry  {server.url}", flush=True)
        while not signals:
            time.sleep(0.25)


@click.group(
    cls=CommandGroup,
    epilog=examples("kafkalite schemas", "kafkalite schemas register orders-value order.avsc"),
)
def schemas() -> None:
    """List, show, register and check schemas."""


@schemas.command("list", epilog=examples("kafkalite schemas list --json"))
@json_option
@registry_option
@target_options
def list_subjects(target: Target, schema_registry: str | None, as_json: bool) -> None:
    """List each subject with its latest version."""
    latest = target.registry(schema_registry).latest_versions()
    rows = [{"subject": v.subject, "version": v.version, "id": v.id, "type": v.schema.type} for v in latest]
    if as_json:
        show_json(rows)
    else:
        show_table(rows, "subject version id type", if_empty="There are no schemas.")


@schemas.command(epilog=examples("kafkalite schemas show orders-value 2", "kafkalite schemas show --id 7"))
@click.argument("subject", required=False)
@click.argument("version", type=Whole(1), required=False)
@click.option("--id", type=Whole(0), help="Show the schema that has this id.")
@json_option
@registry_option
@target_options
def show(
    target: Target,
    subject: str | None,
    version: int | None,
    id: int | None,
    schema_registry: str | None,
    as_json: bool,
) -> None:
    """Print a subject's latest schema, or an earlier version."""
    if (subject is None) == (id is None):
        raise click.UsageError("Give either SUBJECT or --id")
    client = target.registry(schema_registry)
    if id is None:
        found = client.version(subject or "", version or "latest")
        schema, shown = found.schema, found.to_json()
    else:
        schema = client.schema(id)
        shown = {"id": id, **schema.to_json()}
    if as_json:
        show_json(shown)
    elif schema.type == "PROTOBUF":
        print(*map(printable, schema.text.splitlines()), sep="\n")
    else:
        print(json.dumps(json.loads(schema.text), indent=2))


def _schema_arguments(command: Any) -> Any:
    for decorate in (
        target_options,
        registry_option,
        json_option,
        click.option(
            "--reference",
            "references",
            metavar="NAME=SUBJECT[:VERSION]",
            multiple=True,
            help="A type, import or $ref that another subject holds. May be repeated.",
        ),
        click.option(
            "--type",
            "kind",
            type=click.Choice(["avro", "protobuf", "json"], case_sensitive=False),
            help="Needed unless FILE ends in .avsc or .proto.",
        ),
        click.argument("file", type=InputFile("rb")),
        click.argument("subject"),
    ):
        command = decorate(command)
    return command


@schemas.command(
    epilog=examples(
        "kafkalite schemas register orders-value order.avsc",
        "kafkalite schemas register orders-value order.proto --reference money.proto=money:1",
    )
)
@_schema_arguments
def register(target: Target, subject: str, schema_registry: str | None, as_json: bool, **source: Any) -> None:
    """Add a version to a subject, if it is new and compatible."""
    schema = _read_schema(**source)
    client = target.registry(schema_registry)
    client.register(subject, schema)
    found = client.look_up(subject, schema)
    show_result(
        {"subject": subject, "version": found.version, "id": found.id},
        f"It is version {found.version} of {subject}, with the id {found.id}.",
        as_json=as_json,
    )


@schemas.command(epilog=examples("kafkalite schemas check orders-value order.avsc"))
@_schema_arguments
def check(target: Target, subject: str, schema_registry: str | None, as_json: bool, **source: Any) -> None:
    """Say whether a schema is compatible, and change nothing.

    The exit code is 3 if it is not.
    """
    schema = _read_schema(**source)
    problems = target.registry(schema_registry).problems(subject, schema)
    if as_json:
        show_json({"subject": subject, "compatible": not problems, "problems": problems})
    else:
        for line in (f"It is {'not ' * bool(problems)}compatible with {subject}.", *problems):
            say(line)
    if problems:
        sys.exit(UNHEALTHY)


def _read_schema(file: BinaryIO, kind: str | None, references: tuple[str, ...]) -> "Schema":
    from kafkalite.registry import Reference, Schema
    from kafkalite.registry.schemas import MAX_SCHEMA_BYTES, too_large

    if not (kind := kind or _TYPE_OF_SUFFIX.get(Path(file.name).suffix.lower())):
        raise click.UsageError(f"The name {file.name} does not tell its format: give --type")
    parsed = []
    for text in references:
        if not (match := re.fullmatch(r"([^=]+)=(.+?)(?::([0-9]{1,10}))?", text)):
            raise click.UsageError(f"--reference takes NAME=SUBJECT or NAME=SUBJECT:VERSION, not {text!r}")
        parsed.append(Reference(match[1], match[2], int(match[3] or -1)))
    if len(content := file.read(MAX_SCHEMA_BYTES + 1)) > MAX_SCHEMA_BYTES:
        raise too_large()
    try:
        return Schema(content.decode("utf-8-sig"), kind.upper(), tuple(parsed))
    except UnicodeDecodeError:
        raise click.UsageError(f"{file.name} is not UTF-8 text: save it as UTF-8") from None
