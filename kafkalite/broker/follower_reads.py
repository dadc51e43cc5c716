"""Which replica a consumer that names its rack reads from (KIP-392)."""

from kafkalite.api.data import FetchPosition
from kafkalite.config.broker_config import RACK_AWARE_SELECTOR
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition
from kafkalite.replication.rules.leader import Leader


def choose_replica(
    replicas: LocalReplicas, cache: MetadataCache, position: FetchPosition, rack: str
) -> tuple[Partition, int] | None:
    """This broker's replica, and the broker that should serve the fetch. None if only a leader may answer.

    A follower that cannot serve an offset names the leader, and gives no error. It may merely be behind, and
    some clients take OFFSET_OUT_OF_RANGE from any broker as final.
    """
    partition = replicas.partitions.get(position.partition)
    if partition is None or position.topic_id not in (None, partition.topic_id):
        return None
    state, me = partition.state, cache.config.broker_id
    if position.leader_epoch not in (None, state.leader_epoch):
        return None
    if leader := partition.leader:
        nearer = _nearer_follower(partition, leader, cache, position.offset, rack)
        return None if nearer is None else (partition, nearer)
    if state.leader is None or state.leader == me or replicas.broker_epoch is None:
        return None
    log = partition.log
    can_serve = (
        state.isr.get(me) == replicas.broker_epoch
        and not partition.problem
        # After an unclean election, even records below the watermark may be about to be cut.
        and (partition.matched_epoch == state.leader_epoch or not log.end_offset)
        and log.start_offset <= position.offset <= log.end_offset
    )
    return partition, me if can_serve else state.leader


def _nearer_follower(
    partition: Partition, leader: Leader, cache: MetadataCache, offset: int, rack: str
) -> int | None:
    """The follower in that rack that has stored the most, if it is in sync and holds the offset."""
    config = cache.config
    if config.replica_selector_class != RACK_AWARE_SELECTOR or config.broker_rack == rack:
        return None
    stored = {
        id: follower.stored_offset
        for id, follower in leader.followers.items()
        if cache.racks.get(id) == rack
        and id in leader.state.isr
        and id in cache.brokers
        and follower.broker_epoch == cache.brokers[id].epoch
        and max(follower.start_offset, partition.log.start_offset) <= offset <= follower.stored_offset
    }
    return max(stored, key=stored.__getitem__, default=None)
