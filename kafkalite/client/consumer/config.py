"""A consumer's settings, checked once when it is made."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from kafkalite.api.assignors import Assignor, choose_assignors
from kafkalite.api.errors import ConfigError
from kafkalite.config.settings import integer, parse_value, unknown_setting
from kafkalite.wire.grpc.identity import DEFAULT_CLIENT_ID

Deserializer = Callable[[bytes], Any]


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerConfig:
    group_id: str | None = None
    group_instance_id: str | None = None
    client_id: str = DEFAULT_CLIENT_ID
    auto_offset_reset: Literal["earliest", "latest", "error"] | None = None
    isolation_level: Literal["read_committed", "read_uncommitted"] = "read_committed"
    enable_auto_commit: bool = True
    auto_commit_interval_ms: int = 5000
    session_timeout_ms: int = 10_000
    heartbeat_interval_ms: int = 3000
    max_poll_interval_ms: int = 300_000
    assignors: Sequence[Assignor] = ()
    key_deserializer: Deserializer | None = None
    value_deserializer: Deserializer | None = None
    request_timeout_ms: int = 10_000
    retry_timeout_ms: int = 30_000
    metadata_max_age_ms: int = 500
    fetch_max_bytes: int = 4 << 20
    buffer_bytes: int = 16 << 20

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        names = ["assignor" if field.name == "assignors" else field.name for field in dataclasses.fields(cls)]
        for name, value in settings.items():
            if name not in names:
                raise unknown_setting(name, names)
            _check(name, value)
        given = dict(settings)
        if "session_timeout_ms" in given:
            given.setdefault("heartbeat_interval_ms", min(3000, given["session_timeout_ms"] // 3))
        config = cls(assignors=choose_assignors(given.pop("assignor", "range")), **given)
        if config.heartbeat_interval_ms >= config.session_timeout_ms:
            raise ConfigError("heartbeat_interval_ms must be less than session_timeout_ms")
        if config.group_instance_id and not config.group_id:
            raise ConfigError("group_instance_id needs a group_id")
        return config

    @property
    def read_committed(self) -> bool:
        return self.isolation_level == "read_committed"

    @property
    def retry_timeout_s(self) -> float:
        return self.retry_timeout_ms / 1000


def _check(name: str, value: object) -> None:
    if name.endswith(("_ms", "_bytes")):
        parse_value(name, integer(1, 2**31 - 1), repr(value))
    elif name.endswith("_id") and not (isinstance(value, str) and value):
        if value is not None or name == "client_id":
            raise ConfigError(f"{name} must be a string that is not empty, not {value!r}")
    elif name.endswith("_deserializer") and not (value is None or callable(value)):
        raise ConfigError(f"{name} must be a function of bytes, not {value!r}")
    elif name == "enable_auto_commit" and not isinstance(value, bool):
        raise ConfigError(f"{name} must be True or False, not {value!r}")
    elif name == "isolation_level" and value not in ("read_committed", "read_uncommitted"):
        raise ConfigError(f"{name} must be 'read_committed' or 'read_uncommitted', not {value!r}")
    elif name == "auto_offset_reset" and value not in (None, "earliest", "latest", "error"):
        raise ConfigError(f"{name} must be 'earliest', 'latest' or 'error', not {value!r}")
