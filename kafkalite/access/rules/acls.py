"""Which ACLs are valid, which a filter matches, and how they are stored among the entities' settings.

They are spread over a few entities, `acls/0` and so on, and each is the name of a setting there. So a new
controller reads only those few nodes however many ACLs there are, and a change rewrites a small share.
"""

import ipaddress
import json
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from kafkalite.api.acls import MATCH, PATTERN_TYPES, PERMISSIONS, WILDCARD, Acl, AclFilter
from kafkalite.api.entities import EntityConfig, EntityPath
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request_spec import CLUSTER_NAME, AclOperation, ResourceType

A = TypeVar("A", Acl, AclFilter)

ENTITY_TYPE = "acls"
MAX_ACL_BYTES = 4096

_ENTITY_COUNT = 64
_CHOICES: dict[str, Collection[str]] = {
    "operation": AclOperation.__members__,
    "resource_type": ResourceType.__members__,
    "pattern_type": PATTERN_TYPES,
    "permission": PERMISSIONS,
}
_COMPARED = ("principal", "operation", "resource_type", "permission", "host")


def kind_named(field: str, text: str, *others: str) -> str:
    """Kafka's name for an operation or another kind, from any of its spellings, such as `DescribeConfigs`."""
    choices = (*_CHOICES[field], *others)
    if text in choices:
        return text
    for choice in choices:
        if choice.replace("_", "") == text.upper().replace("_", "").replace("-", ""):
            return choice
    raise InvalidRequestError(
        f"An ACL's {field.replace('_', ' ')} must be one of {', '.join(choices)}, not {text!r:.100}"
    )


def _spelled(value: A, *pattern_types: str) -> A:
    kinds = {
        field: kind_named(field, text, *(pattern_types if field == "pattern_type" else ()))
        for field in _CHOICES
        if (text := getattr(value, field)) is not None
    }
    return replace(value, **kinds)


def checked(acl: Acl) -> Acl:
    acl = _spelled(acl)
    kind, _, name = acl.principal.partition(":")
    if not kind or not name:
        raise InvalidRequestError(f"A principal is written like User:alice, not {acl.principal!r:.100}")
    if not acl.name:
        raise InvalidRequestError("An ACL's resource needs a name, or * for all")
    if acl.resource_type == "CLUSTER" and acl.name != CLUSTER_NAME:
        raise InvalidRequestError(f"The cluster's name in an ACL is {CLUSTER_NAME}, not {acl.name!r:.100}")
    if acl.permission == "DENY" and acl.host != WILDCARD and network_of(acl.host) is None:
        raise InvalidRequestError(
            f"The host {acl.host!r:.100} is no IP address or network, so this ACL would deny nobody"
        )
    if len(encode(acl)) > MAX_ACL_BYTES:
        raise InvalidRequestError(f"An ACL may take {MAX_ACL_BYTES} bytes")
    return acl


def network_of(host: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    """An address is a network of one. As in Kafka, a name is never looked up."""
    try:
        return ipaddress.ip_network(host, strict=False)
    except ValueError:
        return None


def applies_to(acl: Acl, name: str) -> bool:
    return name.startswith(acl.name) if acl.pattern_type == "PREFIXED" else acl.name in (name, WILDCARD)


class AclFinder:
    """Runs filters over some ACLs. One that names a resource or a principal looks only at those of it."""

    def __init__(self, acls: Iterable[Acl]) -> None:
        self._all = list(acls)
        self._by_name: dict[str, list[Acl]] = {}
        self._by_principal: dict[str, list[Acl]] = {}
        for acl in self._all:
            self._by_name.setdefault(acl.name, []).append(acl)
            self._by_principal.setdefault(acl.principal, []).append(acl)
        self.examined_count = 0

    def matching(self, filter: AclFilter) -> list[Acl]:
        filter = _spelled(filter, MATCH)
        found, name, fields = self._all, filter.name, list(_COMPARED)
        if filter.principal is not None:
            found = self._by_principal.get(filter.principal, [])
        if filter.pattern_type != MATCH:
            fields += ["name", "pattern_type"]
            found = found if name is None else min(found, self._by_name.get(name, []), key=len)
        self.examined_count += len(found)
        for field in fields:
            if (wanted := getattr(filter, field)) is not None:
                found = [acl for acl in found if getattr(acl, field) == wanted]
        return [acl for acl in found if name is None or applies_to(acl, name)]


def encode(acl: Acl) -> str:
    fields = (acl.principal, acl.operation, acl.resource_type, acl.name, acl.pattern_type, acl.permission)
    return json.dumps([*fields, acl.host], separators=(",", ":"))


def decode(text: str, path: EntityPath) -> Acl | None:
    """None unless it is just what would be written there, so that no ACL can be held twice."""
    try:
        acl = Acl(*map(str, json.loads(text)))
        is_valid = all(getattr(acl, field) in choices for field, choices in _CHOICES.items())
        return acl if is_valid and (encode(acl), _path_of(acl)) == (text, path) else None
    except (ValueError, TypeError):
        return None


def _path_of(acl: Acl) -> EntityPath:
    """What one principal is allowed and denied on a resource changes together, in one node."""
    return f"{ENTITY_TYPE}/{zlib.crc32(f'{acl.principal} {acl.name}'.encode()) % _ENTITY_COUNT}"


def changed_entities(
    stored: Mapping[EntityPath, Mapping[str, str]], added: Iterable[Acl] = (), removed: Iterable[Acl] = ()
) -> list[EntityConfig]:
    changed: dict[EntityPath, dict[str, str]] = {}

    def holding(acl: Acl) -> dict[str, str]:
        if (path := _path_of(acl)) not in changed:
            changed[path] = dict(stored.get(path, {}))
        return changed[path]

    for acl in removed:
        del holding(acl)[encode(acl)]
    for acl in added:
        holding(acl)[encode(acl)] = ""
    return [EntityConfig(path, config) for path, config in changed.items()]
