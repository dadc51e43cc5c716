import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kafkalite import (
    Acl,
    Admin,
    AuthenticationError,
    ConfigError,
    Consumer,
    InvalidRequestError,
    KafkaliteError,
    RegistryClient,
    SchemaCodec,
    Security,
    UnavailableError,
)
from kafkalite.registry import Reference, Schema, guard, permissions
from kafkalite.registry.server import RegistryServer
from tests.registry.shapes import order, refused
from tests.support.guarded import AUTHORIZER, GUARDED, shop_may

OPEN_ACLS = AUTHORIZER | {"allow.everyone.if.no.acl.found": True}


def service(action, cluster, number):
    program = Path(__file__).with_name("serializers.py")
    arguments = [action, cluster.bootstrap_servers, cluster.schema_registry_url, str(number)]
    return subprocess.run([sys.executable, program, *arguments], stdout=subprocess.PIPE, check=True).stdout


def test_confluents_serializers_work_through_a_killed_controller_and_a_restart_of_everything(
    start_cluster, tmp_path
):
    first = start_cluster(data_dir=tmp_path)
    service("write", first, 1)
    first.broker(first.controller()).kill()
    service("write", first, 2)
    first.close()

    second = start_cluster(data_dir=tmp_path)
    assert json.loads(service("read", second, 2)) == {"avro": [1, 2], "json": [1, 2], "protobuf": [1, 2]}
    registry = RegistryClient(second.schema_registry_url)
    assert [len(registry.versions(f"{topic}-value")) for topic in ("avro", "json", "protobuf")] == [2, 1, 1]

    # The codec agrees with the serializers in both directions.
    codec = SchemaCodec(registry)
    with Consumer(second.grpc_servers) as consumer:
        for topic, message in (("avro", None), ("json", None), ("protobuf", "Order")):
            consumer.assign([(topic, 0)])
            shown = codec.to_json(value := next(consumer).value)
            assert json.loads(shown)["total"] == {"cents": 1}
            assert codec.encoder(f"{topic}-value", 1, message)(shown) == value


def test_a_registration_rides_through_the_death_of_each_broker(cluster):
    registry = RegistryClient(cluster.schema_registry_url)
    ids = [registry.register("a", order())]
    for broker in cluster.brokers:
        with ThreadPoolExecutor(1) as pool:
            registering = pool.submit(registry.register, "a", order(f"f{broker.id}?"))
            broker.kill()
            ids.append(registering.result())
        cluster.heal()
    assert ids == [1, 2, 3, 4] == registry.versions("a")


def test_no_id_is_reused_after_empty_even_across_a_restart(start_cluster, tmp_path):
    for id in (1, 2):
        with start_cluster(brokers=1, data_dir=tmp_path) as cluster:
            registry = RegistryClient(cluster.schema_registry_url)
            assert registry.subjects() == []
            assert registry.register("a", order(f"f{id}")) == id
            cluster.empty()


def test_empty_leaves_no_schema_setting_or_topic(one_broker, registry):
    local = RegistryClient(one_broker.schema_registry_url)
    id = local.register("a", order("x"))
    local.request("PUT", "mode", body={"mode": "READONLY"})
    one_broker.empty()
    with Admin(one_broker.grpc_servers) as admin:
        assert admin.list_topics() == []
    with refused(40403):
        local.schema(id)
    assert local.register("a", order("y")) == id + 1


def test_a_cluster_that_uses_no_schema_imports_no_registry():
    program = "import sys, kafkalite.cluster.cluster; print([m for m in sys.modules if 'registry' in m])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_faults_fail_delay_and_lose_its_requests(one_broker, registry):
    once = RegistryClient(one_broker.schema_registry_url, timeout=30)
    with one_broker.fail_requests("SchemaRegistry", 40301, topic="orders", times=1) as fault:
        once.register("other-value", order())
        with refused(40301, "A fault"):
            once.register("orders-value", order())
        assert (once.subjects(), fault.fired) == (["other-value"], 1)

    with (
        one_broker.fail_requests("SchemaRegistry", 503, times=2),
        one_broker.lose_replies("SchemaRegistry", times=1) as lost,
    ):
        once.register("orders-value", order())  # which the client retries
        assert (once.versions("orders-value"), lost.fired) == ([1], 1)

    with ThreadPoolExecutor(1) as pool, one_broker.delay_replies("SchemaRegistry", 600) as fault:
        late = pool.submit(once.register, "late", order())
        fault.wait()
        assert "late" in registry.subjects() and not late.done()
    assert late.result()


@pytest.mark.parametrize(
    ("error", "scope"),
    [("NOT_LEADER_OR_FOLLOWER", {}), (200, {}), (500, {"broker": 0}), (500, {"client_id": "a"})],
)
def test_a_fault_that_could_never_fire_is_refused(one_broker, error, scope):
    with pytest.raises(InvalidRequestError):
        one_broker.fail_requests("SchemaRegistry", error, **scope)


