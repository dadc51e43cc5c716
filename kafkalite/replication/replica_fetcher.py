"""A follower's end of its stream to one leader: it pulls every partition that it follows from there."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kafkalite.api.control import Registration
from kafkalite.api.errors import InvalidRecordError, UnavailableError
from kafkalite.api.replication import Chunk, Divergence, Follow, ReplicaFetch, ReplicaHello, ReplicaReply
from kafkalite.faults.armed import Faults
from kafkalite.replication.partition import Partition, PartitionListener
from kafkalite.replication.rules.divergence import lacks_committed, offset_to_keep
from kafkalite.wire.grpc.retry import retry
from kafkalite.wire.grpc.stream import PEER_REPLICATE, Stream
from kafkalite.world.world import World

if TYPE_CHECKING:
    from kafkalite.wire.grpc.security import Security

logger = logging.getLogger(__name__)

# The cost is for each message, so the leader has credit for one reply with records, and what it appends
# meanwhile piles into the next. It has credit for two where that keeps both brokers at work: while this one
# syncs, or replies are as large as this.
_LARGE_REPLY_BYTES = 256 << 10


class ReplicaFetcher:
    """Copies every partition that this broker follows from one leader."""

    def __init__(
        self,
        hellos: Iterator[ReplicaHello],
        leader: Registration,
        world: World,
        faults: Faults,
        security: "Security | None",
    ) -> None:
        self._security = security
        self.leader = leader
        self._hellos = hellos
        self._me = next(hellos)  # names the present stream, or the next
        self._world = world
        self._faults = faults
        self._stream: Stream | None = None  # for fetches
        self._slot_numbers = itertools.count()
        self._slots: dict[int, Partition] = {}
        self._following: dict[Partition, tuple[int, PartitionListener]] = {}
        self._start_offsets: dict[int, int] = {}  # as the leader was last told them
        self._window = 1  # the credit that the leader should have
        self._given = 0  # the credit that it has, or has spent on replies that are on their way
        # The next fetch.
        self._follow: list[int] = []
        self._unfollow: list[int] = []
        self._stored: set[int] = set()
        self._trimmed: dict[int, int] = {}
        self._is_due = False

    def __len__(self) -> int:
        return len(self._slots)

    def follow(self, partition: Partition) -> None:
        slot = next(self._slot_numbers)
        watcher = functools.partial(self._on_stored, slot)
        self._slots[slot] = partition
        self._following[partition] = (slot, watcher)
        partition.on_stored[watcher] = None
        self._follow.append(slot)
        self._start_offsets[slot] = partition.log.start_offset
        if partition.log.start_offset:
            self._trimmed[slot] = partition.log.start_offset
        self._on_stored(slot)

    def unfollow(self, partition: Partition) -> None:
        slot, watcher = self._following.pop(partition)
        del self._slots[slot], self._start_offsets[slot]
        del partition.on_stored[watcher]
        self._unfollow.append(slot)
        self._fetch_soon()

    def move_fetches(self, named: ReplicaHello, stream: Stream) -> bool:
        """The hello that it repeats tells the leader where the old stream's fetches end."""
        if self._stream is None or named != self._me:
            return False
        self._stream.send(0, self._me)
        self._stream = stream
        return True

    async def run(self) -> None:
        while True:
            await retry(self._pull, None, "following", self._world.backoff_s)
            await asyncio.sleep(0.01)

    async def _pull(self) -> None:
        """Raises if it cannot connect, and returns when a stream that it had breaks."""
        address = self.leader.peer_endpoint.address
        async with self._world.dial(address, PEER_REPLICATE, self._security) as (stream, hello):
            if hello.incarnation != self.leader.incarnation:
                raise UnavailableError("Another process has the leader's address")
            stream.send(0, self._me)
            for partition in list(self._following):
                self._follow_again(partition)
            self._stream, self._given = stream, 0
            self._unfollow.clear()
            try:
                while True:
                    for _, reply in await stream.receive():
                        if self._faults.armed:
                            await self._faults.passing("ReplicaReply", self.leader.id)
                        self._on_reply(reply)
            except UnavailableError as error:
                logger.debug("Lost the stream from broker %d: %s", self.leader.id, error)
            except InvalidRecordError as error:
                logger.error("Broker %d sent records that are not valid: %s", self.leader.id, error)
                raise UnavailableError(str(error)) from error
            finally:
                self._stream, self._me = None, next(self._hellos)

    def _on_reply(self, reply: ReplicaReply) -> None:
        size_bytes, is_syncing = 0, False
        items: tuple[Divergence | Chunk, ...] = reply.divergences + reply.chunks
        for item in items:
            if type(item) is Chunk:
                size_bytes += len(item.records)
            if (partition := self._slots.get(item.slot)) is not None:
                try:
                    if isinstance(item, Chunk):
                        self._on_chunk(partition, item)
                    else:
                        self._on_divergence(partition, item)
                except UnavailableError:
                    assert partition.problem  # it has gone offline, and has said why
                is_syncing |= partition.log.stored_offset < partition.log.end_offset
        if size_bytes:
            self._given -= 1
            self._window = 2 if is_syncing or size_bytes >= _LARGE_REPLY_BYTES else 1
            if not self._given:  # or else the credit can wait to go with the result of a sync
                self._fetch_soon()

    def _on_chunk(self, partition: Partition, chunk: Chunk) -> None:
        log = partition.log
        if chunk.offset != log.end_offset:
            self._follow_again(partition)
            return
        stored_offset = log.stored_offset
        partition.replicate(chunk)
        if log.start_offset > self._start_offsets[chunk.slot]:
            self._trimmed[chunk.slot] = self._start_offsets[chunk.slot] = log.start_offset
            self._fetch_soon()
        if log.stored_offset > stored_offset:
            self._on_stored(chunk.slot)

    def _on_divergence(self, partition: Partition, divergence: Divergence) -> None:
        log, end_offset, state = partition.log, partition.log.end_offset, partition.state
        last_epoch = -1 if log.last_epoch is None else log.last_epoch
        is_loss_accepted = state.unclean_epoch is not None and last_epoch < state.unclean_epoch
        if not is_loss_accepted and lacks_committed(
            log, partition.high_watermark, divergence, compacts=log.config.compacts
        ):
            partition.object_to_leader()
            return
        with partition.touching_disk():
            reason = self._reason_to_keep(partition, divergence)
            if (offset := offset_to_keep(log, divergence)) is not None:
                log.truncate(offset, reason)
            elif divergence.epoch is None:
                log.reset(divergence.offset, reason, divergence.producers)
            else:  # it keeps its start, below which all was committed, unless the leader then says otherwise
                log.reset(log.start_offset, reason, log.producers.encode_below(log.start_offset))
        logger.info(
            "%s ended at %d; to match broker %d it ends at %d",
            partition.id,
            end_offset,
            self.leader.id,
            log.end_offset,
        )
        self._follow_again(partition)

    def _reason_to_keep(self, partition: Partition, divergence: Divergence) -> str | None:
        """Why the records to be cut must be set aside. None if they were never committed, or were deleted."""
        if divergence.is_purged:
            return f"broker {self.leader.id} has removed tombstones that this replica never got"
        is_deleted = divergence.epoch is None and partition.log.end_offset <= divergence.offset
        # A member of the ISR has not restarted since it was in sync, and neither has its leader.
        if is_deleted or self._me.broker_id in partition.state.isr:
            return None
        return f"broker {self.leader.id} leads in epoch {partition.state.leader_epoch}, and lacks them"

    def _follow_again(self, partition: Partition) -> None:
        self.unfollow(partition)
        self.follow(partition)

    def _on_stored(self, slot: int) -> None:
        self._stored.add(slot)
        self._fetch_soon()

    def _fetch_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._fetch)

    def _fetch(self) -> None:
        self._is_due = False
        slots = self._slots
        if self._stream:
            fetch = ReplicaFetch(
                tuple([_follow(slot, slots[slot]) for slot in self._follow if slot in slots]),
                tuple(self._unfollow),
                {slot: slots[slot].log.stored_offset for slot in self._stored if slot in slots},
                self._trimmed,
                max(0, self._window - self._given),
            )
            self._given += fetch.credit
            self._stream.send(0, fetch)
        self._follow, self._unfollow, self._stored, self._trimmed = [], [], set(), {}


def _follow(slot: int, partition: Partition) -> Follow:
    log, state = partition.log, partition.state
    source, purged_offset = partition.copied_purge
    copied_purge = purged_offset if source == state.leader else 0
    return Follow(
        slot,
        partition.id,
        partition.topic_id,
        state.leader_epoch,
        log.end_offset,
        log.last_epoch,
        copied_purge,
    )
