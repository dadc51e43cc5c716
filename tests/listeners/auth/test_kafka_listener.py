"""TLS and SASL as Kafka's clients meet them."""

import asyncio
import base64
import hashlib
import hmac
import random
import socket
from types import SimpleNamespace

import kafka
import pytest
import scramp
from confluent_kafka import KafkaError

from kafkalite import Admin, AuthenticationError, ErrorCode
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.api.metadata import Endpoint
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.listener_config import PASSWORD_MECHANISMS
from kafkalite.listeners.auth.logins import Logins
from kafkalite.listeners.auth.sasl import Scram
from kafkalite.listeners.auth.users import WrongPassword
from kafkalite.listeners.kafka.secured.gate import Gate
from kafkalite.listeners.kafka.secured.session import MAX_FRAME_BYTES
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.world.tasks import Tasks
from tests.listeners.auth.parts import (
    ALICE,
    USERS,
    first_error,
    logged_in,
    logs_of,
    round_trip,
    strangers_files,
)
from tests.listeners.kafka.client import Client, batch, creating, fetching, producing, values_in
from tests.support.waiting import eventually


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_each_mechanism_takes_an_awkward_name_and_password(secured, fresh_name, mechanism):
    round_trip(secured.access("b,o=b").confluent | {"sasl.mechanism": mechanism}, fresh_name, [b"one"])


def test_records_of_every_size_cross_mutual_tls(mutual, fresh_name):
    rng = random.Random(1)
    values = [rng.randbytes(size) for size in (1, 16_384, 65_536, 300_000, 900_000) * 4]
    round_trip(mutual.access().confluent, fresh_name, values)


def test_kafka_python_gets_in(secured, fresh_name):
    producer = kafka.KafkaProducer(**secured.access().kafka_python)
    assert producer.send(fresh_name, b"one").get(30).offset == 0
    producer.close()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
@pytest.mark.parametrize("wrong", ["sasl.password", "sasl.username"])
def test_a_wrong_password_and_an_unknown_user_look_alike(secured, mechanism, wrong):
    error = first_error(secured.access().confluent | {"sasl.mechanism": mechanism, wrong: "mistyped"})
    assert error.code() == KafkaError._AUTHENTICATION
    assert "invalid username or password" in error.str()
    assert "mistyped" not in logs_of(secured)


def test_a_certificate_that_is_not_trusted_is_refused_by_either_end(mutual, tmp_path):
    ca, certificate = strangers_files(tmp_path)
    settings = mutual.access().confluent
    assert "verify failed" in first_error(settings | {"ssl.ca.location": ca}).str()
    foreign = {"ssl.certificate.location": certificate, "ssl.key.location": certificate}
    assert "alert" in first_error(settings | foreign).str()
    assert (
        "certificate required" in first_error({k: v for k, v in settings.items() if k not in foreign}).str()
    )


def test_a_slow_reader_gets_pipelined_replies_whole_under_tls(secured, fresh_name):
    with Admin(secured.grpc_servers, security=secured.security) as admin:
        admin.create_topic(fresh_name, assignment=[[0]])
    rng = random.Random(2)
    values = [rng.randbytes(rng.choice((10, 5000, 70_000, 400_000))) for _ in range(40)]
    with logged_in(secured) as client:
        client.socket.sendall(
            b"".join(client.frame("Produce", **producing(fresh_name, batch(v))) for v in values)
        )
        assert all(client.receive() for _ in values)
        for _ in range(4):  # far more than the socket holds
            client.send("Fetch", **fetching(fresh_name))
        for _ in range(4):
            assert values_in(client.receive()[1].responses[0].partitions[0].records) == values


def test_requests_held_inside_tls_are_served_once_there_is_room(secured, fresh_name):
    with Admin(secured.grpc_servers, security=secured.security) as admin:
        admin.create_topic(fresh_name, assignment=[[0]])
    with logged_in(secured) as client:
        frames = [client.frame("Fetch", **fetching(fresh_name, max_wait_ms=200, min_bytes=2))]
        frames += [client.frame("Produce", **producing(fresh_name, batch(bytes(1000)))) for _ in range(64)]
        client.socket.sendall(b"".join(frames))  # a little more than the framer takes while the fetch waits
        assert all(client.receive() for _ in frames)


