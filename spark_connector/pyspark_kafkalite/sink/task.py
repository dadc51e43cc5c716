"""One attempt at a task: it sends its rows in a branch of its own, which the driver may then choose."""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa

from kafkalite import FencedError, InvalidRecordError, JointTransaction, Producer, ProducerId
from pyspark_kafkalite.sink import receipts
from pyspark_kafkalite.sink.messages import Prepared, Tally
from pyspark_kafkalite.sink.options import WriteOptions

_SEND_BYTES = 8 << 20  # each send ends with a part-filled batch for every partition, so sends are large


def prepare(
    options: WriteOptions,
    joint: JointTransaction,
    batches: Iterable[pa.RecordBatch],
    query: str | None,
    task_number: int,
) -> Prepared:
    tally = None
    if query:
        tally = Tally(f"spark-write-{query}-{task_number}")
        batches = receipts.tallied(batches, tally, options)
    tables = _gathered(batches)
    first = next(tables, None)  # readers wait from the first send, and a task with no rows needs no branch
    branch = None if first is None else _send_branch(options, joint, itertools.chain([first], tables))
    for _ in tables:  # in a replay. Spark stores a stream's state only when its rows have all been taken
        pass
    return Prepared(joint, branch, tally)


def send_at_once(options: WriteOptions, batches: Iterable[pa.RecordBatch]) -> None:
    with Producer(options.servers, **options.producer_settings) as producer:
        _send(producer, options.topic, _gathered(batches))


def _send_branch(
    options: WriteOptions, joint: JointTransaction, tables: Iterable[pa.Table]
) -> ProducerId | None:
    with Producer(
        options.servers,
        transactional_id=joint.transactional_id,
        transaction_timeout_ms=options.transaction_timeout_ms,
        **options.producer_settings,
    ) as producer:
        try:
            if not producer.join_transaction(joint):
                return None
        except FencedError as error:
            error.add_note(
                "A later micro-batch or txnVersion has landed: another driver runs this job, or its "
                "checkpoint was wound back. To write these rows again, give the option txnAppId a new value"
            )
            raise
        _send(producer, options.topic, tables)
        return producer.prepare_transaction()


def _send(producer: Producer, topic: str | None, tables: Iterable[pa.Table]) -> None:
    """With no `topic`, each row goes to its own. The rows of one topic keep their order."""
    for table in tables:
        if topic is not None:
            producer.send_arrow(topic, table)
            continue
        if table["topic"].null_count:
            raise InvalidRecordError("A row's topic is null. To send all rows to one, set the option topic")
        runs = table["topic"].value_counts()
        if len(runs) > 1:
            table = table.sort_by("topic")  # stable
        start = 0
        for name, count in sorted((run["values"], run["counts"]) for run in runs.to_pylist()):
            producer.send_arrow(name, table.slice(start, count))
            start += count


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size_bytes = [], 0
    for batch in batches:
        waiting.append(batch)
        size_bytes += batch.get_total_buffer_size()
        if size_bytes >= _SEND_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
