"""The I/O thread's side of transactions: the requests that begin and end them.

Each has an epoch of its own (KIP-890), which only the coordinator raises. Any step here may be cancelled or
time out, and can then be taken again.
"""

import logging
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import InvalidRequestError, KafkaliteError, TransactionAbortedError
from kafkalite.api.request import Request
from kafkalite.api.transactions import (
    WORN_EPOCH,
    EndTransactionRequest,
    InitTransactionsRequest,
    JoinTransactionRequest,
    JointTransaction,
    Transaction,
)
from kafkalite.client.producer.sender import Sender
from kafkalite.client.producer.settings import Settings
from kafkalite.client.router import Router
from kafkalite.wire.grpc.retry import retry

if TYPE_CHECKING:
    from kafkalite.client.consumer.core import Core
    from kafkalite.client.consumer.source import TransactionSource

R = TypeVar("R")

log = logging.getLogger("kafkalite.producer")

_END_PATIENCE_S = 1.0  # then the coordinator is looked up again, since a paused one gives no answer
_MIN_WAIT_S = 1.0


@dataclass(slots=True, eq=False)
class TransactionProgress:
    """How far one transaction has got."""

    id: Transaction
    sources: "dict[Core, TransactionSource]" = field(default_factory=dict)
    consumer: "Core | None" = None  # whose positions the commit sends unasked
    is_branch: bool = False  # of a joint transaction, so it is prepared and never committed
    is_committing: bool = False
    is_aborting: bool = False
    has_writes: bool = False  # a broker may have heard of it
    is_flushed: bool = False
    is_ended: bool = False


def outside_transaction() -> Exception:
    return InvalidRequestError(
        "No transaction is open, and a producer with a transactional_id writes only inside one: "
        "use `with producer.transaction():`"
    )


def cannot_commit(cause: BaseException) -> TransactionAbortedError:
    error = TransactionAbortedError(f"The transaction did not commit: {str(cause) or repr(cause)}")
    error.__cause__ = cause
    return error


class Transactor:
    """Sends the requests that begin and end a producer's transactions, on the I/O thread."""

    def __init__(self, transactional_id: str, settings: Settings, router: Router, sender: Sender) -> None:
        self._id = transactional_id
        self._settings = settings
        self._router = router
        self._sender = sender
        self._producer: ProducerId | None = None
        sender.accumulator.refuse(outside_transaction)

    @property
    def is_ready(self) -> bool:
        return self._producer is not None and self._producer.epoch < WORN_EPOCH

    def begin(self, branch: ProducerId | None = None) -> TransactionProgress:
        """On the caller's side, since it takes no request. The sender is idle between transactions."""
        producer, is_branch = branch or self._producer, branch is not None
        assert producer
        progress = TransactionProgress(
            Transaction(self._id, producer, own_epoch=True), is_branch=is_branch, has_writes=is_branch
        )
        self._sender.transaction = progress.id
        self._sender.accumulator.refuse(None)
        return progress

    async def initialise(self) -> None:
        request = InitTransactionsRequest(self._id, self._settings.transaction_timeout_ms, self._producer)
        self._producer = await self._ask(request, "initialising", math.inf)

    async def join(self, joint: JointTransaction) -> ProducerId | None:
        if joint.transactional_id != self._id:
            raise InvalidRequestError(
                f"Only a producer with the transactional_id {joint.transactional_id!r} can join"
            )
        request = JoinTransactionRequest(joint, self._settings.transaction_timeout_ms)
        return (await self._ask(request, "joining the transaction of", math.inf)).branch

    async def send_offsets(self, progress: TransactionProgress) -> None:
        for source in progress.sources.values():
            await source.send(progress.id)

    async def commit(self, progress: TransactionProgress) -> None:
        """After a TransactionAbortedError it remains to abort."""
        if not progress.is_flushed:
            await self.flush(progress)
            progress.is_flushed = True
        await self._end(progress, commit=True)

    async def abort(self, progress: TransactionProgress) -> None:
        progress.has_writes |= self._sender.end_transaction()
        try:
            await self._end(progress, commit=False)
        finally:
            self._sender.ledger.forgive()

    async def see_off(self) -> None:
        """A callback of an aborted record must not get to send into the next transaction."""
        ledger = self._sender.ledger
        await ledger.drain(callbacks=True)
        if error := ledger.report(ledger.reported):
            log.error("An on_delivery callback of an aborted transaction raised", exc_info=error)

    async def flush(self, progress: TransactionProgress) -> None:
        sender, ledger = self._sender, self._sender.ledger
        sender.hurry()
        try:
            await self.send_offsets(progress)
        except KafkaliteError as error:
            raise cannot_commit(error) from error
        await ledger.drain(callbacks=True)  # which may send more
        sender.accumulator.refuse(outside_transaction)
        if sender.accumulator.used_bytes:
            sender.hurry()
            await ledger.drain(callbacks=True)
        if cause := ledger.failure or ledger.report(ledger.reported):
            raise cannot_commit(cause)
        progress.has_writes |= sender.end_transaction()

    async def _end(self, progress: TransactionProgress, *, commit: bool) -> None:
        if progress.has_writes and not progress.is_ended:
            request = EndTransactionRequest(progress.id, commit)
            producer = await self._ask(request, "ending the transaction of", _END_PATIENCE_S)
            if not progress.is_branch:
                self._producer = producer
        progress.is_ended = True

    async def _ask(self, request: Request[R], doing: str, patience_s: float) -> R:
        return await retry(
            lambda: self._router.ask_transaction_coordinator(self._id, request, patience_s=patience_s),
            max(self._settings.max_block_ms / 1000, _MIN_WAIT_S),
            f"{doing} {self._id!r}",
        )
