"""Who may do what, as Kafka's StandardAuthorizer decides it.

A super user may do anything. Otherwise any DENY that applies wins, and then any ALLOW. Where no ACL at all
applies to the resource, whomever it is for, the answer is `allow.everyone.if.no.acl.found`.
"""

import contextlib
import functools
import ipaddress
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from kafkalite.access.rules.acls import network_of
from kafkalite.api.acls import WILDCARD, Acl

_EVERY_USER = "User:*"
# To allow one of these allows the operation too. To deny one denies only itself.
_IMPLIED_BY = {"DESCRIBE": ("READ", "WRITE", "DELETE", "ALTER"), "DESCRIBE_CONFIGS": ("ALTER_CONFIGS",)}

_Pattern = tuple[str, str, str]  # a resource type, a pattern type and a name


class Policy:
    """A decision costs one look-up for each length that prefixes have, however many ACLs there are."""

    def __init__(self, super_users: Collection[str] = (), *, allow_if_no_acl: bool = False) -> None:
        self.super_users = frozenset(super_users)
        self._allow_if_no_acl = allow_if_no_acl
        self._by_pattern: dict[_Pattern, dict[str, set[Acl]]] = {}  # and then by principal. None is empty
        self._by_principal: dict[str, set[Acl]] = {}
        self._prefix_lengths: Counter[int] = Counter()  # how many ACLs have each

    def add(self, acl: Acl) -> None:
        """It must not be held already."""
        self._by_pattern.setdefault(_pattern(acl), {}).setdefault(acl.principal, set()).add(acl)
        self._by_principal.setdefault(acl.principal, set()).add(acl)
        if acl.pattern_type == "PREFIXED":
            self._prefix_lengths[len(acl.name)] += 1

    def remove(self, acl: Acl) -> None:
        for by_principal in (self._by_pattern[_pattern(acl)], self._by_principal):
            by_principal[acl.principal].remove(acl)
            if not by_principal[acl.principal]:
                del by_principal[acl.principal]
        if not self._by_pattern[_pattern(acl)]:
            del self._by_pattern[_pattern(acl)]
        if acl.pattern_type == "PREFIXED":
            self._prefix_lengths -= {len(acl.name): 1}

    def allows(self, principal: str, host: str, operation: str, resource_type: str, name: str) -> bool:
        if principal in self.super_users:
            return True
        found = [self._by_pattern[each] for each in self._patterns(resource_type, name)]
        if not found:
            return self._allow_if_no_acl
        own = (acl for each in found for who in (principal, _EVERY_USER) for acl in each.get(who, ()))
        permissions = {acl.permission for acl in own if _covers(acl, host, operation)}
        return permissions == {"ALLOW"}

    def allows_any(self, principal: str, host: str, operation: str, resource_type: str) -> bool:
        """Whether there could be a resource of the type on which the operation is allowed."""
        own = (acl for who in (principal, _EVERY_USER) for acl in self._by_principal.get(who, ()))
        return any(self.allows(principal, host, operation, resource_type, name) for name in _samples(own))

    def _patterns(self, resource_type: str, name: str) -> Iterator[_Pattern]:
        """Those that apply to the resource and have ACLs."""
        literals = ((resource_type, "LITERAL", each) for each in (name, WILDCARD))
        prefixes = ((resource_type, "PREFIXED", name[:n]) for n in self._prefix_lengths if n <= len(name))
        return filter(self._by_pattern.__contains__, (*literals, *prefixes))


def _pattern(acl: Acl) -> _Pattern:
    return acl.resource_type, acl.pattern_type, acl.name


def _samples(acls: Iterable[Acl]) -> Iterator[str]:
    """A name that nothing but a wildcard applies to, and one under each ACL that allows something."""
    yield ""
    for acl in acls:
        if acl.permission == "ALLOW":
            yield acl.name + "\0" if acl.pattern_type == "PREFIXED" else acl.name


def _covers(acl: Acl, host: str, operation: str) -> bool:
    is_implied = acl.permission == "ALLOW" and acl.operation in _IMPLIED_BY.get(operation, ())
    return (is_implied or acl.operation in (operation, "ALL")) and (
        acl.host == WILDCARD or _is_within(host, acl.host)
    )


@functools.lru_cache(1024)
def _is_within(host: str, hosts: str) -> bool:
    """An IPv6 address has many spellings, and a socket that takes both kinds shows IPv4 as IPv6."""
    with contextlib.suppress(ValueError):
        address, network = ipaddress.ip_address(host.partition("%")[0]), network_of(hosts)
        return network is not None and (getattr(address, "ipv4_mapped", None) or address) in network
    return False
