"""A user's tests, which `make test-install` runs in an environment that has only the plain install."""

import subprocess
import sys
import urllib.request
from importlib.resources import files
from importlib.util import find_spec

import confluent_kafka

from kafkalite import Admin, Cluster, Consumer


def kafkalite(*arguments):
    return subprocess.check_output([sys.executable, "-m", "kafkalite", *arguments], text=True)


def test_it_is_compiled_and_light_and_has_the_protos():
    assert "(compiled codec)" in kafkalite("--version")
    assert not [name for name in ("Cython", "numpy", "pyarrow", "pyspark") if find_spec(name)]
    assert "service Records" in (files("kafkalite") / "protos/kafkalite_api/v1/records.proto").read_text()


def test_records_survive_the_loss_of_their_leader(kafkalite_cluster, kafkalite_topic):
    cluster, topic = kafkalite_cluster, kafkalite_topic
    producer = confluent_kafka.Producer({"bootstrap.servers": cluster.bootstrap_servers})
    producer.produce(topic, b"paid", partition=0)
    assert producer.flush(30) == 0

    cluster.broker(cluster.leader(topic, 0)).kill()

    with Consumer(cluster.grpc_servers) as consumer:
        consumer.assign([(topic, 0)])
        assert [record.value for record in consumer.poll(30)] == [b"paid"]


def test_the_schema_registry_answers(kafkalite_cluster):
    with urllib.request.urlopen(f"{kafkalite_cluster.schema_registry_url}/subjects") as answer:
        assert answer.read() == b"[]"


def test_a_secured_cluster_starts():
    with Cluster(1, security="SASL_SSL") as cluster:
        assert Admin(cluster.grpc_servers, security=cluster.security).describe_cluster().brokers


def test_the_demo_passes_without_spark():
    printed = kafkalite("demo")

    assert "PASSED" in printed
    assert "[spark]" in printed
