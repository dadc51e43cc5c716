"""DescribeUserScramCredentials and AlterUserScramCredentials."""

from dataclasses import replace
from typing import Any

from kafkalite.api import users
from kafkalite.api.errors import KafkaliteError
from kafkalite.listeners.kafka.handlers.call import Call, Forwarding, code_of, message_of
from kafkalite.wire.kafka.messages import users as wire

_MECHANISMS = dict(enumerate(users.SCRAM_HASHES, 1))
_CODES = {name: code for code, name in _MECHANISMS.items()}


async def describe_credentials(
    call: Call, request: wire.DescribeUserScramCredentialsRequest
) -> wire.DescribeUserScramCredentialsResponse:
    names = tuple(each.name for each in request.users or ())
    found = await call.ask(users.DescribeUsersRequest(names))
    results = [
        wire.DescribeUserScramCredentialsResult(
            user=each.user,
            error_code=code_of(each.error),
            error_message=message_of(each.error),
            credential_infos=[
                wire.CredentialInfo(mechanism=_CODES[info.mechanism], iterations=info.iterations)
                for info in each.credentials
            ],
        )
        for each in _outcomes(found, names)
    ]
    return wire.DescribeUserScramCredentialsResponse(
        error_code=code_of(found), error_message=message_of(found), results=results
    )


async def alter_credentials(
    call: Call, request: wire.AlterUserScramCredentialsRequest
) -> wire.AlterUserScramCredentialsResponse:
    changes = [
        users.CredentialChange(each.name, _MECHANISMS.get(each.mechanism, "")) for each in request.deletions
    ]
    for each in request.upsertions:
        password = users.SaltedPassword(each.iterations, bytes(each.salt), bytes(each.salted_password))
        changes.append(users.CredentialChange(each.name, _MECHANISMS.get(each.mechanism, ""), password))
    asked = users.AlterUsersRequest(tuple(changes))
    answer = await Forwarding(call).ask(asked, again=replace(asked, missing_ok=True))
    results = [
        wire.AlterUserScramCredentialsResult(
            user=each.user, error_code=code_of(each.error), error_message=message_of(each.error)
        )
        for each in _outcomes(answer, tuple(change.user for change in changes))
    ]
    return wire.AlterUserScramCredentialsResponse(results=results)


def _outcomes(
    answer: users.UserOutcomes | KafkaliteError, names: tuple[str, ...]
) -> tuple[users.UserOutcome, ...]:
    if isinstance(answer, KafkaliteError):
        return tuple(users.UserOutcome(name, error=answer) for name in dict.fromkeys(names))
    return answer.users


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_USER_SCRAM_CREDENTIALS: describe_credentials,
    wire.ALTER_USER_SCRAM_CREDENTIALS: alter_credentials,
}
