"""What a log's markers say together: which offsets are still undecided, and which are aborted."""

from collections import deque
from collections.abc import Iterable

from kafkalite.api.data import AbortedRange
from kafkalite.log.markers import Ending
from kafkalite.log.segment import Segment

_RECENT_MARKERS = 1024


class TransactionState:
    """Answers from memory near the log's end, and from the segments' indexes elsewhere."""

    __slots__ = ("_floor_offset", "_recent", "last_abort_offset", "last_marker_offset")

    def __init__(self, last_marker_offset: int = -1, last_abort_offset: int = -1) -> None:
        self.last_marker_offset = last_marker_offset  # no marker lies past it
        self.last_abort_offset = last_abort_offset  # likewise
        self._floor_offset = last_marker_offset
        self._recent: deque[tuple[int, int]] | None = None  # each marker past the floor; its unstable offset

    def record(self, ending: Ending) -> None:
        self.last_marker_offset = ending.marker_offset
        if ending.aborted:
            self.last_abort_offset = ending.marker_offset
        if self._recent is None:
            self._recent = deque()
        self._recent.append((ending.marker_offset, ending.unstable_offset))
        if len(self._recent) > _RECENT_MARKERS:
            self._floor_offset = self._recent.popleft()[0]

    def rewound(self, end_offset: int) -> "TransactionState":
        return TransactionState(
            min(self.last_marker_offset, end_offset - 1), min(self.last_abort_offset, end_offset - 1)
        )

    def unstable_offset(self, high_watermark: int, segments: Iterable[Segment]) -> int | None:
        """The last stable offset before the first marker at or past the watermark, where `segments` begin."""
        if high_watermark <= self._floor_offset:
            endings = (segment.markers.first_from(high_watermark) for segment in segments)
            return next((ending.unstable_offset for ending in endings if ending), None)
        recent = self._recent
        while recent and recent[0][0] < high_watermark:
            self._floor_offset = recent.popleft()[0]
        return recent[0][1] if recent else None

    def aborted(self, start_offset: int, end_offset: int, segments: Iterable[Segment]) -> list[AbortedRange]:
        """`segments` begin at `start_offset`."""
        found: list[AbortedRange] = []
        for segment in segments:
            if segment.base_offset > self.last_abort_offset:
                break
            if not segment.markers.collect_aborted(start_offset, end_offset, found):
                break
        return found
