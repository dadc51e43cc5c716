"""What a disk changes under a running broker reaches no reader."""

import os

import pytest

from kafkalite.log.log import LogDamagedError, LogSlice
from kafkalite.records.batch import HEADER
from tests.log.disk import batch_of, flip

RECORDS = [(b"key", b"value")] * 3
BATCH_BYTES = len(batch_of(*RECORDS))


def through_sendfile(piece):
    piece.check()
    return os.pread(piece.fileno(), piece.size_bytes, piece.position)


@pytest.mark.parametrize("load", [LogSlice.read, through_sendfile])
@pytest.mark.parametrize("victim", [0, 4, 5, 6, 11, 16, 19])
def test_a_flipped_bit_is_found_by_whoever_reads_its_batch_and_misleads_no_other(new_disk, load, victim):
    """Batches 0 to 11 are in an old segment, which is read through its index."""
    disk = new_disk(segment_bytes=12 * BATCH_BYTES, index_interval_bytes=3 * BATCH_BYTES)
    for number in range(20):
        disk.append(*RECORDS, epoch=number // 5)
    good, (segment, index) = disk.bytes(), divmod(victim, 12)
    for at, mask in [*((at, 0x08) for at in range(HEADER.size + 1)), (7, 0x01), (15, 0x01), (26, 0x02)]:
        flip(disk.files()[segment], index * BATCH_BYTES + at, mask)
        with pytest.raises(LogDamagedError):
            for number in (min(victim + 1, 19), max(victim - 1, 0), victim):
                piece = disk.log.slice(3 * number + 1, end_offset=60, max_bytes=1)
                assert disk.log.read(piece, load) == good[number * BATCH_BYTES :][:BATCH_BYTES], (at, number)
        assert disk.log.end_offset == 3 * victim, at

        disk.log.cut_damage()
        disk.log.append_replicated(good[victim * BATCH_BYTES :], 1)
        assert disk.bytes() == good


@pytest.mark.parametrize("load", [LogSlice.read, through_sendfile])
def test_a_file_that_shrinks_under_an_open_log_is_damage(new_disk, load):
    disk = new_disk(index_interval_bytes=0)
    disk.fill(3000)
    os.truncate(disk.files()[0], disk.log.size_bytes // 3 + 1)

    with pytest.raises(LogDamagedError, match="incomplete"):
        disk.log.read(disk.log.slice(2999, end_offset=3000, max_bytes=1), load)
    assert disk.log.end_offset == 1000
