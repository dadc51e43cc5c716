"""OAUTHBEARER: which tokens are believed, and sessions that expire or are renewed."""

import asyncio
import json
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import confluent_kafka
import grpc
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from kafkalite import Admin, AuthenticationError, Cluster, ConfigError, ErrorCode, Security, UnavailableError
from kafkalite.api.metadata import MetadataRequest
from kafkalite.api.users import ReauthenticateRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.listeners.auth import tokens
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE
from tests.listeners.auth.parts import USERS, logged_in, logs_of, round_trip
from tests.listeners.kafka.client import Client, batch, fetching
from tests.support import stock
from tests.support.waiting import eventually

KEY = ec.generate_private_key(ec.SECP256R1())
SETTINGS = {
    "broker.id": "0",
    "log.dirs": "d",
    "zookeeper.connect": "z",
    "listeners": "GRPC_SASL_PLAINTEXT://127.0.0.1:1",
    "inter.broker.secret.file": "s",
    "sasl.enabled.mechanisms": "OAUTHBEARER",
    "sasl.oauthbearer.jwks.endpoint.url": "file:/keys.json",
    "sasl.oauthbearer.expected.issuer": "https://issuer",
    "sasl.oauthbearer.expected.audience": "kafka,other",
}


def signed(key=KEY, algorithm="ES256", kid="k", **claims):
    usual = {"iss": "https://issuer", "aud": ["kafka"], "sub": "shop", "exp": time.time() + 600}
    payload = {name: value for name, value in (usual | claims).items() if value is not None}
    jwk = key and jwt.PyJWK(jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True), algorithm)
    return jwt.PyJWS().encode(json.dumps(payload).encode(), jwk, algorithm, {"kid": kid} if kid else None)


def key_set(key=KEY, algorithm="ES256", kid="k", **fields):
    public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    return json.dumps({"keys": [public | {"kid": kid} | fields]})


def checker(url, **settings):
    return tokens.Tokens(
        BrokerConfig.parse(SETTINGS | {"sasl.oauthbearer.jwks.endpoint.url": url} | settings)
    )


@pytest.fixture
def check(tmp_path):
    def check(token, keys=None, **settings):
        (path := tmp_path / "the keys.json").write_text(keys or key_set())
        return asyncio.run(checker(path.as_uri(), **settings).check(token))

    return check


def log_in(client, token):
    assert client.ask("SaslHandshake", mechanism="OAUTHBEARER").error_code == 0
    return client.ask("SaslAuthenticate", auth_bytes=f"n,,\1auth=Bearer {token}\1trace=x\1\1".encode())


def test_a_token_gives_its_user_and_what_is_left_of_its_life(check):
    assert check(signed()) == ("shop", pytest.approx(630, abs=20))
    assert check(signed(kid=None, exp=10**30))[1] < 2**31
    assert check(signed(email="a@b"), **{"sasl.oauthbearer.sub.claim.name": "email"})[0] == "a@b"
    for key, algorithm in [
        (rsa.generate_private_key(65537, 2048), "PS256"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ]:
        assert check(signed(key, algorithm), key_set(key, algorithm))[0] == "shop"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"exp": 1}, "expired"),
        ({"exp": None}, "lacks"),
        ({"exp": float("inf")}, "not a JWT"),
        ({"exp": [1]}, "not a JWT"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"iss": "https://issue"}, "another issuer"),
        ({"iss": None}, "lacks"),
        ({"aud": "kafk"}, "another audience"),
        ({"aud": None}, "lacks"),
        ({"sub": None}, "does not name a user"),
        ({"sub": "a\nb"}, "does not name a user"),
        ({"kid": "unknown"}, "no key"),
        ({"key": ec.generate_private_key(ec.SECP256R1())}, "signature is wrong"),
        ({"key": None, "algorithm": "none"}, "public-key algorithm"),
        ({"key": "x" * 32, "algorithm": "HS256"}, "public-key algorithm"),
        ({"key": ed25519.Ed25519PrivateKey.generate(), "algorithm": "EdDSA"}, "fits the issuer's key"),
    ],
)
def test_a_token_is_refused_with_the_cause(check, fields, cause):
    with pytest.raises(AuthenticationError, match=cause):
        check(signed(**fields))


def test_a_key_is_used_only_with_the_algorithm_that_it_names(check):
    with pytest.raises(AuthenticationError, match="no key"):
        check(signed(), key_set(alg="ES384"))


