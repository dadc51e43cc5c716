"""What a producer can be told, checked once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from kafkalite.api.data import ACKS_ALL
from kafkalite.api.errors import ConfigError
from kafkalite.config.settings import integer, one_of, parse_value
from kafkalite.records.compression import Compression

Serializer = Callable[[Any], bytes | None]


class Partitioner(Protocol):
    """A user's own choice of partition. It sees the key and the value as bytes, after any serializer."""

    def configure(self, config: dict[str, Any]) -> None: ...

    def partition(self, topic: str, key: bytes | None, value: bytes | None, partition_count: int) -> int: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    acks: int
    compression: Compression
    partitioner: str | Partitioner
    key_serializer: Serializer | None
    value_serializer: Serializer | None
    linger_ms: int
    batch_size: int
    buffer_memory: int
    max_block_ms: int
    delivery_timeout_ms: int
    request_timeout_ms: int
    metadata_max_age_ms: int
    transactional_id: str | None
    transaction_timeout_ms: int


_MINIMUMS = {
    "linger_ms": 0,
    "batch_size": 0,
    "buffer_memory": 1,
    "max_block_ms": 0,
    "delivery_timeout_ms": 1,
    "request_timeout_ms": 1,
    "metadata_max_age_ms": 0,
    "transaction_timeout_ms": 1,
}


def parse(given: Mapping[str, Any]) -> Settings:
    """Also configures a user's partitioner."""
    numbers = {
        name: parse_value(
            name, integer(minimum, 2**40 if name == "buffer_memory" else 2**31 - 1), str(given[name])
        )
        for name, minimum in _MINIMUMS.items()
    }
    if numbers["linger_ms"] >= numbers["delivery_timeout_ms"]:
        raise ConfigError("linger_ms must be less than delivery_timeout_ms, or a batch would expire unsent")
    for name in ("key_serializer", "value_serializer"):
        if given[name] is not None and not callable(given[name]):
            raise ConfigError(f"{name} must be a function that returns bytes, not {given[name]!r}")
    acks = parse_value("acks", one_of("all", "-1", "0", "1"), str(given["acks"]))
    if (name := given["transactional_id"]) is not None:
        if not (isinstance(name, str) and name):
            raise ConfigError(f"transactional_id must be a string that is not empty, not {name!r}")
        if acks in ("0", "1"):
            raise ConfigError(f"A transactional_id needs acks='all', not {acks}: a commit must lose nothing")
    return Settings(
        acks=ACKS_ALL if acks == "all" else int(acks),
        compression=Compression.named(given["compression"]),
        partitioner=_partitioner(given),
        key_serializer=given["key_serializer"],
        value_serializer=given["value_serializer"],
        transactional_id=given["transactional_id"],
        **numbers,
    )


def _partitioner(given: Mapping[str, Any]) -> str | Partitioner:
    chosen = "murmur2" if given["partitioner"] is None else given["partitioner"]
    if isinstance(chosen, str):
        return parse_value("partitioner", one_of("murmur2", "round_robin", "random"), chosen)
    if isinstance(chosen, type) or not all(hasattr(chosen, name) for name in ("configure", "partition")):
        raise ConfigError(
            "partitioner must be a name, or an object with configure(config) and "
            f"partition(topic, key, value, partition_count), not {chosen!r}"
        )
    own: Partitioner = chosen
    config = dict(given)
    own.configure(config | dict(config.pop("partitioner_config") or {}))
    return own
