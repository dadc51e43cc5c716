"""The native clients and bare gRPC on secured listeners, and the brokers among themselves."""

import asyncio
import dataclasses
from pathlib import Path

import grpc
import pytest

from kafkalite import (
    Admin,
    AuthenticationError,
    ConfigError,
    Consumer,
    InvalidRequestError,
    Producer,
    Security,
)
from kafkalite.api.control import HandOverRequest
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.client.io_thread import io_loop
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.security import BrokerSecurity
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE, PEER_CONTROL, PEER_REPLICATE, PEER_REPORT
from tests.listeners.auth.parts import USERS, logs_of, strangers_files
from tests.support.waiting import eventually


def status_of(cluster, method, security):
    """How a bare call begins."""
    address, credentials = cluster.broker(0).grpc_address, security.channel_credentials()
    with (
        grpc.secure_channel(address, credentials)
        if credentials
        else grpc.insecure_channel(address) as channel
    ):
        try:
            next(channel.unary_stream(method)(b"", metadata=security.metadata(), timeout=30))
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def refusal(servers, security):
    with Admin(servers, security=security) as admin, pytest.raises(AuthenticationError) as raised:
        admin.list_topics()
    return str(raised.value)


def read(cluster, topic, count):
    values = []
    with Consumer(cluster.grpc_servers, security=cluster.security, auto_offset_reset="earliest") as consumer:
        consumer.assign([(topic, 0)])
        eventually(lambda: values.extend(each.value for each in consumer.poll(0.05)) or len(values) >= count)
    return values


@pytest.mark.parametrize("kind", ["secured", "mutual", "sasl_only"])
def test_a_transaction_is_replicated_and_read(request, kind, fresh_name):
    cluster = request.getfixturevalue(kind)
    with Producer(cluster.grpc_servers, security=cluster.security, transactional_id=fresh_name) as producer:
        producer.init_transactions()
        with producer.transaction():
            producer.send(fresh_name, b"one")
    assert read(cluster, fresh_name, 1) == [b"one"]
    with Admin(cluster.grpc_servers, security=cluster.security) as admin:
        assert len(admin.describe_topic(fresh_name).partitions[0].isr) == len(cluster.brokers)


def test_with_no_security_given_a_client_reads_the_environment(secured, monkeypatch):
    for name, value in secured.access("b,o=b").environment.items():
        monkeypatch.setenv(name, value)
    with Admin(secured.grpc_servers) as admin:
        assert len(admin.describe_cluster().brokers) == 3
    assert "speaks TLS" in refusal(secured.grpc_servers, Security())


def test_every_client_reports_a_wrong_password_and_does_not_retry(secured, fresh_name):
    servers = secured.grpc_servers
    wrong = Security(username="alice", password="mistyped", ca_file=secured.security.ca_file)
    assert "invalid username or password" in refusal(servers, wrong)
    with Producer(servers, security=wrong) as producer, pytest.raises(AuthenticationError):
        producer.send(fresh_name, b"one")
        producer.flush()
    with (
        Consumer(servers, security=wrong, group_id=fresh_name) as consumer,
        pytest.raises(AuthenticationError),
    ):
        consumer.subscribe([fresh_name])
        consumer.poll(20)
    with (
        Producer(servers, security=wrong, transactional_id="t") as producer,
        pytest.raises(AuthenticationError),
    ):
        producer.init_transactions()


def test_each_mismatch_is_named(secured, mutual, sasl_only, tmp_path):
    ca, certificate = strangers_files(tmp_path)
    replace = dataclasses.replace
    assert "username and password are needed" in refusal(sasl_only.grpc_servers, Security())
    assert "does not speak TLS" in refusal(sasl_only.grpc_servers, secured.security)
    assert "is not trusted" in refusal(secured.grpc_servers, replace(secured.security, ca_file=ca))
    assert "public authorities" in refusal(secured.grpc_servers, Security(tls=True))
    assert "speaks TLS" in refusal(mutual.grpc_servers, Security())
    assert "demands a client" in refusal(mutual.grpc_servers, replace(mutual.security, certificate_file=None))
    foreign = replace(mutual.security, certificate_file=certificate)
    assert "does not accept the certificate" in refusal(mutual.grpc_servers, foreign)
    for cluster in (secured, sasl_only):
        with (
            Admin(cluster.bootstrap_servers, security=cluster.security) as admin,
            pytest.raises(ConfigError, match="grpc_servers"),
        ):
            admin.create_topic("orders")


