"""How long an open transaction has left, when a clock is wrong."""

import pytest

from kafkalite.api.data import ProducerId
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.rules.effects import Now, Wake
from kafkalite.coordinator.transactions.rules.records import Status, Stored, TransactionRecord
from kafkalite.coordinator.transactions.rules.transactions import TransactionalIds

TIMEOUT_MS, DAY_MS = 6000, 86_400_000


@pytest.mark.parametrize(
    ("started_ms", "now", "left_ms"),
    [
        pytest.param(0, Now(0, 2000), 4000, id="no clock is wrong"),
        pytest.param(0, Now(0, DAY_MS + 2000, doubt_ms=DAY_MS), 4000, id="this clock has jumped ahead"),
        pytest.param(DAY_MS, Now(0, 2000), TIMEOUT_MS, id="the last coordinator's was ahead"),
    ],
)
def test_a_wrong_clock_neither_cuts_a_transaction_short_nor_keeps_it_open(started_ms, now, left_ms):
    partitions = frozenset({TopicPartition("t", 0)})
    stored = Stored(ProducerId(7, 3), TIMEOUT_MS, Status.Ongoing, started_ms, started_ms, partitions)
    machine = TransactionalIds(BrokerConfig(), {}, 0)
    machine.load(*TransactionRecord("id", stored).encode())

    [timer] = [each for each in machine.on_loaded(now) if isinstance(each, Wake)]

    assert timer.at_ms == left_ms
