"""Reading and committing while brokers fail."""

import pytest

from kafkalite import ErrorCode, OffsetOutOfRangeError, TimedOutError
from kafkalite.api.ids import OFFSETS_TOPIC, coordinator_partition
from kafkalite.faults.kinds import Fault
from tests.support.consuming import Topic, offsets, poll_until, read
from tests.support.waiting import eventually


def coordinator(cluster, group_id):
    return cluster.broker(cluster.leader(OFFSETS_TOPIC, coordinator_partition(group_id, 50)))


@pytest.mark.parametrize("fault", ["kill", "stop", "pause"])
def test_reading_rides_through_the_loss_of_the_leader(cluster, fault):
    topic = Topic(cluster, "orders").fill(range(5))
    with topic.reader(request_timeout_ms=600_000) as consumer:
        records = read(consumer, 5)
        getattr(cluster.broker(cluster.leader("orders", 0)), fault)()
        topic.fill(range(5, 10))
        assert [int(record.value) for record in records + read(consumer, 5)] == list(range(10))


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_member_keeps_its_partitions_and_commits_through_the_loss_of_its_coordinator(cluster, fault):
    topic = Topic(cluster, "orders").fill(range(10))
    moved = []
    with topic.member({"on_revoke": moved.append}, session_timeout_ms=60_000) as consumer:
        read(consumer, 3)
        consumer.commit()
        getattr(coordinator(cluster, "orders"), fault)()
        assert consumer.committed(topic.partitions[0]) == 3
        assert offsets(read(consumer, 3)) == [3, 4, 5]
        consumer.commit()
        assert (topic.committed(), moved) == ({0: 6}, [])


def test_a_commit_is_not_undone_by_the_retry_of_an_earlier_one(cluster):
    topic = Topic(cluster, "orders").fill(range(10))
    [partition] = topic.partitions
    with topic.reader(group_id="orders", auto_commit_interval_ms=1) as consumer:
        consumer.seek(partition, 2, end_offset=2)
        refusal = Fault("CommitOffsetsRequest", "fail", code=ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        with coordinator(cluster, "orders").inject(refusal) as fault:
            poll_until(lambda: fault.fired >= 20, consumer)
        retrying = consumer._commits._pending
        consumer.commit({partition: 8})
        eventually(retrying.done)
        assert consumer.committed(partition) == 8


def test_an_outage_that_lasts_is_an_error_that_names_its_cause_and_reading_resumes_after_it(cluster):
    topic = Topic(cluster, "orders", 2, replication_factor=1).fill("a")
    with topic.reader(retry_timeout_ms=1500) as consumer:
        read(consumer, 2)
        cluster.broker(1).kill()
        topic.fill("b", [0])
        healthy, stranded = consumer._inbox.scans.values()
        eventually(lambda: healthy.fetch_offset == 2 and "no leader" in stranded.outage.cause)
        records = []  # they come before the error or after it, as the outage is young or old by now
        with pytest.raises(TimedOutError, match="orders-1 could not be read: it has no leader"):
            while polled := consumer.poll(30):
                records += polled
        assert [record.partition for record in records or read(consumer, 1)] == [0]

        cluster.broker(1).start()
        topic.fill("c", [1])
        eventually(lambda: all(scan.outage.since_s is None for scan in consumer._inbox.scans.values()))
        assert [record.value for record in read(consumer, 1)] == [b"c"]

        for broker in cluster.brokers:  # or the last to die could report that a partition has no leader
            broker.pause()
        for broker in cluster.brokers:
            broker.kill()
        with pytest.raises(TimedOutError, match="No connection to"):
            consumer.poll(30)


def test_records_that_an_unclean_election_took_back_are_not_skipped_in_silence(cluster):
    unclean = {"unclean.leader.election.enable": True, "min.insync.replicas": 1}
    topic = Topic(cluster, "orders", replication_factor=2, config=unclean).fill("ab")
    cluster.broker(1).stop()
    with topic.fill("cd").reader() as strict, topic.reader(auto_offset_reset="latest") as lenient:
        for consumer in (strict, lenient):
            consumer.seek(topic.partitions[0], 0)
            read(consumer, 4)
            consumer.pause()
        cluster.broker(0).kill()
        cluster.broker(1).start()
        topic.fill("wxyz")

        strict.resume()
        with pytest.raises(OffsetOutOfRangeError, match="orders-0 lost offsets 2 to 3"):
            strict.poll(30)
        lenient.resume()
        assert [record.value for record in read(lenient, 4)] == [b"w", b"x", b"y", b"z"]
