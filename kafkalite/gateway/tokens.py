"""A caller's token and sequence, as the producer id and epoch by which any leader knows a retry.

Kafka numbers a producer's records in each partition, which a caller knows nothing of. So each request is
an epoch of its own. A partition remembers only a producer's newest epoch, so a token stands for `WINDOW`
producers, which take requests in turn. No broker keeps anything for a token: what makes a retry safe is in
the partitions' replicated logs.

A request's records count from its checksum. So other records under the same number are out of sequence,
which a leader can tell even after retention or compaction has removed the first.
"""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Self

from kafkalite.api.data import FIRST_GATEWAY_PRODUCER_ID, ProducerId
from kafkalite.api.errors import InvalidRequestError
from kafkalite.random_id import random_id

WINDOW = 16
_EPOCHS = 2**15 - 1


def producer_for(name: str, turn: int) -> ProducerId:
    """The same for the same arguments, on any broker. Each turn fences those before it."""
    lap, epoch = divmod(turn, _EPOCHS)
    digest = hashlib.blake2b(f"{name}/{lap}".encode(), digest_size=8).digest()
    return ProducerId(FIRST_GATEWAY_PRODUCER_ID + int.from_bytes(digest) % FIRST_GATEWAY_PRODUCER_ID, epoch)


@dataclass(frozen=True, slots=True)
class Token:
    topic_id: str
    partition_count: int  # that keys are spread over, so that a retry goes where the first attempt went
    name: str = field(default_factory=random_id)

    def __str__(self) -> str:
        return f"{self.topic_id}.{self.partition_count}.{self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"([\w-]{22})\.([1-9]\d{0,8})\.([\w-]{22})", text, re.ASCII)):
            raise InvalidRequestError(f"{text[:100]!r} is not a token: get one from CreateToken")
        return cls(match[1], int(match[2]), match[3])

    def producer(self, sequence: int) -> ProducerId:
        turn, place = divmod(sequence, WINDOW)
        return producer_for(f"{self.name}/{place}", turn)