@pytest.mark.parametrize(
    "content", ["[]", '{"keys": [1]}', key_set(d="AA"), key_set(use="enc")], ids=range(4)
)
def test_a_file_that_is_no_public_key_set_stops_the_start(check, content):
    with pytest.raises(ConfigError, match="JSON Web Key Set"):
        check(signed(), content)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("sasl.oauthbearer.expected.issuer", "", "issuer must be set"),
        ("sasl.oauthbearer.expected.audience", "", "audience must be set"),
        ("sasl.oauthbearer.jwks.endpoint.url", "", "url must be set"),
        ("sasl.oauthbearer.jwks.endpoint.url", "http://issuer.invalid/keys", "https:"),
        ("sasl.enabled.mechanisms", "PLAIN", "needs OAUTHBEARER"),
        ("listeners", "GRPC://127.0.0.1:1", "would protect nothing"),
    ],
)
def test_settings_that_would_leave_a_check_out_are_refused(name, value, message):
    with pytest.raises(ConfigError, match=message):
        BrokerConfig.parse(SETTINGS | {name: value})


def test_keys_follow_the_issuer_and_outlast_its_outage(monkeypatch):
    monkeypatch.setattr(tokens, "_FETCH_PAUSE_S", 0)
    published, newer = [None], ec.generate_private_key(ec.SECP256R1())

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if published[0] else 503)
            self.end_headers()
            self.wfile.write((published[0] or "").encode())

    async def story(checking):
        with pytest.raises(UnavailableError):
            await checking.check(signed())
        published[0] = key_set()
        assert await checking.check(signed())
        published[0] = None
        with pytest.raises(UnavailableError):
            await checking.check(signed(newer, kid="new"))
        assert await checking.check(signed())
        published[0] = key_set(newer, kid="new")
        assert await checking.check(signed(newer, kid="new"))
        with pytest.raises(AuthenticationError, match="no key"):
            await checking.check(signed())

    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            asyncio.run(story(checker(f"http://127.0.0.1:{server.server_port}/keys")))
        finally:
            server.shutdown()


def test_a_cluster_of_tokens_alone_serves_every_client_and_takes_no_password(fresh_name):
    config = {"sasl.enabled.mechanisms": "OAUTHBEARER"}
    with Cluster(1, security="SASL_SSL", users=USERS, config=config) as cluster:
        round_trip(cluster.access("b,o=b").confluent, fresh_name, [b"one"])
        with Admin(cluster.grpc_servers, security=cluster.security) as admin:
            assert admin.principal() == "User:alice"
        password = Security(username="alice", password=USERS["alice"], ca_file=cluster.security.ca_file)
        with (
            Admin(cluster.grpc_servers, security=password) as admin,
            pytest.raises(AuthenticationError, match="no passwords"),
        ):
            admin.principal()


def test_a_bad_token_is_refused_on_both_protocols_and_not_logged(oauth):
    token = oauth.issue_token("shop", aud="elsewhere")
    with Client(oauth.bootstrap_servers) as client:
        assert "another audience" in log_in(client, token).error_message
        assert client.receive() is None
    with (
        Admin(oauth.grpc_servers, security=Security(token=token)) as admin,
        pytest.raises(AuthenticationError, match="another audience"),
    ):
        admin.principal()
    assert token.rpartition(".")[2] not in logs_of(oauth)


def test_a_long_token_fits_both_protocols(oauth):
    token = oauth.issue_token("shop", groups="x" * 11_000)
    with (
        Client(oauth.bootstrap_servers) as client,
        Admin(oauth.grpc_servers, security=Security(token=token)) as admin,
    ):
        assert log_in(client, token).error_code == 0
        assert admin.principal() == "User:shop"


def test_the_issuer_and_the_registry_want_proof(oauth):
    def status(url, authorization, data=None):
        try:
            with urllib.request.urlopen(urllib.request.Request(url, data, {"Authorization": authorization})):
                return 200
        except urllib.error.HTTPError as error:
            return error.code

    assert status(oauth.access(mechanism="OAUTHBEARER").oauth.token_url, "Basic YWxpY2U6eA==", b"") == 401
    subjects = f"{oauth.schema_registry_url}/subjects"
    assert status(subjects, f"Bearer {oauth.issue_token('shop')}") == 200
    for bad in (oauth.issue_token("shop", -5), " ", "\xe9"):
        assert status(subjects, f"Bearer {bad}") == 401


