"""What a client knows of the cluster, and how a request finds the broker that can answer it."""

import asyncio
import dataclasses
import functools
import itertools
import math
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar

from kafkalite.api.data import FoundOffset, FoundOffsets
from kafkalite.api.errors import (
    ConfigError,
    ErrorCode,
    InvalidRequestError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.groups import FindCoordinatorRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import BrokerMetadata, Metadata, MetadataRequest, TopicMetadata
from kafkalite.api.request import Request
from kafkalite.api.transactions import FindTransactionCoordinatorRequest
from kafkalite.client.kafka.security import KafkaSecurity
from kafkalite.client.servers import only_reads, parse_security, parse_servers, speaks_kafka
from kafkalite.wire.grpc.connection import Connection, dial
from kafkalite.wire.grpc.diagnosis import refuse_tls_mismatch
from kafkalite.wire.grpc.identity import DEFAULT_CLIENT_ID, client_id_metadata
from kafkalite.wire.grpc.retry import retry
from kafkalite.wire.grpc.security import BrokerSecurity, Security
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE

if TYPE_CHECKING:
    from kafkalite.client.kafka.connection import KafkaConnection
    from kafkalite.client.kafka.sasl import Dialer

_Link: TypeAlias = "Connection | KafkaConnection"


class _ForPartition(Protocol):
    @property
    def partition(self) -> TopicPartition: ...


R = TypeVar("R")
Q = TypeVar("Q", bound=_ForPartition)

_PATIENCE_S = 0.25  # then another broker is asked as well, so that a paused one delays nobody
# Kafka's metadata comes from one broker for this long. A cluster may have a hundred, and each wants a login.
_KAFKA_TURN_S = 30
_UNKNOWN_ID = -1  # of a Kafka broker at an address that it does not advertise


class _Deadline:
    """Fails an answer that is late, not counting the time for which a quota held its connection.

    A closure that set its own timer again would be a cycle, and keep each fetch until the next collection.
    """

    __slots__ = ("_answer", "_connection", "_timeout_s", "timer")

    def __init__(self, connection: _Link, answer: asyncio.Future[Any], timeout_s: float) -> None:
        self._connection, self._answer, self._timeout_s = connection, answer, timeout_s
        self.timer = answer.get_loop().call_later(timeout_s, self._expire)

    def _expire(self) -> None:
        if (left_s := self._connection.throttled_until_s + self._timeout_s - time.monotonic()) > 0:
            self.timer = self._answer.get_loop().call_later(left_s, self._expire)
        elif not self._answer.done():
            cause = f"{self._connection.address} did not answer in {self._timeout_s:g} s"
            self._answer.set_exception(UnavailableError(cause, ErrorCode.REQUEST_TIMED_OUT))


class Router:
    """Each `ask` makes one attempt. Wrap it in `retry` to ride through a failover."""

    # The process that first dialled. In a forked child, gRPC waits for threads that only that one has.
    _grpc_pid: ClassVar[int | None] = None

    def __init__(
        self,
        servers: str | list[str],
        request_timeout_s: float,
        security: Security | None = None,
        client_id: str = DEFAULT_CLIENT_ID,
        *,
        reads_kafka: bool = False,
    ) -> None:
        """With `reads_kafka` the servers may speak Kafka's protocol. The first that answers settles it."""
        if Router._grpc_pid not in (None, os.getpid()):
            raise InvalidRequestError(
                "gRPC cannot work in this process, which was forked after a client of its parent connected: "
                "fork before that, or use multiprocessing's 'spawn' start method"
            )
        self._security = parse_security(security)
        self._dial = functools.partial(dial, metadata=client_id_metadata(client_id))
        self.request_timeout_s = request_timeout_s
        self.topics: dict[str, TopicMetadata] = {}  # of those asked about, the ones that exist
        self.brokers: dict[int, str] = {}  # the live ones' addresses
        self.principal = ""  # who the brokers take this client for
        self._bootstrap = parse_servers(servers)
        self._cluster_id: str | None = None
        self._listener = ""
        self._connections: dict[tuple[str, str], _Link] = {}
        self._coordinators: dict[Request[BrokerMetadata], int] = {}
        self._turns = itertools.count()
        self._is_closed = False
        self._client_id = client_id
        self._reads_kafka = reads_kafka and not isinstance(security, BrokerSecurity)
        self._kafka: Dialer | None = None  # once the servers are known to speak Kafka's protocol
        self._informant = "", -math.inf  # the Kafka broker that gives metadata, and when its turn ends

    async def close(self) -> None:
        """For good. A task that is being cancelled may still ask, and nobody would close what it dialled."""
        self._is_closed = True
        connections, self._connections = self._connections.values(), {}
        for connection in connections:
            connection.close()
        for connection in connections:
            await connection.broken()

    def drop_departed(self) -> None:
        """Fails what waits on a broker that is no longer live: one that is paused would not say so."""
        for connection in self._connections.values():
            if connection.is_open and connection.hello.broker_id not in (_UNKNOWN_ID, *self.brokers):
                connection.close()

    def leader(self, partition: TopicPartition) -> int | None:
        topic = self.topics.get(partition.topic)
        if topic is None or not 0 <= partition.partition < len(topic.partitions):
            return None
        return topic.partitions[partition.partition].leader

    async def connection(self, broker_id: int, lane: str = "") -> Connection:
        """Each lane has its own stream, so that a heartbeat need not queue behind megabytes of records."""
        connection = await self._link(broker_id, lane)
        assert isinstance(connection, Connection), "only a client that does not read Kafka takes one"
        return connection

    async def ask(self, broker_id: int, request: Request[R], *, lane: str = "", held_s: float = 0) -> R:
        """`held_s` is how long the broker may hold the request on purpose."""
        return await self._ask_on(await self._link(broker_id, lane), request, self.request_timeout_s + held_s)

    async def ask_any(self, request: Request[R]) -> R:
        """Asks a broker that has just shown that it answers."""
        connection, _ = await self._ask_fastest(MetadataRequest())
        return await self._ask_on(connection, request, self.request_timeout_s)

    async def refresh(self, topics: Iterable[str] | None = (), *, create: bool = False) -> Metadata:
        """Learns the brokers, and these topics or with None all of them."""
        request = MetadataRequest(tuple(topics or ()), all_topics=topics is None, create=create)
        _, metadata = await self._ask_fastest(request)
        if topics is None:
            self.topics = {t.name: self.topics[t.name] for t in metadata.topics if t.name in self.topics}
        for topic in metadata.topics:
            if topic.error is None:
                self.topics[topic.name] = _newer_of(topic, self.topics.get(topic.name))
            elif isinstance(topic.error, UnknownTopicError):
                self.topics.pop(topic.name, None)
        return metadata

    async def describe(self, topics: Iterable[str], *, create: bool = False) -> list[TopicMetadata]:
        """Like `refresh`, but raises the error of any topic that has one."""
        metadata = await self.refresh(topics, create=create)
        for topic in metadata.topics:
            if topic.error:
                raise topic.error
        return [self.topics[topic.name] for topic in metadata.topics]

    async def ask_coordinator(self, group_id: str, request: Request[R], *, held_s: float = 0) -> R:
        return await self._ask_found(
            FindCoordinatorRequest(group_id), request, self.request_timeout_s + held_s
        )

    async def ask_transaction_coordinator(
        self, transactional_id: str, request: Request[R], *, patience_s: float = math.inf
    ) -> R:
        """A request that is safe to repeat can give up on a silent broker early, after `patience_s`."""
        find = FindTransactionCoordinatorRequest(transactional_id)
        return await self._ask_found(find, request, min(self.request_timeout_s, patience_s))

    async def ask_leaders(
        self,
        queries: Sequence[Q],
        request: Callable[[tuple[Q, ...]], Request[FoundOffsets]],
        timeout_s: float,
    ) -> dict[TopicPartition, FoundOffset]:
        """Each partition's answer from its leader, with retries. The first lasting error is raised."""
        answers: dict[TopicPartition, FoundOffset] = {}

        async def ask_one(leader: int, its_queries: list[Q]) -> None:
            found = await self.ask(leader, request(tuple(its_queries)))
            for query, answer in zip(its_queries, found.partitions, strict=True):
                if answer.error:
                    raise answer.error
                answers[query.partition] = answer

        async def attempt() -> None:
            left = [query for query in queries if query.partition not in answers]
            await self.describe({query.partition.topic for query in left})
            await self.ask_each_leader(left, ask_one)

        await retry(attempt, timeout_s, "asking partition leaders")
        return answers

    async def ask_each_leader(
        self, parts: Iterable[Q], ask: Callable[[int, list[Q]], Awaitable[object]]
    ) -> None:
        """One attempt: gives each leader its parts, by the metadata in hand, and waits for them all.

        A lasting error is raised before one that a retry may cure.
        """
        by_leader = defaultdict(list)
        for part in parts:
            by_leader[self._live_leader(part.partition)].append(part)
        asks = list(itertools.starmap(ask, by_leader.items()))
        # Tasks would cost a lone request more turns of the loop.
        outcomes = [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks, return_exceptions=True)
        if failures := [each for each in outcomes if isinstance(each, BaseException)]:
            raise min(failures, key=lambda failure: isinstance(failure, UnavailableError))

    def _live_leader(self, partition: TopicPartition) -> int:
        if partition.topic not in self.topics:  # another request has just found it gone
            raise no_leader(partition)
        count = len(self.topics[partition.topic].partitions)
        if not 0 <= partition.partition < count:
            raise UnknownTopicError(f"There is no {partition}: the topic has partitions 0 to {count - 1}")
        if (leader := self.leader(partition)) is None:
            raise no_leader(partition)
        return leader

    async def _link(self, broker_id: int, lane: str = "") -> _Link:
        if broker_id not in self.brokers:
            raise UnavailableError(f"Broker {broker_id} is not live")
        return await self._connect(self.brokers[broker_id], lane)

    async def _connect(self, address: str, lane: str) -> _Link:
        connection = self._connections.get((address, lane))
        if connection is None or connection.is_broken:
            if self._is_closed:
                raise InvalidRequestError("This client is closed")
            if self._kafka:
                from kafkalite.client.kafka.connection import KafkaConnection

                broker_id = next((id for id, at in self.brokers.items() if at == address), _UNKNOWN_ID)
                connection = KafkaConnection(address, broker_id, self._kafka, logs_in=self._security.logs_in)
            else:
                Router._grpc_pid = os.getpid()
                connection = Connection(address, CLIENT_EXCHANGE, self._security, self._dial)
            self._connections[address, lane] = connection
        return await connection.opened()

    async def _ask_found(self, find: Request[BrokerMetadata], request: Request[R], timeout_s: float) -> R:
        if find not in self._coordinators:
            found = await self.ask_any(find)
            self._learn_broker(found)
            self._coordinators[find] = found.id
        try:
            return await self._ask_on(await self._link(self._coordinators[find]), request, timeout_s)
        except UnavailableError:
            self._coordinators.pop(find, None)
            raise

    async def _ask_on(self, connection: _Link, request: Request[R], timeout_s: float) -> R:
        answer = connection.ask(request)
        deadline = _Deadline(connection, answer, timeout_s)
        try:
            return await answer
        finally:
            deadline.timer.cancel()

    async def _ask_fastest(self, request: MetadataRequest) -> tuple[_Link, Metadata]:
        # Taking turns gets past a broker that is cut off from the controller and answers with old news.
        addresses = list(dict.fromkeys([*self.brokers.values(), *self._bootstrap]))
        turn = next(self._turns) % len(addresses)
        if self._informant[0] in addresses and time.monotonic() < self._informant[1]:
            turn = addresses.index(self._informant[0])
        untried = addresses[turn:] + addresses[:turn]
        asking: set[asyncio.Task[tuple[_Link, Metadata]]] = set()
        try:
            while True:
                if untried:
                    asking.add(asyncio.create_task(self._ask_metadata(untried.pop(0), request)))
                done, asking = await asyncio.wait(
                    asking, timeout=_PATIENCE_S if untried else None, return_when=asyncio.FIRST_COMPLETED
                )
                for task in sorted(done, key=lambda task: isinstance(task.exception(), UnavailableError)):
                    if not isinstance(task.exception(), UnavailableError) or not (untried or asking):
                        return task.result()
        finally:
            for task in asking:
                task.cancel()

    async def _ask_metadata(self, address: str, request: MetadataRequest) -> tuple[_Link, Metadata]:
        connection = await (
            self._connect(address, "") if self._cluster_id is not None else self._meet(address)
        )
        metadata = await self._ask_on(connection, request, self.request_timeout_s)
        if self._kafka and (address != self._informant[0] or time.monotonic() >= self._informant[1]):
            self._informant = address, time.monotonic() + _KAFKA_TURN_S
        if self._cluster_id not in (None, metadata.cluster_id):
            raise ConfigError(
                f"{address} belongs to cluster {metadata.cluster_id}, "
                f"but this client began on {self._cluster_id}"
            )
        self._cluster_id, self._listener = metadata.cluster_id, connection.hello.listener
        self.principal = connection.hello.principal
        self.brokers = {}
        for broker in metadata.brokers:
            self._learn_broker(broker)
        return connection, metadata

    async def _meet(self, address: str) -> _Link:
        """Connects to a cluster that has never answered, and so may want another protocol, or TLS."""
        # Kafka is asked first, since it logs gRPC's greeting as an attack.
        if self._reads_kafka and not self._kafka and await speaks_kafka(address, self._security):
            from kafkalite.client.kafka.sasl import Dialer

            self._kafka = self._kafka or Dialer(KafkaSecurity.of(self._security), self._client_id)
        try:
            return await self._connect(address, "")
        except (UnavailableError, ConfigError):
            if not self._reads_kafka and await speaks_kafka(address, self._security):
                raise only_reads(address, "write") from None
            if not self._security.uses_tls:
                await refuse_tls_mismatch(address, self._security)
            raise

    def _learn_broker(self, broker: BrokerMetadata) -> None:
        if endpoint := broker.endpoint(self._listener):
            self.brokers[broker.id] = endpoint.address


def no_leader(partition: TopicPartition) -> UnavailableError:
    return UnavailableError(f"{partition} has no leader", ErrorCode.LEADER_NOT_AVAILABLE)


def _newer_of(told: TopicMetadata, known: TopicMetadata | None) -> TopicMetadata:
    """Brokers learn of a change at different moments, so an answer can be older than the last one."""
    if known is None or known.id != told.id or not told.id:  # with no id, a lower epoch may be a new topic's
        return told
    partitions = tuple(
        old if new is None or (old and old.leader_epoch > new.leader_epoch) else new
        for new, old in itertools.zip_longest(told.partitions, known.partitions)
    )
    return dataclasses.replace(told, partitions=partitions)