def test_a_write_that_is_followed_by_a_close_is_stored_under_tls(secured, fresh_name):
    with Admin(secured.grpc_servers, security=secured.security) as admin:
        admin.create_topic(fresh_name, assignment=[[0]])
    with logged_in(secured) as client:
        client.send("Produce", **producing(fresh_name, batch(b"last"), acks=0))
    with logged_in(secured) as client:
        eventually(lambda: values_in(client.fetch(fresh_name).records) == [b"last"])


@pytest.mark.parametrize("topic", INTERNAL_TOPICS)
def test_a_user_cannot_write_to_an_internal_topic(sasl_only, topic):
    with logged_in(sasl_only) as client:
        assert client.produce(topic, batch(b"x")).error_code == ErrorCode.INVALID_TOPIC_EXCEPTION


def test_nothing_is_served_before_the_login_is_whole(sasl_only, fresh_name):
    for handshake in (False, True):
        with Client(sasl_only.bootstrap_servers) as client:
            assert client.ask("ApiVersions").error_code == 0
            if handshake:
                client.ask("SaslHandshake", mechanism="PLAIN")
            assert client.ask("CreateTopics", **creating(fresh_name, timeout_ms=1000)) is None
    with Admin(sasl_only.grpc_servers, security=sasl_only.security) as admin:
        assert fresh_name not in admin.list_topics()


@pytest.mark.parametrize(
    ("mechanism", "token"),
    [
        ("PLAIN", b""),
        ("PLAIN", b"\0nobody\0"),
        ("PLAIN", b"\0\xff\0\xff"),
        ("PLAIN", b"b,o=b" + ALICE),
        ("SCRAM-SHA-256", b"\xff"),
        ("SCRAM-SHA-256", b"n,,"),
        ("SCRAM-SHA-256", b"p=tls-unique,,n=alice,r=x"),
    ],
)
def test_a_bad_token_is_refused_and_ends_the_connection(sasl_only, mechanism, token):
    with Client(sasl_only.bootstrap_servers) as client:
        client.ask("SaslHandshake", mechanism=mechanism)
        assert (
            client.ask("SaslAuthenticate", auth_bytes=token).error_code
            == ErrorCode.SASL_AUTHENTICATION_FAILED
        )
        assert client.receive() is None


def test_a_mechanism_that_is_not_enabled_is_answered_with_those_that_are(sasl_only):
    with Client(sasl_only.bootstrap_servers) as client:
        answer = client.ask("SaslHandshake", mechanism="SCRAM-SHA-512")
        assert answer.error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM
        assert answer.mechanisms == ["PLAIN", "SCRAM-SHA-256"]
        assert client.receive() is None


def test_after_a_handshake_of_version_0_tokens_travel_bare(sasl_only):
    with Client(sasl_only.bootstrap_servers) as client:
        client.ask("SaslHandshake", 0, mechanism="PLAIN")
        client.socket.sendall(len(ALICE).to_bytes(4) + ALICE)
        assert client._input.read(4) == bytes(4)
        assert len(client.ask("Metadata", topics=[]).brokers) == 1


@pytest.mark.parametrize(("prefix", "is_replayed"), [(b"", False), (b"mine", False), (b"", True)])
def test_scram_takes_old_librdkafkas_nonce_but_not_one_of_another_exchange(sasl_only, prefix, is_replayed):
    with Client(sasl_only.bootstrap_servers) as client:
        client.ask("SaslHandshake", mechanism="SCRAM-SHA-256")
        first = bytes(client.ask("SaslAuthenticate", 0, auth_bytes=b"n,,n=alice,r=mine").auth_bytes)
        nonce, salt, rounds = (each[2:] for each in first.split(b","))
        final = b"c=biws,r=" + (b"mine0123" if is_replayed else prefix + nonce)
        salted = hashlib.pbkdf2_hmac("sha256", USERS["alice"].encode(), base64.b64decode(salt), int(rounds))
        key = hmac.digest(salted, b"Client Key", "sha256")
        signed = hmac.digest(
            hashlib.sha256(key).digest(), b",".join([b"n=alice,r=mine", first, final]), "sha256"
        )
        proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signed, strict=True)))
        assert (
            bool(client.ask("SaslAuthenticate", 1, auth_bytes=final + b",p=" + proof).error_code)
            == is_replayed
        )


