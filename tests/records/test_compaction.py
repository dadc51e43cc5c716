import random

import pytest

from kafkalite.records.batch import CONTROL, DELETE_HORIZON, LOG_APPEND_TIME, read_header
from kafkalite.records.compaction import OffsetMap, retain
from kafkalite.records.compression import Compression
from kafkalite.records.key_hash import KeyHash
from tests.records.samples import batch_of, offsets_in, rows_in


def keyed(keys, base_offset=0, **fields):
    return batch_of([(7, key, b"v", []) for key in keys], base_offset=base_offset, **fields)


def mapped(*batches):
    offsets = OffsetMap(1 << 20)
    assert all(offsets.add(batch) for batch in batches)
    return offsets


def cleaned(batch, offsets, drop_tombstones=False, horizon=None, keep_empty=False):
    return retain(
        batch, offsets, drop_tombstones=drop_tombstones, delete_horizon_ms=horizon, keep_empty=keep_empty
    )


@pytest.mark.parametrize("codec", Compression)
def test_only_the_last_record_of_each_key_remains_at_its_offset(codec):
    rng = random.Random(int(codec))
    keys = [None, b"", *(rng.randbytes(rng.randrange(1, 20)) for _ in range(1500))]
    rows = [
        (rng.randrange(10**6), rng.choice(keys), rng.choice([None, b"v"]), [("h", b"")]) for _ in range(2000)
    ]
    log = [batch_of(rows[start : start + 100], codec, base_offset=start) for start in range(0, 2000, 100)]
    offsets = mapped(*log)
    remains = b"".join(cleaned(batch, offsets, horizon=10**12) or b"" for batch in log)
    last = sorted({row[1]: offset for offset, row in enumerate(rows) if row[1] is not None}.values())
    assert offsets_in(remains) == last
    assert rows_in(remains) == [rows[offset] for offset in last]
    assert len(offsets) == len(last)


def test_a_rewritten_batch_keeps_its_place_its_producer_and_its_codec():
    fields = {"leader_epoch": 3, "producer_id": 9, "producer_epoch": 2, "base_sequence": 5}
    batch = keyed([b"a", b"b", b"c"], 10, codec=Compression.LZ4, **fields)
    header = read_header(cleaned(batch, mapped(keyed([b"a", b"c"], 20))))
    assert header == read_header(batch)._replace(record_count=1, crc=header.crc, length=header.length)


def test_a_batch_that_loses_nothing_is_not_copied():
    batch, control = keyed([b"a"], 5), keyed([b"a"], attributes=CONTROL)
    assert cleaned(batch, mapped(batch), horizon=99) is batch
    assert cleaned(control, mapped(batch)) is control
    assert len(mapped(control)) == 0


def test_an_emptied_batch_goes_unless_its_header_is_wanted():
    batch, offsets = keyed([b"a", b"a"], codec=Compression.GZIP, producer_id=4), mapped(keyed([b"a"], 2))
    empty = cleaned(batch, offsets, keep_empty=True)
    header = read_header(empty)
    assert (header.record_count, header.end_offset, header.producer_id, rows_in(empty)) == (0, 2, 4, [])
    assert cleaned(empty, offsets, keep_empty=True) is empty
    assert cleaned(batch, offsets) is cleaned(empty, offsets) is None


@pytest.mark.parametrize("attributes", [0, LOG_APPEND_TIME])
def test_a_tombstone_gets_its_horizon_once_and_goes_when_told(attributes):
    batch = batch_of([(5, b"a", None, []), (9, b"b", b"", [])], attributes=attributes)
    marked = cleaned(batch, mapped(), horizon=10**12)
    header = read_header(marked)
    assert (header.attributes, header.base_timestamp) == (attributes | DELETE_HORIZON, 10**12)
    assert rows_in(marked) == rows_in(batch)
    assert cleaned(marked, mapped(), horizon=10**13) is marked
    assert rows_in(cleaned(marked, mapped(), drop_tombstones=True)) == rows_in(batch)[1:]


def test_a_full_map_refuses_new_keys_but_never_its_first_batch():
    keys = [b"%d" % number for number in range(50)]
    offsets = OffsetMap(0)
    assert offsets.add(keyed(keys))
    assert not offsets.add(keyed([b"0", b"new"], 50))
    assert offsets.add(keyed([b"1"], 52))
    assert offsets_in(cleaned(keyed(keys), offsets)) == [0, *range(2, 50)]


def test_a_map_holds_a_key_for_every_thirty_bytes():
    offsets = OffsetMap(72_000)
    taken = [offsets.add(keyed([b"%d.%d" % (batch, key) for key in range(100)])) for batch in range(25)]
    assert taken == [True] * 24 + [False]


def test_keys_are_hashed_as_openssl_computes_siphash():
    hashed = KeyHash(bytes(range(16))).of
    assert hashed(b"").hex() == "a3817f04ba25a8e66df67214c7550293"
    assert hashed(bytes(range(200, 219))).hex() == "c8e9f11b41e4b1c7d4a62a33518d2442"
