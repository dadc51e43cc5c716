"""Tells a client that has come to the wrong broker which one leads, and where it is (KIP-951)."""

from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.listeners.kafka.handlers.call import Call
from kafkalite.wire.kafka.messages.fetch import LeaderIdAndEpoch, NodeEndpoint

_MOVED = ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH


def leader_hint(
    call: Call, partition: TopicPartition, error: KafkaliteError, endpoints: list[NodeEndpoint]
) -> LeaderIdAndEpoch | None:
    """Adds the leader that it names to the response's `endpoints`."""
    if error.code not in _MOVED:
        return None
    cache = call.broker.metadata_cache
    try:
        state = cache.state(partition)
    except UnknownTopicError:
        return None
    if state.leader is None or state.leader not in cache.brokers:
        return None
    leader = cache.describe_broker(state.leader)
    if (endpoint := leader.endpoint(call.caller.listener)) is None:
        return None
    if all(each.node_id != leader.id for each in endpoints):
        endpoints.append(
            NodeEndpoint(node_id=leader.id, host=endpoint.host, port=endpoint.port, rack=leader.rack)
        )
    return LeaderIdAndEpoch(leader_id=leader.id, leader_epoch=state.leader_epoch)
