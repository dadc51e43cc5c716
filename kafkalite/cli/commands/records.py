"""The commands that write and read records."""

import gc
import os
import sys
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import click

import kafkalite
from kafkalite.cli.commands.arguments import (
    POSITIONS,
    InputFile,
    Position,
    PositionType,
    Target,
    Whole,
    examples,
    json_option,
    partitions_option,
    registry_option,
    target_options,
    topic_argument,
)
from kafkalite.cli.terminal import counted, show_result
from kafkalite.extras import require_extra


def _separator(_: object, __: object, text: str | None) -> bytes:
    if text is not None and (not text or "\n" in text):
        raise click.BadParameter("it cannot be empty or have a line break")
    return os.fsencode((text or "").replace("\\t", "\t"))


def _delimiter(_: object, __: object, text: str | None) -> str | None:
    text = text and text.replace("\\t", "\t")
    if text is not None and (len(text) != 1 or not text.isascii() or text in '"\r\n'):
        raise click.BadParameter("it must be one ASCII character, and no quote or line break")
    return text


def _time(_: object, __: object, position: Position | None) -> datetime | None:
    if position is not None and not isinstance(position, datetime):
        raise click.BadParameter("it takes a time, such as 15m or 2030-01-31T09:00Z")
    return position


def _refuse_together(**given: object) -> None:
    names = [f"--{name.strip('_').replace('_', '-')}" for name, value in given.items() if value]
    if len(names) > 1:
        raise click.UsageError(f"{' and '.join(names)} cannot be used together")


def _collect_rarely() -> None:
    """Loading a client makes many objects and no garbage, and start-up is much of a short run."""
    gc.set_threshold(200_000)


