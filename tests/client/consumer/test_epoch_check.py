"""A consumer asks a new leader where the last epoch ended, while an older route may still be fetching."""

import asyncio

import pytest

from kafkalite.api.data import FoundOffset, FoundOffsets
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer.fetcher import Fetcher, _Route


class Scan:
    partition = TopicPartition("t", 0)
    leader_epoch, fetch_offset = 0, 10


class Overtaken(Fetcher):
    """Offsets 10 to 19 of epoch 1 arrive while it waits to hear where epoch 0 ended."""

    def __init__(self, scan, ends):
        self._router, self._scan, self._ends, self.losses = self, scan, ends, []

    async def ask(self, leader, request, lane):
        self._scan.leader_epoch, self._scan.fetch_offset = 1, 20
        return FoundOffsets(tuple(FoundOffset(self._ends[each.epoch]) for each in request.partitions))

    def _fail_on(self, route, scan, error):
        self.losses.append(error.end_offset)


@pytest.mark.parametrize(
    ("epoch", "ends", "losses"), [(1, {0: 10}, []), (2, {0: 10, 1: 20}, []), (2, {0: 10, 1: 15}, [15])]
)
def test_records_of_a_later_epoch_are_judged_by_that_epochs_end(epoch, ends, losses):
    fetcher = Overtaken(scan := Scan(), ends)
    asyncio.run(fetcher._check_epochs(_Route(0, {scan: epoch}), 0))
    assert fetcher.losses == losses
