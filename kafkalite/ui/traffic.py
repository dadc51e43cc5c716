"""Sample traffic for a first look: a producer, a group that reads it, and an audit of the two."""

import asyncio
import functools
import json

from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.client.admin import AsyncAdmin
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.client.producer import AsyncProducer
from kafkalite.client.producer.batch import RecordMetadata
from kafkalite.random_id import random_id
from kafkalite.wire.grpc.security import Security

TOPIC = "sample-orders"
GROUP = "sample-billing"

_PARTITIONS = 5
_RETENTION = {"retention.ms": 3_600_000, "segment.ms": 600_000}
_TICK_S = 0.05
_RECORDS_PER_TICK = 5
_MAX_UNANSWERED = 500
_DRAIN_S = 5
_FOR_EVER_MS = 2**31 - 1  # the user may leave the cluster broken for as long as they like


class Audit:
    """Compares what was acknowledged with what was read. Records are numbered from 0 as they are sent."""

    def __init__(self) -> None:
        self.acknowledged = 0
        self.read = 0  # each record once
        self.repeated = 0
        self._was_read = bytearray()  # by number
        self._unread: dict[int, tuple[int, int]] = {}  # the partition and offset of each acknowledged one
        self._passed: dict[int, int] = {}  # by partition, the last offset read

    @property
    def missing(self) -> int:
        """Acknowledged, and not there when the reader passed its offset."""
        return sum(offset <= self._passed.get(partition, -1) for partition, offset in self._unread.values())

    @property
    def is_settled(self) -> bool:
        return len(self._unread) == self.missing

    def on_sent(self) -> int:
        self._was_read.append(False)
        return len(self._was_read) - 1

    def on_acknowledged(self, number: int, partition: int, offset: int) -> None:
        self.acknowledged += 1
        if not self._was_read[number]:  # the reader can be quicker than the acknowledgement
            self._unread[number] = partition, offset

    def on_read(self, number: int, partition: int, offset: int) -> None:
        self.repeated += self._was_read[number]
        self.read += not self._was_read[number]
        self._was_read[number] = True
        self._unread.pop(number, None)
        self._passed[partition] = offset


class SampleTraffic:
    def __init__(self, servers: str | list[str], security: Security | None) -> None:
        self.audit: Audit | None = None  # of the latest run
        self.problem: str | None = None  # what ended it
        self._servers = servers
        self._security = security
        self._task: asyncio.Task[None] | None = None
        self._is_stopping = False

    @property
    def is_running(self) -> bool:
        return self._task is not None and not self._task.done()

    def start(self) -> None:
        if not self.is_running:
            self.audit, self.problem, self._is_stopping = Audit(), None, False
            self._task = asyncio.create_task(self._run(self.audit))

    async def stop(self, drain_s: float = _DRAIN_S) -> None:
        """Stops writing, and gives the reader a while to catch up."""
        if task := self._task:
            self._is_stopping = True
            await asyncio.wait([task], timeout=drain_s)
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, audit: Audit) -> None:
        try:
            await self._create_topic()
            async with (
                AsyncConsumer(
                    self._servers,
                    group_id=GROUP,
                    client_id=GROUP,
                    auto_offset_reset="earliest",
                    auto_commit_interval_ms=500,
                    retry_timeout_ms=_FOR_EVER_MS,
                    security=self._security,
                ) as consumer,
                AsyncProducer(
                    self._servers, delivery_timeout_ms=_FOR_EVER_MS, security=self._security
                ) as producer,
            ):
                await consumer.subscribe([TOPIC])
                await self._exchange(producer, consumer, audit)
        except KafkaliteError as error:
            self.problem = f"The sample traffic stopped: {error}"

    async def _create_topic(self) -> None:
        async with AsyncAdmin(self._servers, timeout=_DRAIN_S, security=self._security) as admin:
            try:
                await admin.create_topic(TOPIC, _PARTITIONS, config=_RETENTION)
            except KafkaliteError as error:
                if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                    raise

    async def _exchange(self, producer: AsyncProducer, consumer: AsyncConsumer, audit: Audit) -> None:
        mark = ("run", random_id().encode())  # an earlier run's records, and the user's own, are not audited
        unanswered: set[int] = set()
        errors: list[KafkaliteError] = []

        def on_delivery(number: int, error: KafkaliteError | None, stored: RecordMetadata | None) -> None:
            unanswered.remove(number)
            if stored:
                assert stored.offset is not None
                audit.on_acknowledged(number, stored.partition, stored.offset)
            elif error:
                errors.append(error)

        while not self._is_stopping or unanswered or not audit.is_settled:
            if errors:
                raise errors[0]
            if not self._is_stopping and len(unanswered) < _MAX_UNANSWERED:
                for _ in range(_RECORDS_PER_TICK):
                    unanswered.add(number := audit.on_sent())
                    await producer.send(
                        TOPIC,
                        json.dumps({"order": number, "status": "paid"}).encode(),
                        key=b"order-%d" % number,
                        headers=[mark],
                        on_delivery=functools.partial(on_delivery, number),
                    )
            await asyncio.sleep(_TICK_S)
            for record in await consumer.poll(0):
                if mark in record.headers:
                    audit.on_read(json.loads(record.value)["order"], record.partition, record.offset)
