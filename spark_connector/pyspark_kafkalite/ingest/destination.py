"""What a run needs of the place that its records land in, whatever the format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from kafkalite import KafkaliteError
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.decoding import Decoder

if TYPE_CHECKING:
    from pyspark_kafkalite.ingest.staging import StagedFile, Staging
    from pyspark_kafkalite.ingest.tally import RunCounts


class IngestError(KafkaliteError):
    """A run could not go on. What it had not committed is landed by the next."""


class DestinationBusyError(IngestError):
    """Another ingest is writing to the destination."""


class Destination(Protocol):
    @property
    def checkpoint(self) -> Checkpoint | None:
        """That of the last commit."""

    @property
    def staging(self) -> "Staging":
        """For the tasks of this run."""

    def commit(
        self, checkpoint: Checkpoint, staged: Sequence["StagedFile"], decoder: Decoder | None = None
    ) -> "RunCounts | None":
        """The files hold just the records from the last checkpoint to this one.

        An upsert compares keys by the `decoder` that made them. It may have to reject some of their rows,
        and gives its count of those.
        """

    def finish(self) -> int:
        """Tidies up while no task runs, and gives the number of small files that it merged."""
