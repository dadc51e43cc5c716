"""Walks the replicas of one partition side by side: each checks its own log, and their answers are compared.

Only what two replicas both hold, each below its own high watermark, is compared. Steps are compared by a
digest, and where digests differ, record by record. Compaction runs on each replica at its own pace, so a
record that one lacks is no difference if a later record has its key, or if compaction may drop it outright.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from kafkalite.api.admin import CheckedLog, CheckLogRequest, ReplicaLog
from kafkalite.api.errors import TimedOutError, UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.records.fingerprints import Fingerprint, unpack

_STEP_BYTES = 4 << 20
_FINGERPRINT_STEP_BYTES = 1 << 20

Ask = Callable[[int, CheckLogRequest], Awaitable[CheckedLog]]


@dataclass(frozen=True, slots=True)
class Finding:
    """What is wrong with these brokers' replicas of a partition, or kept them from being checked."""

    partition: TopicPartition
    kind: Literal["damaged", "differs", "unchecked"]
    brokers: tuple[int, ...]
    detail: str


@dataclass(slots=True)
class _Replica:
    """The offsets of a replica that are to be walked. They only narrow, so live writes cannot prolong it."""

    start_offset: int
    committed_offset: int  # it is compared below this, and beyond only checked
    end_offset: int


@dataclass(frozen=True, slots=True)
class _Lack:
    """A record that some replicas lack, and that nothing has been seen to supersede."""

    offset: int
    holders: tuple[int, ...]
    lacking: tuple[int, ...]


