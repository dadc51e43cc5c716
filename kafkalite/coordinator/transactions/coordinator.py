"""The transaction coordinator: takes each request to the machine that holds its id, and sends its markers."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from kafkalite.api import transactions as model
from kafkalite.api.data import InitProducerIdRequest, ProducerId
from kafkalite.api.errors import ErrorCode, FencedError, TimedOutError, UnavailableError, error_for
from kafkalite.api.ids import TRANSACTIONS_TOPIC, TopicPartition
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Done, Request
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.runtime import Runtime
from kafkalite.coordinator.transactions.participant import AskBroker
from kafkalite.coordinator.transactions.rules.markers import Markers
from kafkalite.coordinator.transactions.rules.transactions import Init, Join, LastEnd, TransactionalIds
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.wire.grpc.retry import retry

_FIND_TIMEOUT_S = 10


class TransactionCoordinator:
    """Takes each request to the state machine that holds its transactional id, and sends the markers."""

    def __init__(
        self,
        config: BrokerConfig,
        cache: MetadataCache,
        replicas: LocalReplicas,
        take_producer_id: Callable[[InitProducerIdRequest], Awaitable[ProducerId]],
        ask: AskBroker,
    ) -> None:
        self._cache = cache
        self._world = replicas.world
        self._take_producer_id = take_producer_id
        self._ask_broker = ask
        self._runtime = Runtime(
            TRANSACTIONS_TOPIC,
            lambda epoch: TransactionalIds(config, cache.topics, epoch),
            config.offsets_commit_timeout_ms,
            cache,
            replicas,
            worker=self._send_markers,
        )

    def coordinator_of(self, transactional_id: str) -> int:
        return self._runtime.find(transactional_id).id

    def change(self, request: Any) -> Awaitable[Any]:
        return self._runtime.shard(request.transaction.transactional_id).ask(request, writes=True)

    async def find(self, request: model.FindTransactionCoordinatorRequest) -> BrokerMetadata:
        return self._runtime.find(request.transactional_id)

    async def init(self, request: model.InitTransactionsRequest) -> ProducerId:
        spare = await self._take_producer_id(InitProducerIdRequest())
        return await self._runtime.shard(request.transactional_id).ask(Init(request, spare.id), writes=True)

    async def end(self, request: model.EndTransactionRequest) -> ProducerId:
        transaction = request.transaction
        step: Request[ProducerId] = request
        if transaction.own_epoch and transaction.producer.epoch == model.LAST_EPOCH - 1:
            step = LastEnd(request, (await self._take_producer_id(InitProducerIdRequest())).id)
        return await self._runtime.shard(transaction.transactional_id).ask(step, writes=True)

    async def join(self, request: model.JoinTransactionRequest) -> model.JoinedTransaction:
        spare = await self._take_producer_id(InitProducerIdRequest())
        shard = self._runtime.shard(request.transaction.transactional_id)
        return await shard.ask(Join(request, spare.id), writes=True)

    def renew_joint(self, request: model.RenewJointTransactionRequest) -> Awaitable[Done]:
        return self._runtime.shard(request.transaction.transactional_id).ask(request)

    def describe(self, request: model.DescribeTransactionRequest) -> Awaitable[model.DescribedTransaction]:
        return self._runtime.shard(request.transactional_id).ask(request)

    async def list_transactions(self, request: model.ListTransactionsRequest) -> model.ListedTransactions:
        parts, error = await self._runtime.ask_each(request)
        return model.ListedTransactions(tuple(each for part in parts for each in part.transactions), error)

    def list_live(self, request: model.LiveTransactionsRequest) -> Awaitable[model.ListedTransactions]:
        return self._runtime.shard_at(request.state_partition).ask(request)

    async def find_live(self, producer_id: int) -> list[model.DescribedTransaction]:
        """Asks every coordinator, since a producer id does not say which has it. All must answer."""

        async def attempt() -> list[model.DescribedTransaction]:
            topic = self._cache.topics.get(TRANSACTIONS_TOPIC)
            live: list[model.DescribedTransaction] = []
            for state in topic.partitions if topic else ():
                if state.leader is None:
                    raise UnavailableError(f"{TRANSACTIONS_TOPIC}-{state.index} has no leader")
                request = model.LiveTransactionsRequest(state.index, producer_id)
                live += (await self._ask_broker(state.leader, request)).transactions
            return live

        try:
            doing = f"asking the coordinators whether producer {producer_id} has a live transaction"
            return await retry(attempt, _FIND_TIMEOUT_S, doing, self._world.backoff_s)
        except TimedOutError as error:
            raise error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None

    async def _send_markers(self, markers: Markers) -> None:
        unmarked = set(markers.partitions)

        async def send(leader: int | None, targets: list[model.MarkerTarget]) -> None:
            if leader is None:
                raise UnavailableError(f"{targets[0].partition} has no leader")
            request = model.WriteMarkersRequest(
                markers.producer, markers.commit, markers.coordinator_epoch, markers.sequence, tuple(targets)
            )
            for outcome in (await self._ask_broker(leader, request)).partitions:
                # A partition that has seen a later epoch has seen the end of this transaction.
                if outcome.error is None or isinstance(outcome.error, FencedError):
                    unmarked.discard(outcome.partition)

        async def attempt() -> None:
            sends = (send(*each) for each in self._by_leader(unmarked).items())
            for failure in await asyncio.gather(*sends, return_exceptions=True):
                if failure:
                    raise failure
            if unmarked:
                raise UnavailableError("Some markers are not yet committed")

        await retry(attempt, None, "writing markers", self._world.backoff_s)

    def _by_leader(self, partitions: set[TopicPartition]) -> dict[int | None, list[model.MarkerTarget]]:
        """Removes those of topics that have been deleted."""
        targets = defaultdict(list)
        for partition in sorted(partitions):
            topic = self._cache.topics.get(partition.topic)
            if topic and partition.partition < len(topic.partitions):
                state = topic.partitions[partition.partition]
                targets[state.leader].append(model.MarkerTarget(partition, state.leader_epoch))
            else:
                partitions.discard(partition)
        return targets
