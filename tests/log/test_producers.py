"""A retry is stored once, and a producer's batches stay in order."""

import pytest

from kafkalite.api.errors import ErrorCode, KafkaliteError
from tests.log.disk import header_of

RECORD = (b"k", b"v")


def verdict(disk, producer, count=1):
    try:
        stored = disk.log.producers.check(header_of(*[RECORD] * count, producer=producer))
    except KafkaliteError as error:
        return error.code.name
    return "new" if stored is None else stored.base_offset


def write(disk, sequences, epoch=0, **options):
    for sequence in sequences:
        disk.append(producer=(7, epoch, sequence), **options)


@pytest.mark.parametrize(
    ("producer", "count", "expected"),
    [
        ((7, 1, 7), 1, "new"),
        ((7, 1, 6), 1, 6),
        ((7, 1, 2), 1, 2),
        ((7, 1, 1), 1, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER.name),
        ((7, 1, 5), 2, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER.name),
        ((7, 1, 8), 1, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER.name),
        ((7, 0, 6), 1, ErrorCode.INVALID_PRODUCER_EPOCH.name),
        ((7, 2, 0), 1, "new"),
        ((7, 2, 6), 1, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER.name),
        ((8, 0, 41), 1, "new"),
        (None, 1, "new"),
    ],
)
def test_only_an_exact_retry_of_the_last_five_batches_is_a_duplicate(new_disk, producer, count, expected):
    disk = new_disk()
    write(disk, range(7), epoch=1)
    assert verdict(disk, producer, count) == expected


def test_sequences_wrap(new_disk):
    disk = new_disk()
    disk.append(RECORD, RECORD, RECORD, producer=(7, 0, 2**31 - 2))
    assert (verdict(disk, (7, 0, 1)), verdict(disk, (7, 0, 2**31 - 2), 3)) == ("new", 0)


def test_a_producer_is_remembered_after_its_records_are_deleted_and_the_broker_is_killed(new_disk):
    disk = new_disk()
    write(disk, range(3))
    disk.log.advance_start(3)
    disk.kill()
    assert (disk.open().size_bytes, verdict(disk, (7, 0, 2))) == (0, 2)


def test_a_truncation_brings_back_the_earlier_batches_and_epoch(new_disk):
    disk = new_disk(segment_bytes=200)
    write(disk, range(12))
    write(disk, range(2), epoch=1)
    disk.restart().truncate(5)
    assert [verdict(disk, (7, 0, sequence)) for sequence in range(6)] == [0, 1, 2, 3, 4, "new"]


def test_a_producer_expires_by_its_last_append_and_not_by_its_timestamps(new_disk):
    disk = new_disk()
    write(disk, [0], timestamp_ms=1, now_ms=500)
    disk.restart().producers.expire(500)
    assert 7 in disk.log.producers
    disk.log.producers.expire(501)
    assert 7 not in disk.log.producers
