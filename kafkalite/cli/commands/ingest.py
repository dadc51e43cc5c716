"""The arguments of `kafkalite ingest`."""

import json
import os
import re
from datetime import datetime
from typing import Any

import click
from click.core import ParameterSource

from kafkalite.cli.commands.arguments import (
    REGISTRY_VARIABLE,
    SECONDS_OF,
    PositionType,
    Target,
    complete_topic,
    examples,
    servers_option_of,
)
from kafkalite.cli.commands.credentials import credential_options, take_security
from kafkalite.cli.outcome import failing_in_json, show_failure
from kafkalite.extras import require_extra

_USUAL_REGISTRY = "default"
_REGISTRY_TIMEOUT_S = 30
_OF_A_PROPOSAL = ("start", "end")  # beside those that choose the topics and get to them


class _Place(PositionType):
    """A position, or offsets by topic and partition."""

    forms = (
        "A POSITION is earliest, latest, an offset, -N for N before the end, an age such as 15m, 2h or 7d, a "
        'time such as 2030-01-31T09:00Z, or offsets such as {"orders":{"0":23,"1":5}}.'
    )

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not str(value).lstrip().startswith("{"):
            return super().convert(value, param, ctx)
        try:
            return json.loads(value)
        except ValueError as error:
            self.fail(f"{value!r} is not JSON ({error}). {self.forms}", param, ctx)

    def zoned(self, time: datetime) -> datetime:
        return time  # ingest refuses one that could mean two instants


class _Ingest(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                show_failure(error, records=0)
            raise


def _compile(_: object, __: object, text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{text!r} is not a regular expression ({error})") from None


def _seconds(_: object, __: object, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]*\.?[0-9]+)([smhd]?)", text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a time such as 0.5, 30s or 5m")
    return float(found[1]) * SECONDS_OF[found[2] or "s"]


def _choice(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


@click.command(
    cls=_Ingest,
    short_help="Land topics' new records as Parquet or Delta, on Spark.",
    help="Land what is new in some topics as Parquet files or a Delta table, exactly once, on Spark.\n\n"
    f"{_Place.forms}\n\n"
    "The exit code is 4 for a busy destination, 5 for lost data and 6 for too many rejected values.",
    epilog=examples(
        "kafkalite ingest orders --to lake/orders",
        "kafkalite ingest orders --to lake/orders --schema 'id BIGINT, status STRING' --partition-by-date",
        "kafkalite ingest --pattern 'orders-.*' --to s3://lake/orders --format delta --follow",
    ),
)
@click.argument("topics", metavar="[TOPIC]...", nargs=-1, shell_complete=complete_topic)
@click.option(
    "--pattern", metavar="REGEX", callback=_compile, help="Read every topic whose whole name matches."
)
@servers_option_of("Kafka or gRPC")
@credential_options
@click.option("--start", type=_Place(), help="Where a topic begins, if the destination does not hold it yet.")
@click.option("--end", type=_Place(), help="What to stop before.")
@click.option("--accept-loss", is_flag=True, help="Go on although records were deleted before they landed.")
@click.option(
    "--to",
    metavar="DIR|URL",
    help="A local or shared directory, or for Delta a URL such as s3://lake/orders, for this ingest alone.",
)
@click.option(
    "--format", type=_choice("parquet", "delta"), default="parquet", help="Plain files, or a Delta table."
)
@click.option("--endpoint", metavar="URL", help="The object store's address, if it is not the cloud's own.")
@click.option(
    "--partition-by",
    metavar="date(FIELD)|hour(FIELD)",
    help="A folder for each UTC date or hour of a field, or of the record's timestamp.",
)
@click.option("--partition-by-date", is_flag=True, help="A folder for each UTC date of the timestamps.")
@click.option(
    "--upsert", is_flag=True, help="Keep the latest row of each key in a Delta table. Tombstones delete."
)
@click.option(
    "--envelope",
    type=_choice("debezium"),
    help="With --upsert: values are Debezium's change events, and the table has the rows in them.",
)
@click.option(
    "--string-decimals",
    is_flag=True,
    help='With --envelope: Debezium has decimal.handling.mode=string, so "1234" is never base 64.',
)
@click.option("--compact", is_flag=True, help="Merge a Delta table's small files after landing.")
@click.option(
    "--schema",
    metavar="DDL|FILE|infer",
    help="Turn JSON values into these columns: Spark DDL such as 'id BIGINT, name STRING', a file of it, or "
    "what a sample suggests. Without --to, infer only prints that.",
)
@click.option(
    "--schema-registry",
    metavar="[URL]",
    is_flag=False,
    flag_value=_USUAL_REGISTRY,
    help="Turn Avro, Protobuf and JSON Schema values and keys into columns. Without a URL: "
    f"{REGISTRY_VARIABLE}, or else that of the running kafkalite up.",
)
@click.option(
    "--reject-unknown-fields",
    is_flag=True,
    help="Reject a value that has a field which the schema lacks, instead of keeping that field.",
)
@click.option(
    "--epoch-unit",
    type=_choice("s", "ms", "us", "ns"),
    help="Take numbers for times and dates, counted from 1970 in this unit.",
)
@click.option(
    "--max-rejected",
    "max_rejected_percent",
    metavar="PERCENT",
    type=click.FloatRange(0, 100),
    help="Fail if the schema rejects more of the values. By default 50, once there are 100 values.",
)
@click.option(
    "--master",
    metavar="URL",
    help="A Spark master, or sc://HOST for Spark Connect. Without it, Spark runs on this machine.",
)
@click.option("-f", "--follow", is_flag=True, help="Keep landing until --end, Ctrl-C or SIGTERM.")
@click.option(
    "--interval",
    "interval_s",
    metavar="TIME",
    callback=_seconds,
    help="With --follow: how often to land, such as 30s or 5m. By default 10s.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON. The last line says how the run ended.")
def ingest(
    topics: tuple[str, ...],
    pattern: re.Pattern[str] | None,
    servers: str | None,
    kafka_config: dict[str, str],
    as_json: bool,
    **options: Any,
) -> None:
    from kafkalite.cli.discovery import find_servers

    with failing_in_json(is_wanted=as_json) as committed:
        security = take_security(options)
        _check_usage(bool(topics) + bool(pattern), options)
        require_extra("spark", "kafkalite ingest")
        if _is_given("servers") or "bootstrap.servers" not in kafka_config:
            servers = servers or find_servers()
        else:  # a file on the command line outranks the environment
            servers = kafka_config["bootstrap.servers"]
        if (url := options["schema_registry"]) is not None:
            url = os.environ.get(REGISTRY_VARIABLE) if url == _USUAL_REGISTRY else url
            options["schema_registry"] = Target(servers, _REGISTRY_TIMEOUT_S).registry(url)

        from kafkalite.cli.ingest import propose_schema, run_ingest

        source: dict[str, Any] = {"servers": servers, "security": security, "kafka_config": kafka_config}
        if options["to"] is None:
            bounds = {name: options[name] for name in _OF_A_PROPOSAL}
            propose_schema(pattern or topics, as_json=as_json, **source, **bounds)
        else:
            run_ingest(pattern or topics, committed, as_json=as_json, **source, **options)


def _check_usage(ways_to_choose_topics: int, options: dict[str, Any]) -> None:
    if ways_to_choose_topics != 1:
        raise click.UsageError("Give either TOPIC or --pattern")
    only_proposes = options["schema"] == "infer" and {*filter(_is_given, options)} <= {
        "schema",
        *_OF_A_PROPOSAL,
    }
    if options["to"] is None and not only_proposes:
        raise click.UsageError("Missing option '--to'")


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE
