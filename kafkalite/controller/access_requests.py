"""What the controller does to change ACLs and quotas."""

import asyncio

from kafkalite.access.rules import acls, quotas
from kafkalite.api.acls import Acl, AclOutcomes, Acls, CreateAclsRequest, DeleteAclsRequest
from kafkalite.api.entities import EntityConfig
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.quotas import AlterQuotaRequest
from kafkalite.api.request import Done
from kafkalite.controller.controller import Controller

_PER_TURN = 1000  # ACLs that are checked before other tasks get a turn
_MAX_EXAMINED = 500_000  # by all the filters of one request, each of which may match every ACL


async def create_acls(controller: Controller, request: CreateAclsRequest) -> AclOutcomes:
    added, outcomes = [], []
    for number, acl in enumerate(request.acls, 1):
        try:
            added.append(acls.checked(acl))
            outcomes.append(Acls())
        except InvalidRequestError as error:
            outcomes.append(Acls(error=error))
        if not number % _PER_TURN:
            await asyncio.sleep(0)
    stored = controller.store.entities.configs.of_type(acls.ENTITY_TYPE)
    await controller.save_entities(acls.changed_entities(stored, added=added))
    return AclOutcomes(tuple(outcomes))


async def delete_acls(controller: Controller, request: DeleteAclsRequest) -> AclOutcomes:
    """An ACL that several filters match is listed under the first."""
    stored = controller.store.entities.configs.of_type(acls.ENTITY_TYPE)
    held: list[Acl] = []
    for path, config in stored.items():
        held += filter(None, (acls.decode(text, path) for text in config))
        await asyncio.sleep(0)
    finder = acls.AclFinder(held)
    removed: set[Acl] = set()
    outcomes = []
    for each in request.filters:
        try:
            found = [acl for acl in finder.matching(each) if acl not in removed]
            removed.update(found)
            outcomes.append(Acls(tuple(found)))
        except InvalidRequestError as error:
            outcomes.append(Acls(error=error))
        if finder.examined_count > _MAX_EXAMINED:
            raise InvalidRequestError("These filters are too many, or too wide, for one request: send fewer")
        await asyncio.sleep(0)
    await controller.save_entities(acls.changed_entities(stored, removed=removed))
    return AclOutcomes(tuple(outcomes))


async def alter_quota(controller: Controller, request: AlterQuotaRequest) -> Done:
    path, entities = quotas.path_of(request.quota.user, request.quota.client_id), controller.store.entities
    changed = [EntityConfig(path, quotas.altered(entities.configs.get(path), request))]
    if request.validate_only:
        entities.check(changed)
    else:
        await controller.save_entities(changed)
    return Done()
