"""A few bytes for each record, by which replicas are compared where compaction has left them unlike."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kafkalite.api.data import AbortedRange
from kafkalite.api.ids import Records
from kafkalite.records.batch import CONTROL, TRANSACTIONAL, batches
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import drop_aborted, read_marker

_PACKED = struct.Struct(">q8s8s?")
_NO_KEY = bytes(8)


class Fingerprint(NamedTuple):
    offset: int
    content: bytes  # a hash of all that compaction leaves unchanged
    key: bytes  # a hash of the key whose earlier records this one supersedes, or else zeros
    may_vanish: bool  # compaction can remove it though nothing supersedes it

    @property
    def supersedes(self) -> bool:
        return self.key != _NO_KEY


def fingerprints(
    records: Records, aborted: Sequence[AbortedRange], stable_offset: int
) -> Iterator[Fingerprint]:
    """Of each record and marker. A transaction's outcome is not known from `stable_offset` on."""
    kept = {header.base_offset for header, _ in batches(drop_aborted(records, aborted))}
    for header, batch in batches(records):
        origin = (header.leader_epoch, header.producer_id, header.producer_epoch)
        if header.attributes & CONTROL:
            if marker := read_marker(batch):
                yield Fingerprint(header.base_offset, _hash(origin, marker), _NO_KEY, True)
            continue
        is_aborted = header.base_offset not in kept
        is_open = bool(header.attributes & TRANSACTIONAL) and header.base_offset >= stable_offset
        for record in read_records(batch, "", 0, 0):
            content = _hash((origin, record.timestamp, record.key, record.headers), record.value)
            key = _NO_KEY if is_aborted or record.key is None else _hash((), record.key)
            may_vanish = is_aborted or is_open or record.key is None or record.value is None
            yield Fingerprint(record.offset, content, key, may_vanish)


def pack(found: Sequence[Fingerprint]) -> bytes:
    return b"".join([_PACKED.pack(*each) for each in found])


def unpack(packed: bytes) -> Iterator[Fingerprint]:
    return map(Fingerprint._make, _PACKED.iter_unpack(packed))


def _hash(fields: object, last: object) -> bytes:
    """`last` may be long, so bytes there are hashed as they are."""
    is_bytes = isinstance(last, bytes)
    digest = hashlib.blake2b(repr((fields, is_bytes)).encode(), digest_size=8)
    digest.update(last if isinstance(last, bytes) else repr(last).encode())
    return digest.digest()
