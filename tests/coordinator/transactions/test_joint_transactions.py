from concurrent.futures import ThreadPoolExecutor

import pytest

from kafkalite import Admin, Fault, InvalidRequestError, JointTransaction
from kafkalite.api.ids import TRANSACTIONS_TOPIC, coordinator_partition
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible


def prepared(topic, joint, value):
    with transactional(topic) as producer:
        assert producer.join_transaction(joint)
        for _, partition in topic.partitions:
            send(producer, topic, value, partition=partition)
        return producer.prepare_transaction()


def test_a_commit_is_whole_though_its_coordinator_dies_before_and_amid_it(cluster, admin):
    topic = Topic(cluster, "output", 3, replication_factor=3)
    joint = JointTransaction(topic.name, "run")
    first, _, second = (prepared(topic, joint, value) for value in range(3))
    index = coordinator_partition(topic.name, len(admin.describe_topic(TRANSACTIONS_TOPIC).partitions))

    cluster.broker(cluster.leader(TRANSACTIONS_TOPIC, index)).kill()
    assert admin.describe_transaction(topic.name).open_joints == (joint,)
    cluster.heal()
    coordinator = cluster.broker(cluster.leader(TRANSACTIONS_TOPIC, index))
    markers = coordinator.inject(Fault("WriteMarkersRequest"))  # those for the other leaders go through
    with ThreadPoolExecutor() as pool:
        committing = pool.submit(admin.commit_joint_transaction, joint, [first, second])
        markers.wait()
        coordinator.kill()
        committing.result()

    assert visible(topic) == [0, 2] * 3
    assert not admin.abort_joint_transaction(joint)


def test_a_producer_goes_between_branches_and_its_own_transactions(shared_cluster, fresh_name):
    topic, joint = Topic(shared_cluster, fresh_name), JointTransaction(fresh_name, "run", 0)
    with transactional(topic) as producer, Admin(topic.servers) as admin:
        with pytest.raises(InvalidRequestError, match="transactional_id 'other'"):
            producer.join_transaction(JointTransaction("other", "run"))
        with producer.transaction():
            send(producer, topic, 0)
            with pytest.raises(InvalidRequestError, match="Only a branch"):
                producer.prepare_transaction()
        producer.join_transaction(joint)
        send(producer, topic, 1)[0].result()
        with pytest.raises(InvalidRequestError, match="ends with prepare_transaction"):
            producer.commit_transaction()
        producer.abort_transaction()
        producer.join_transaction(joint)
        send(producer, topic, 2)
        admin.commit_joint_transaction(joint, [producer.prepare_transaction()])
        assert not producer.join_transaction(joint)
        with producer.transaction():
            send(producer, topic, 3)

    assert visible(topic) == [0, 2, 3]
