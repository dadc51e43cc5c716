"""Which quota applies to a client, and how quotas are stored: in classic Kafka's nodes under /config."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from kafkalite.api.entities import EntityPath, entity_parts, entity_path
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.quotas import DEFAULT, LIMITS, REQUEST_PERCENTAGE, AlterQuotaRequest, Quota

ENTITY_TYPES = ("users", "clients")

_NOT_ENFORCED = ("controller_mutation_rate", "connection_creation_rate")  # Kafka has these too


class Share(NamedTuple):
    """One limit, and the clients that use it up together: those of the user, of the client id, or of both."""

    limit: str
    user: str | None
    client_id: str | None
    rate: float


def path_of(user: str | None, client_id: str | None) -> EntityPath:
    names = zip(ENTITY_TYPES, (user, client_id), strict=True)
    return entity_path(*((type, name or None) for type, name in names if name is not None))


def share_of(
    limit: str, user: str, client_id: str, stored: Callable[[EntityPath], Mapping[str, str]]
) -> Share | None:
    """The most specific that is set, in Kafka's order. A default gives each user or client id its own."""
    for named_user in (user, DEFAULT, None):
        for named_client in (client_id, DEFAULT, None):
            if (named_user, named_client) != (None, None):
                rate = _limits(stored(path_of(named_user, named_client))).get(limit)
                if rate is not None:
                    sharing_user = None if named_user is None else user
                    return Share(limit, sharing_user, None if named_client is None else client_id, rate)
    return None


def quotas_in(stored: Mapping[EntityPath, Mapping[str, str]]) -> Iterator[Quota]:
    for path, config in stored.items():
        if limits := _limits(config):
            names = {type: name or DEFAULT for type, name in entity_parts(path)}
            if path == path_of(user := names.get("users"), client_id := names.get("clients")):
                yield Quota(user, client_id, limits)


def altered(config: Mapping[str, str], request: AlterQuotaRequest) -> dict[str, str]:
    """A user's other settings, which are its credentials, stay as they are."""
    quota = request.quota
    if quota.user is None and quota.client_id is None:
        raise InvalidRequestError("A quota is for a user, a client id or both")
    for name, rate in quota.limits.items():
        if name not in LIMITS:
            cause = "would not be enforced" if name in _NOT_ENFORCED else "is no quota"
            raise InvalidRequestError(f"{name!r:.100} {cause}: there are {', '.join(LIMITS)}")
        if not 0 < rate <= 2**63 or (name != REQUEST_PERCENTAGE and rate % 1):
            kind = "a number" if name == REQUEST_PERCENTAGE else "a whole number"
            raise InvalidRequestError(f"{name} must be {kind} above 0, not {rate}")
    kept = {name: text for name, text in config.items() if name not in LIMITS or name not in request.unset}
    return kept | {name: str(rate if rate % 1 else int(rate)) for name, rate in quota.limits.items()}


def _limits(config: Mapping[str, str]) -> dict[str, float]:
    """Classic Kafka's tools can write anything to ZooKeeper."""
    limits = {}
    for name in filter(config.__contains__, LIMITS):
        with contextlib.suppress(ValueError):
            if 0 < (rate := float(config[name])) < math.inf:
                limits[name] = rate
    return limits