class Comparison:
    """Checks the replicas of one partition, and finds the first offset at which they differ."""

    def __init__(
        self, partition: TopicPartition, topic_id: str, logs: Mapping[int, ReplicaLog], ask: Ask
    ) -> None:
        self.findings: list[Finding] = []
        self.size_bytes = 0  # read so far, on all replicas together
        self._partition = partition
        self._topic_id = topic_id
        self._ask = ask
        self._replicas = {
            broker: _Replica(log.start_offset, log.high_watermark, log.end_offset)
            for broker, log in logs.items()
        }
        self._lacks: dict[bytes, _Lack] = {}  # by key

    async def run(self) -> None:
        offset = 0
        while edges := [edge for edge in self._edges() if edge > offset]:
            offset = await self._step(offset, min(edges))
        if self._lacks:
            await self._look_for_later_records()
            await self._report_lacks()

    def _edges(self) -> Iterable[int]:
        """Between two of them, the same replicas hold the records and know them to be committed."""
        for each in self._replicas.values():
            yield from (each.start_offset, each.committed_offset, each.end_offset)

    async def _step(self, offset: int, edge: int) -> int:
        """Gives the offset to go on from."""
        holders = [id for id, each in self._replicas.items() if each.start_offset <= offset < each.end_offset]
        by_record = bool(self._lacks)  # any record may be the one that supersedes
        answers = await self._ask_each(holders, offset, edge, by_record)
        if not by_record and len({each.digest for each in self._comparable(answers, offset).values()}) > 1:
            answers, by_record = await self._ask_each(answers, offset, edge, True), True
        self.size_bytes += sum(each.size_bytes for each in answers.values())
        next_offset = min((each.next_offset for each in answers.values()), default=edge)
        if by_record:  # not on the I/O thread, which the process's other clients need
            await asyncio.to_thread(self._compare_records, self._comparable(answers, offset), next_offset)
        return next_offset

    def _comparable(self, answers: Mapping[int, CheckedLog], offset: int) -> dict[int, CheckedLog]:
        return {
            id: answer
            for id, answer in answers.items()
            if answer.start_offset <= offset and answer.next_offset <= self._replicas[id].committed_offset
        }

    def _compare_records(self, answers: Mapping[int, CheckedLog], end_offset: int) -> None:
        is_compacted = any(each.is_compacted for each in answers.values())
        at_offset: defaultdict[int, dict[int, Fingerprint]] = defaultdict(dict)
        for id, answer in answers.items():
            for each in unpack(answer.digest):
                if each.offset < end_offset:
                    at_offset[each.offset][id] = each
        compared = list(answers)
        for offset in sorted(at_offset):
            if not (held := {id: each for id, each in at_offset[offset].items() if id in compared}):
                continue
            contents = {id: held[id].content if id in held else None for id in compared}
            if is_compacted:
                contents = {id: each.content for id, each in held.items()}
            if len(set(contents.values())) > 1:
                odd = self._report_difference(contents, offset)
                compared = [id for id in compared if id not in odd]
            elif (record := next(iter(held.values()))).supersedes:
                self._lacks.pop(record.key, None)
                if len(held) < len(compared) and not any(each.may_vanish for each in held.values()):
                    lacking = tuple(id for id in compared if id not in held)
                    self._lacks[record.key] = _Lack(offset, tuple(held), lacking)

    def _report_difference(self, contents: Mapping[int, object], offset: int) -> set[int]:
        """Names those outside the majority, or all if there is none. They are compared no further."""
        camps = defaultdict(list)
        for id, content in sorted(contents.items()):
            camps[content].append(id)
        largest = max(camps.values(), key=len)
        majority = largest if 2 * len(largest) > len(contents) else []
        odd = sorted(contents.keys() - majority)
        detail = f"Offset {offset} is not as on {_named(majority)}" if majority else f"At offset {offset}"
        self.findings.append(Finding(self._partition, "differs", tuple(odd), detail))
        for id in odd:
            self._replicas[id].committed_offset = 0
        return set(odd)

    async def _look_for_later_records(self) -> None:
        """A replica may have been compacted by records that were written after this walk began."""
        for id in list(self._replicas):
            offset, end_offset = self._replicas[id].committed_offset, None
            while self._lacks and offset and (end_offset is None or offset < end_offset):
                answers = await self._ask_each([id], offset, end_offset or offset, True)
                if id not in answers:
                    break
                offset, end_offset = answers[id].next_offset, end_offset or answers[id].end_offset
                for each in unpack(answers[id].digest):
                    if each.key in self._lacks and self._lacks[each.key].offset < each.offset:
                        del self._lacks[each.key]

    async def _report_lacks(self) -> None:
        """The first of each kind that its holder has not compacted away since."""
        by_kind = defaultdict(list)
        for lack in self._lacks.values():
            by_kind[lack.holders, lack.lacking].append(lack.offset)
        for (holders, lacking), offsets in by_kind.items():
            if (offset := await self._first_still_held(holders[0], sorted(offsets))) is not None:
                detail = (
                    f"Offset {offset} is on {_named(holders)} but not on {_named(lacking)}, "
                    "and no later record has its key"
                )
                odd = min(holders, lacking, key=len) if len(holders) != len(lacking) else holders + lacking
                self.findings.append(Finding(self._partition, "differs", tuple(sorted(odd)), detail))

    async def _first_still_held(self, broker: int, offsets: list[int]) -> int | None:
        while offsets and broker in self._replicas:
            answers = await self._ask_each([broker], offsets[0], self._replicas[broker].end_offset, True)
            for answer in answers.values():
                if held := {each.offset for each in unpack(answer.digest)}.intersection(offsets):
                    return min(held)
                offsets = [each for each in offsets[1:] if each >= answer.next_offset]
        return None

    async def _ask_each(
        self, brokers: Iterable[int], offset: int, end_offset: int, fingerprints: bool
    ) -> dict[int, CheckedLog]:
        """A replica that gives no sound answer is reported, and left out from then on."""
        max_bytes = _FINGERPRINT_STEP_BYTES if fingerprints else _STEP_BYTES
        request = CheckLogRequest(
            self._partition, self._topic_id, offset, end_offset, max_bytes, fingerprints
        )
        ids = list(brokers)
        answers = await asyncio.gather(*(self._ask_one(id, request) for id in ids))
        return {id: answer for id, answer in zip(ids, answers, strict=True) if answer}

    async def _ask_one(self, broker: int, request: CheckLogRequest) -> CheckedLog | None:
        try:
            answer = await self._ask(broker, request)
        except (TimedOutError, UnknownTopicError) as error:
            finding = Finding(self._partition, "unchecked", (broker,), str(error))
        else:
            if not answer.problem:
                replica = self._replicas[broker]
                replica.start_offset = max(replica.start_offset, answer.start_offset)
                replica.committed_offset = min(replica.committed_offset, answer.high_watermark)
                replica.end_offset = min(replica.end_offset, answer.end_offset)
                return answer
            finding = Finding(self._partition, "damaged", (broker,), answer.problem)
        self.findings.append(finding)
        del self._replicas[broker]
        return None


def _named(brokers: Iterable[int]) -> str:
    ids = sorted(brokers)
    return f"broker{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}"
