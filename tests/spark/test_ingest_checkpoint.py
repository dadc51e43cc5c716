"""The stored forms of a checkpoint."""

import json

import pytest

from kafkalite import TopicPartition
from pyspark_kafkalite.epochs import Position
from pyspark_kafkalite.ingest.checkpoint import Checkpoint

LAYOUT = {
    "cluster_id": "c",
    "schema": {"type": "struct", "fields": []},
    "schema_text": "id INT",
    "partition_by_date": True,
    "moves": {"run/a.staged": "date=2024-01-31/a.parquet"},
}


@pytest.mark.parametrize(
    ("added", "epochs"),
    [
        ({"version": 1}, [None, None]),
        ({"version": 2, "leader_epochs": [3, None], "is_widening": True}, [3, None]),
    ],
)
def test_the_versions_of_one_topic_open_whole(added, epochs):
    stored = LAYOUT | {"topic": "orders", "topic_id": "i", "offsets": [7, 0]} | added

    checkpoint = Checkpoint.decode(json.dumps(stored), "here")

    assert checkpoint == Checkpoint(
        **LAYOUT,
        is_widening="is_widening" in added,
        topic_ids={"orders": "i"},
        positions={
            TopicPartition("orders", 0): Position(7, epochs[0]),
            TopicPartition("orders", 1): Position(0, epochs[1]),
        },
    )
    assert Checkpoint.decode(checkpoint.encode(), "here") == checkpoint


def test_partitions_keep_their_numbers_in_whatever_order_they_were_added():
    positions = {TopicPartition(topic, n): Position(n, 1) for n in reversed(range(12)) for topic in "ba"}
    checkpoint = Checkpoint(**LAYOUT, topic_ids={"a": "i", "b": ""}).at(positions)

    assert Checkpoint.decode(checkpoint.encode(), "here") == checkpoint
