"""How a setting is declared, parsed from Kafka's property text, and written back."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from kafkalite.api.errors import ConfigError

T = TypeVar("T")
Parser = Callable[[str], T]


def setting(default: object, parse: Parser[object], doc: str) -> Any:
    """A dataclass field whose property name is its own name with dots for underscores."""
    return dataclasses.field(default=default, metadata={"parse": parse, "doc": doc})


@dataclasses.dataclass(frozen=True, slots=True)
class _Range:
    minimum: int
    maximum: int

    def __call__(self, text: str) -> int:
        if not text.removeprefix("-").isdecimal() or not self.minimum <= int(text) <= self.maximum:
            raise ValueError(f"a whole number from {self.minimum} to {self.maximum}")
        return int(text)


def integer(minimum: int, maximum: int = 2**63 - 1) -> Parser[int]:
    return _Range(minimum, maximum)


def limit(text: str) -> int | None:
    """A size or an age, where Kafka's -1 means that there is no limit."""
    value = integer(-1)(text)
    return None if value == -1 else value


def ratio(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a number from 0 to 1")


def one_of(*choices: str) -> Parser[str]:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return parse


def boolean(text: str) -> bool:
    return one_of("true", "false")(text) == "true"


def list_of(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    return lambda text: tuple(parse(item.strip()) for item in text.split(",") if item.strip())


def to_text(value: object) -> str:
    """A value as it is written in a properties file."""
    match value:
        case None:
            return "-1"
        case bool():
            return str(value).lower()
        case tuple() | list():
            return ",".join(map(str, value))
    return str(value)


def declared(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a config class, by property name."""
    return {field.name.replace("_", "."): field for field in dataclasses.fields(kind) if field.metadata}


def type_of(field: dataclasses.Field[Any]) -> str:
    """Kafka's name for a setting's type."""
    parse = field.metadata["parse"]
    if isinstance(parse, _Range):
        return "INT" if parse.maximum < 2**31 else "LONG"
    kinds = {bool: "BOOLEAN", float: "DOUBLE", tuple: "LIST", int: "INT"}
    return "LONG" if parse is limit else kinds.get(type(field.default), "STRING")


def parse_value(name: str, parse: Parser[T], text: str) -> T:
    try:
        return parse(text.strip())
    except ValueError as error:
        raise ConfigError(f"{name} must be {error}, not {text!r}") from None


def parse_settings(kind: Any, properties: Mapping[str, str]) -> dict[str, Any]:
    """The constructor arguments of a config class that these properties stand for."""
    fields = declared(kind)
    for name in properties.keys() - fields.keys():
        raise unknown_setting(name, list(fields))
    return {
        fields[name].name: parse_value(name, fields[name].metadata["parse"], text)
        for name, text in properties.items()
    }


def raise_together(problems: Iterable[str]) -> None:
    """Does nothing if there are none."""
    distinct = tuple(dict.fromkeys(problems))
    if len(distinct) == 1:
        raise ConfigError(distinct[0])
    if distinct:
        error = ConfigError("\n  ".join([f"The settings have {len(distinct)} problems:", *distinct]))
        error.several = distinct
        raise error


@contextlib.contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """A ConfigError ends only this block, and is added to `problems`."""
    try:
        yield
    except ConfigError as error:
        problems += error.problems


def unknown_setting(name: str, known: list[str]) -> ConfigError:
    import difflib

    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return ConfigError(f"Unknown setting {name!r}" + (f": did you mean {nearest[0]!r}?" if nearest else ""))
