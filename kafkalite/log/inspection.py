"""How far each log in a directory goes, found without changing a byte of it."""

import contextlib
from pathlib import Path

from kafkalite.api.control import LogEnd, StoredLog
from kafkalite.api.ids import TopicPartition
from kafkalite.log.directory import stored_topic_ids
from kafkalite.log.files import Disk, OpenFiles
from kafkalite.log.folder import CHECKPOINT
from kafkalite.log.scan import FlawError, checked_batches
from kafkalite.log.state import LogState


def read_logs(directory: Path) -> dict[TopicPartition, StoredLog]:
    files = OpenFiles(Disk())
    return {
        partition: StoredLog(topic_id, _read_end(directory / str(partition), files))
        for partition, topic_id in stored_topic_ids(directory).items()
    }


def _read_end(folder: Path, files: OpenFiles) -> LogEnd:
    """It takes the checkpoint's word for segments that look whole, and ends at the first flaw after them."""
    checkpoint = folder / CHECKPOINT
    decoded = LogState.decode(checkpoint.read_bytes(), folder, files) if checkpoint.exists() else None
    state, unsettled = decoded or (LogState(), None)

    def end_at(offset: int) -> LogEnd:
        epoch = state.epochs.at(offset - 1)
        return LogEnd(-1 if epoch is None else epoch, offset)

    if unsettled is not None:  # the files are yet to be brought into line with it
        return end_at(state.end_offset)
    listed = {Path(segment.path): segment for segment in state.segments}
    end = end_at(state.segments[0].base_offset if listed else 0)
    newest = max(listed, default=folder)
    for path in [*listed, *sorted(each for each in folder.glob(f"{'[0-9]' * 20}.log") if each > newest)]:
        if not path.exists():
            break
        size_bytes, position, segment = path.stat().st_size, 0, listed.get(path)
        if segment and size_bytes >= segment.size_bytes and not path.with_suffix(".suspect").exists():
            position, end = segment.size_bytes, end_at(segment.end_offset)
        with path.open("rb") as file, contextlib.suppress(FlawError):
            offset = end.offset if position else int(path.stem)
            for header, _ in checked_batches(file.fileno(), position, size_bytes, offset, gaps=True):
                position, end = position + header.size_bytes, LogEnd(header.leader_epoch, header.end_offset)
        if position < max(size_bytes, segment.size_bytes if segment else 0):
            break
    return end
