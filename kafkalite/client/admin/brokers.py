"""Brokers: what each holds and leads, and moving that to others."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping, Sequence

from kafkalite.api import admin
from kafkalite.api.errors import ErrorCode, InvalidRequestError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import Metadata, PartitionMetadata
from kafkalite.client.admin.asking import Asking, Partition, raise_first, set_and_unset
from kafkalite.client.operation import operation

_SILENT_S = 2


class BrokerOperations(Asking):
    """The methods of Admin that concern brokers, leaders and reassignments."""

    @operation
    async def describe_cluster(self) -> Metadata:
        """The cluster's id, its controller and its live brokers."""
        return await self._retrying(self._router.refresh, "describing the cluster")

    @operation
    async def describe_logs(self, broker_id: int) -> dict[TopicPartition, admin.ReplicaLog]:
        """The offsets and size of each replica that a broker holds."""
        logs = await self._ask_broker(broker_id, admin.DescribeLogsRequest(), "describing logs")
        return {log.partition: log for log in logs.replicas}

    @operation
    async def broker_config(self, broker_id: int | None = None, *, defaults: bool = True) -> dict[str, str]:
        """Every setting in force on a broker. Without `defaults`, only those set on it while it ran.

        With no id, the defaults that were set for every broker while the cluster ran.
        """
        request = admin.DescribeConfigRequest(None, cluster_defaults=broker_id is None)
        if broker_id is None:
            entries = (await self._ask_any(request, "reading the brokers' defaults")).entries
        else:
            answer = await self._ask_broker(broker_id, request, f"reading the settings of broker {broker_id}")
            entries = tuple(each for each in answer.entries if defaults or each.source == "dynamic_broker")
        return {entry.name: entry.value for entry in entries}

    @operation
    async def alter_broker_config(self, broker_id: int | None, changes: Mapping[str, object]) -> None:
        """Changes one broker, or with None the default of all. A value of None removes an earlier change."""
        request = admin.AlterBrokerConfigRequest(broker_id, *set_and_unset(changes))
        await self._ask_any(request, "changing brokers' settings")

    @operation
    async def describe_set_aside(self) -> dict[int, tuple[admin.SetAsideRecords, ...]]:
        """The records that each broker has set aside. One that does not answer within 2 s is left out."""
        found = {}

        async def ask(broker_id: int) -> None:
            with contextlib.suppress(UnavailableError, TimeoutError):
                asking = self._router.ask(broker_id, admin.DescribeLogsRequest())
                found[broker_id] = (await asyncio.wait_for(asking, _SILENT_S)).set_aside

        async def attempt() -> None:
            await asyncio.gather(*(ask(broker.id) for broker in (await self._router.refresh()).brokers))

        await self._retrying(attempt, "describing what is set aside")
        return dict(sorted(found.items()))

    @operation
    async def elect_leaders(
        self, partitions: Iterable[Partition] | None = None, *, unclean: bool = False
    ) -> None:
        """Elects the preferred leaders: of these partitions, or else wherever it can.

        With `unclean`, a partition with no leader gets its fullest live replica, which may lose records.
        """
        named = tuple(TopicPartition(*partition) for partition in partitions or ())
        request = admin.ElectLeadersRequest(named, all_partitions=partitions is None, unclean=unclean)
        outcomes = await self._ask_any(request, "electing leaders")
        if partitions is not None:
            raise_first(outcomes, unless=ErrorCode.ELECTION_NOT_NEEDED)

    @operation
    async def reassign(self, moves: Mapping[Partition, Sequence[int] | None], *, wait: bool = False) -> None:
        """Begins to move each partition to these replicas, or with None back. `wait` waits for the end."""
        await self._reassign(moves, wait)

    @operation
    async def reassignments(self) -> dict[TopicPartition, tuple[int, ...]]:
        """The target replicas of each partition that is still moving."""
        metadata = await self._all_metadata("listing reassignments")
        return {
            partition: tuple(id for id in each.replicas if id not in each.removing_replicas)
            for partition, each in _moving(metadata).items()
        }

    @operation
    async def drain_broker(self, broker_id: int, *, wait: bool = True) -> None:
        """Moves each of a broker's replicas to the live broker that has fewest, so that it can be retired."""
        metadata = await self._all_metadata("listing topics")
        held = {
            (topic.name, each.partition): [id for id in each.replicas if id not in each.removing_replicas]
            for topic in metadata.topics
            for each in topic.partitions
        }
        load = {b.id: sum(b.id in replicas for replicas in held.values()) for b in metadata.brokers}
        moves = {}
        for (topic, index), replicas in held.items():
            if broker_id in replicas:
                if not (spare := load.keys() - replicas):
                    raise InvalidRequestError(
                        f"No live broker is free to take broker {broker_id}'s replica of {topic}-{index}"
                    )
                heir = min(sorted(spare), key=load.__getitem__)
                load[heir] += 1
                moves[topic, index] = [heir if id == broker_id else id for id in replicas]
        await self._reassign(moves, wait)

    async def _reassign(self, moves: Mapping[Partition, Sequence[int] | None], wait: bool) -> None:
        request = admin.ReassignRequest(
            tuple(
                admin.Reassignment(
                    TopicPartition(*partition), None if target is None else admin.Replicas(tuple(target))
                )
                for partition, target in moves.items()
            )
        )
        raise_first(await self._ask_any(request, "reassigning partitions"))

        async def is_moving() -> bool:
            """Copying may take any time, but a broker that is away is waited for like any other failure."""
            metadata = await self._router.refresh(None)
            moving = [each for partition, each in _moving(metadata).items() if partition in moves]
            joining = {
                id for each in moving for id in each.adding_replicas if id not in each.removing_replicas
            }
            for id in joining - {broker.id for broker in metadata.brokers}:
                raise UnavailableError(f"broker {id} is not running. The move goes on when it returns")
            return bool(moving)

        while wait and await self._retrying(is_moving, "waiting for a reassignment"):
            await self._run(asyncio.sleep(0.05))


def _moving(metadata: Metadata) -> dict[TopicPartition, PartitionMetadata]:
    return {
        TopicPartition(topic.name, each.partition): each
        for topic in metadata.topics
        for each in topic.partitions
        if each.adding_replicas or each.removing_replicas
    }
