"""What each client's admin calls do and say agrees with what kafkalite's own Admin sees."""

import pytest

from tests.support.consuming import Topic, read
from tests.support.waiting import eventually
from tests.system.interop.clients import CLIENTS, NEWEST_JAVA, opened

WITH_AN_ADMIN = [name for name in CLIENTS if name != "kcat"]


def test_metadata_names_each_partitions_replicas(shared_cluster, native, driver, fresh_name):
    assignment = [[2, 0], [0, 1], [1, 2]]
    native.create_topic(fresh_name, assignment=assignment)
    with opened(driver, "admin", shared_cluster):
        assert driver.replicas(topic=fresh_name) == assignment


@pytest.mark.parametrize("client", WITH_AN_ADMIN)
def test_a_topic_is_created_grown_configured_and_deleted(shared_cluster, native, driver, fresh_name):
    def replica_counts():
        return [len(each.replicas) for each in native.describe_topic(fresh_name).partitions]

    with opened(driver, "admin", shared_cluster):
        driver.create_topic(topic=fresh_name, partitions=2)
        assert replica_counts() == [3] * 2
        driver.add_partitions(topic=fresh_name, partitions=5)
        assert replica_counts() == [3] * 5

        driver.set_config(topic=fresh_name, name="retention.ms", value="123456")
        assert native.topic_config(fresh_name)["retention.ms"] == "123456"
        assert driver.config(topic=fresh_name, name="retention.ms") == "123456"

        driver.delete_topic(topic=fresh_name)
        eventually(lambda: fresh_name not in native.list_topics())


@pytest.mark.parametrize("client", WITH_AN_ADMIN)
def test_a_group_is_listed_described_and_deleted(shared_cluster, native, client, driver, fresh_name):
    topic = Topic(shared_cluster, fresh_name).fill(range(7))
    with opened(driver, "admin", shared_cluster):
        with topic.member() as member:
            read(member, 7)
            assert fresh_name in driver.groups()
            assert driver.member_count(group=fresh_name) == 1
        assert driver.member_count(group=fresh_name) == 0
        assert driver.committed(group=fresh_name, topic=fresh_name, partition=0) == 7

        if client != "aiokafka":  # it has no call for this
            driver.delete_group(group=fresh_name)
            assert fresh_name not in native.list_groups()


@pytest.mark.parametrize("client", [NEWEST_JAVA])
def test_java_deletes_a_topic_by_its_id_and_reads_the_features(shared_cluster, native, driver, fresh_name):
    native.create_topic(fresh_name)
    with opened(driver, "admin", shared_cluster):
        driver.delete_topic_by_id(topic=fresh_name)
        assert fresh_name not in native.list_topics()
        assert driver.features() == ["group.version=1", "transaction.version=2"]
