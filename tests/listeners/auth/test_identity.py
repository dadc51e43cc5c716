"""Every request carries who asks: through either listener, to the controller, and through the gateway."""

from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from cryptography import x509

from kafkalite import Admin, AuthenticationError, KafkaliteError
from kafkalite.api.request import Identity
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.identity import claim_metadata, client_id_metadata
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE
from tests.gateway.caller import callers_of, refused
from tests.gateway.stubs import records
from tests.listeners.auth.parts import USERS
from tests.listeners.kafka.client import Client
from tests.listeners.kafka.patched import patch_brokers

TELLING_BROKER = """
import logging
from kafkalite.broker.broker import Broker

def handle(self, context, request, handler=None, handle=Broker.handle):
    who = context.identity
    fields = context.origin.name, type(request).__name__, who.principal, who.host, who.client_id
    logging.getLogger("kafkalite").warning("Handling %s %s of %s at %s as %s.", *fields)
    return handle(self, context, request, handler)

Broker.handle = handle
"""


def test_the_controller_and_the_leader_hear_who_first_asked(start_cluster, monkeypatch, tmp_path):
    patch_brokers(monkeypatch, tmp_path, TELLING_BROKER)
    cluster = start_cluster(brokers=2, security="SASL_PLAINTEXT", users={"alice": "a long secret"})
    login = [*cluster.security.metadata(), ("client-id", "stubs")]
    with Admin(cluster.grpc_servers, security=cluster.security, client_id="native") as admin:
        admin.create_topic("a")
    stock = AdminClient(cluster.access("alice").confluent | {"client.id": "stock"})
    stock.create_topics([NewTopic("b", 1)])["b"].result()
    with callers_of(cluster) as callers:
        callers[0].records.Publish(records.PublishRequest(topic="made-on-use", records=[{}]), metadata=login)

    logs = "".join(broker.log_file.read_text() for broker in cluster.brokers)
    for client_id in ("native", "stock", "stubs"):
        assert f"FORWARDED CreateTopicRequest of User:alice at 127.0.0.1 as {client_id}." in logs
    assert "CLIENT ProduceRequest of User:alice at 127.0.0.1 as stubs." in logs
    assert not [line for line in logs.splitlines() if "Handling CLIENT" in line and "of Broker:" in line]


def test_a_user_cannot_claim_to_call_for_another(sasl_only):
    claim = claim_metadata(Identity("User:admin", "10.0.0.1"), 0) + client_id_metadata("c")
    with callers_of(sasl_only) as [caller]:
        metadata = sasl_only.security.metadata() + claim
        with refused("PERMISSION_DENIED", "Only a broker"):
            next(caller.channel.stream_stream(CLIENT_EXCHANGE)(iter([]), metadata=metadata))
        with refused("PERMISSION_DENIED", "Only a broker"):
            caller.records.Publish(records.PublishRequest(topic="t", records=[{}]), metadata=metadata)


def test_a_login_can_be_made_to_fail_for_one_user(sasl_only):
    def log_in(name):
        with Client(sasl_only.broker(0).kafka_address) as client:
            client.ask("SaslHandshake", mechanism="PLAIN")
            return client.ask("SaslAuthenticate", auth_bytes=f"\0{name}\0{USERS[name]}".encode()).error_code

    one, other, *_ = USERS
    with sasl_only.fail_requests("SaslAuthenticate", "UNKNOWN_SERVER_ERROR", user=one) as fault:
        assert (log_in(one), log_in(other), fault.fired) == (-1, 0, 1)
    assert log_in(one) == 0


def test_a_certificates_subject_is_the_user_on_both_listeners(mutual):
    certificate = x509.load_pem_x509_certificate(Path(mutual.security.certificate_file).read_bytes())
    stock = AdminClient(mutual.access().confluent)
    with (
        Admin(mutual.grpc_servers, security=mutual.security) as admin,
        mutual.fail_requests("CreateTopics", "INVALID_CONFIG", user="CN=another"),
        mutual.fail_requests("CreateTopics", "POLICY_VIOLATION", user=certificate.subject.rfc4514_string()),
    ):
        assert stock.create_topics([NewTopic("never", 1)])["never"].exception().args[0].code() == 44
        with pytest.raises(KafkaliteError) as raised:
            admin.create_topic("never")
    assert raised.value.code == 44


def test_a_certificate_that_cannot_be_read_refuses_its_client_and_breaks_nothing():
    with pytest.raises(AuthenticationError, match="cannot be read"):
        certificate_principal(b"\x30\x03\x02\x01\x01")
