"""The kafkalite command, and how it ends.

`commands` declares the arguments. Each command imports its work when it runs, so `--help` loads none of it.
"""

import gc
import io
import os
import signal
import sys
from typing import Any, NoReturn

import click

from kafkalite.api.errors import ConfigError, KafkaliteError, StartError
from kafkalite.cli.commands import (
    acls,
    broker,
    completion,
    container,
    control,
    groups,
    records,
    recover,
    running,
    schemas,
    status,
    topics,
    verify,
)
from kafkalite.cli.commands.arguments import CommandGroup, examples
from kafkalite.cli.commands.ingest import ingest as ingest_command
from kafkalite.cli.outcome import Signalled, exit_code
from kafkalite.cli.terminal import FAILED, MISUSED, report


class _Root(CommandGroup):
    """Takes the endings for which click has its own words and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            sys.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt as interrupt:
            sys.exit(exit_code(interrupt))


def _show_version(context: click.Context, _: object, is_asked: bool) -> None:
    if is_asked and not context.resilient_parsing:
        from importlib.metadata import version

        from kafkalite.records import COMPILED

        codec = "compiled codec" if COMPILED else "interpreted codec, far slower: reinstall with a C compiler"
        print(f"kafkalite {version('kafkalite')} ({codec})")
        context.exit()


@click.group(
    "kafkalite",
    cls=_Root,
    commands=[
        running.up,
        running.demo,
        status.status,
        topics.topics,
        groups.groups,
        acls.acls,
        broker.broker,
        control.control,
        records.produce,
        records.consume,
        schemas.schemas,
        ingest_command,
        records.dump,
        verify.verify,
        running.ui,
        running.serve,
        schemas.registry,
        recover.recover,
        container.container,
        completion.completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    invoke_without_command=True,
    epilog=examples(
        "kafkalite up                        # and then, in another terminal:",
        "echo paid | kafkalite produce orders",
        "kafkalite broker kill $(kafkalite broker leader orders)",
        "kafkalite consume orders",
    ),
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and whether the record codec is compiled.",
)
@click.pass_context
def app(context: click.Context) -> None:
    """A real, replicated Kafka cluster that installs with pip."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def _leave(number: int, _: object) -> NoReturn:
    """Unwinds the command, so that what it started is stopped."""
    raise Signalled(number)


def _discard_output() -> None:
    """Or Python would try again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> NoReturn:
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or gRPC notes every peer that closes a connection
    if sys.stdout is None:
        report("Standard output is closed: to discard it, send it to /dev/null")
        sys.exit(FAILED)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _leave)
        code = run(sys.argv[1:])
    except KeyboardInterrupt as interrupt:
        code = exit_code(interrupt)
    for number in (signal.SIGINT, signal.SIGTERM):  # nothing is left to catch an interrupt
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    gc.freeze()  # or Python's exit takes its modules apart, which is much of a short command's time
    sys.exit(code)


def run(arguments: list[str]) -> int:
    """Gives the exit code."""
    try:
        return app.main(arguments, prog_name="kafkalite", standalone_mode=False) or 0
    except click.Abort as abort:  # interrupted while the arguments were read
        return exit_code(abort.__context__)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "kafkalite"
        message = " ".join(error.format_message().split())
        report(f"{message}{'' if message.endswith(('.', '?', '?)')) else '.'} See {command} --help.")
        return MISUSED
    except KafkaliteError as error:
        # These two may end with the last lines of another process's log.
        has_log = isinstance(error, StartError) or type(error) is KafkaliteError
        has_lines = has_log or (isinstance(error, ConfigError) and error.several)
        report(*(str(error).split("\n") if has_lines else [error]))
        return exit_code(error)
    except UnicodeEncodeError as error:
        report(f"{error.object!r} is not UTF-8 text")
    except OSError as error:
        report(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        if not error.filename:
            _discard_output()
    return FAILED
