"""What a task, or a whole run, met in the values, and whether too many were rejected."""

from collections import Counter, deque
from dataclasses import dataclass, field

from kafkalite import ConfigError
from pyspark_kafkalite.ingest.destination import IngestError

DEFAULT_MAX_REJECTED_PERCENT = 50
SIZEABLE = 100  # values. Fewer say too little of a schema for the default limit to apply
_MAX_NAMES = 1000  # of fields, and of reasons: names may be ids, and so without number
REASONS_SHOWN = 3


class TooManyRejectedError(IngestError):
    """The schema probably does not describe the topic."""


@dataclass(frozen=True, slots=True)
class Rejection:
    reason: str
    count: int
    example: str  # where one such record is, and how its value begins

    def __str__(self) -> str:
        return f"{self.reason} ({self.count:,}, such as {self.example})"


@dataclass(slots=True)
class RunCounts:
    records: int = 0
    rejected: int = 0
    tombstones: int = 0
    bad_timestamps: int = 0
    unknown_fields: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # by reason

    def add(self, other: "RunCounts") -> None:
        self.records += other.records
        self.rejected += other.rejected
        self.tombstones += other.tombstones
        self.bad_timestamps += other.bad_timestamps
        self.unknown_fields = _commonest(self.unknown_fields + other.unknown_fields)
        self.reasons = _commonest(self.reasons + other.reasons)
        self.examples = {
            reason: self.examples.get(reason) or other.examples[reason] for reason in self.reasons
        }

    def rejections(self) -> list[Rejection]:
        """The commonest first."""
        return [
            Rejection(reason, count, self.examples[reason]) for reason, count in self.reasons.most_common()
        ]


class RejectionLimit:
    """Judges each commit of a run. A small one is judged together with those just before it.

    Otherwise a run that follows a slow topic would never notice a wrong schema, and would fail on one bad
    value that came alone.
    """

    def __init__(self, max_percent: float | None) -> None:
        if not 0 <= (max_percent or 0) <= 100:
            raise ConfigError(f"The limit on rejections is a percentage from 0 to 100, not {max_percent}")
        self._max_percent = max_percent
        self._recent: deque[tuple[int, int]] = deque(maxlen=SIZEABLE)  # values and rejected, the last first

    def check(self, tallies: list[RunCounts]) -> None:
        total = RunCounts()
        for each in tallies:
            total.add(each)
        # A tombstone is not a value, but its key may be rejected.
        if not (new := max(total.records - total.tombstones, total.rejected)):
            return
        values, rejected = new, total.rejected
        for earlier_values, earlier_rejected in self._recent:
            share = min(1, max(0, SIZEABLE - values) / earlier_values)
            values, rejected = (
                values + round(share * earlier_values),
                rejected + round(share * earlier_rejected),
            )
        limit = self._max_percent
        if limit is None:
            limit = DEFAULT_MAX_REJECTED_PERCENT if values >= SIZEABLE else 100
        if total.rejected and 100 * rejected > limit * values:
            which = "them" if values == new else f"the last {new:,}"
            raise TooManyRejectedError(
                f"The schema rejects {rejected:,} of {values:,} values, which is over {limit:g}%, so "
                f"none of {which} was committed. {'. '.join(map(str, total.rejections()[:REASONS_SHOWN]))}. "
                "Correct the schema, or raise --max-rejected (max_rejected_percent)"
            )
        self._recent.appendleft((new, total.rejected))


def _commonest(counts: Counter[str]) -> Counter[str]:
    return Counter(dict(counts.most_common(_MAX_NAMES)))
