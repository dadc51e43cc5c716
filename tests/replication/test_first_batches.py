"""A refused batch holds back its producer's later ones, but not for ever."""

from types import SimpleNamespace

import pytest

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.replication.rules.first_batches import RefusedBatches

PARTITION = TopicPartition("t", 0)


def header(producer_id, sequence):
    return SimpleNamespace(producer_id=producer_id, producer_epoch=0, base_sequence=sequence)


def test_a_refusal_expires_counting_from_its_producers_latest():
    refused = RefusedBatches()
    refused.on_refusal(PARTITION, header(7, 5), now_ms=0)
    refused.on_refusal(PARTITION, header(8, 5), now_ms=10)
    refused.on_refusal(PARTITION, header(7, 6), now_ms=20)
    refused.expire(before_ms=15)
    refused.admit(PARTITION, header(8, 10), known=False)
    with pytest.raises(KafkaliteError, match="must first send 5 again"):
        refused.admit(PARTITION, header(7, 6), known=False)
    refused.expire(before_ms=25)
    assert not refused
