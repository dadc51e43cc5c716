"""Holds the elections that need more than ZooKeeper knows: it asks the replicas how far their logs go.

The asking is done outside the controller's turn, so a broker that is slow to answer delays no failover.
"""

import asyncio
import contextlib
from collections import defaultdict

from kafkalite.api.control import PartitionState, ReplicaEnd, ReplicaEndsRequest
from kafkalite.api.errors import KafkaliteError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.controller.controller import Controller
from kafkalite.controller.rules import log_election

Ends = defaultdict[TopicPartition, dict[int, ReplicaEnd]]

_ANSWER_TIMEOUT_S = 2
_RETRY_S = 0.25


async def read_ends(controller: Controller) -> Ends:
    """Asks each live broker how far its replicas that have no leader go."""
    ends: Ends = defaultdict(dict)

    async def ask(broker_id: int) -> None:
        with contextlib.suppress(KafkaliteError, TimeoutError):
            asking = controller.peers.ask(broker_id, ReplicaEndsRequest())
            for end in (await asyncio.wait_for(asking, _ANSWER_TIMEOUT_S)).replicas:
                ends[end.partition][broker_id] = end

    await (
        controller.publisher.delivered()
    )  # a broker that has just started opens its logs on its first update
    await asyncio.gather(*map(ask, controller.roster.live))
    return ends


async def check_none_is_pending(controller: Controller) -> None:
    """Raises while a partition that can be given a leader has none. Else the brokers know every leader."""
    if any(state.leader is None for state in controller.states().values()):
        ends = await read_ends(controller)
        for id, state in controller.states().items():
            if state.leader is None and ends[id]:
                sound = {replica for replica, end in ends[id].items() if end.is_sound}
                if sound & controller.roster.candidates(id, state).keys():
                    raise UnavailableError(f"The replicas of {id} are yet to be compared")
    await controller.publisher.delivered()


class LogElections:
    """Gives a leader to each partition whose ISR has run out, once its candidates have had time to answer."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._waiting_since_ms: dict[TopicPartition, int] = {}  # the partitions that await such an election
        session_ms = controller.config.zookeeper_session_timeout_ms
        # For an eligible replica that may be starting too, and for a live one that may be opening its logs.
        self._absent_wait_ms = min(session_ms // 2, 3000)
        self._silent_wait_ms = min(session_ms * 2, 30_000)

    async def run(self) -> None:
        controller = self._controller
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    controller.has_caught_up.wait(), _RETRY_S if self._waiting_since_ms else None
                )
            controller.has_caught_up.clear()
            if due := self._find_due():
                with contextlib.suppress(UnavailableError):
                    await self._hold(due, await read_ends(controller))

    def _find_due(self) -> dict[TopicPartition, PartitionState]:
        controller, roster = self._controller, self._controller.roster
        offline = {
            TopicPartition(topic.name, state.index): state
            for topic in controller.store.topics.values()
            for state in topic.partitions
            if state.leader is None
        }
        if roster.compared:
            states = controller.states()
            roster.compared = {
                (id, epoch): brokers
                for (id, epoch), brokers in roster.compared.items()
                if id in states and states[id].offline_epoch == epoch
            }
        now_ms = controller.world.steady_ms()
        self._waiting_since_ms = {
            id: self._waiting_since_ms.get(id, now_ms)
            for id, state in offline.items()
            if roster.candidates(id, state)
            or (self._allows_unclean(id) and any(replica in roster.live for replica in state.replicas))
        }
        return {
            id: offline[id]
            for id, since_ms in self._waiting_since_ms.items()
            if not roster.is_worth_waiting(id, offline[id]) or now_ms - since_ms >= self._absent_wait_ms
        }

    async def _hold(self, due: dict[TopicPartition, PartitionState], ends: Ends) -> None:
        controller = self._controller

        async def elect() -> None:
            states = controller.states()
            decided = {
                id: elected
                for id, state in due.items()
                if states.get(id) is state and (elected := self._decide(id, state, ends[id]))
            }
            await controller.save_states(decided)

        await controller.change(elect)

    def _decide(
        self, id: TopicPartition, state: PartitionState, ends: dict[int, ReplicaEnd]
    ) -> PartitionState | None:
        controller, roster = self._controller, self._controller.roster
        # An answer holds only for the life of the broker that gave it, and for the state that it then had.
        ends = {
            replica: end
            for replica, end in ends.items()
            if end.version == state.version
            and replica in roster.live
            and end.broker_epoch == roster.live[replica].epoch
        }
        if roster.candidates(id, state):
            waited_ms = controller.world.steady_ms() - self._waiting_since_ms[id]
            if roster.available(id, state).keys() - ends.keys() and waited_ms < self._silent_wait_ms:
                return None
            return log_election.elect_most_complete(id, state, ends, roster)
        with contextlib.suppress(KafkaliteError):
            return log_election.elect_unclean(id, state, ends, roster) if self._allows_unclean(id) else None
        return None

    def _allows_unclean(self, id: TopicPartition) -> bool:
        controller = self._controller
        return controller.topic_config(controller.topic(id.topic)).unclean_leader_election_enable
