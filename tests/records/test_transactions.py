"""Markers, and the filter that a read_committed consumer applies."""

import struct

import pytest

from kafkalite.api.data import AbortedRange
from kafkalite.api.errors import InvalidRecordError
from kafkalite.config.topic_config import TopicConfig
from kafkalite.records.admission import admit
from kafkalite.records.batch import TRANSACTIONAL, crc_matches, emptied, read_header
from kafkalite.records.builder import build_batch, stamp_producer
from kafkalite.records.compaction import with_horizon
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import Marker, build_marker, drop_aborted, read_marker


def data(producer_id, *, transactional=True, sequence=0):
    batch = build_batch([(b"k", b"v")], 1)
    stamp_producer(batch, producer_id, 0, sequence, transactional)
    return batch


def marker(producer_id, *, commit=False):
    return build_marker(producer_id, 3, commit=commit, coordinator_epoch=9, timestamp_ms=1000)


def in_order(*batches):
    return b"".join(struct.pack(">q", offset) + batch[8:] for offset, batch in enumerate(batches))


@pytest.mark.parametrize("commit", [False, True])
def test_a_marker_is_a_control_batch_of_one_record_and_survives_a_horizon(commit):
    batch = marker(7, commit=commit)
    header = read_header(batch)
    assert batch[61:] == build_batch([(struct.pack(">hh", 0, commit), struct.pack(">hi", 0, 9))], 1000)[61:]
    assert header[5:] == (0x30, 0, 1000, 1000, 7, 3, -1, 1) and crc_matches(batch, header)
    assert read_marker(batch) == read_marker(with_horizon(batch, 2**62)) == Marker(commit, 9)
    assert read_marker(emptied(header)) is None


def test_a_batch_of_data_is_not_read_as_a_marker():
    with pytest.raises(InvalidRecordError, match="not a transaction's marker"):
        read_marker(data(7))


def test_a_client_may_write_transactional_data_with_a_sequence_but_no_marker():
    assert admit(data(7), TopicConfig(), 1)[0].attributes == TRANSACTIONAL
    for refused in (data(7, sequence=-1), data(-1), marker(7)):
        with pytest.raises(InvalidRecordError):
            admit(refused, TopicConfig(), 1)


def test_only_a_producers_transactional_batches_within_its_ranges_are_dropped():
    records = in_order(
        *(data(7), data(8), data(7), marker(7), data(7), marker(7, commit=True)),
        *(data(7, transactional=False), data(7), marker(7), data(9)),
    )
    aborted = [AbortedRange(7, 7, 8), AbortedRange(9, 9, 50), AbortedRange(7, 0, 3)]
    assert [r.offset for r in read_records(drop_aborted(records, aborted), "", 0, 0)] == [1, 4, 6]
    assert drop_aborted(records, [AbortedRange(8, 2, 20)]) is records


@pytest.mark.parametrize("damage", [lambda batch: batch[:-1], lambda batch: batch[:-1] + b"\xff"])
def test_the_filter_does_not_hide_damage(damage):
    with pytest.raises(InvalidRecordError):
        read_records(drop_aborted(damage(in_order(data(7))), [AbortedRange(7, 0, 1)]), "", 0, 0)
