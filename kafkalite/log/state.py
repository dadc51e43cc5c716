"""All that a log knows besides its batches, and the checkpoint that records it."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from crc32c import crc32c

from kafkalite.log.epochs import Epochs
from kafkalite.log.files import OpenFiles
from kafkalite.log.producers import Producers
from kafkalite.log.scan import FlawError
from kafkalite.log.segment import Segment
from kafkalite.records.batch import BatchHeader

logger = logging.getLogger(__name__)

_REWIND_SPANS = 256  # how far back a truncation looks for the earlier batches of its producers

Renames = list[tuple[str, str]]


@dataclass(slots=True)
class LogState:
    segments: list[Segment] = field(default_factory=list)  # each begins where the one before it ends
    start_offset: int = 0
    cleaned_offset: int = 0  # below it, no key is repeated
    epochs: Epochs = field(default_factory=Epochs)
    producers: Producers = field(default_factory=Producers)

    @property
    def end_offset(self) -> int:
        return self.segments[-1].end_offset if self.segments else self.start_offset

    def drop_after(self, last: Segment | None) -> None:
        """Make `last` the last segment, and forget all that was learned past its end. No file changes."""
        while self.segments and self.segments[-1] is not last:
            self.segments[-1].retired = True
            self.segments.pop().close()
        self.rewind(self.end_offset)

    def rewind(self, end_offset: int) -> None:
        self.start_offset = min(self.start_offset, end_offset)
        self.cleaned_offset = min(self.cleaned_offset, end_offset)
        self.epochs.rewind(end_offset)
        self.producers.rewind(end_offset, self._recent_headers())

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
                "unsettled": unsettled,
                "segments": [(segment.base_offset, segment.summary()) for segment in self.segments],
                "epochs": (self.epochs.epochs, self.epochs.start_offsets),
                "producers": self.producers.to_rows(),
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
        state = cls(segments, fields["start_offset"], fields["cleaned_offset"], epochs, producers)
        return state, fields["unsettled"]
