"""Where each leader epoch of a log begins (KIP-101)."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field


@dataclass(slots=True)
class Epochs:
    """Both lists rise. An epoch is here only if it wrote a batch, even one that has since been removed."""

    epochs: list[int] = field(default_factory=list)
    start_offsets: list[int] = field(default_factory=list)

    @property
    def last(self) -> int | None:
        return self.epochs[-1] if self.epochs else None

    def record(self, epoch: int, offset: int) -> None:
        if not self.epochs or epoch > self.epochs[-1]:
            self.epochs.append(epoch)
            self.start_offsets.append(offset)

    def at(self, offset: int) -> int | None:
        count = bisect_right(self.start_offsets, offset)
        return self.epochs[count - 1] if count else None

    def end_of(self, epoch: int, log_end_offset: int) -> tuple[int, int] | None:
        count = bisect_right(self.epochs, epoch)
        if not count:
            return None
        return self.epochs[count - 1], self.start_offsets[count] if count < len(
            self.epochs
        ) else log_end_offset

    def rewind(self, end_offset: int) -> None:
        count = bisect_left(self.start_offsets, end_offset)
        del self.epochs[count:], self.start_offsets[count:]
