"""ZooKeeper and the metrics of a secured cluster, under the defaults."""

import contextlib
import hashlib
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from kazoo.exceptions import NoAuthError

from kafkalite import Admin, Cluster, Consumer, Security
from tests.listeners.auth.parts import round_trip
from tests.support.probe import zookeeper


def scrape(cluster, headers):
    with urllib.request.urlopen(
        urllib.request.Request(cluster.broker(0).metrics_url, None, headers)
    ) as reply:
        return reply.read().decode()


def test_metrics_name_topics_and_groups_only_to_the_holder_of_their_token(oauth, fresh_name):
    round_trip(oauth.access().confluent, fresh_name, [b"one"])
    named = scrape(oauth, oauth.access().metrics_headers)
    assert f'group="{fresh_name}"' in named
    assert f'topic="{fresh_name}"' in named

    anonymous = scrape(oauth, {})
    assert fresh_name not in anonymous
    total = sum(
        float(line.split()[-1])
        for line in named.splitlines()
        if line.startswith("kafkalite_records_in_total{")
    )
    assert f"\nkafkalite_records_in_total {total}\n" in anonymous
    for wrong in (dict(oauth.security.metadata()), {"Authorization": "Bearer \xe9"}):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            scrape(oauth, wrong)


def test_a_broker_with_passwords_closes_the_open_zookeeper_that_it_finds_and_keeps_its_data(tmp_path):
    """The nodes are made open, as version 0.1 left them where it had no zookeeper.credentials.file."""
    with Cluster(1, data_dir=tmp_path / "data") as cluster:
        round_trip(cluster.access().confluent, "orders", [b"one"])
        old = cluster.broker(0)
        old.stop()
        (tmp_path / "users").write_text("a=b")
        (tmp_path / "broker.secret").write_text("0123456789abcdef\n")
        settings = {
            "broker.id": 0,
            "log.dirs": cluster.data_dir / "broker-0",
            "zookeeper.connect": cluster.zookeeper,
            "listeners": f"GRPC_SASL_PLAINTEXT://{old.grpc_address}",
            "sasl.users.file": tmp_path / "users",
            "sasl.users.admin": "a",
            "inter.broker.secret.file": tmp_path / "broker.secret",
        }
        (file := tmp_path / "server.properties").write_text(
            "".join(f"{k}={v}\n" for k, v in settings.items())
        )
        security = Security(username="a", password="b")

        @contextlib.contextmanager
        def serving():
            with subprocess.Popen([sys.executable, "-m", "kafkalite", "serve", file]) as process:
                try:
                    with Admin(old.grpc_address, security=security, timeout=60) as admin:
                        admin.principal()
                        yield admin
                finally:
                    process.terminate()

        with serving() as admin, zookeeper(cluster.zookeeper) as stranger:
            admin.set_password("a", "stored")
            for trespass in (
                lambda: stranger.create("/admin/delete_topics/orders"),
                lambda: stranger.get("/config/users/a"),
                lambda: stranger.get("/brokers/topics/orders/partitions/0/state"),
                lambda: stranger.delete("/controller_epoch"),
            ):
                with pytest.raises(NoAuthError):
                    trespass()

        # The brokers' secret changes as docs/security.md says. The stored user is known at once.
        digest = hashlib.sha256(b"zookeeper:0123456789abcdef").hexdigest()
        (tmp_path / "pinned").write_text(f"kafkalite:{digest}")
        (tmp_path / "broker.secret").write_text("another long secret")
        file.write_text(f"{file.read_text()}zookeeper.credentials.file={tmp_path / 'pinned'}\n")
        security = Security(username="a", password="stored")
        with (
            serving(),
            Consumer(old.grpc_address, security=security, auto_offset_reset="earliest") as consumer,
        ):
            consumer.assign([("orders", 0)])
            assert next(consumer).value == b"one"
