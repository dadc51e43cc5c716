"""What a broker tells the controller: the ISRs that its leaders propose, and the replicas it cannot serve."""

import asyncio
import contextlib

from kafkalite.api.control import AlterIsrRequest, IsrProposal, OfflineReplicasRequest
from kafkalite.broker.lifecycle import Lifecycle
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.wire.grpc.retry import retry

_RESEND_S = 1.0


async def report_forever(replicas: LocalReplicas, lifecycle: Lifecycle) -> None:
    """Sends the controller this broker's offline replicas and proposed ISRs.

    Each report is the whole of what stands, so sending one again does no harm.
    """
    had_offline = False

    async def report() -> None:
        nonlocal had_offline
        if replicas.broker_epoch is None:
            return
        offline = [partition for partition in replicas.partitions.values() if partition.problem]
        objections = replicas.objections()
        if offline or objections or replicas.unopened or had_offline:
            had_offline = True
            failed = (*replicas.unopened, *(partition.id for partition in offline if partition.failure))
            damaged = tuple(partition.id for partition in offline if partition.log.damage)
            epochs = tuple(replicas.partitions[id].state.leader_epoch for id in damaged)
            await lifecycle.ask_controller(
                OfflineReplicasRequest(replicas.broker_epoch, failed, damaged, objections, epochs)
            )
            had_offline = bool(failed or damaged)
        if proposals := _proposals(replicas):
            await lifecycle.ask_controller(AlterIsrRequest(proposals))

    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(replicas.has_reports.wait(), _RESEND_S if replicas.proposing else None)
        replicas.has_reports.clear()
        await retry(report, None, "reporting to the controller", replicas.world.backoff_s)


def _proposals(replicas: LocalReplicas) -> tuple[IsrProposal, ...]:
    proposals = {
        partition: IsrProposal(partition.id, partition.topic_id, leader.state.version, leader.proposed)
        for partition in replicas.proposing
        if (leader := partition.leader) and leader.proposed is not None
    }
    replicas.proposing = dict.fromkeys(proposals)
    return tuple(proposals.values())
