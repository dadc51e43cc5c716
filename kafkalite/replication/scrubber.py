"""Checks this broker's logs against its disk: slowly in the background, and a step at a time for `verify`."""

import asyncio
import hashlib
import itertools
import logging
import random
from collections.abc import Iterator
from typing import NamedTuple

from kafkalite.api.admin import CheckedLog, CheckLogRequest
from kafkalite.api.errors import InvalidRequestError, UnavailableError, UnknownTopicError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.log.log import LogSlice
from kafkalite.log.scan import FlawError
from kafkalite.log.uncached import read_uncached
from kafkalite.records.fingerprints import Fingerprint, fingerprints, pack
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition

logger = logging.getLogger(__name__)

_PIECE_BYTES = 1 << 20  # what the event loop checks in one turn
_MIN_PIECE_BYTES = 64 << 10  # a smaller read costs a disk as much
_MAX_STEP_BYTES = 16 << 20
_MAX_FINGERPRINTS = 50_000  # in one answer
_FIRST_PASS_S = 60  # a broker that has just started has catching up to do


class _Piece(NamedTuple):
    """Checked batches, or none where the log has none or is damaged."""

    records: Records
    next_offset: int
    damage: str | None = None


class Scrubber:
    """Damage takes the replica offline, to be refilled from another, unless no other is in sync.

    Then going offline would mend nothing and stop the whole partition, so the damage is only reported.
    """

    def __init__(self, replicas: LocalReplicas) -> None:
        self._replicas = replicas

    async def scrub_forever(self) -> None:
        interval_s = self._replicas.config.log_scrub_interval_ms / 1000
        await asyncio.sleep(min(interval_s, _FIRST_PASS_S))
        while True:
            if not self._replicas.config.log_scrub_bytes_per_second:
                await asyncio.sleep(min(interval_s, _FIRST_PASS_S))
                continue
            # In a new order each time, or a broker that often restarts would never reach the last ones.
            ids = sorted(id for id, each in self._replicas.partitions.items() if each.log.size_bytes)
            random.Random(self._replicas.world.random_id()).shuffle(ids)
            size_bytes = sum([await self._scrub(id) for id in ids])
            logger.info("The scrub has read %d bytes of %d replicas", size_bytes, len(ids))
            await asyncio.sleep(interval_s)

    async def check(self, request: CheckLogRequest) -> CheckedLog:
        """Equal logs give equal answers, wherever their segments end."""
        if request.max_bytes < 1:
            raise InvalidRequestError(f"max_bytes must be at least 1, not {request.max_bytes}")
        partition = self._held(request.partition, request.topic_id)
        offset, left_bytes = request.offset, min(request.max_bytes, _MAX_STEP_BYTES)
        digest, size_bytes, damage = hashlib.sha256(), 0, None
        found: list[Fingerprint] = []
        while offset < request.end_offset and left_bytes > 0 and len(found) < _MAX_FINGERPRINTS:
            piece = await self._read(partition, offset, request.end_offset, min(left_bytes, _PIECE_BYTES))
            if damage := piece.damage:
                break
            size_bytes, left_bytes = size_bytes + len(piece.records), left_bytes - len(piece.records)
            if request.fingerprints:
                prints = _fingerprints_from(offset, partition, piece)
                found += await asyncio.to_thread(list, itertools.islice(prints, _MAX_FINGERPRINTS))
            else:
                await asyncio.to_thread(digest.update, piece.records)
            offset = found[-1].offset + 1 if len(found) >= _MAX_FINGERPRINTS else piece.next_offset
        self._held(request.partition, request.topic_id)
        log = partition.log
        return CheckedLog(
            start_offset=log.start_offset,
            high_watermark=partition.high_watermark,
            end_offset=log.end_offset,
            is_compacted=log.config.compacts or log.state.cleaned_offset > log.start_offset,
            next_offset=offset,
            size_bytes=size_bytes,
            digest=await asyncio.to_thread(pack, found) if request.fingerprints else digest.digest(),
            problem=damage or partition.problem,
        )

    def _held(self, id: TopicPartition, topic_id: str) -> Partition:
        partition = self._replicas.partitions.get(id)
        if partition is None or partition.topic_id != topic_id:
            raise UnknownTopicError(f"Broker {self._replicas.config.broker_id} holds no replica of {id}")
        return partition

    async def _scrub(self, id: TopicPartition) -> int:
        """Up to where the log ends now, since a busy one can grow faster than it is read."""
        if (partition := self._replicas.partitions.get(id)) is None:
            return 0
        size_bytes = 0
        offset, end_offset = partition.log.start_offset, partition.log.end_offset
        while offset < end_offset and (rate := self._replicas.config.log_scrub_bytes_per_second):
            try:
                piece = await self._read(partition, offset, end_offset, min(rate, _PIECE_BYTES))
            except UnavailableError as error:
                logger.warning("The scrub leaves %s for its next pass: %s", id, error)
                break
            offset, size_bytes = piece.next_offset, size_bytes + len(piece.records)
            await asyncio.sleep(max(len(piece.records), _MIN_PIECE_BYTES) / rate)
        return size_bytes

    async def _read(self, partition: Partition, offset: int, end_offset: int, max_bytes: int) -> _Piece:
        """The disk is read in a thread. If the log has changed meanwhile, those bytes prove nothing."""
        while self._replicas.partitions.get(partition.id) is partition and not partition.problem:
            log, revision = partition.log, partition.log.revision
            try:
                piece = partition.slice(max(offset, log.start_offset), end_offset, max_bytes)
            except UnavailableError:
                break
            if piece is None:
                break
            try:
                content: bytes | FlawError = await asyncio.to_thread(
                    read_uncached, piece.segment.path, piece.position, piece.size_bytes
                )
            except FlawError as flaw:
                content = flaw
            except OSError as error:  # such as too many open files, which says nothing of the log
                raise UnavailableError(f"Could not read {partition.id}: {error}") from error
            if partition.log is log and log.revision == revision and not partition.problem:
                return self._judge(partition, piece, content, end_offset)
        return _Piece(b"", end_offset, partition.problem)

    def _judge(
        self, partition: Partition, piece: LogSlice, content: bytes | FlawError, end_offset: int
    ) -> _Piece:
        def load(piece: LogSlice) -> bytes:
            if isinstance(content, FlawError):
                raise content
            return piece.checked(content)

        has_spare = bool(partition.state.isr.keys() - {self._replicas.config.broker_id})
        try:
            return _Piece(partition.read(piece, load) if has_spare else load(piece), piece.end_offset)
        except UnavailableError as error:
            return _Piece(b"", end_offset, partition.problem or str(error))
        except FlawError as flaw:
            damage = f"{piece.segment.path}, {flaw}"
            logger.error(
                "%s is damaged, and no other replica is in sync to mend it: %s", partition.id, damage
            )
            return _Piece(b"", piece.end_offset, damage)


def _fingerprints_from(offset: int, partition: Partition, piece: _Piece) -> Iterator[Fingerprint]:
    """It takes what it needs of the log now, so that a thread can draw on the result."""
    if not piece.records:
        return iter(())
    with partition.touching_disk():
        aborted = partition.log.aborted_between(offset, piece.next_offset)
    found = fingerprints(piece.records, aborted, partition.last_stable_offset)
    return itertools.dropwhile(lambda each: each.offset < offset, found)
