"""With kafka_defaults, a cluster is no kinder than Kafka."""

import pytest

from kafkalite import Admin, Cluster, ErrorCode, Producer
from tests.listeners.kafka.client import Client
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def strict():
    with Cluster(2, kafka_defaults=True, config={"group.min.session.timeout.ms": 100}) as cluster:
        yield cluster


def test_the_request_that_creates_a_topic_reports_it_unknown(strict):
    with Client(strict.broker(0).kafka_address) as client:
        first, second = (
            client.ask("Metadata", topics=[{"name": "new"}], allow_auto_topic_creation=True).topics[0]
            for _ in range(2)
        )
    assert (first.error_code, first.partitions) == (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, [])
    assert [len(each.replica_nodes) for each in second.partitions] == [1]


def test_the_defaults_are_kafkas_and_the_users_settings_win(strict):
    with Admin(strict.grpc_servers) as admin:
        config = admin.broker_config(0)
    assert config["group.initial.rebalance.delay.ms"] == "3000" and config["min.insync.replicas"] == "1"
    assert config["replica.lag.time.max.ms"] == "30000" and config["group.min.session.timeout.ms"] == "100"


def test_a_backfill_of_old_events_expires_at_once(strict):
    with Producer(strict.grpc_servers) as producer, Admin(strict.grpc_servers) as admin:
        producer.send("old", b"of 1970", timestamp=1000).result()
        strict.run_retention("old")
        assert admin.describe_logs(0)["old", 0].start_offset == 1


def test_native_transactions_follow_one_another(strict):
    with Producer(strict.grpc_servers, transactional_id="shop") as producer:
        for number in range(3):
            with producer.transaction():
                producer.send("paid", b"%d" % number)
    with Admin(strict.grpc_servers) as admin:
        eventually(lambda: admin.describe_logs(0)["paid", 0].high_watermark == 6)
