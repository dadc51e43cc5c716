import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from kafkalite import Admin, Producer
from kafkalite.api.errors import ConfigError
from kafkalite.config.broker_config import BrokerConfig
from tests.listeners.kafka.client import Client, batch, committing
from tests.support.waiting import eventually
from tests.system.load.scraping import families, values

REQUIRED = {"broker.id": "0", "log.dirs": "logs", "zookeeper.connect": "localhost"}


def test_traffic_and_lag_are_counted_and_a_groups_name_stays_text(shared_cluster, fresh_name):
    brokers, topic, group = shared_cluster.brokers, fresh_name, f'{fresh_name}"}} 1\nforged{{a="\\é'
    coordinator = brokers[shared_cluster.coordinator(group)]
    leader = brokers[(coordinator.id + 1) % 3]
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.create_topic(topic, assignment=[[leader.id, coordinator.id]])
    produces = sum(values([leader], "request_seconds_count", request="Produce"))
    records = batch(*[b"value"] * 10)
    with Client(leader.kafka_address) as client, Client(coordinator.kafka_address) as committer:
        assert not client.produce(topic, records).error_code
        client.fetch(topic)
        assert committer.produce(topic, records).error_code
        committer.ask("OffsetCommit", **committing(group, topic, 3))

        assert values([leader], "connections", listener="PLAINTEXT")[0] >= 1
    assert values(brokers, "records_in_total", topic=topic) == [10]
    assert values(brokers, "bytes_in_total", topic=topic) == [len(records)]
    assert values(brokers, "bytes_out_total", topic=topic) == [len(records)]
    assert values(brokers, "replica_lag_records", topic=topic, replica=str(coordinator.id)) == [0]
    assert values([leader], "request_seconds_count", request="Produce") == [produces + 1]
    assert values([coordinator], "request_errors_total", request="Produce", error="NOT_LEADER_OR_FOLLOWER")
    assert eventually(lambda: values(brokers, "group_lag_records", group=group, topic=topic)) == [7]


def test_the_manual_lists_every_metric_and_each_comes_once(shared_cluster):
    found = families(shared_cluster.brokers[0])
    names = [each.name + "_total" * (each.type == "counter") for each in found if "kafkalite" in each.name]
    manual = (Path(__file__).parents[3] / "docs/deployment.md").read_text()
    first_cells = "".join(re.findall(r"(?m)^\| (`kafkalite_.*?) \|", manual))

    assert sorted(names) == sorted(re.findall(r"kafkalite_\w+", first_cells))


def test_metrics_and_a_few_lines_of_the_log_tell_of_a_failover(cluster, admin):
    controller = cluster.broker(cluster.controller())
    victim, heir = (each for each in cluster.brokers if each is not controller)
    admin.create_topic("orders", assignment=[[victim.id, heir.id, controller.id]])
    admin.create_topic("lone", assignment=[[victim.id]])
    cluster.wait_for_full_isr()
    told = len(controller.log_file.read_text())

    victim.kill()
    with Producer(cluster.grpc_servers) as producer:
        producer.send("orders", b"paid").result()

    eventually(lambda: values([controller, heir], "offline_partitions") == [1, 0])
    assert values([controller, heir], "controller") == [1, 0]
    assert values([heir], "under_replicated_partitions") == values([heir], "leaders")
    assert values([heir], "leader_elections_total")[0] >= 1
    assert values([heir], "replica_lag_records", topic="orders", replica=str(victim.id)) == [1]
    story = controller.log_file.read_text()[told:]
    assert f"Leader {victim.id} -> {heir.id}: orders [0]" in story
    assert re.search(r"WARNING Offline.*: lone \[0\]", story)
    assert len(story.splitlines()) <= 7


@pytest.mark.parametrize(
    ("path", "headers", "status"), [("/metrics", {"Host": "site.example"}, 403), ("/other", {}, 404)]
)
def test_only_metrics_asked_for_on_loopback_are_given(shared_cluster, path, headers, status):
    url = shared_cluster.brokers[0].metrics_url.replace("/metrics", path)
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30)
    with refusal.value:
        assert refusal.value.code == status


def test_scrapers_that_stall_hang_up_or_babble_do_no_harm(shared_cluster):
    broker = shared_cluster.brokers[0]
    address = "127.0.0.1", urllib.request.urlsplit(broker.metrics_url).port
    with socket.create_connection(address):
        for words in (b"", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff" * 20_000):
            with socket.create_connection(address) as scraper:
                scraper.sendall(words)

        assert values([broker], "registered") == [1]


def test_a_broker_loads_the_library_only_when_it_is_scraped():
    check = "import sys, kafkalite.cluster.child; assert 'prometheus_client' not in sys.modules"

    subprocess.run([sys.executable, "-c", check], check=True)


def test_metrics_beyond_loopback_need_the_opt_in():
    exposed = REQUIRED | {"metrics.address": ":9404"}
    with pytest.raises(ConfigError, match=r"allow\.unauthenticated\.network"):
        BrokerConfig.parse(exposed)

    assert (
        BrokerConfig.parse(exposed | {"allow.unauthenticated.network": "true"}).metrics_endpoint.port == 9404
    )
    assert BrokerConfig.parse(REQUIRED | {"metrics.address": ""}).metrics_endpoint is None
