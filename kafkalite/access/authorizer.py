"""A broker's copy of the ACLs: it answers whether a client may do something, and logs denials."""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Iterator

from kafkalite.access.rules import acls
from kafkalite.access.rules.policy import Policy
from kafkalite.api.acls import Acl, Acls, AuthorizedNames, AuthorizeRequest, DescribeAclsRequest
from kafkalite.api.entities import EntityPath
from kafkalite.api.errors import AuthorizationError, ErrorCode, error_for
from kafkalite.api.request import BROKER_PRINCIPAL, Identity
from kafkalite.api.request_spec import CLUSTER_NAME, AclOperation, ResourceType
from kafkalite.api.users import AlterUsersRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.metadata.rules.scram_credentials import credentials_of

logger = logging.getLogger(__name__)

DENIED = "Denied: "  # how a line of the log begins

_CODES = {
    ResourceType.TOPIC: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ResourceType.GROUP: ErrorCode.GROUP_AUTHORIZATION_FAILED,
    ResourceType.CLUSTER: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    ResourceType.TRANSACTIONAL_ID: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
# What Kafka's answers list as authorized operations, by their codes.
_OPERATIONS = {
    ResourceType.TOPIC: (3, 4, 5, 6, 7, 8, 10, 11),
    ResourceType.GROUP: (3, 6, 8, 10, 11),
    ResourceType.CLUSTER: (5, 7, 8, 9, 10, 11, 12),
}
_REMEMBERED_VERDICTS = 20_000
_MAX_REMEMBERED_CHARACTERS = 255  # of a name
_LINES_PER_SECOND = 20  # for each principal


class Authorizer:
    def __init__(self, config: BrokerConfig, entities: EntityConfigs, steady_ms: Callable[[], int]) -> None:
        self.is_on = self._is_configured = bool(config.authorizer_class_name)
        self._is_turned_off = config.properties.get("authorizer.class.name") == ""
        self._has_logins = any(each.uses_sasl for each in config.listeners)
        self._users_admin = f"User:{config.sasl_users_admin}"
        self._entities = entities
        self._steady_ms = steady_ms
        self._policy = Policy(
            [BROKER_PRINCIPAL, *filter(None, config.super_users.split(";"))],
            allow_if_no_acl=config.allow_everyone_if_no_acl_found,
        )
        self._stored: dict[EntityPath, dict[str, Acl | None]] = {}  # by their text. None if unreadable
        self._damaged: set[EntityPath] = set()  # those that hold an unreadable one
        self._verdict = functools.lru_cache(_REMEMBERED_VERDICTS)(self._decide)
        self._logged_second = 0
        self._logged: Counter[str] = Counter()  # denials in that second, by principal
        entities.watch(acls.ENTITY_TYPE, self._on_change)

    def allows(self, who: Identity, operation: AclOperation, kind: ResourceType, name: str | None) -> bool:
        """With no name: whether it is allowed on any resource of the kind."""
        if not self.is_on:
            return True
        decide = self._decide if name and len(name) > _MAX_REMEMBERED_CHARACTERS else self._verdict
        return decide(who.principal, who.host, operation, kind, name)

    def operations(self, who: Identity, kind: ResourceType, name: str) -> int:
        """Those that are allowed, each as the bit of its code."""
        return sum(
            1 << code for code in _OPERATIONS[kind] if self.allows(who, AclOperation(code), kind, name)
        )

    def denial(
        self, who: Identity, operation: AclOperation, kind: ResourceType, name: str, api: str
    ) -> AuthorizationError:
        """Logs it, and gives the caller's error."""
        resource = "the cluster" if kind is ResourceType.CLUSTER else f"{kind.name} {name[:300]!r}"
        principal = who.principal if who.principal.isprintable() else repr(who.principal)
        text = f"{principal} is not allowed {operation.name} on {resource}"
        if (second := self._steady_ms() // 1000) != self._logged_second:
            self._logged_second, self._logged = second, Counter()
        self._logged[principal] += 1
        if (count := self._logged[principal]) <= _LINES_PER_SECOND:
            more = ". Its further denials in this second are not logged" if count == _LINES_PER_SECOND else ""
            logger.warning("%s%s, for %s from %s%s", DENIED, text, api, who.host, more)
        return AuthorizationError(text, _CODES[kind])

    def check_is_on(self) -> None:
        if not self.is_on:
            raise error_for(
                ErrorCode.SECURITY_DISABLED,
                "This cluster has no ACLs, since authorizer.class.name is not set",
            )

    def check_may_alter_users(self, who: Identity, request: AlterUsersRequest) -> None:
        """Without ACLs everyone has all the data, but must not take over or lock out another's login.

        A user may replace its own stored password, but not store a first one: that would outlast its token,
        or its line in the users file.
        """
        if (
            self.is_on
            or not self._has_logins
            or who.principal in (self._users_admin, *self._policy.super_users)
        ):
            return
        for user in {change.user for change in request.changes}:
            if who.principal != f"User:{user}" or not credentials_of(self._entities, user):
                error = self.denial(
                    who, AclOperation.ALTER, ResourceType.CLUSTER, CLUSTER_NAME, "AlterUserScramCredentials"
                )
                raise AuthorizationError(
                    f"{error}: with no authorizer, only the user that sasl.users.admin names "
                    "may add users or change others' passwords",
                    error.code,
                )

    async def describe(self, request: DescribeAclsRequest) -> Acls:
        self.check_is_on()
        return Acls(tuple(acls.AclFinder(self._acls()).matching(request.filter)))

    async def authorize(self, caller: Identity, request: AuthorizeRequest) -> AuthorizedNames:
        operation = AclOperation[acls.kind_named("operation", request.operation)]
        kind = ResourceType[acls.kind_named("resource_type", request.resource_type)]
        who = Identity(
            caller.principal if request.principal is None else request.principal,
            caller.host if request.host is None else request.host,
        )
        listing = AclOperation.DESCRIBE, ResourceType.CLUSTER, CLUSTER_NAME
        if (who.principal, who.host) != (caller.principal, caller.host) and not self.allows(caller, *listing):
            raise self.denial(caller, *listing, "Authorize")
        return AuthorizedNames(tuple(n for n in request.names if self.allows(who, operation, kind, n)))

    def _decide(
        self, principal: str, host: str, operation: AclOperation, kind: ResourceType, name: str | None
    ) -> bool:
        if self._damaged:  # what cannot be read may be a DENY
            return principal in self._policy.super_users
        if name is None:
            return self._policy.allows_any(principal, host, operation.name, kind.name)
        return self._policy.allows(principal, host, operation.name, kind.name, name)

    def _acls(self) -> Iterator[Acl]:
        return (acl for each in self._stored.values() for acl in each.values() if acl)

    def _on_change(self, paths: list[EntityPath]) -> None:
        for path in paths:
            held, texts = self._stored.setdefault(path, {}), self._entities.get(path)
            for text in [text for text in held if text not in texts]:
                if acl := held.pop(text):
                    self._policy.remove(acl)
            for text in [text for text in texts if text not in held]:
                held[text] = acl = acls.decode(text, path)
                if acl:
                    self._policy.add(acl)
            self._damaged.discard(path)
            if not all(held.values()):
                self._damaged.add(path)
                logger.error(
                    "Only super users are served, because /config/%s in ZooKeeper holds something that is no "
                    "ACL. Mend or delete that node, and restart the controller",
                    path,
                )
        self._verdict.cache_clear()
        # A line that is missing from one broker's properties must not open a cluster that has ACLs.
        was_on = self.is_on
        self.is_on = self._is_configured or (any(self._stored.values()) and not self._is_turned_off)
        if self.is_on and not was_on:
            logger.error(
                "The cluster has ACLs, so they are enforced although authorizer.class.name is not set. "
                "Set it, and super.users; or set it to nothing, to let every client do everything"
            )
