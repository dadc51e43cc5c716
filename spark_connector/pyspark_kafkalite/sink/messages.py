"""What a task tells the driver. Spark passes on one attempt's message for each task."""

from dataclasses import dataclass

from pyspark.sql.datasource import WriterCommitMessage

from kafkalite import JointTransaction, ProducerId


@dataclass(slots=True)
class Tally:
    """A stream task's rows, as version 0.1 summed them up in its receipts."""

    receipt_id: str
    checksum: int = 0
    count: int = 0


@dataclass(frozen=True)
class Prepared(WriterCommitMessage):
    joint: JointTransaction
    branch: ProducerId | None  # None if the task had no rows, or its job has landed before
    tally: Tally | None  # None in a batch job
