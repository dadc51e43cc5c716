"""Writes a task's rows in one transaction, unless another attempt at the task has written them.

All attempts share a transactional id. Each fences the others, which aborts what they left open, and only
then looks for a receipt. So no other can commit between its look and its own commit.
"""

import time
from collections.abc import Iterable

import pyarrow as pa
from crc32c import crc32c

from kafkalite import Admin, Consumer, FencedError, Producer, Security, TransactionAbortedError
from pyspark_kafkalite.ranges import logger
from pyspark_kafkalite.sink.options import WriteOptions
from pyspark_kafkalite.sink.receipts import Receipt, Task
from pyspark_kafkalite.sink.rows import Spool, send

# The timeout is how long readers can wait behind an attempt that died, so it starts short.
_FIRST_TIMEOUT_MS = 10_000
_SLOW_BYTES_PER_MS = 10_000
_MAX_TIMEOUT_MS = 900_000  # the brokers' default limit
_GROWTH = 4
_MAX_FENCINGS = 3
_RECEIPT_POLL_S = 0.1


def write_once(options: WriteOptions, task: Task, batches: Iterable[pa.RecordBatch]) -> None:
    """The transaction begins when the last row has come, so it does not last while Spark computes."""
    with Spool() as rows:
        for batch in batches:
            rows.add(batch)
        if rows.count:
            checksum = crc32c(repr((options.topic, *options.columns)).encode(), rows.checksum)
            security = options.producer_settings.get("security")
            with Consumer(
                options.servers, group_id=task.name, enable_auto_commit=False, security=security
            ) as receipts:
                _persist(options, task, rows, receipts, Receipt.of(task, rows.count, checksum))


def abort_open(servers: str, prefix: str, security: Security | None = None) -> None:
    """Frees readers from what the dead tasks of a failed job have left."""
    with Admin(servers, security=security) as admin:
        found = admin.list_transactions()
    for each in found:
        if each.state == "Ongoing" and each.transactional_id.startswith(prefix):
            name, timeout_ms = each.transactional_id, each.timeout_ms
            with Producer(
                servers, transactional_id=name, transaction_timeout_ms=timeout_ms, security=security
            ) as producer:
                producer.init_transactions()


def _persist(options: WriteOptions, task: Task, rows: Spool, receipts: Consumer, mine: Receipt) -> None:
    fitting_ms = min(_FIRST_TIMEOUT_MS + rows.size_bytes // _SLOW_BYTES_PER_MS, _MAX_TIMEOUT_MS)
    timeout_ms, fencings = options.transaction_timeout_ms or fitting_ms, 0
    while True:
        expiry_s = time.monotonic() + timeout_ms / 1000
        try:
            _transact(options, task, rows, receipts, mine, timeout_ms)
            return
        except (FencedError, TransactionAbortedError) as error:
            if isinstance(error, FencedError) or isinstance(error.__cause__, FencedError):
                # A speculative twin. Failing counts against the task, and fencing back starves both.
                if _appears(receipts, mine, timeout_ms / 1000):
                    return
                if (fencings := fencings + 1) == _MAX_FENCINGS:
                    raise
            elif time.monotonic() < expiry_s:
                raise
            elif options.transaction_timeout_ms or timeout_ms == _MAX_TIMEOUT_MS:
                error.add_note(
                    f"Sending the task's {rows.size_bytes:,} bytes took over {timeout_ms} ms: "
                    "use more tasks, or raise kafka.transaction.timeout.ms"
                )
                raise
            else:
                timeout_ms = min(timeout_ms * _GROWTH, _MAX_TIMEOUT_MS)
            logger.warning("Sending the rows of %s again, after: %s", task.name, error)


def _transact(
    options: WriteOptions, task: Task, rows: Spool, receipts: Consumer, mine: Receipt, timeout_ms: int
) -> None:
    with Producer(
        options.servers,
        transactional_id=task.name,
        transaction_timeout_ms=timeout_ms,
        **options.producer_settings,
    ) as producer:
        producer.init_transactions()
        if found := Receipt.read(receipts):
            if found.covers(mine):
                return
            if found.batch_id == mine.batch_id:
                logger.warning("An earlier attempt at %s wrote other rows, so some may repeat", task.name)
        with producer.transaction():
            send(producer, options.topic, rows)
            producer.flush()  # so that the receipt is pending, and holds up a twin, only for a moment
            producer.send_offsets(receipts, mine.offsets())


def _appears(receipts: Consumer, mine: Receipt, within_s: float) -> bool:
    deadline_s = time.monotonic() + within_s
    while not ((found := Receipt.read(receipts)) and found.covers(mine)):
        if time.monotonic() > deadline_s:
            return False
        time.sleep(_RECEIPT_POLL_S)
    return True
