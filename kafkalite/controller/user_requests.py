"""The controller's work for a change of users' credentials."""

import logging
from collections import defaultdict

from kafkalite.api.entities import EntityConfig
from kafkalite.api.errors import InvalidRequestError, KafkaliteError
from kafkalite.api.users import MAX_CREDENTIAL_CHANGES, AlterUsersRequest, UserOutcome, UserOutcomes
from kafkalite.controller.controller import Controller
from kafkalite.metadata.rules.scram_credentials import altered, user_path

logger = logging.getLogger(__name__)


async def alter_users(controller: Controller, request: AlterUsersRequest) -> UserOutcomes:
    if len(request.changes) > MAX_CREDENTIAL_CHANGES:
        raise InvalidRequestError(f"One request can change {MAX_CREDENTIAL_CHANGES} credentials at most")
    by_user = defaultdict(list)
    for change in request.changes:
        by_user[change.user].append(change)
    entities, outcomes = {}, []
    for user, changes in by_user.items():
        before = controller.store.entities.configs.get(path := user_path(user))
        try:
            entities[user] = EntityConfig(path, altered(before, changes, missing_ok=request.missing_ok))
            outcomes.append(UserOutcome(user))
        except KafkaliteError as error:
            outcomes.append(UserOutcome(user, error=error))
    if entities:
        await controller.save_entities(entities.values())
        logger.info("The credentials of these users have changed: %s", list(entities))
    return UserOutcomes(tuple(outcomes))
