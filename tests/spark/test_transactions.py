import pytest

from tests.spark.tasks import read_offsets
from tests.support.consuming import Topic
from tests.support.transacting import send, transactional, visible


@pytest.mark.parametrize("max_records", [1, 100])
def test_a_read_is_read_committed_unless_it_asks_otherwise(shared_cluster, fresh_name, max_records):
    topic = Topic(shared_cluster, fresh_name)
    options = {"subscribe": fresh_name, "maxRecordsPerPartition": max_records}
    with transactional(topic) as producer:
        for end in (producer.abort_transaction, producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            send(producer, topic, 0, 1)
            producer.flush()
            end()
        assert visible(topic) == [0, 1]
        producer.begin_transaction()
        send(producer, topic, 2)[0].result()

        assert read_offsets(shared_cluster, **options) == {0: [3, 4]}
        options["kafka.isolation.level"] = "read_uncommitted"
        assert read_offsets(shared_cluster, **options) == {0: [0, 1, 3, 4, 6, 7, 9]}
