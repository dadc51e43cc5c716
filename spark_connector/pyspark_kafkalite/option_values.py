"""Options as Spark hands them over: texts, under names that ignore case."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from kafkalite import ConfigError

T = TypeVar("T")

_OF_EVERY_JOB = ("servers", "username", "passwordFile", "tokenFile", "checkpointLocation")
_SECONDS_OF = {"": 1e-3, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Options:
    def __init__(self, options: Mapping[str, str], names: Iterable[str], refused: Mapping[str, str]) -> None:
        """Any `kafka.*` passes unless it is among `refused`, which gives each one's reason."""
        self._texts = {name.lower(): text.strip() for name, text in options.items()}
        self.refuse(refused)
        known = {name.lower(): name for name in (*_OF_EVERY_JOB, *names)}
        for name in self._texts:
            if name not in known and not name.startswith("kafka."):
                [nearest] = difflib.get_close_matches(name, known, n=1, cutoff=0)
                raise ConfigError(f"Unknown option {name!r}: the nearest is {known[nearest]!r}")

    @property
    def names(self) -> list[str]:
        """Of the options that are set, in small letters."""
        return list(self._texts)

    def refuse(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            if name.lower() in self._texts:
                raise ConfigError(f"The option {name} is not supported: {reason}")

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """`parse` raises a ValueError that says what it takes."""
        if (text := self._texts.get(name.lower())) is None:
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise ConfigError(f"The option {name} must be {error}, not {text[:200]!r}") from None

    def flag(self, name: str, *, default: bool) -> bool:
        word = self.get(name, one_of("true", "false"))
        return default if word is None else word == "true"

    def numbers(self, settings: Mapping[str, str], minimum: int) -> dict[str, int]:
        """Those that are set, each under the name of the client's setting that it maps to."""
        found = [(setting, self.get(name, whole_number(minimum))) for name, setting in settings.items()]
        return {setting: value for setting, value in found if value is not None}

    def servers(self) -> str:
        if servers := self.get("servers", str) or self.get("kafka.bootstrap.servers", str):
            return servers
        raise ConfigError("The option servers must be set, to the brokers' addresses")


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.lower()

    return parse


def whole_number(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,19}", text) and is_count(int(text)) and int(text) >= minimum):
            raise ValueError(f"a whole number, {minimum} or more")
        return int(text)

    return parse


def seconds(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,19})([a-z]*)", text.lower())
    if not found or found[2] not in _SECONDS_OF:
        raise ValueError("a time such as 500ms, 30s, 15m or 1h")
    return int(found[1]) * _SECONDS_OF[found[2]]


def a_name(text: str) -> str:
    if not text:
        raise ValueError("a name")
    return text


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63
