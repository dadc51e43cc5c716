"""Users' SCRAM credentials."""

from tests.support.waiting import eventually
from tests.system.interop.differential.registry import script

CREDENTIAL = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}


def upserting(name, **fields):
    return {"deletions": [], "upsertions": [CREDENTIAL | {"name": name} | fields]}


def stored_user(s):
    """Kafka's broker learns of it a moment after its controller has answered."""
    s.ask("AlterUserScramCredentials", **upserting(name := s.name()))
    eventually(
        lambda: not s.ask("DescribeUserScramCredentials", users=[{"name": name}]).results[0].error_code
    )
    return {"name": name}


@script("DescribeUserScramCredentials")
def describe_credentials(s):
    user = stored_user(s)
    s.note("a user", users=[user])
    s.note("a user twice", users=[user, user])
    s.note("no such user", users=[{"name": s.name()}])


@script("AlterUserScramCredentials")
def alter_credentials(s):
    s.note("a new user", **upserting(s.name()))
    s.note("no name", **upserting(""))
    s.note("an unknown mechanism", **upserting(s.name(), mechanism=0))
    s.note("too few iterations", **upserting(s.name(), iterations=4095))
    s.note("too many iterations", **upserting(s.name(), iterations=16_385))
    deletion = stored_user(s) | {"mechanism": 1}
    s.note("a deletion", deletions=[deletion], upsertions=[])
    s.note("a deletion again", deletions=[deletion], upsertions=[])