def test_a_secured_clusters_registry_demands_its_users_and_certificates(start_cluster):
    users, config = {"shop": "s", "audit": "ä:@"}, {"ssl.client.auth": "required"}
    cluster = start_cluster(brokers=1, security="SASL_SSL", users=users, config=config)
    url, audit = cluster.schema_registry_url, cluster.access("audit").security
    files = {"ca_file": audit.ca_file, "certificate_file": audit.certificate_file}
    id = RegistryClient(url, audit).register("a", order())
    assert RegistryClient(url.replace("//", "//audit:%C3%A4%3A%40@"), Security(**files)).schema(id) == order()

    for credentials in ({}, {"username": "audit", "password": "s"}, {"username": "nobody", "password": "s"}):
        with refused(401):
            RegistryClient(url, Security(**files, **credentials)).schema(id)
    with pytest.raises(AuthenticationError, match="TLS"):
        RegistryClient(url).schema(id)
    with pytest.raises((AuthenticationError, UnavailableError)):
        RegistryClient(
            url, Security(ca_file=audit.ca_file, username="shop", password="s"), timeout=0.2
        ).schema(id)
    with pytest.raises(KafkaliteError):
        RegistryClient(url.replace("https", "http"), audit, timeout=0.2).schema(id)


def test_a_subject_is_guarded_by_its_topics_acls_and_the_rest_by_the_clusters(start_cluster):
    # The first user is not a super user, so the registry cannot be relying on that one.
    cluster = start_cluster(brokers=1, **GUARDED | {"users": {"shop": "s", "audit": "u", "admin": "a"}})
    shop, audit, root = (
        RegistryClient(cluster.schema_registry_url, cluster.access(user).security)
        for user in ("shop", "audit", "admin")
    )
    money, secret = root.register("money", order("cents")), root.register("salaries-value", order("pay"))
    wrapper = Schema('["null", "Order"]', references=(Reference("Order", "money", 1),))
    with refused(40301, "User:shop is not allowed WRITE on TOPIC 'orders'"):
        shop.register("orders-key", order())

    with Admin(cluster.grpc_servers, security=cluster.access("admin").security) as admin:
        reading = Acl("User:audit", "READ", "TOPIC", "orders")
        admin.create_acls([reading, shop_may("ALL", "TOPIC", "orders")])
        shop.register("orders-key", order())
        shop.request("PUT", "config", "orders", body={"alias": "salaries-value"})
        for client, method, path, body in [
            (shop, "POST", "subjects/orders-value/versions", wrapper.to_json()),
            (shop, "GET", "subjects/orders/versions/1", None),
            (shop, "GET", "subjects/money/versions/1/schema", None),
            (shop, "GET", "subjects/missing/versions/1", None),
            (shop, "GET", f"schemas/ids/{secret}", None),
            (shop, "POST", "compatibility/subjects/salaries-value/versions", order("x").to_json()),
            (shop, "PUT", "config", {"compatibility": "NONE"}),
            (shop, "PUT", "mode/orders-key", {"mode": "IMPORT"}),
            (audit, "POST", "subjects/orders-key/versions", order("x?").to_json()),
            (audit, "DELETE", "subjects/orders-key", None),
        ]:
            with refused(40301):
                client.request(method, *path.split("/"), body=body)

        id = root.register("orders-value", wrapper)
        assert (
            audit.subjects()
            == [each.subject for each in audit.latest_versions()]
            == ["orders-key", "orders-value"]
        )
        assert audit.version("money", 1).id == money
        assert shop.register("orders-value", wrapper) == id
        assert SchemaCodec(audit).to_json(b"\0" + id.to_bytes(4) + b"\2\2") == b'{"cents":1}'
        admin.delete_acls([reading])
        with refused(40301):
            audit.schema(id)


def test_a_certificate_is_the_principal_where_there_are_no_passwords(start_cluster):
    cluster = start_cluster(brokers=1, security="MTLS", config=AUTHORIZER)
    with refused(40301, "User:CN=client,.* is not allowed WRITE"):
        RegistryClient(cluster.schema_registry_url, cluster.security).register("a", order())


def test_it_lets_nobody_in_on_the_word_of_a_listener_that_checks_no_password(one_broker):
    anyone = Security(username="shop", password="s")
    with RegistryServer(one_broker.grpc_servers, security=anyone) as server, refused(50001, "any password"):
        RegistryClient(server.url, anyone, timeout=1).subjects()


def test_it_refuses_to_be_less_guarded_than_its_cluster(one_broker):
    with pytest.raises(ConfigError, match="anyone could change the schemas"):
        RegistryServer(one_broker.grpc_servers, host="0.0.0.0")
    with pytest.raises(ConfigError, match="give it a key store"):
        RegistryServer(one_broker.grpc_servers, security=Security(tls=True))


@pytest.mark.parametrize(
    "settings", [{"security": "SASL_PLAINTEXT"}, {"security": "MTLS", "config": OPEN_ACLS}]
)
def test_the_clusters_verdict_outlasts_only_a_short_outage(start_cluster, monkeypatch, settings):
    cluster = start_cluster(brokers=1, **settings)
    key_store = str(cluster.data_dir / "security" / "broker.pem") if cluster.security.uses_tls else None
    monkeypatch.setattr(guard, "_TRUSTED_S", 0)
    monkeypatch.setattr(permissions, "_TIMEOUT_S", 1)
    with RegistryServer(cluster.grpc_servers, security=cluster.security, key_store=key_store) as server:
        client = RegistryClient(server.url, cluster.security)
        id = client.register("a", order())
        assert client.schema(id) == order()
        cluster.broker(0).kill()
        monkeypatch.setattr(guard, "_TIMEOUT_S", 0.05)
        assert RegistryClient(server.url, cluster.security).schema(id) == order()

        monkeypatch.setattr(permissions, "_OUTAGE_GRACE_S", 0)
        with refused(50002):
            RegistryClient(server.url, cluster.security, timeout=1.5 if key_store else 0.5).schema(id)
        cluster.broker(0).start()
