"""ACLs, and the requests that list, change and consult them. Kinds go by Kafka's names, such as "READ"."""

from dataclasses import dataclass

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.request import Request

WILDCARD = "*"  # as a literal name or a host. Every user is "User:*"

# Kafka's codes. Those of operations and resource types are with the request table's form.
PATTERN_TYPES = {"LITERAL": 3, "PREFIXED": 4}
PERMISSIONS = {"DENY": 2, "ALLOW": 3}
MATCH = "MATCH"  # in a filter: every pattern that applies to the name


@dataclass(frozen=True, slots=True, order=True)
class Acl:
    """Allows or denies one principal one operation: `Acl("User:shop", "WRITE", "TOPIC", "orders")`."""

    principal: str
    operation: str
    resource_type: str
    name: str
    pattern_type: str = "LITERAL"
    permission: str = "ALLOW"
    host: str = WILDCARD


@dataclass(frozen=True, slots=True)
class AclFilter:
    """None matches anything. Any other value matches only itself, so "*" finds just the wildcard's ACLs."""

    principal: str | None = None
    operation: str | None = None
    resource_type: str | None = None
    name: str | None = None
    pattern_type: str | None = None  # or MATCH
    permission: str | None = None
    host: str | None = None


@dataclass(frozen=True, slots=True)
class Acls:
    acls: tuple[Acl, ...] = ()
    error: KafkaliteError | None = None  # only as one of AclOutcomes


@dataclass(frozen=True, slots=True)
class AclOutcomes:
    outcomes: tuple[Acls, ...]  # in the order of the request


@dataclass(frozen=True, slots=True)
class DescribeAclsRequest(Request[Acls]):
    filter: AclFilter


@dataclass(frozen=True, slots=True)
class CreateAclsRequest(Request[AclOutcomes]):
    """An ACL that exists already is a success."""

    acls: tuple[Acl, ...]


@dataclass(frozen=True, slots=True)
class DeleteAclsRequest(Request[AclOutcomes]):
    """Each outcome lists what its filter matched."""

    filters: tuple[AclFilter, ...]


@dataclass(frozen=True, slots=True)
class AuthorizedNames:
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AuthorizeRequest(Request[AuthorizedNames]):
    """On which of these resources may the caller, or another, do the operation? Only gRPC has it."""

    operation: str
    resource_type: str
    names: tuple[str, ...]
    principal: str | None = None  # to ask about another takes the right to list ACLs, as does a host
    host: str | None = None  # None is the caller's
