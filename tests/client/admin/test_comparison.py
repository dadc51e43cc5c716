"""Replicas that are unlike for a good reason, and for none."""

import asyncio
from types import SimpleNamespace

import pytest

from kafkalite.api.admin import CheckedLog
from kafkalite.api.ids import TopicPartition
from kafkalite.client.admin.comparison import Comparison
from kafkalite.records.builder import build_batch
from kafkalite.records.fingerprints import fingerprints, pack

WRITTEN = [(b"a", b"1"), (b"b", b"1"), (b"a", b"2"), (b"b", None), (b"c", b"1"), (b"a", b"3")]
ALL = range(len(WRITTEN))


def findings(*held, is_compacted=True, committed=6, starts=(0, 0, 0), then=None):
    """Each replica holds these offsets of WRITTEN, and with `then` others after the first have been read."""
    held = list(held)

    def fingerprint(offset):
        return next(fingerprints(build_batch([WRITTEN[offset]], 0), (), 0))._replace(offset=offset)

    async def ask(broker, request):
        if then and request.offset >= committed:
            held[:] = then
        end_offset = min(request.end_offset, request.offset + 2)
        found = [fingerprint(each) for each in held[broker] if request.offset <= each < end_offset]
        return CheckedLog(
            start_offset=starts[broker],
            high_watermark=len(WRITTEN),
            end_offset=len(WRITTEN),
            is_compacted=is_compacted,
            next_offset=end_offset,
            size_bytes=0,
            digest=pack(found),
            problem=None,
        )

    logs = {
        broker: SimpleNamespace(start_offset=starts[broker], high_watermark=committed, end_offset=committed)
        for broker in range(len(held))
    }
    comparison = Comparison(TopicPartition("t", 0), "id", logs, ask)
    asyncio.run(comparison.run())
    return [(each.brokers, each.detail) for each in comparison.findings]


def test_replicas_at_different_stages_of_compaction_are_alike():
    assert findings(ALL, [3, 4, 5], [4, 5]) == []


def test_a_record_may_be_superseded_by_one_written_since_the_start():
    assert findings(ALL, ALL, [4, 5], committed=3) == []


def test_a_record_that_its_holder_has_compacted_away_meanwhile_is_no_difference():
    assert findings([1, 4, 5], [4, 5], [4, 5], committed=5, then=[[4, 5]] * 3) == []


def test_a_deleted_key_that_lives_on_names_its_holder():
    assert findings([4, 5], [1, 4, 5], [4, 5]) == [
        ((1,), "Offset 1 is on broker 1 but not on brokers 0, 2, and no later record has its key")
    ]


def test_a_lost_last_value_names_the_replica_that_lacks_it():
    assert [brokers for brokers, _ in findings(ALL, ALL, [5])] == [(2,)]


def test_without_compaction_any_missing_record_is_a_difference_and_is_reported_once():
    assert findings(ALL, [2, 4, 5], ALL, is_compacted=False) == [((1,), "Offset 0 is not as on brokers 0, 2")]


def test_two_replicas_that_differ_are_both_named():
    assert findings(ALL, [0, 2, 3, 4, 5], is_compacted=False) == [((0, 1), "At offset 1")]


@pytest.mark.parametrize(("second", "named"), [(ALL, []), (ALL[1:], [(0, 1)])])
def test_what_one_replica_has_dropped_by_retention_is_still_compared_on_the_others(second, named):
    found = findings(ALL, second, ALL[3:], is_compacted=False, starts=(0, 0, 3))
    assert [brokers for brokers, _ in found] == named
