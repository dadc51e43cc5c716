"""Users whose SCRAM credentials the cluster stores, and what becomes of a removed user's connections."""

import base64
import hashlib
from dataclasses import replace

import grpc
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)

from kafkalite import Admin, AuthenticationError, AuthorizationError, ErrorCode, InvalidRequestError
from kafkalite.api.users import CredentialChange, SaltedPassword
from kafkalite.config.listener_config import PASSWORD_MECHANISMS
from kafkalite.metadata.rules.scram_credentials import ScramCredential, altered
from tests.listeners.auth.parts import USERS, first_error, logged_in, logs_of, round_trip
from tests.support.probe import zookeeper

SHA_256, SHA_512 = "SCRAM-SHA-256", "SCRAM-SHA-512"
GOOD = SaltedPassword(4096, b"salt", bytes(32))


def admin_of(cluster, **login):
    security = replace(cluster.security, password_file=None, **login) if login else cluster.security
    return Admin(cluster.grpc_servers, security=security)


def principal(cluster, username, password):
    with admin_of(cluster, username=username, password=password) as admin:
        return admin.principal()


def test_a_stored_user_gets_in_by_every_password_mechanism_and_by_grpc(secured, fresh_name):
    user, password = f"{fresh_name},=/é", USERS["b,o=b"]
    with admin_of(secured) as admin:
        admin.set_password(user, password, iterations=5000)
        assert admin.describe_users([user]) == {user: {SHA_256: 5000, SHA_512: 5000}}
    assert principal(secured, user, password) == f"User:{user}"
    settings = secured.access().confluent | {"sasl.username": user, "sasl.password": password}
    for mechanism in PASSWORD_MECHANISMS:
        round_trip(settings | {"sasl.mechanism": mechanism}, f"{fresh_name}-{mechanism}", [b"one"])
    assert "invalid username or password" in first_error(settings | {"sasl.password": "wrong"}).str()
    with pytest.raises(AuthenticationError, match="invalid username or password"):
        principal(secured, user, "wrong")


def test_kafkas_calls_store_a_credential_that_nothing_gives_back(secured, fresh_name):
    admin, user = AdminClient(secured.access().confluent), fresh_name
    info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    upsertion = UserScramCredentialUpsertion(user, info, b"hunter2", b"pepper")
    admin.alter_user_scram_credentials([upsertion])[user].result(30)

    [described] = admin.describe_user_scram_credentials().result(30)[user].scram_credential_infos
    assert (described.mechanism, described.iterations) == (info.mechanism, 4096)
    assert principal(secured, user, "hunter2") == f"User:{user}"
    other = {"sasl.username": user, "sasl.password": "hunter2", "sasl.mechanism": SHA_512}
    assert "invalid username or password" in first_error(secured.access().confluent | other).str()

    with zookeeper(secured.zookeeper) as owner:
        owner.add_auth("digest", (secured.data_dir / "security" / "zookeeper.credentials").read_text())
        node = owner.get(f"/config/users/{user}")[0].decode()
    salted = hashlib.pbkdf2_hmac("sha256", b"hunter2", b"pepper", 4096)
    kept = ScramCredential.of(SHA_256, SaltedPassword(4096, b"pepper", salted))
    assert kept.to_text() in node
    for secret in ("hunter2", base64.b64encode(salted).decode()):
        assert secret not in node + logs_of(secured)
    assert base64.b64encode(kept.stored_key).decode() not in logs_of(secured)

    deletion = [UserScramCredentialDeletion(user, info.mechanism)]
    admin.alter_user_scram_credentials(deletion)[user].result(30)
    for again in (
        admin.alter_user_scram_credentials(deletion),
        admin.describe_user_scram_credentials([user]),
    ):
        with pytest.raises(KafkaException) as raised:
            again[user].result(30)
        assert raised.value.args[0].code() == ErrorCode.RESOURCE_NOT_FOUND


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ([("", SHA_256, GOOD)], "UNACCEPTABLE_CREDENTIAL"),
        ([("a\nb", SHA_256, GOOD)], "UNACCEPTABLE_CREDENTIAL"),
        ([("a", SHA_256, replace(GOOD, iterations=4095))], "UNACCEPTABLE_CREDENTIAL"),
        ([("a", SHA_256, replace(GOOD, iterations=16_385))], "UNACCEPTABLE_CREDENTIAL"),
        ([("a", SHA_256, replace(GOOD, salt=b""))], "UNACCEPTABLE_CREDENTIAL"),
        ([("a", SHA_512, GOOD)], "UNACCEPTABLE_CREDENTIAL"),
        ([("a", "producer_byte_rate")], "UNSUPPORTED_SASL_MECHANISM"),
        ([("a", SHA_256, GOOD), ("a", SHA_256)], "DUPLICATE_RESOURCE"),
        ([("a", SHA_256, GOOD), ("a", SHA_512)], "RESOURCE_NOT_FOUND"),
    ],
)
def test_a_bad_change_gets_kafkas_error(changes, code):
    with pytest.raises((InvalidRequestError, AuthenticationError)) as raised:
        altered({}, [CredentialChange(*each) for each in changes], missing_ok=False)
    assert raised.value.code.name == code