@click.command(
    epilog=examples(
        "echo paid | kafkalite produce orders",
        "kafkalite produce orders orders.tsv --key-separator '\\t'",
        "kafkalite produce orders orders.jsonl --key-field customer.id",
        "kafkalite produce orders orders.csv.gz --format csv --key-field id",
        "kafkalite produce orders orders.jsonl --subject orders-value",
        "tail -f app.log | kafkalite produce logs --compression zstd",
    )
)
@topic_argument
@click.argument("file", type=InputFile("rb"), default="-")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["lines", "csv", "parquet"], case_sensitive=False),
    default="lines",
    help="With csv or parquet, each row is sent as a JSON object.",
)
@click.option(
    "--delimiter", metavar="CHAR", callback=_delimiter, help="Of a CSV file, if its header does not show it."
)
@click.option(
    "--skip-lines", type=Whole(0), default=0, help="How many lines come before a CSV file's header."
)
@click.option("--decimal-comma", is_flag=True, help="A CSV file writes one and a half as 1,5.")
@click.option(
    "-K",
    "--key-separator",
    metavar="TEXT",
    callback=_separator,
    help="What comes before this is the key, and the rest the value. \\t is a tab.",
)
@click.option(
    "--key-field", metavar="NAME", help="Each line is a JSON object, sent whole, and this field is its key."
)
@click.option("--tombstones", is_flag=True, help="Send nothing after the separator as a null value.")
@click.option("--keep-blank", is_flag=True, help="Send blank lines too.")
@click.option("-p", "--partition", type=Whole(0), help="Send all to this partition, which keeps their order.")
@click.option(
    "-z",
    "--compression",
    type=click.Choice(["none", "gzip", "snappy", "lz4", "zstd"], case_sensitive=False),
    default="none",
)
@click.option("--acks", type=click.Choice(["all", "1", "0"]), default="all", help="1 and 0 can lose records.")
@click.option("--subject", metavar="NAME", help="Each value is JSON: send it under this subject's schema.")
@click.option("--schema-version", type=Whole(1), help="Of --subject. Default: the latest.")
@click.option("--message", metavar="NAME", help="Of a Protobuf --subject. Default: its first.")
@click.option("--key-subject", metavar="NAME", help="As --subject, for what comes before --key-separator.")
@registry_option
@json_option
@target_options
def produce(
    target: Target,
    topic: str,
    file: BinaryIO,
    file_format: str,
    delimiter: str | None,
    skip_lines: int,
    decimal_comma: bool,
    key_separator: bytes,
    key_field: str | None,
    tombstones: bool,
    keep_blank: bool,
    partition: int | None,
    compression: str,
    acks: str,
    subject: str | None,
    schema_version: int | None,
    message: str | None,
    key_subject: str | None,
    schema_registry: str | None,
    as_json: bool,
) -> None:
    """Send each line of a file or standard input as a record.

    The input can be compressed with gzip, zstd, bzip2, xz or lz4. A line goes to the partition of its key, or
    with no key to each partition in turn.
    """
    _refuse_together(key_separator=key_separator, key_field=key_field is not None)
    if tombstones and not key_separator:
        raise click.UsageError("--tombstones needs --key-separator")
    if file_format != "lines" and (key_separator or keep_blank):
        raise click.UsageError("--key-separator and --keep-blank are for lines: a row's key is --key-field")
    if file_format != "csv" and (delimiter or skip_lines or decimal_comma):
        raise click.UsageError("--delimiter, --skip-lines and --decimal-comma need --format csv")
    if subject is None and (schema_version or message):
        raise click.UsageError("--schema-version and --message need --subject")
    if key_subject is not None and not key_separator:
        raise click.UsageError("--key-subject needs --key-separator")
    servers = target.servers
    _collect_rarely()

    from kafkalite.cli.produce.framing import FramingEncoder
    from kafkalite.cli.produce.sending import Encoder, Lines, line_encoder, send_lines
    from kafkalite.cli.produce.source import Source

    if file_format == "lines":
        lines = Lines(Source(file))
    else:
        require_extra("arrow", f"--format {file_format}")
        from kafkalite.cli.produce.rows import CsvRows, ParquetRows

        lines = (
            CsvRows(Source(file), delimiter, skip_lines, decimal_comma)
            if file_format == "csv"
            else ParquetRows(Source(file))
        )

    is_framed = subject is not None or key_subject is not None
    splitter = line_encoder(
        separator=key_separator,
        key_field=key_field,
        partition=0 if is_framed else partition,
        keep_blanks=keep_blank,
        tombstones=tombstones,
    )
    encoder: Encoder = splitter
    if is_framed:
        codec = kafkalite.SchemaCodec(target.registry(schema_registry))
        key = None if key_subject is None else codec.encoder(key_subject)
        value = None if subject is None else codec.encoder(subject, schema_version or "latest", message)
        encoder = FramingEncoder(splitter, key, value, partition)
    producer = kafkalite.Producer(
        servers,
        acks=acks,
        compression=compression,
        max_block_ms=target.timeout_ms,
        delivery_timeout_ms=target.timeout_ms,
    )
    send_lines(producer, topic, lines, encoder)
    blank_count = encoder.blank_count + lines.blank_count
    skipped = f", and skipped {counted(blank_count, f'blank {lines.unit}')}" if blank_count else ""
    show_result(
        {"topic": topic, "records": encoder.record_count, "blank_lines": blank_count},
        f"Sent {counted(encoder.record_count, 'record')} to {topic}{skipped}.",
        as_json=as_json,
    )


@click.command(
    epilog=f"{POSITIONS}\n\n"
    + examples(
        "kafkalite consume orders > orders.txt",
        "kafkalite consume orders --from 15m --follow --key-separator '\\t'",
        "kafkalite consume orders --partition 0 --from -10 --json",
        "kafkalite consume orders --group billing --count 100",
        "kafkalite consume orders --key order-7 --text refund --since 2h",
    )
)
@topic_argument
@click.option("--from", "start", type=PositionType(), help="Where to begin. Default: earliest.")
@click.option("--until", type=PositionType(), help="Stop before this. Default: latest, as it is now.")
@click.option("-f", "--follow", is_flag=True, help="Wait for new records until Ctrl-C.")
@click.option("-n", "--count", type=Whole(1, 2**63 - 1), help="Stop after this many records.")
@partitions_option
@click.option("--key", metavar="TEXT", help="Only records with exactly this key.")
@click.option("--text", default="", help="Only records with this in the key or value, in any letter case.")
@click.option(
    "--header",
    "headers",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="Only records with this header. Repeatable.",
)
@click.option(
    "--since", metavar="TIME", type=PositionType(), callback=_time, help="Only records stamped then or later."
)
@click.option(
    "--before", metavar="TIME", type=PositionType(), callback=_time, help="Only records stamped earlier."
)
@click.option("-g", "--group", metavar="NAME", help="Join this group, go on from its offsets, and commit.")
@click.option(
    "-K",
    "--key-separator",
    metavar="TEXT",
    callback=_separator,
    help="Print the key and this before each value. \\t is a tab.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each record as a JSON object on a line.")