def test_an_expired_token_loses_its_connections_on_both_protocols(oauth, fresh_name):
    stock.write(confluent_kafka.Producer(oauth.access().confluent), fresh_name, [b"one"])
    token = oauth.issue_token("shop", 2)
    with (
        Client(oauth.bootstrap_servers) as asking,
        Client(oauth.bootstrap_servers) as waiting,
        Client(oauth.bootstrap_servers) as late,
        Admin(oauth.grpc_servers, security=Security(token=token)) as native,
        grpc.insecure_channel(oauth.grpc_servers) as channel,
    ):
        for client in (asking, waiting, late):
            assert 0 < log_in(client, token).session_lifetime_ms <= 3000
        waiting.send("Fetch", **fetching(fresh_name, max_wait_ms=600_000) | {"min_bytes": 10**6})
        assert native.principal() == "User:shop"
        metadata = Security(token=token).metadata()
        with pytest.raises(grpc.RpcError, match="has expired"):
            list(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", metadata=metadata, timeout=30))

        assert log_in(late, oauth.issue_token("shop")).error_code == 0  # as Java does, on its next request
        eventually(lambda: asking.ask("Metadata", topics=[]) is None)
        with pytest.raises(AuthenticationError, match="expired"):
            native.list_topics()
        assert waiting.receive() is None
        assert late.produce(fresh_name, batch(b"two")).error_code == 0


def test_a_session_cannot_pass_to_another_user_or_mechanism(oauth):
    mine, theirs = oauth.issue_token("shop"), oauth.issue_token("admin")
    with Client(oauth.bootstrap_servers) as client:
        log_in(client, mine)
        assert log_in(client, theirs).error_code == ErrorCode.SASL_AUTHENTICATION_FAILED
        assert client.receive() is None
    with Client(oauth.bootstrap_servers) as client:
        log_in(client, mine)
        assert (
            client.ask("SaslHandshake", mechanism="PLAIN").error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM
        )
        assert client.receive() is None

    async def over_grpc():
        connection = await Connection(oauth.grpc_servers, CLIENT_EXCHANGE, Security(token=mine)).opened()
        with pytest.raises((AuthenticationError, UnavailableError), match="another user"):
            await connection.ask(ReauthenticateRequest(f"Bearer {theirs}"))
        await connection.broken()

    asyncio.run(asyncio.wait_for(over_grpc(), 30))


def test_clients_that_renew_keep_their_connections(oauth, fresh_name):
    access, errors = oauth.access(mechanism="OAUTHBEARER", token_lifetime_s=4), []
    producer = confluent_kafka.Producer(access.confluent | {"error_cb": errors.append, "retries": 0})
    closed_before = logs_of(oauth).count("has expired")

    async def outlive_a_token():
        connection = await Connection(oauth.grpc_servers, CLIENT_EXCHANGE, access.security).opened()
        await asyncio.to_thread(stock.write, producer, fresh_name, [b"first"])
        with Client(oauth.bootstrap_servers) as clock:
            log_in(clock, oauth.issue_token("clock", 5))
            while clock.ask("Metadata", topics=[]):
                await asyncio.to_thread(stock.write, producer, fresh_name, [b"more"])
                assert (await connection.ask(MetadataRequest())).brokers
                await asyncio.wait([asyncio.ensure_future(connection.broken())], timeout=0.1)
        connection.close()

    asyncio.run(outlive_a_token())
    assert errors == []
    assert logs_of(oauth).count("has expired") == closed_before + 1  # the clock's


def test_a_password_is_asked_for_again_after_connections_max_reauth_ms(fresh_name):
    with Cluster(
        1, security="SASL_PLAINTEXT", users=USERS, config={"connections.max.reauth.ms": 2000}
    ) as cluster:
        errors = []
        producer = confluent_kafka.Producer(cluster.access().confluent | {"error_cb": errors.append})
        stock.write(producer, fresh_name, [b"one"])
        with logged_in(cluster) as silent:
            eventually(lambda: silent.ask("Metadata", topics=[]) is None)
        stock.write(producer, fresh_name, [b"two"])
        assert errors == []
        assert logs_of(cluster).count("has expired") == 1
