"""All that a log knows besides its batches, and the checkpoint that records it."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from crc32c import crc32c

from kafkalite.api.ids import Records
from kafkalite.log.epochs import Epochs
from kafkalite.log.files import OpenFiles
from kafkalite.log.markers import Ending
from kafkalite.log.producers import Producers
from kafkalite.log.scan import FlawError
from kafkalite.log.segment import Segment
from kafkalite.log.transaction_state import TransactionState
from kafkalite.records.batch import BatchHeader
from kafkalite.records.transactions import read_marker

logger = logging.getLogger(__name__)

_REWIND_SPANS = 256  # how far back a truncation looks for the earlier batches of its producers

Renames = list[tuple[str, str]]


@dataclass(slots=True)
class LogState:
    """All that a log knows besides its batches. `start_offset <= end_offset`, and the checkpoint holds it."""

    segments: list[Segment] = field(default_factory=list)  # each begins where the one before it ends
    start_offset: int = 0
    cleaned_offset: int = 0  # below it, no key is repeated
    purged_offset: int = 0  # below it, tombstones and markers may have been removed, here or before the copy
    epochs: Epochs = field(default_factory=Epochs)
    producers: Producers = field(default_factory=Producers)
    transactions: TransactionState = field(default_factory=TransactionState)

    @property
    def end_offset(self) -> int:
        return self.segments[-1].end_offset if self.segments else self.start_offset

    def record_marker(
        self, segment: Segment, header: BatchHeader, batch: Records, offset: int, now_ms: int
    ) -> None:
        if marker := read_marker(batch):
            ending = self.producers.end_transaction(header, marker, offset, now_ms)
            segment.markers.append(ending)
            self.transactions.record(ending)
        else:
            self.producers.record(header, offset, now_ms)

    def forget_producers(self, offset: int) -> None:
        """Forget every marker, and what producers did from `offset` on, which is not past the first batch."""
        for segment in self.segments:
            segment.markers.clear()
        self.producers.rewind(offset, ())
        self.transactions = TransactionState()

    def drop_after(self, last: Segment | None) -> None:
        """Make `last` the last segment, and forget all that was learned past its end. No file changes."""
        count = self.segments.index(last) + 1 if last else 0
        dropped = self.segments[count:]
        del self.segments[count:]
        self.rewind(dropped)
        for segment in dropped:
            segment.retired = True
            segment.close()

    def rewind(self, dropped: Sequence[Segment]) -> None:
        """Forget all that was learned past the end, where `dropped` used to follow."""
        end_offset = self.end_offset
        undone: dict[int, Ending] = {}
        for segment in (*self.segments[-1:], *dropped):
            for ending in segment.markers.cut(end_offset):
                undone.setdefault(ending.producer_id, ending)
        self.transactions = self.transactions.rewound(end_offset)
        self.start_offset = min(self.start_offset, end_offset)
        self.cleaned_offset = min(self.cleaned_offset, end_offset)
        self.epochs.rewind(end_offset)
        self.producers.rewind(end_offset, self._recent_headers(), undone.values())

    def _recent_headers(self) -> Iterator[BatchHeader]:
        wanted: list[tuple[Segment, int]] = []
        spans = _REWIND_SPANS
        for segment in reversed(self.segments):
            if spans > 0 and segment.size_bytes:
                wanted.append((segment, spans))
                spans -= len(segment.offsets) + 1
        for segment, spans in reversed(wanted):
            try:
                yield from segment.last_headers(spans)
            except FlawError as flaw:  # the first read of these bytes reports it as damage
                logger.warning("Producer state skips the rest of %s from %s", segment.path, flaw)

    def encode(self, unsettled: Renames | None) -> bytes:
        """`unsettled` says that the files have yet to be brought into line, beginning with those renames."""
        body = json.dumps(
            {
                "start_offset": self.start_offset,
                "cleaned_offset": self.cleaned_offset,
                "purged_offset": self.purged_offset,
                "unsettled": unsettled,
                "segments": [(segment.base_offset, segment.summary()) for segment in self.segments],
                "epochs": (self.epochs.epochs, self.epochs.start_offsets),
                "producers": self.producers.to_rows(),
                "outcomes": (self.transactions.last_marker_offset, self.transactions.last_abort_offset),
            },
            separators=(",", ":"),
        ).encode()
        return b"%08x\n%b" % (crc32c(body), body)

    @classmethod
    def decode(cls, content: bytes, folder: Path, files: OpenFiles) -> tuple[Self, Renames | None] | None:
        """None if the checksum fails."""
        checksum, _, body = content.partition(b"\n")
        if not body or checksum != b"%08x" % crc32c(body):
            return None
        fields = json.loads(body)
        segments = []
        for base_offset, summary in fields["segments"]:
            segments.append(Segment(folder, base_offset, files))
            segments[-1].restore(summary, inherited=True)
        epochs, producers = Epochs(*fields["epochs"]), Producers.from_rows(fields["producers"])
        transactions = TransactionState(*fields["outcomes"])
        cleaned_offset = fields["cleaned_offset"]
        purged_offset = fields.get("purged_offset", cleaned_offset)  # version 0.1 did not store it
        state = cls(
            segments, fields["start_offset"], cleaned_offset, purged_offset, epochs, producers, transactions
        )
        return state, fields["unsettled"]
