"""The exchange between a follower and its leader, run over real logs."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from kafkalite.api.ids import TopicPartition
from kafkalite.api.replication import Follow
from kafkalite.config.topic_config import TopicConfig
from kafkalite.log.directory import LogDirectory
from kafkalite.records.batch import read_header
from kafkalite.records.builder import build_batch
from kafkalite.replication.rules.divergence import find_divergence, lacks_committed, offset_to_keep


def open_logs(directory, count):
    return [directory.open_log(TopicPartition("t", n), "id", TopicConfig()) for n in range(count)]


def append(log, epoch):
    batch = build_batch([(None, b"%d" % epoch)], 0)
    log.append(batch, read_header(batch), epoch, 0)


def contents(log, offset=0):
    piece = log.slice(offset, end_offset=log.end_offset, max_bytes=1 << 20)
    return piece.read() if piece else b""


def match(follower, leader):
    """Returns where the follower ended after each cut."""
    cuts = []
    while divergence := find_divergence(
        leader, Follow(0, None, "", 0, follower.end_offset, follower.last_epoch)
    ):
        if (offset := offset_to_keep(follower, divergence)) is None:
            follower.reset(divergence.offset if divergence.epoch is None else 0)
        else:
            follower.truncate(offset)
        cuts.append(follower.end_offset)
        assert len(cuts) < 20
    return cuts


def test_a_follower_cuts_by_epoch_again_and_again_until_the_epochs_match(tmp_path):
    directory = LogDirectory(tmp_path, 0, sync=False)
    a, b = open_logs(directory, 2)
    for log, epochs in ((a, (0, 1, 3)), (b, (0, 2))):
        for epoch in epochs:
            append(log, epoch)
    assert match(a, b) == [2, 1]
    a.append_replicated(contents(b, 1), 0)
    assert contents(a) == contents(b)
    directory.close(discard=True)


def test_a_follower_sees_that_its_leader_lacks_what_is_committed_however_long_that_log_has_grown(tmp_path):
    directory = LogDirectory(tmp_path, 0, sync=False)
    follower, short, grown, refilled = open_logs(directory, 4)
    for log, epochs in (
        (follower, (0, 0, 0)),
        (short, (0,)),
        (grown, (0, 1, 1, 1)),
        (refilled, (1, 1, 1, 1)),
    ):
        for epoch in epochs:
            append(log, epoch)
    for leader in (short, grown, refilled):
        divergence = find_divergence(leader, Follow(0, None, "", 1, 3, 0))
        assert lacks_committed(follower, 2, divergence, compacts=False)
    directory.close(discard=True)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.sets(st.integers(0, 2))), max_size=10))
def test_after_any_run_of_elections_a_follower_keeps_exactly_what_it_shares_with_its_leader(terms):
    with tempfile.TemporaryDirectory() as path:
        directory = LogDirectory(Path(path), 0, sync=False)
        logs = open_logs(directory, 3)
        for epoch, (leading, appends, following) in enumerate(terms):
            leader = logs[leading]
            for _ in range(appends):
                append(leader, epoch)
            for follower in [logs[each] for each in following - {leading}]:
                ends = range(min(follower.end_offset, leader.end_offset))
                shared = sum(follower.epoch_at(offset) == leader.epoch_at(offset) for offset in ends)
                follow = Follow(0, None, "", 0, follower.end_offset, follower.last_epoch)
                if divergence := find_divergence(leader, follow):
                    assert not lacks_committed(follower, shared, divergence, compacts=False)
                match(follower, leader)
                assert follower.end_offset == shared
                follower.append_replicated(contents(leader, shared), 0)
                assert contents(follower) == contents(leader)
        directory.close(discard=True)
