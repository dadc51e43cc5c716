"""What the tests of backups and recovery share."""

import shutil

from kafkalite import Admin, Producer
from tests.support.probe import read_all

SMALL = {"auto.leader.rebalance.enable": False, "offsets.topic.num.partitions": 1}
BEHIND = "is behind .* run kafkalite recover"


def put_back(copy, place):
    shutil.rmtree(place)
    shutil.copytree(copy, place)


def restore_zookeeper(cluster, backup):
    cluster.local_zookeeper.kill()
    put_back(backup, cluster.data_dir / "zookeeper")
    cluster.local_zookeeper.start()


def write(cluster, topic, *values, **settings):
    with Producer(cluster.grpc_servers, **settings) as producer:
        for value in values:
            producer.send(topic, value, key=value, partition=0).result()


def read(cluster, topic):
    return [record.value for record in read_all(cluster, topic)]


def describe_topics(cluster):
    with Admin(cluster.grpc_servers) as admin:
        return {
            topic.name: (
                topic.id,
                [partition.replicas for partition in topic.partitions],
                admin.topic_config(topic.name, defaults=False),
            )
            for topic in admin.describe_topics()
        }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
