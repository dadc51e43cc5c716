"""An operator's marker ends a transaction that hangs, and never a part of a live one."""

from kafkalite import ErrorCode, JointTransaction, Producer, ProducerId
from tests.coordinator.transactions.test_transactions import T1, Steps, committed, leader
from tests.listeners.kafka.client import Client
from tests.support.probe import T0, hang_transaction


def force_abort(cluster, producer):
    topics = [{"name": "t", "partition_indexes": [0]}]
    marker = {"producer_id": producer.id, "producer_epoch": producer.epoch, "topics": topics}
    with Client(leader(cluster, T0).kafka_address) as client:
        answer = client.ask(
            "WriteTxnMarkers", markers=[marker | {"transaction_result": False, "coordinator_epoch": 0}]
        )
    return answer.markers[0].topics[0].partitions[0].error_code


def test_no_part_of_a_live_transaction_or_branch_can_be_aborted(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("t", 2)
    live = Steps(cluster)
    live.write(b"whole", T0, T1)
    assert force_abort(cluster, live.transaction.producer) == ErrorCode.INVALID_TXN_STATE
    live.end(commit=True)
    assert (committed(cluster, T0), committed(cluster, T1)) == ([b"whole"], [b"whole"])

    with Producer(cluster.grpc_servers, transactional_id="job") as producer:
        producer.join_transaction(JointTransaction("job", "run"))
        producer.send("t", b"branch", partition=0)
        branch = producer.prepare_transaction()
    assert force_abort(cluster, branch) == ErrorCode.INVALID_TXN_STATE


def test_a_transaction_that_no_coordinator_knows_can_be_aborted(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t", 1)
    hang_transaction(cluster.broker(0), 77)
    live = Steps(cluster)
    live.write(b"behind it", T0)
    live.end(commit=True)
    assert not force_abort(cluster, ProducerId(77, 0))
    assert committed(cluster, T0) == [b"before", b"behind it"]