@click.option("--raw", is_flag=True, help="Write the values' bytes with nothing between them.")
@click.option("--uncommitted", is_flag=True, help="Include open and aborted transactions.")
@click.option("--no-decode", is_flag=True, help="Do not show what a schema registry can decode as JSON.")
@registry_option
@target_options
def consume(
    target: Target,
    topic: str,
    start: Position | None,
    until: Position | None,
    follow: bool,
    count: int | None,
    partitions: tuple[int, ...],
    key: str | None,
    text: str,
    headers: tuple[str, ...],
    since: datetime | None,
    before: datetime | None,
    group: str | None,
    key_separator: bytes,
    as_json: bool,
    raw: bool,
    uncommitted: bool,
    no_decode: bool,
    schema_registry: str | None,
) -> None:
    """Print a topic's records, a value on each line.

    A pipe or a file gets their bytes as they are. On a terminal, control characters are shown as escapes. If
    there is a schema registry, the keys and values that are framed with one of its ids are shown as JSON.
    """
    _refuse_together(json=as_json, raw=raw, key_separator=key_separator)
    _refuse_together(follow=follow, until=until is not None)
    _refuse_together(group=group, from_=start is not None)
    _refuse_together(group=group, partition=partitions)
    if raw and sys.stdout.isatty():
        raise click.UsageError("--raw is for a pipe or a file, since a terminal would obey the bytes")
    if until is None and not follow:
        until = "latest"
    _collect_rarely()
    isolation_level = "read_uncommitted" if uncommitted else "read_committed"
    with target.consumer(group_id=group, isolation_level=isolation_level) as consumer:
        from kafkalite.cli.consume import Output, print_as_member, print_partitions
        from kafkalite.cli.framed_records import FramedRecords
        from kafkalite.cli.positions import time_ms
        from kafkalite.records.filters import RecordFilter, header_test

        wanted = RecordFilter(
            key=None if key is None else os.fsencode(key),
            text=text,
            headers=tuple(map(header_test, headers)),
            since_ms=time_ms(since) if since else None,
            before_ms=time_ms(before) if before else None,
        )
        framed = None
        if not (raw or no_decode) and (url := target.registry_url(schema_registry)) is not None:
            framed = FramedRecords(lambda: target.registry(url), reports=schema_registry is not None)
        output = Output(
            separator=key_separator,
            ending=b"" if raw else b"\n",
            as_json=as_json,
            limit=count,
            wanted=wanted,
            is_committed=bool(group),
            framed=framed,
        )
        if group:
            print_as_member(consumer, topic, until, output)
        else:
            print_partitions(
                consumer, topic, partitions, (since or "earliest") if start is None else start, until, output
            )


@click.command(
    epilog=examples(
        "kafkalite dump data/broker-0/orders-0",
        "kafkalite dump data/broker-0/orders-0/00000000000000000000.log --records --json",
    )
)
@click.argument("segment", type=click.Path(exists=True, path_type=Path))
@click.option("--records", is_flag=True, help="Show each batch's records too.")
@click.option("--json", "as_json", is_flag=True, help="Print each batch as a JSON object on a line.")
def dump(segment: Path, records: bool, as_json: bool) -> None:
    """Check and show the batches of a segment file.

    SEGMENT is a .log file, or a partition's folder. It is only read, and needs no running broker.
    """
    from kafkalite.cli.dump import dump

    dump(segment, with_records=records, as_json=as_json)
