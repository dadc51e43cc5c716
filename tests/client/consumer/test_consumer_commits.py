"""What is committed, and when."""

import pytest

from kafkalite import Admin, RebalanceError
from tests.support.consuming import Topic, offsets, read
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name).fill(range(10))


@pytest.fixture(params=["reader", "member"])
def start(topic, request):
    return lambda **settings: getattr(topic, request.param)(group_id=topic.name, **settings)


def test_a_commit_stores_the_next_offset_where_the_next_consumer_starts(topic, start):
    [partition] = topic.partitions
    with start(enable_auto_commit=False) as consumer:
        assert consumer.committed(partition) is None
        read(consumer, 3)
        consumer.commit()
        assert consumer.committed(partition) == 3
        consumer.commit({partition: 5})
        read(consumer, 5)
    with start() as consumer:
        assert offsets(read(consumer, 1)) == [5]


def test_a_clean_close_commits_what_was_returned_and_not_what_was_fetched(topic, start):
    with start() as consumer:
        read(consumer, 4)
    assert topic.committed() == {0: 4}


def test_an_exception_commits_nothing_even_through_a_callback(topic):
    with (
        pytest.raises(ZeroDivisionError),
        topic.member({"on_revoke": lambda _: consumer.commit()}) as consumer,
    ):
        read(consumer, 4)
        raise ZeroDivisionError
    assert topic.committed() == {}
    with Admin(topic.servers) as admin:
        assert admin.describe_group(topic.name).members == ()


def test_auto_commit_never_covers_the_record_in_hand(topic, start):
    [partition] = topic.partitions
    with start(auto_commit_interval_ms=1) as consumer:
        for record in consumer:
            assert (consumer.committed(partition) or 0) <= record.offset
            if record.offset == 9:
                break
        eventually(lambda: consumer.poll(0.01) == [] and consumer.committed(partition) == 10)


def test_giving_up_an_assignment_commits_it(topic):
    with topic.reader(group_id=topic.name) as consumer:
        read(consumer, 2)
        consumer.assign([])
        assert topic.committed() == {0: 2}


def test_only_its_owner_may_commit_a_partition_of_a_live_group(topic):
    with topic.member() as member, topic.reader(group_id=topic.name, enable_auto_commit=False) as outsider:
        read(member, 2)
        with pytest.raises(RebalanceError):
            outsider.commit({topic.partitions[0]: 9})
        with pytest.raises(RebalanceError, match="not this member's"):
            member.commit({(topic.name, 1): 9})
    assert topic.committed() == {0: 2}