def test_a_stranger_may_send_only_small_frames_and_not_for_long(sasl_only):
    with Client(sasl_only.bootstrap_servers) as silent, logged_in(sasl_only) as user:
        host, port = sasl_only.grpc_servers.split(":")
        with socket.create_connection((host, int(port)), timeout=30) as silent_grpc:
            with Client(sasl_only.bootstrap_servers) as greedy:
                greedy.socket.sendall((MAX_FRAME_BYTES + 1).to_bytes(4))
                assert greedy.receive() is None
            assert silent.receive() is None
            while silent_grpc.recv(4096):
                pass
        assert user.ask("Metadata", topics=[]).brokers
    assert "allowed before SASL" in logs_of(sasl_only)
    assert "connection.authentication.timeout.ms" in logs_of(sasl_only)


def test_sasl_where_none_is_due_gets_kafkas_error(sasl_only):
    with logged_in(sasl_only) as client:
        assert client.ask("SaslHandshake", mechanism="PLAIN").error_code == ErrorCode.ILLEGAL_SASL_STATE
        assert client.ask("SaslAuthenticate", auth_bytes=ALICE).error_code == ErrorCode.ILLEGAL_SASL_STATE


def test_when_a_listener_is_full_the_oldest_stranger_gives_way(tmp_path):
    (users := tmp_path / "users").write_text("a=b")
    broker = SimpleNamespace(
        config=BrokerConfig(sasl_users_file=str(users)),
        metadata_cache=SimpleNamespace(entities=EntityConfigs()),
    )

    async def crowd():
        gate = Gate(broker, Endpoint("A", "SASL_PLAINTEXT", "127.0.0.1", 1), tasks := Tasks(), set())
        pairs = [socket.socketpair() for _ in range(3)]
        for ours, theirs in pairs:
            ours.setblocking(False)
            theirs.setblocking(False)
            gate.admit(theirs, ("127.0.0.1", 1), room=2)
        assert await asyncio.get_running_loop().sock_recv(pairs[0][0], 1) == b""
        assert [theirs.fileno() == -1 for _, theirs in pairs] == [True, False, False]
        tasks.cancel()
        for ours, _ in pairs:
            ours.close()

    asyncio.run(asyncio.wait_for(crowd(), 5))


def test_no_damaged_scram_message_raises_anything_but_a_refusal(tmp_path):
    """Any other exception would stop the broker."""
    (path := tmp_path / "users").write_text("alice=pw")
    config, rng = BrokerConfig(sasl_users_file=str(path)), random.Random(3)
    scraps = [
        b"",
        b",",
        b"=",
        b"\0",
        b"\xff",
        "é\u00ad\u0627".encode(),
        b"p=",
        b"s=A",
        b"i=1",
        b"e=x",
        b"AAAA",
    ]

    def damaged(message):
        at = rng.randrange(len(message) + 1)
        return message[:at] + rng.choice(scraps) + message[at + rng.choice((0, 1, 4, 99)) :]

    async def attempt(logins, damages_first, host):
        client, server = (
            scramp.ScramClient(["SCRAM-SHA-256"], "alice", "pw"),
            Scram("SCRAM-SHA-256", logins, b"k", host),
        )
        first = client.get_client_first().encode()
        if damages_first:
            return await server.step(damaged(first))
        client.set_server_first((await server.step(first)).decode())
        return await server.step(damaged(client.get_client_final().encode()))

    async def refusals():
        logins = Logins(config, EntityConfigs(), Tasks())
        outcomes = await asyncio.gather(
            *(attempt(logins, number % 2, str(number)) for number in range(150)), return_exceptions=True
        )
        return {type(each) for each in outcomes if isinstance(each, Exception)}

    assert asyncio.run(refusals()) == {AuthenticationError, WrongPassword}


def test_noise_before_the_login_harms_no_broker(secured, sasl_only):
    rng = random.Random(4)
    for cluster in (secured, sasl_only):
        for _ in range(50):
            with Client(cluster.broker(0).kafka_address) as client:
                noise = bytearray(
                    client.frame("ApiVersions") + client.frame("SaslHandshake", mechanism="PLAIN")
                )
                noise[rng.randrange(len(noise))] = rng.randrange(256)
                client.socket.sendall(noise)
        with logged_in(cluster) as client:
            assert client.ask("Metadata", topics=[]).brokers
