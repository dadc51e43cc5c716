"""The options and kinds of argument that commands share."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import click

import kafkalite
from kafkalite.api.errors import ConfigError, KafkaliteError

if TYPE_CHECKING:
    from kafkalite import Admin, Consumer, RegistryClient

    _ParamType = click.ParamType[Any]
else:
    _ParamType = click.ParamType  # generic only in the latest versions

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any] | click.Command)

Position: TypeAlias = Literal["earliest", "latest"] | int | datetime
"""A negative number counts back from the end."""

POSITIONS = (
    "A POSITION is earliest, latest, an offset, -N for N before the end, an age such as 15m, 2h or 7d, or a "
    "time such as 2030-01-31T09:00, which is local unless it has a zone."
)
SECONDS_OF = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_COMPLETION_TIMEOUT_S = 1
_SERVERS_VARIABLE = "KAFKALITE_SERVERS"
REGISTRY_VARIABLE = "KAFKALITE_SCHEMA_REGISTRY"


class CommandGroup(click.Group):
    """Lists its commands in the order given. With none named, it runs `list` if it has one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        starts_with_option = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if "list" in self.commands and starts_with_option and not ctx.resilient_parsing:
            at = next((at for at, word in enumerate(args) if word in self.commands), None)
            args = ["list", *args] if at is None else [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)


@dataclass(frozen=True, slots=True)
class Target:
    """The cluster that a command is for."""

    given: str | None
    timeout_s: float

    @property
    def servers(self) -> str:
        from kafkalite.cli.discovery import find_servers

        return self.given or find_servers()

    @property
    def timeout_ms(self) -> int:
        return round(self.timeout_s * 1000)

    def admin(self) -> "Admin":
        servers = self.servers  # before the client is imported, so that a refusal is quick
        return kafkalite.Admin(servers, timeout=self.timeout_s)

    def consumer(self, **settings: Any) -> "Consumer":
        servers = self.servers
        return kafkalite.Consumer(
            servers, retry_timeout_ms=self.timeout_ms, enable_auto_commit=False, **settings
        )

    def registry_url(self, given: str | None) -> str | None:
        """The one given, or else that of the cluster if it is a running `kafkalite up`."""
        from kafkalite.cli.discovery import find_up

        up = None if given is not None else find_up(self.given)
        return (up.schema_registry_url or None) if up else given

    def registry(self, given: str | None) -> "RegistryClient":
        if (url := self.registry_url(given)) is None:
            raise ConfigError(f"Give --schema-registry, or set {REGISTRY_VARIABLE}, to the registry's URL")
        return kafkalite.RegistryClient(url, kafkalite.Security.from_environment(), self.timeout_s)


def _refuse_empty_servers(_: object, __: object, servers: str | None) -> str | None:
    """Or a shell variable that is unset would aim the command at the running kafkalite up."""
    given = os.environ.get(_SERVERS_VARIABLE) if servers is None else servers  # click ignores an empty one
    if given is not None and not given.strip():
        name = _SERVERS_VARIABLE if servers is None else "--servers"
        raise click.UsageError(
            f"{name} is empty: give addresses, or leave it out for the running kafkalite up"
        )
    return servers


def servers_option_of(kind: str) -> Callable[[_Decorated], _Decorated]:
    return click.option(
        "--servers",
        metavar="HOSTS",
        envvar=_SERVERS_VARIABLE,
        callback=_refuse_empty_servers,
        help=f"The brokers' {kind} addresses. Default: KAFKALITE_SERVERS, or else the running kafkalite up.",
    )


servers_option = servers_option_of("gRPC")
registry_option = click.option(
    "--schema-registry",
    metavar="URL",
    envvar=REGISTRY_VARIABLE,
    help=f"Default: {REGISTRY_VARIABLE}, or else that of the running kafkalite up.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a Target as its first argument."""

    @functools.wraps(command)
    def with_target(servers: str | None, timeout: int, **others: Any) -> None:
        command(Target(servers, timeout), **others)

    timeout_option = click.option(
        "--timeout",
        metavar="SECONDS",
        type=Whole(1, 86_400),
        default=30,
        help="How long to keep trying a cluster that cannot answer.",
    )
    return servers_option(timeout_option(with_target))


def examples(*lines: str) -> str:
    """For an epilog. The backspace is how click is told not to wrap a paragraph."""
    return "\n  ".join(["\b\nExamples:", *lines])


class Whole(_ParamType):
    """A whole number in a range, which the help does not spell out."""

    name = "n"

    def __init__(self, minimum: int, maximum: int = 2**31 - 1) -> None:
        self._minimum, self._maximum = minimum, maximum

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(r"-?[0-9]{1,19}", str(value)) or not self._minimum <= int(value) <= self._maximum:
            self.fail(f"{value!r} is not a whole number from {self._minimum} to {self._maximum}", param, ctx)
        return int(value)


class InputFile(click.File):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-" and sys.stdin is None:
            raise click.UsageError("Standard input is closed: give a file", ctx)
        return super().convert(value, param, ctx)


class PositionType(_ParamType):
    name = "position"
    forms = POSITIONS

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if (text := str(value).strip().lower()) in ("earliest", "latest"):
            return text
        if re.fullmatch(r"-?[0-9]{1,18}", text):
            return "latest" if text == "-0" else int(text)
        try:
            if age := re.fullmatch(r"([0-9]+)([smhd])", text):
                return datetime.now(UTC) - timedelta(seconds=int(age[1]) * SECONDS_OF[age[2]])
            return self.zoned(datetime.fromisoformat(text.upper()))
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not a position. {self.forms}", param, ctx)

    def zoned(self, time: datetime) -> datetime:
        return time.astimezone()


def settings_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def parse(_: object, __: object, assignments: Iterable[str]) -> dict[str, str]:
        settings = {}
        for assignment in assignments:
            name, equals, value = assignment.partition("=")
            if not equals:
                raise click.BadParameter(f"it takes NAME=VALUE, not {assignment!r}")
            settings[name.strip()] = value
        return settings

    return click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, callback=parse, help=help)


def _completing(names: Callable[["Admin"], list[str]]) -> Callable[[click.Context, Any, str], list[str]]:
    def complete(context: click.Context, _: object, start: str) -> list[str]:
        try:
            with Target(context.params.get("servers"), _COMPLETION_TIMEOUT_S).admin() as admin:
                # A shell may expand what it is offered, and anyone who can connect can name a group.
                return [n for n in names(admin) if n.startswith(start) and re.fullmatch(r"[\w.-]+", n)]
        except KafkaliteError:
            return []  # a shell has nowhere to show it

    return complete


complete_topic = _completing(lambda admin: admin.list_topics())
topic_argument = click.argument("topic", shell_complete=complete_topic)
group_argument = click.argument("group", shell_complete=_completing(lambda admin: admin.list_groups()))
partitions_option = click.option(
    "-p", "--partition", "partitions", type=Whole(0), multiple=True, help="Only this one. May be repeated."
)
