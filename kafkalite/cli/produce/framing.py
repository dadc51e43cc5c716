"""Turns lines of JSON into batches of framed records."""

import random
from collections.abc import Callable

from kafkalite.api.errors import RecordTooLargeError, UnknownTopicError
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.from_lines import BATCH_BYTES, LineEncoder
from kafkalite.records.partitioner import partition_for_key
from kafkalite.records.reader import read_records

Encode = Callable[[bytes], bytes]


class FramingEncoder:
    """Stands in for a `LineEncoder`. It has `splitter`, one for partition 0, find each key and value."""

    def __init__(
        self, splitter: LineEncoder, key: Encode | None, value: Encode | None, partition: int | None
    ) -> None:
        self.record_count = 0
        self._splitter = splitter
        self._encoders = (key, value)
        self._partition = partition
        self._turn = random.getrandbits(30)
        self._batches: list[tuple[int, BatchBuilder]] = []

    @property
    def line_number(self) -> int:
        return int(self._splitter.line_number)

    @property
    def blank_count(self) -> int:
        return int(self._splitter.blank_count)

    def encode(self, block: bytes, partition_count: int, max_bytes: int, now_ms: int) -> None:
        if (self._partition or 0) >= partition_count:
            last = partition_count - 1
            raise UnknownTopicError(f"there is no partition {self._partition}: the topic has 0 to {last}")
        open_batches: dict[int, BatchBuilder] = {}
        for line in block.removesuffix(b"\n").split(b"\n") if block else ():
            self._splitter.encode(line + b"\n", 1, max_bytes, now_ms)
            for _, split in self._splitter.take():
                [record] = read_records(split.finish(), "", 0, 0, 1)
                key, value = map(_framed, self._encoders, (record.key, record.value))
                partition = self._partition_of(key, partition_count)
                if partition not in open_batches or not open_batches[partition].append(
                    now_ms, key, value, None
                ):
                    batch = open_batches[partition] = _batch_of(key, value, max_bytes, now_ms)
                    self._batches.append((partition, batch))
                self.record_count += 1

    def take(self) -> list[tuple[int, BatchBuilder]]:
        taken, self._batches = self._batches, []
        return taken

    def _partition_of(self, key: bytes | None, partition_count: int) -> int:
        if self._partition is not None:
            return self._partition
        if key is not None:
            return partition_for_key(key, partition_count)
        self._turn += 1
        return self._turn % partition_count


def _framed(encode: Encode | None, field: bytes | None) -> bytes | None:
    return field if encode is None or field is None else encode(field)


def _batch_of(key: bytes | None, value: bytes | None, max_bytes: int, now_ms: int) -> BatchBuilder:
    batch = BatchBuilder(min(BATCH_BYTES, max_bytes))
    batch.append(now_ms, key, value, None)  # a batch takes its first record, however large
    if batch.size_bytes > max_bytes:
        raise RecordTooLargeError(f"it takes {batch.size_bytes} bytes, over the limit of {max_bytes}")
    return batch
