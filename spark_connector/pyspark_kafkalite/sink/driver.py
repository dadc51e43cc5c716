"""The driver's end of a job or micro-batch: it commits the attempts that Spark chose, or aborts all."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from kafkalite import Admin, JointTransaction, KafkaliteError, TimedOutError, TransactionAbortedError
from pyspark_kafkalite.clients import borrowed
from pyspark_kafkalite.sink import keeper, receipts, renewal
from pyspark_kafkalite.sink.messages import Prepared
from pyspark_kafkalite.sink.options import WriteOptions

_log = logging.getLogger("pyspark_kafkalite")
_MAX_BLOCK_MS = 60_000  # the producer's default


def commit(options: WriteOptions, messages: Sequence[object]) -> None:
    tasks = _prepared(messages)
    joint = tasks[0].joint
    timeout_s = max(options.producer_settings.get("max_block_ms", _MAX_BLOCK_MS) / 1000, 1)
    try:
        with _admin(options, timeout_s) as admin:
            chosen = receipts.not_landed(admin, options, tasks)
            admin.commit_joint_transaction(joint, [task.branch for task in chosen if task.branch])
    except TransactionAbortedError as error:
        error.add_note(
            "No row was written. If the driver was out of touch with the brokers for over "
            f"{options.transaction_timeout_ms} ms, raise kafka.transaction.timeout.ms"
        )
        raise
    except TimedOutError as error:
        error.add_note(
            f"Every row was written or none. The state of transaction {joint.transactional_id!r} says which"
        )
        raise
    finally:
        keeper.stop(options, joint.run)


def abort_job(options: WriteOptions, joint: JointTransaction) -> None:
    keeper.stop(options, joint.run)
    is_aborted = True
    with _aborting(options) as admin:
        is_aborted = admin.abort_joint_transaction(joint)
    if not is_aborted and joint.sequence is None:
        raise KafkaliteError("The job's commit took effect although it failed, so do not run it again")


def abort_micro_batch(options: WriteOptions, messages: Sequence[object], batch_id: int) -> None:
    """If no task has succeeded, only the keeper's file tells which run this was."""
    known = {task.joint for task in _prepared(messages)}
    runs = {joint.run for joint in known} or keeper.runs(options)
    for run in runs:
        keeper.stop(options, run)
    with _aborting(options) as admin:
        for joint in known or renewal.find_open(admin, runs):
            if joint.sequence == batch_id:
                admin.abort_joint_transaction(joint)


@contextmanager
def _aborting(options: WriteOptions) -> Iterator[Admin]:
    """An error here would hide why the job failed."""
    try:
        with _admin(options, options.transaction_timeout_ms / 1000) as admin:
            yield admin
    except KafkaliteError as error:
        _log.warning("The transaction of a failed write is left to time out: %s", error)


def _admin(options: WriteOptions, timeout_s: float) -> AbstractContextManager[Admin]:
    settings = {"timeout": timeout_s, "security": options.producer_settings.get("security")}
    return borrowed(Admin, options.servers, settings)


def _prepared(messages: Sequence[object]) -> list[Prepared]:
    return [message for message in messages if isinstance(message, Prepared)]
