"""What a task commits together with its rows, so that another attempt can tell that they are written."""

import hashlib
from dataclasses import astuple, dataclass
from typing import Self

from kafkalite import Consumer

# A receipt is stored as two offsets in a group of the task's own. These partitions exist wherever there
# are transactions and groups, whichever topics are written, and nobody watches the lag of either.
_SLOTS = (("__consumer_offsets", 0), ("__transaction_state", 0))
_SLOT_BITS = 63
_FIELD_BITS = (36, 34, 24, 32)


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """One partition of a write. It is the same for every attempt."""

    name: str  # its transactional id and its group. A stream uses the same in every micro-batch
    run: str  # one job, or one start of a stream
    batch_id: int


@dataclass(frozen=True, slots=True)
class Receipt:
    run: int
    batch_id: int
    count: int  # of rows, in its low bits
    checksum: int

    @classmethod
    def of(cls, task: Task, count: int, checksum: int) -> Self:
        run = int.from_bytes(hashlib.sha256(task.run.encode()).digest())
        fields = (run, task.batch_id, count, checksum)
        return cls(*(field % (1 << bits) for field, bits in zip(fields, _FIELD_BITS, strict=True)))

    @classmethod
    def read(cls, consumer: Consumer) -> Self | None:
        """It waits for a transaction that is committing one."""
        # A commit can fall between two lookups, so the first half is read again.
        while (high := consumer.committed(_SLOTS[0])) is not None:
            if (low := consumer.committed(_SLOTS[1])) is None:
                break
            if consumer.committed(_SLOTS[0]) == high:
                number, fields = high << _SLOT_BITS | low, []
                for bits in reversed(_FIELD_BITS):
                    number, field = divmod(number, 1 << bits)
                    fields.append(field)
                return cls(*reversed(fields))
        return None

    def offsets(self) -> dict[tuple[str, int], int]:
        number = 0
        for field, bits in zip(astuple(self), _FIELD_BITS, strict=True):
            number = number << bits | field
        return dict(zip(_SLOTS, divmod(number, 1 << _SLOT_BITS), strict=True))

    def covers(self, mine: "Receipt") -> bool:
        """Whether an attempt with `mine` has nothing left to do. In doubt it has: a repeat is no loss."""
        if self.batch_id != mine.batch_id:
            return self.run == mine.run and self.batch_id > mine.batch_id  # the stream has moved on
        # Within a run Spark lets any attempt at a task stand for the others, though a shuffle may order
        # their rows differently. After a restart, rows can have moved from one task to another.
        return (self.run, self.count) == (mine.run, mine.count) or self.checksum == mine.checksum
