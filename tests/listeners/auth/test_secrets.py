"""Settings, the files that they name, ZooKeeper's nodes, and where secrets must not show."""

import subprocess
import sys

import psutil
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource
from cryptography.hazmat.primitives import serialization
from kazoo.exceptions import NoAuthError

from kafkalite import Admin, Cluster, ConfigError, Security, StartError
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.listeners.auth.users import Users
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from tests.listeners.auth.parts import USERS, logs_of, strangers_files
from tests.support.probe import zookeeper
from tests.support.waiting import eventually

FILES = {"sasl.users.file": "u", "inter.broker.secret.file": "s", "ssl.keystore.location": "k"}
MUTUAL = {"ssl.client.auth": "required", "ssl.truststore.location": "t"}


def on_the_network(protocol, settings):
    listeners = f"{protocol}://192.0.2.1:9092,GRPC_{protocol}://192.0.2.1:50051"
    return BrokerConfig.parse(
        {"broker.id": "0", "log.dirs": "d", "zookeeper.connect": "z", "listeners": listeners} | settings
    )


def tree(client, path):
    return [path, *(each for child in client.get_children(path) for each in tree(client, f"{path}/{child}"))]


def test_only_a_listener_that_authenticates_may_be_beyond_loopback():
    for protocol, settings in [("SASL_SSL", FILES), ("SASL_PLAINTEXT", FILES), ("SSL", FILES | MUTUAL)]:
        assert on_the_network(protocol, settings).inter_broker_listener.protocol == f"GRPC_{protocol}"
    with pytest.raises(ConfigError, match="anyone on the network"):
        on_the_network("SSL", FILES)


@pytest.mark.parametrize("name", [*FILES, "ssl.truststore.location"])
def test_a_secured_listener_names_the_setting_that_it_lacks(name):
    with pytest.raises(ConfigError, match=f"{name} must be set"):
        on_the_network("SASL_SSL", FILES | MUTUAL | {name: ""})


@pytest.mark.parametrize("name", ["ssl.key.password", "listener.name.sasl_ssl.plain.sasl.jaas.config"])
def test_a_setting_that_holds_a_secret_is_refused_unquoted(name):
    with pytest.raises(ConfigError, match="no setting holds a secret") as raised:
        on_the_network("SASL_SSL", FILES | {name: "hunter2"})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("content", ["hunter2\n", "=hunter2\n", "a=hunter2\na=x\n", "a=hunter2\\uZZ\n"])
def test_a_bad_users_file_is_refused_unquoted(tmp_path, content):
    (path := tmp_path / "users").write_text(content)
    with pytest.raises(ConfigError) as raised:
        Users(str(path), EntityConfigs())
    assert "hunter2" not in str(raised.value)


def test_a_client_refuses_files_that_it_cannot_use_at_once(tmp_path):
    ca, certificate = strangers_files(tmp_path)
    key = serialization.load_pem_private_key((tmp_path / "other-client.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (locked := tmp_path / "key").write_bytes(
        key.private_bytes(*form, serialization.BestAvailableEncryption(b"x"))
    )
    for fields, message in [
        ({"ca_file": tmp_path / "missing"}, "Cannot read"),
        ({"ca_file": __file__}, "PEM"),
        ({"certificate_file": ca}, "private key"),
        ({"certificate_file": certificate, "key_file": locked}, "encrypted"),
        ({"username": "a", "password_file": ca}, "one line"),
        ({"username": "a"}, "together"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Admin("127.0.0.1:1", security=Security(**fields))


def test_files_saved_on_windows_work(mutual, tmp_path):
    saved = {}
    for name in ("ca_file", "certificate_file"):
        saved[name] = tmp_path / name
        saved[name].write_bytes(
            b"\xef\xbb\xbf" + getattr(mutual.security, name).read_bytes().replace(b"\n", b"\r\n")
        )
    with Admin(mutual.grpc_servers, security=Security(**saved)) as admin:
        assert admin.describe_cluster().brokers


def test_no_secret_shows_anywhere(secured):
    folder, access = secured.data_dir / "security", secured.access()
    secrets = [
        USERS["alice"],
        (folder / "broker.secret").read_text(),
        (folder / "zookeeper.credentials").read_text().partition(":")[2],
        (folder / "broker.pem").read_text().splitlines()[1],
    ]
    admin, broker = AdminClient(access.confluent), ConfigResource("broker", "0")
    settings = {
        name: each.value for name, each in admin.describe_configs([broker])[broker].result(30).items()
    }
    assert settings["sasl.users.file"] == str(folder / "users.properties")
    processes = [(each.cmdline(), each.environ()) for each in map(psutil.Process, secured.pids())]
    given = Security(username="alice", password=USERS["alice"])
    shown = repr([settings, processes, logs_of(secured), access, access.spark, access.environment, given])
    assert [secret for secret in secrets if secret in shown] == []


def test_zookeeper_admits_only_the_brokers(secured):
    credentials = (secured.data_dir / "security" / "zookeeper.credentials").read_text()
    with zookeeper(secured.zookeeper) as owner, zookeeper(secured.zookeeper) as other:
        owner.add_auth("digest", credentials)
        other.add_auth("digest", "a:b")
        for path in [
            "/controller",
            "/controller_epoch",
            *tree(owner, "/brokers/ids"),
            *tree(owner, "/admin"),
        ]:
            assert [acl.id.scheme for acl in owner.get_acls(path)[0]] == ["digest"]
            with pytest.raises(NoAuthError):
                other.get(path)
        with pytest.raises(NoAuthError):
            other.delete("/controller_epoch")


def test_securing_a_cluster_closes_its_old_nodes_and_one_without_the_credentials_says_so(
    shared_cluster, tmp_path
):
    shared = {"zookeeper": f"{shared_cluster.zookeeper}/teams/{tmp_path.name}", "data_dir": tmp_path}
    with Cluster(1, **shared) as cluster, Admin(cluster.grpc_servers) as admin:
        admin.create_topic("orders")
    with Cluster(1, security="SASL_PLAINTEXT", **shared), zookeeper(shared_cluster.zookeeper) as other:
        with pytest.raises(NoAuthError):
            other.get(f"/teams/{tmp_path.name}/brokers/topics/orders/partitions/0/state")
        with pytest.raises(NoAuthError):
            other.delete(f"/teams/{tmp_path.name}/controller_epoch")
        other.create("/teams/another")
    with pytest.raises(StartError, match=r"zookeeper\.credentials\.file"):
        Cluster(1, **shared)


def test_a_temporary_cluster_leaves_no_closed_node_in_a_shared_zookeeper(shared_cluster, fresh_name):
    with Cluster(1, security="SASL_PLAINTEXT", zookeeper=f"{shared_cluster.zookeeper}/{fresh_name}"):
        pass
    with zookeeper(shared_cluster.zookeeper) as other:
        eventually(lambda: not other.exists(f"/{fresh_name}/brokers"))
    with Cluster(1, security="SASL_PLAINTEXT", zookeeper=f"{shared_cluster.zookeeper}/{fresh_name}"):
        pass


def test_a_broker_without_security_loads_none_of_it():
    code = "import sys, kafkalite.cluster.child; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    words = (
        "scramp",
        "jwt",
        "auth.logins",
        "auth.tokens",
        "trustme",
        "cryptography",
        "secured",
        "grpc.security",
        "guard",
        "auth.users",
        "auth.sasl",
    )
    assert [name for name in loaded.split() if any(word in name for word in words)] == []
