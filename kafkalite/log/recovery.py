"""Opening a log: take the checkpoint's word for what it covers, and check the rest."""

import logging
from dataclasses import dataclass, field

from kafkalite.log.files import is_full
from kafkalite.log.folder import CHECKPOINT, CLEANED, METADATA, Folder, read_topic_id
from kafkalite.log.scan import FlawError, is_torn
from kafkalite.log.segment import Segment
from kafkalite.log.state import LogState
from kafkalite.log.watermarks import Watermark
from kafkalite.records.batch import CONTROL, BatchHeader
from kafkalite.records.checker import INCOMPLETE

logger = logging.getLogger(__name__)

_CLOCK_SLACK_MS = 60_000  # more than the saved time trails a broker's last moment


@dataclass(slots=True)
class Recovery:
    """Opens one log.

    After `run`, `state` holds what is sound, and `damage` says why it ends early, if it does.
    """

    folder: Folder
    index_interval_bytes: int
    rebooted: bool = False  # unsynced bytes may be missing, or present in part
    trusted: bool = True  # False if the checkpoint itself may describe such bytes
    promised_offset: int = 0  # the log has reached it before, so anything less is damage
    watermark: Watermark = field(default_factory=Watermark)

    state: LogState = field(default_factory=LogState)
    damage: str | None = None
    changed: bool = False  # the checkpoint must be written again, and the files settled
    scanned_bytes: int = 0

    _listed: set[int] = field(default_factory=set)  # the segments that the checkpoint vouches for
    _suspects: set[int] = field(default_factory=set)
    _sizes: dict[int, int] = field(default_factory=dict)
    _torn: str | None = None  # where a torn tail begins, and why
    _known_offset: int = 0  # the epochs and producers cover the batches below it
    _replaying: bool = False  # except that the producers and markers are being learned again

    def run(self) -> None:
        folder = self.folder
        folder.claimed = folder.claim.exists()
        if folder.path.is_dir():
            self._load()
        if not self.state.segments:
            if folder.claimed or self.promised_offset:
                self.damage = f"{folder.path}, position 0: the partition's files are missing"
            return
        candidates, self.state.segments = self.state.segments, []
        for segment in candidates:
            if not self._take(segment):
                break
        last, self.state.segments = self.state.segments[-1], candidates
        self.state.drop_after(last)
        if not self.damage and self.state.end_offset < self.promised_offset:
            self._stop(self.state.segments[-1], "the file ends there", torn=False)
        if self._torn and self.rebooted:
            self._keep_torn_tail()
        if folder.sync and self.scanned_bytes:
            folder.disk.sync(folder.path, folder=True)

    def _keep_torn_tail(self) -> None:
        """It may hold committed records: behind a hole in an unsynced log, or with a flipped bit."""
        try:
            self.folder.set_aside(self.state.segments[-1], f"a power cut seems to have torn {self._torn}")
        except OSError as error:
            if not is_full(error):
                raise
            self.folder.failure = None  # only the copy failed, and a full disk must not prevent a start

    def _load(self) -> None:
        folder = self.folder
        if read_topic_id(folder.path / METADATA) is None:
            folder.create()
        path = folder.path / CHECKPOINT
        decoded = LogState.decode(path.read_bytes(), folder.path, folder.files) if path.exists() else None
        if decoded:
            self.state, unsettled = decoded
            if unsettled is not None:
                folder.settle(self.state.segments, unsettled)
                self.changed = True
        elif folder.claimed:
            logger.warning("%s is missing or damaged: checking the whole log", path)
        for leftover in folder.path.glob(f"*{CLEANED}"):
            leftover.unlink()
        for base_offset, kind, path in folder.listing():
            if kind == "log":
                self._sizes[base_offset] = path.stat().st_size
            elif kind == "suspect":
                self._suspects.add(base_offset)
        self.changed |= bool(self._suspects) or not folder.claimed
        self._list_segments(vouched=bool(decoded) and self.trusted, ever_stored=folder.claimed)

    def _list_segments(self, *, vouched: bool, ever_stored: bool) -> None:
        state = self.state
        if vouched:
            self._listed = {segment.base_offset for segment in state.segments}
            self._known_offset, after = state.end_offset, state.segments[-1].base_offset
            if bad := [each.markers.path for each in state.segments if not each.markers.is_intact()]:
                logger.warning("%s is missing or damaged: checking the whole log", bad[0])
                state.forget_producers(state.segments[0].base_offset)
                self._replaying = True
        else:
            after = state.segments[0].base_offset - 1 if state.segments else -1
            state.segments = []
            first = min((base for base in self._sizes if base > after), default=0)
            if ever_stored and self.trusted and first > self.watermark.start_offset:
                # Nothing shows that the earlier records were deleted on purpose. If this log led,
                # its followers would delete them too.
                first = self.watermark.start_offset
                state.segments.append(self.folder.segment(first))
            state.epochs.rewind(first)
            state.forget_producers(first)
            state.start_offset = max(state.start_offset, first, self.watermark.start_offset)
            state.cleaned_offset = 0
            state.purged_offset = max(state.purged_offset, max(self._sizes, default=0))
        for base_offset in self._sizes:
            if base_offset > after:
                state.segments.append(segment := self.folder.segment(base_offset))
                segment.has_gaps = ever_stored and not vouched
                segment.index_interval_bytes = self.index_interval_bytes
                self.changed = True

    def _take(self, segment: Segment) -> bool:
        """Add what is sound of a segment to the log. False if the log ends with it."""
        segments, base_offset = self.state.segments, segment.base_offset
        listed = base_offset in self._listed
        if segments and not listed and base_offset != segments[-1].end_offset:
            cause = f"offset {segments[-1].end_offset} is next, but the next segment begins at {base_offset}"
            self._stop(segments[-1], cause, torn=self._nothing_stored_after(segments[-1]))
            return False
        segments.append(segment)
        promised = segment.size_bytes
        size_bytes = self._sizes.get(base_offset)
        if size_bytes is None:
            segment.clear()
            self._stop(segment, "the file is missing", torn=False)
            return False
        suspect = base_offset in self._suspects
        if (
            suspect
            or self._replaying
            or size_bytes < promised
            or not (listed and segment.offsets.fit_file() and segment.times.fit_file())
        ):
            segment.clear()
            self.changed = True
        try:
            self._scan(segment, size_bytes, promised)
            if size_bytes < promised:
                raise FlawError(size_bytes, INCOMPLETE)
        except FlawError as flaw:
            segment.cut(flaw.position, self.state.epochs)
            torn = (
                flaw.position >= promised
                and self._nothing_stored_after(segment)
                and is_torn(segment.fileno(), flaw, segment.end_offset, rebooted=self.rebooted)
            )
            self._stop(segment, flaw.cause, torn=torn)
            return False
        return True

    def _scan(self, segment: Segment, size_bytes: int, promised: int) -> None:
        if segment.size_bytes == size_bytes:
            return
        self.scanned_bytes += size_bytes - segment.size_bytes
        if size_bytes > promised:
            segment.last_append_ms = max(segment.last_append_ms, self.folder.disk.modified_ms(segment.path))
            segment.first_append_ms = segment.first_append_ms if promised else segment.last_append_ms
        if self.folder.sync:  # a killed process leaves bytes that only the page cache holds
            self.folder.disk.sync(segment.path)
        # No CRC covers an offset. After a gap, only a batch or a segment that follows on confirms it.
        checks_gaps, gap_position = self.trusted and segment.base_offset not in self._listed, None
        try:
            for header, batch in segment.scan(size_bytes):
                self._learn(segment, header, batch)
                if header.base_offset == segment.end_offset:
                    gap_position = None
                elif checks_gaps and gap_position is None:
                    gap_position = segment.size_bytes
        except FlawError:
            if gap_position is None:
                raise
        else:
            later = (base_offset for base_offset in self._sizes if base_offset > segment.base_offset)
            if gap_position is None or segment.end_offset == min(later, default=None):
                return
        finally:
            segment.forget_recent()
            segment.synced_bytes = segment.size_bytes
        raise FlawError(gap_position, "the batch follows a gap, and nothing confirms its offset")

    def _learn(self, segment: Segment, header: BatchHeader, batch: memoryview) -> None:
        """Take in the epoch, producer and marker of the batch that lies at the segment's end."""
        epochs = self.state.epochs
        epoch, known = header.leader_epoch, header.base_offset < self._known_offset
        if epoch != epochs.at(header.base_offset) if known else not self._may_follow(header):
            raise FlawError(segment.size_bytes, f"the batch's leader epoch, {epoch}, is out of place")
        if not known:
            epochs.record(epoch, header.base_offset)
            if header.max_timestamp - segment.last_append_ms > _CLOCK_SLACK_MS:
                # The file's time may come from a clock that had jumped back, and make it look old.
                last_run_ms = (self.folder.shared.watermarks.time_ms or 0) + _CLOCK_SLACK_MS
                segment.last_append_ms = max(segment.last_append_ms, last_run_ms)
        if header.producer_id < 0 or (known and not self._replaying):
            return
        if header.attributes & CONTROL:
            self.state.record_marker(segment, header, batch, header.base_offset, segment.last_append_ms)
        else:
            self.state.producers.record(header, header.base_offset, segment.last_append_ms)

    def _may_follow(self, header: BatchHeader) -> bool:
        """Whether the epoch of a batch that no checkpoint covers is plausible."""
        offset, epoch, _ = self.watermark
        is_raised = epoch is not None and header.base_offset < offset and header.leader_epoch > epoch
        return not is_raised and header.leader_epoch >= (self.state.epochs.last or -1)

    def _nothing_stored_after(self, segment: Segment) -> bool:
        if segment.base_offset in self._suspects or any(base > segment.base_offset for base in self._listed):
            return False
        # A sync lists a new segment before it reports any of it stored, so a power cut may take the unlisted.
        if self.rebooted and (self._listed or not self.trusted or not self.folder.claimed):
            return True
        return not any(size for base_offset, size in self._sizes.items() if base_offset > segment.base_offset)

    def _stop(self, segment: Segment, cause: str, *, torn: bool) -> None:
        place = f"{segment.path}, position {segment.size_bytes}: {cause}"
        if segment.end_offset < self.promised_offset:
            torn, place = False, f"{place}, although the log had reached offset {self.promised_offset}"
        if torn:
            logger.warning("Cutting a torn tail at offset %d: %s", segment.end_offset, place)
            self._torn, self.changed = place, True
        else:
            self.damage = place
            self.folder.suspect(segment)
