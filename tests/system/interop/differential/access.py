"""Quotas, and ACLs where there is no authorizer. test_authorization.py has them where there is one."""

from tests.support.waiting import eventually
from tests.system.interop.differential.registry import script

ANY_ACL = {
    **dict.fromkeys(["resource_type_filter", "pattern_type_filter", "operation", "permission_type"], 1),
    **dict.fromkeys(["resource_name_filter", "principal_filter", "host_filter"]),
}
READ_ACL = {
    "resource_type": 2,
    "resource_name": "a",
    "principal": "User:nobody",
    "host": "*",
    "operation": 3,
    "permission_type": 3,
}


@script("DescribeAcls")
def describe_acls(s):
    s.note("no authorizer", **ANY_ACL)


@script("CreateAcls")
def create_acls(s):
    s.note("no authorizer", creations=[READ_ACL])


@script("DeleteAcls")
def delete_acls(s):
    s.note("no authorizer", filters=[ANY_ACL])


def altering(entity, **limits):
    ops = [{"key": key, "value": value or 0.0, "remove": value is None} for key, value in limits.items()]
    parts = [{"entity_type": type, "entity_name": name} for type, name in entity.items()]
    return {"entries": [{"entity": parts, "ops": ops}]}


def matching(*components, strict=False):
    fields = ("entity_type", "match_type", "match")
    return {"components": [dict(zip(fields, each, strict=True)) for each in components], "strict": strict}


@script("AlterClientQuotas")
def alter_client_quotas(s):
    user = {"user": s.name()}
    s.note("set", **altering(user, producer_byte_rate=1e6, request_percentage=12.5))
    s.note("remove", **altering(user, producer_byte_rate=None, consumer_byte_rate=None))
    s.note("validate", **altering(user, consumer_byte_rate=5.0), validate_only=True)
    s.note("fraction", **altering(user, producer_byte_rate=1.5))
    s.note("negative", **altering(user, producer_byte_rate=-1.0))
    s.note("unknown limit", **altering(user, colour=1.0))
    s.note("empty name", **altering({"user": ""}, producer_byte_rate=1.0))
    s.note("no entity", **altering({}, producer_byte_rate=1.0))
    s.note("unknown type", **altering({"planet": "a"}, producer_byte_rate=1.0))


@script("DescribeClientQuotas")
def describe_client_quotas(s):
    user, client = s.name(), s.name()
    for rate, entity in enumerate([{}, {"client-id": None}, {"client-id": client}], 1):
        s.ask("AlterClientQuotas", **altering({"user": user} | entity, consumer_byte_rate=float(rate)))
    of_user = ("user", 0, user)
    eventually(lambda: len(s.ask("DescribeClientQuotas", **matching(of_user)).entries) == 3)
    s.note("a user's", **matching(of_user))
    s.note("strict", **matching(of_user, strict=True))
    s.note("default client", **matching(of_user, ("client-id", 1, None)))
    s.note("any client", **matching(of_user, ("client-id", 2, None)))
    s.note("addresses", **matching(("ip", 2, None)))
    s.note("twice", **matching(of_user, of_user))
    s.note("unknown type", **matching(("planet", 2, None)))
    s.note("no name", **matching(("user", 0, None)))
    s.note("address and user", **matching(of_user, ("ip", 2, None)))
