"""Clusters that enforce ACLs."""

from kafkalite import Acl

AUTHORIZER = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
GUARDED = {
    "security": "SASL_PLAINTEXT",
    "users": {"admin": "a", "shop": "s", "audit": "u"},
    "config": AUTHORIZER | {"super.users": "User:admin"},
}


def shop_may(operation, resource_type, name, **others):
    return Acl("User:shop", operation, resource_type, name, **others)
