"""`Admin.verify`: has every replica check its log, and compares them."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from kafkalite.api.admin import DescribeLogsRequest, ReplicaLog
from kafkalite.api.errors import TimedOutError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import TopicMetadata
from kafkalite.api.request import Request
from kafkalite.client.admin.asking import Asking
from kafkalite.client.admin.comparison import Comparison, Finding
from kafkalite.client.operation import operation
from kafkalite.client.router import Router
from kafkalite.wire.grpc.retry import retry

R = TypeVar("R")

_PARTITIONS_AT_ONCE = 4
_PROGRESS_INTERVAL_S = 0.1


@dataclass(frozen=True, slots=True)
class Verification:
    """What `verify` found. The counts are of what it set out to check."""

    partitions: int
    replicas: int
    size_bytes: int  # that it read
    findings: tuple[Finding, ...]

    @property
    def is_sound(self) -> bool:
        """Every replica was checked, and nothing is wrong."""
        return not self.findings


class VerifyOperations(Asking):
    @operation
    async def verify(
        self,
        topics: str | Iterable[str] | None = None,
        *,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> Verification:
        """Checks each replica of these topics, or of all, on its disk and against the others.

        `on_progress(done_bytes, total_bytes)` is called ten times a second. It covers what the logs held
        when it began, and may take any time: `timeout` is for each broker that stops answering.
        """
        if topics is None:
            described = list((await self._all_metadata("listing topics")).topics)
        else:
            names = [topics] if isinstance(topics, str) else topics
            described = [await self._describe(name) for name in dict.fromkeys(names)]
        run = _Verifying(self._router, self._timeout_s, described)
        work = asyncio.run_coroutine_threadsafe(run.verify(), self._loop)
        try:
            while on_progress and not work.done():
                await self._call_back(on_progress, run.done_bytes, run.total_bytes)
                await self._run(asyncio.sleep(_PROGRESS_INTERVAL_S))
            verification = await self._wait(work)
        finally:
            work.cancel()
        if on_progress:
            await self._call_back(on_progress, run.total_bytes, run.total_bytes)
        return verification


class _Verifying:
    """One verification, on the I/O thread. Any thread may read its progress."""

    def __init__(self, router: Router, timeout_s: float, topics: list[TopicMetadata]) -> None:
        self.total_bytes = 0
        self._router = router
        self._timeout_s = timeout_s
        self._topics = topics
        self._findings: list[Finding] = []
        self._comparisons: list[Comparison] = []
        self._lost: dict[int, str] = {}  # the brokers that were given up on, and why

    @property
    def done_bytes(self) -> int:
        return min(self.total_bytes, sum(each.size_bytes for each in self._comparisons))

    async def verify(self) -> Verification:
        assigned = {
            (TopicPartition(topic.name, each.partition), topic.id): each.replicas
            for topic in self._topics
            for each in topic.partitions
        }
        brokers = list({id for replicas in assigned.values() for id in replicas})
        logs = dict(zip(brokers, await asyncio.gather(*map(self._logs_of, brokers)), strict=True))
        for (partition, topic_id), replicas in assigned.items():
            usable = {
                id: log for id in replicas if (log := self._usable(partition, id, logs[id].get(partition)))
            }
            self.total_bytes += sum(log.size_bytes for log in usable.values())
            self._comparisons.append(Comparison(partition, topic_id, usable, self._ask))
        waiting = iter(self._comparisons)

        async def work() -> None:
            for comparison in waiting:
                await comparison.run()
                self._findings += comparison.findings

        workers = [asyncio.create_task(work()) for _ in range(_PARTITIONS_AT_ONCE)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return Verification(
            partitions=len(assigned),
            replicas=sum(map(len, assigned.values())),
            size_bytes=sum(each.size_bytes for each in self._comparisons),
            findings=tuple(sorted(self._findings, key=lambda each: (each.partition, each.brokers))),
        )

    async def _logs_of(self, broker: int) -> dict[TopicPartition, ReplicaLog]:
        try:
            return {log.partition: log for log in (await self._ask(broker, DescribeLogsRequest())).replicas}
        except TimedOutError:
            return {}

    def _usable(self, partition: TopicPartition, broker: int, log: ReplicaLog | None) -> ReplicaLog | None:
        if log is None:
            cause = self._lost.get(broker, f"Broker {broker} has no log open for it")
            self._findings.append(Finding(partition, "unchecked", (broker,), cause))
        elif log.problem:
            self._findings.append(Finding(partition, "damaged", (broker,), log.problem))
        return None if log is None or log.problem else log

    async def _ask(self, broker: int, request: Request[R]) -> R:
        """Raises TimedOutError for a broker that is down or silent. Each is waited for once at most."""
        is_retry = False

        async def attempt() -> R:
            nonlocal is_retry
            if is_retry:
                await self._router.refresh()
            is_retry = True
            if broker in self._lost or broker not in self._router.brokers:
                raise TimedOutError(self._lost.get(broker, f"Broker {broker} is down"))
            return await self._router.ask(broker, request, lane="verify")

        try:
            return await retry(attempt, self._timeout_s, f"asking broker {broker}")
        except TimedOutError as error:
            self._lost.setdefault(broker, str(error))
            raise
