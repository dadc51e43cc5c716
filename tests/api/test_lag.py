import pytest

from kafkalite.api.groups import DescribedGroup
from kafkalite.api.ids import TopicPartition
from kafkalite.api.lag import LogBounds, PartitionLag, partitions_read, total_lag

BOUNDS = LogBounds(start_offset=10, stable_offset=50, high_watermark=80)


@pytest.mark.parametrize(
    ("committed", "lag", "held"), [(None, 40, 30), (3, 40, 30), (20, 30, 30), (70, 0, 10), (99, 0, 0)]
)
def test_lag_counts_only_what_can_still_be_read(committed, lag, held):
    found = PartitionLag(committed, BOUNDS)
    assert (found.lag, found.held) == (lag, held)


def test_a_total_of_which_a_part_is_unknown_is_unknown():
    known = PartitionLag(20, BOUNDS)
    assert [total_lag(each) for each in ([known] * 2, [known, PartitionLag(0, None)], [])] == [60, None, None]


@pytest.mark.parametrize(("protocol_type", "indexes"), [("consumer", [0, 1, 2]), ("", [1])])
def test_subscribers_that_have_gone_still_owe_the_whole_topic(protocol_type, indexes):
    group = DescribedGroup("billing", "Empty", protocol_type, "", 1, ())
    committed = [TopicPartition("orders", 1), TopicPartition("deleted", 0)]
    found = partitions_read(group, committed, {"orders": 3, "deleted": 0}.get)
    assert found == [("orders", index) for index in indexes]