@pytest.mark.parametrize("kind", ["secured", "mutual"])
@pytest.mark.parametrize("method", [PEER_CONTROL, PEER_REPLICATE, PEER_REPORT])
def test_a_user_cannot_call_the_brokers_services(request, kind, method):
    cluster = request.getfixturevalue(kind)
    mine = cluster.security
    files = {"ca_file": mine.ca_file, "certificate_file": mine.certificate_file}
    assert status_of(cluster, CLIENT_EXCHANGE, mine) == grpc.StatusCode.OK
    for security in (mine, BrokerSecurity(secret="that of another cluster", **files)):
        assert status_of(cluster, method, security) == grpc.StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize("kind", ["secured", "mutual", "sasl_only"])
def test_the_plain_api_serves_a_user(request, kind):
    cluster = request.getfixturevalue(kind)
    assert status_of(cluster, "/kafkalite.api.v1.Topics/ListTopics", cluster.security) == grpc.StatusCode.OK


def test_only_the_health_check_needs_no_password(secured):
    anonymous = Security(ca_file=secured.security.ca_file)
    assert status_of(secured, "/grpc.health.v1.Health/Check", anonymous) == grpc.StatusCode.OK
    for method in (
        CLIENT_EXCHANGE,
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/kafkalite.api.v1.Topics/ListTopics",
    ):
        assert status_of(secured, method, anonymous) == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("topic", INTERNAL_TOPICS)
def test_a_user_cannot_write_to_an_internal_topic(secured, topic):
    producer = Producer(secured.grpc_servers, security=secured.security)
    with pytest.raises(InvalidRequestError, match="Only brokers write"), producer:
        producer.send(topic, b"x", key=b"x")
        producer.flush()


def test_users_come_and_go_without_a_restart_and_a_broken_file_changes_nothing(sasl_only):
    path = Path(sasl_only.data_dir, "security", "users.properties")
    before, carol = path.read_bytes(), Security(username="carol", password="pässword")
    try:
        for content in ("\ufeff# team\r\n\r\ncarol = pässword\r\n", "dave\n"):
            path.write_bytes(content.encode())
            with Admin(sasl_only.grpc_servers, security=carol) as admin:
                admin.list_topics()
            refusal(sasl_only.grpc_servers, Security(username="alice", password=USERS["alice"]))
    finally:
        path.write_bytes(before)
    refusal(sasl_only.grpc_servers, carol)


def test_a_secured_cluster_outlasts_a_leader_and_a_restart(start_cluster, tmp_path):
    settings = {"security": "SASL_SSL", "config": {"ssl.client.auth": "required"}, "data_dir": tmp_path}
    cluster = start_cluster(3, **settings)
    security, password = cluster.security, cluster.access().confluent["sasl.password"]
    with Producer(cluster.grpc_servers, security=security) as producer:
        producer.send("orders", b"before")
        producer.flush()
        cluster.broker(cluster.leader("orders", 0)).kill()
        producer.send("orders", b"after")
    cluster.close()

    cluster = start_cluster(3, **settings)
    assert cluster.access().confluent["sasl.password"] == password
    assert read(cluster, "orders", 2) == [b"before", b"after"]
    made = [*tmp_path.glob("[!.]*"), *tmp_path.glob("broker-0/**/*"), *tmp_path.glob("security/*")]
    assert [path for path in made if path.stat().st_mode & 0o077] == []


def test_a_broker_with_another_secret_is_kept_out_and_both_ends_say_why(start_cluster):
    cluster = start_cluster(2, security="SASL_PLAINTEXT")
    outsider = cluster.broker(1 - cluster.controller())
    outsider.kill()
    (cluster.data_dir / "security" / "broker.secret").write_text("the secret of another cluster")
    outsider.launch()
    for broker in cluster.brokers:
        eventually(
            lambda broker=broker: "Cannot authenticate with another broker" in broker.log_file.read_text()
        )
    assert not outsider.poll_started()
    assert "secret of another" not in logs_of(cluster)


def test_a_user_cannot_send_a_brokers_request_to_the_clients_service(secured):
    async def ask():
        connection = Connection(secured.broker(0).grpc_address, CLIENT_EXCHANGE, secured.security)
        try:
            await (await connection.opened()).ask(HandOverRequest(1))
        finally:
            connection.close()

    with pytest.raises(InvalidRequestError, match="not a request that this service takes"):
        asyncio.run_coroutine_threadsafe(ask(), io_loop()).result()
