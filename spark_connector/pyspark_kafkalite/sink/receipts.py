"""The receipts of version 0.1, whose tasks each committed by themselves.

A stream that it stopped within a micro-batch runs that one again, and must leave out what has landed.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from crc32c import crc32c

from kafkalite import Admin, Producer, TopicPartition
from pyspark_kafkalite.sink.messages import Prepared, Tally
from pyspark_kafkalite.sink.options import WriteOptions

if TYPE_CHECKING:
    import pyarrow as pa

# A receipt is one number, kept as two offsets of 63 bits in the task's group. From its low end it holds a
# checksum, a count of rows and the micro-batch's id.
_HIGH, _LOW = TopicPartition("__consumer_offsets", 0), TopicPartition("__transaction_state", 0)
_CHECKSUMS, _COUNTS, _BATCH_IDS = 1 << 32, 1 << 24, 1 << 34


def tallied(
    batches: Iterable["pa.RecordBatch"], tally: Tally, options: WriteOptions
) -> Iterator["pa.RecordBatch"]:
    for batch in batches:
        tally.count += batch.num_rows
        tally.checksum = crc32c(batch.serialize(), tally.checksum)
        yield batch
    tally.checksum = crc32c(repr((options.topic, *options.columns)).encode(), tally.checksum)


def not_landed(admin: Admin, options: WriteOptions, tasks: Sequence[Prepared]) -> Sequence[Prepared]:
    """The tasks whose rows no receipt covers. All of them, once the stream has committed a micro-batch."""
    joint, tallies = tasks[0].joint, [task.tally for task in tasks if task.tally]
    if not any(task.tally and task.branch for task in tasks):
        return tasks
    if admin.describe_transaction(joint.transactional_id).committed_joint:
        return tasks
    found = list(_read(admin, options, tallies[0].receipt_id.rstrip("0123456789"), joint.sequence))
    if not found:
        return tasks
    if sum(each.count for each in found) % _COUNTS == sum(each.count for each in tallies) % _COUNTS:
        return []  # every row landed, though a uuid() or a shuffle may make them look different now
    checksums = {(each.receipt_id, each.checksum) for each in found}
    return [
        task for task in tasks if task.tally and (task.tally.receipt_id, task.tally.checksum) not in checksums
    ]


def _read(admin: Admin, options: WriteOptions, prefix: str, batch_id: int | None) -> Iterator[Tally]:
    for each in admin.list_transactions():
        name = each.transactional_id
        if name.startswith(prefix) and name.removeprefix(prefix).isdecimal():
            if not each.state.startswith("Complete"):  # this aborts it, or waits for its commit
                with Producer(
                    options.servers,
                    transactional_id=name,
                    transaction_timeout_ms=each.timeout_ms,
                    security=options.producer_settings.get("security"),
                ) as producer:
                    producer.init_transactions()
            offsets = admin.group_offsets(name)
            if _HIGH in offsets and _LOW in offsets:
                rest, checksum = divmod(offsets[_HIGH] << 63 | offsets[_LOW], _CHECKSUMS)
                rest, count = divmod(rest, _COUNTS)
                if rest % _BATCH_IDS == batch_id:
                    yield Tally(name, checksum, count)