def test_a_change_of_credentials_keeps_the_users_quotas():
    quotas = {"producer_byte_rate": "1"}
    added = altered(quotas, [CredentialChange("a", SHA_256, GOOD)], missing_ok=False)
    assert altered(added, [CredentialChange("a", SHA_256)], missing_ok=False) == quotas


def test_a_stored_password_replaces_that_of_the_file_until_the_cluster_is_emptied(oauth):
    with admin_of(oauth) as admin:
        for password in ("first", "second"):
            admin.set_password("alice", password)
            assert principal(oauth, "alice", password) == "User:alice"
        for old in ("first", USERS["alice"]):
            with pytest.raises(AuthenticationError):
                principal(oauth, "alice", old)
        oauth.empty()
        assert admin.describe_users() == {}  # a change of its password did not end this client
        with pytest.raises(InvalidRequestError, match="no stored credential"):
            admin.delete_user("alice")
    assert principal(oauth, "alice", USERS["alice"]) == "User:alice"


def test_with_no_authorizer_a_user_changes_only_its_own_stored_password(oauth, fresh_name):
    with admin_of(oauth) as admin, admin_of(oauth, username="b,o=b", password=USERS["b,o=b"]) as other:
        admin.set_password(fresh_name, "first")
        for user in (fresh_name, "alice", "newcomer", "b,o=b"):
            with pytest.raises(AuthorizationError, match=r"sasl\.users\.admin"):
                other.set_password(user, "taken")
        with pytest.raises(AuthorizationError):
            other.delete_user(fresh_name)
    with admin_of(oauth, username=fresh_name, password="first") as owner:
        owner.set_password(fresh_name, "second")
    assert principal(oauth, fresh_name, "second") == f"User:{fresh_name}"


@pytest.mark.parametrize("source", ["stored", "file"])
def test_a_removed_user_loses_its_connections_and_others_keep_theirs(oauth, source):
    listed = oauth.data_dir / "security" / "users.properties"
    before = listed.read_text()

    def rewrite(text):
        (draft := listed.with_suffix(".draft")).write_text(text)
        draft.replace(listed)

    with admin_of(oauth) as admin, logged_in(oauth) as neighbour:
        admin.set_password("eve", "pw") if source == "stored" else rewrite(before + "eve=pw\n")
        login = replace(oauth.security, username="eve", password="pw", password_file=None)
        with (
            logged_in(oauth, b"\0eve\0pw") as kafka,
            Admin(oauth.grpc_servers, security=login) as native,
            grpc.insecure_channel(oauth.grpc_servers) as channel,
        ):
            watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(
                b"", metadata=login.metadata(), timeout=30
            )
            assert next(watch)
            assert native.principal() == "User:eve"
            admin.delete_user("eve") if source == "stored" else rewrite(before)

            assert kafka.receive() is None
            with pytest.raises(grpc.RpcError, match="has been removed"):
                next(watch)
            with pytest.raises(AuthenticationError):
                native.list_topics()
        assert neighbour.ask("Metadata", topics=[]).brokers
