"""ACLs and quotas: what each client may do, and how fast."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple

from kafkalite.access.rules.acls import checked
from kafkalite.access.rules.quotas import path_of
from kafkalite.api import acls, quotas
from kafkalite.api.acls import Acl, AclFilter
from kafkalite.client.admin.asking import Asking
from kafkalite.client.operation import operation

_PER_REQUEST = 1000


class AccessOperations(Asking):
    """The methods of Admin that concern ACLs and quotas."""

    @operation
    async def create_acls(self, added: Iterable[Acl]) -> None:
        """They are in force on every reachable broker on return. If one is not valid, none is added."""
        # If it takes several requests, nothing is allowed before what is denied within it.
        valid = sorted(map(checked, added), key=lambda acl: acl.permission == "ALLOW")
        for start in range(0, len(valid), _PER_REQUEST):
            request = acls.CreateAclsRequest(tuple(valid[start : start + _PER_REQUEST]))
            _all_of(await self._ask_any(request, "creating ACLs"))

    @operation
    async def list_acls(self, filter: AclFilter | None = None) -> list[Acl]:
        request = acls.DescribeAclsRequest(filter or AclFilter())
        return sorted((await self._ask_any(request, "listing ACLs")).acls)

    @operation
    async def delete_acls(self, filters: Iterable[Acl | AclFilter]) -> list[Acl]:
        """Deletes these ACLs, and all that these filters match. Returns what it deleted."""
        asked, deleted = [AclFilter(*astuple(each)) for each in filters], []
        for start in range(0, len(asked), _PER_REQUEST):
            request = acls.DeleteAclsRequest(tuple(asked[start : start + _PER_REQUEST]))
            deleted += _all_of(await self._ask_any(request, "deleting ACLs"))
        return sorted(deleted)

    @operation
    async def authorized(
        self,
        operation: str,
        resource_type: str,
        names: Iterable[str],
        *,
        principal: str | None = None,
        host: str | None = None,
    ) -> list[str]:
        """Those of the resources on which this client may do the operation. With no authorizer, all.

        To ask about another `principal` or `host` takes DESCRIBE on the cluster.
        """
        asked, allowed = [names] if isinstance(names, str) else list(names), list[str]()
        for start in range(0, len(asked), _PER_REQUEST):
            some = tuple(asked[start : start + _PER_REQUEST])
            request = acls.AuthorizeRequest(operation, resource_type, some, principal, host)
            allowed += (await self._ask_any(request, "asking what is allowed")).names
        return allowed

    @operation
    async def alter_quota(
        self, limits: Mapping[str, float | None], *, user: str | None = None, client_id: str | None = None
    ) -> None:
        """Leaves other limits as they are, and None lifts one. The name "" stands for the default."""
        unset = tuple(name for name, rate in limits.items() if rate is None)
        quota = quotas.Quota(
            user, client_id, {name: rate for name, rate in limits.items() if rate is not None}
        )
        await self._ask_any(quotas.AlterQuotaRequest(quota, unset), "changing a quota")

    @operation
    async def list_quotas(self) -> list[quotas.Quota]:
        found = await self._ask_any(quotas.DescribeQuotasRequest(), "listing quotas")
        return sorted(found.quotas, key=lambda quota: path_of(quota.user, quota.client_id))


def _all_of(answer: acls.AclOutcomes) -> list[Acl]:
    for outcome in answer.outcomes:
        if outcome.error:
            raise outcome.error
    return [acl for outcome in answer.outcomes for acl in outcome.acls]
