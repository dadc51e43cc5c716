"""The caller's side of transactions: what may follow what, and what each outcome does to the consumers."""

import asyncio
import contextlib
import math
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import (
    FencedError,
    InvalidRequestError,
    KafkaliteError,
    RebalanceError,
    TimedOutError,
    TransactionAbortedError,
)
from kafkalite.api.transactions import JointTransaction
from kafkalite.client.producer.accumulator import Accumulator
from kafkalite.client.producer.transactor import (
    TransactionProgress,
    Transactor,
    cannot_commit,
    log,
    outside_transaction,
)

if TYPE_CHECKING:
    from kafkalite.client.consumer.core import Core
    from kafkalite.client.consumer.source import TransactionSource

_PARTING_S = 2.0  # for an abort on the way out. After that the transaction's timeout does the job


class Transactions:
    """A transactional producer's state, as its caller sees it: which call may come next."""

    def __init__(
        self,
        transactor: Transactor,
        accumulator: Accumulator,
        run: Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]],
    ) -> None:
        self._transactor = transactor
        self._accumulator = accumulator
        self._run = run
        self._turn = threading.Lock()
        self._current: TransactionProgress | None = None  # until the coordinator has confirmed its end
        self._abort_cause: BaseException | None = None  # why `send_offsets` aborted, until the caller ends it
        self._fencing: FencedError | None = None
        # Those that `send_offsets` has named are rewound even by an abort that comes before it names them.
        self._consumers: weakref.WeakSet[Core] = weakref.WeakSet()
        self._aborted_at_s = -math.inf  # the last time that a transaction knew of no consumer

    def open(self) -> TransactionProgress:
        """The transaction that takes records now."""
        progress = self._current
        if progress is None or progress.is_aborting:
            raise self._why_not_open()
        return progress

    async def initialise(self) -> None:
        with self._taking_turn():
            if self._current is None and not self._transactor.is_ready:
                await self._run(self._transactor.initialise())

    async def begin(self, consumer: "Core | None") -> None:
        with self._taking_turn():
            last = self._unfinished()
            sources = {} if consumer is None else {consumer: _source(consumer)}
            try:
                if last:
                    await self._conclude(last)
                if not self._transactor.is_ready:
                    await self._run(self._transactor.initialise())
            except BaseException:
                self._rewind_unbegun(sources)
                raise
            self._current = progress = self._transactor.begin()
            progress.consumer, progress.sources, self._abort_cause = consumer, sources, None

    async def join(self, joint: JointTransaction) -> bool:
        with self._taking_turn():
            if last := self._unfinished():
                await self._conclude(last)
            if branch := await self._run(self._transactor.join(joint)):
                self._current, self._abort_cause = self._transactor.begin(branch), None
            return branch is not None

    async def prepare(self) -> ProducerId:
        with self._taking_turn():
            progress = self.open()
            if not progress.is_branch:
                raise InvalidRequestError("Only a branch can be prepared: begin with join_transaction()")
            try:
                await self._run(self._transactor.flush(progress))
            except BaseException as error:
                await self._abort_for(progress, error)
                raise
            self._current = None
            return progress.id.producer

    async def send_offsets(self, consumer: "Core", offsets: Mapping[tuple[str, int], int] | None) -> None:
        with self._taking_turn():
            progress = self._open_alone()
            if progress.is_committing:
                raise _in_doubt()
            is_new = consumer not in progress.sources
            source = progress.sources[consumer] = _source(consumer) if is_new else progress.sources[consumer]
            try:
                if is_new:
                    self._meet(consumer, source)
                if consumer is progress.consumer and offsets is not None:
                    progress.consumer = None  # the caller has taken over
                progress.has_writes |= source.add(offsets)
                await self._run(self._transactor.send_offsets(progress))
            except BaseException as error:
                self._abort_cause = error
                await self._abort_for(progress, error)
                if isinstance(error, TimedOutError | FencedError):  # which would say something else
                    raise cannot_commit(error) from error
                raise

    async def commit(self) -> None:
        with self._taking_turn():
            await self._commit(self._open_alone())

    async def abort(self) -> None:
        with self._taking_turn():
            self._abort_cause = None
            if progress := self._current:
                if progress.is_committing and not progress.is_aborting:
                    raise _in_doubt()
                await self._abort(progress, None)

    async def enter(self, consumer: "Core | None") -> None:
        """Begins a `with` block, which only a commit in doubt may leave with a TimedOutError."""
        try:
            await self.begin(consumer)
        except TimedOutError as error:
            if self._is_in_doubt:
                raise
            raise cannot_commit(error) from error

    async def leave(self, error: BaseException | None) -> None:
        progress = self._current if self._current and not self._current.is_aborting else None
        try:
            if error is None:
                if progress or self._abort_cause or self._fencing:  # or else the block has ended it itself
                    await self.commit()
            elif not self._is_in_doubt:
                if progress:
                    await self._abort_for(progress, error)
                if isinstance(error, TimedOutError | RebalanceError):
                    raise cannot_commit(error) from error
        finally:
            self._abort_cause = None

    def begin_closing(self) -> None:
        if progress := self._current:
            if self._is_in_doubt:
                self._give_up(progress)
            else:
                self._begin_abort(progress)

    async def abort_on_the_way_out(self) -> None:
        """On the I/O thread. If a commit is in doubt it may have come first, and then it stands."""
        if progress := self._current:
            self._accumulator.refuse(outside_transaction)
            self._current = None
            try:
                await asyncio.wait_for(self._transactor.abort(progress), _PARTING_S)
            except (FencedError, TransactionAbortedError):
                pass  # it has ended already
            except (KafkaliteError, TimeoutError) as error:
                log.warning("The transaction of a closed producer is left to time out: %r", error)

    @property
    def _is_in_doubt(self) -> bool:
        return (progress := self._current) is not None and progress.is_committing and not progress.is_aborting

    @contextlib.contextmanager
    def _taking_turn(self) -> Iterator[None]:
        if self._fencing:
            raise self._why_not_open()
        if not self._turn.acquire(blocking=False):
            raise InvalidRequestError("Another thread or task is beginning or ending this transaction")
        try:
            yield
        except FencedError as error:
            self._fence(error)
            raise
        finally:
            self._turn.release()

    def _unfinished(self) -> TransactionProgress | None:
        """The last transaction, if its commit or abort remains to be finished before another begins."""
        last = self._current
        if last and not (last.is_committing or last.is_aborting):
            raise InvalidRequestError("A transaction is open, and they do not nest: commit or abort it")
        return last

    def _open_alone(self) -> TransactionProgress:
        if (progress := self.open()).is_branch:
            raise InvalidRequestError(
                "A branch of a joint transaction takes only records, and ends with prepare_transaction()"
            )
        return progress

    def _why_not_open(self) -> Exception:
        if self._fencing:
            return FencedError(str(self._fencing), self._fencing.code)
        return cannot_commit(self._abort_cause) if self._abort_cause else outside_transaction()

    def _meet(self, consumer: "Core", source: "TransactionSource") -> None:
        if consumer not in self._consumers:
            self._consumers.add(consumer)
            if source.has_input_from_before(self._aborted_at_s):
                raise TransactionAbortedError(
                    "The consumer may have read past the input of an aborted transaction, so it is rewound"
                )

    async def _commit(self, progress: TransactionProgress) -> None:
        if progress.consumer is not None and not progress.is_committing:
            try:
                progress.has_writes |= progress.sources[progress.consumer].add(None)
            except KafkaliteError as error:
                await self._abort_for(progress, error)
                if isinstance(error, RebalanceError):
                    raise cannot_commit(error) from error
                raise
        progress.is_committing = True
        try:
            await self._run(self._transactor.commit(progress))
        except TransactionAbortedError as error:
            await self._abort_for(progress, error)
            raise
        except TimedOutError as error:
            raise TimedOutError(
                f"{error}. It may have committed, so do not repeat its work: call commit_transaction() again"
            ) from None
        finally:
            self._accumulator.refuse(self._why_not_open)
        for source in progress.sources.values():
            source.on_commit()
        self._current = None

    async def _conclude(self, last: TransactionProgress) -> None:
        """Finishes a transaction whose commit or abort timed out, or was interrupted."""
        if last.is_aborting:
            await self._abort(last, None)
            return
        await self._commit(last)
        if not last.sources:  # else its input comes from positions, which are right either way
            raise InvalidRequestError(
                "The transaction whose commit was in doubt has committed, so do not repeat its work. "
                "No new one was begun, but now one can be"
            )

    def _begin_abort(self, progress: TransactionProgress) -> None:
        if not progress.is_aborting:
            self._accumulator.refuse(self._why_not_open)
            self._rewind(progress.sources)
            progress.is_aborting = True

    async def _abort(self, progress: TransactionProgress, cause: BaseException | None) -> None:
        async def work() -> None:
            async with asyncio.timeout(_PARTING_S if cause and not isinstance(cause, Exception) else None):
                await self._transactor.abort(progress)
                await self._transactor.see_off()

        self._begin_abort(progress)
        await self._run(work())
        self._current = None

    async def _abort_for(self, progress: TransactionProgress, cause: BaseException) -> None:
        """The outcome is certain even if the coordinator cannot be told now, so only a fencing is raised."""
        try:
            await self._abort(progress, cause)
        except FencedError as error:
            self._fence(error)
            if isinstance(cause, Exception):
                raise
        except (KafkaliteError, TimeoutError) as error:
            cause.add_note(f"The next transaction will finish the abort: {error!r}")

    def _rewind(self, sources: "Mapping[Core, TransactionSource]") -> None:
        if not sources:
            self._aborted_at_s = time.monotonic()
        for source in sources.values() or [_source(each) for each in self._consumers if not each._closed]:
            source.on_abort()

    def _rewind_unbegun(self, sources: "Mapping[Core, TransactionSource]") -> None:
        """The caller may have polled for the transaction that could not begin."""
        if (last := self._current) and self._is_in_doubt:
            for source in {**sources, **last.sources}.values():
                source.on_doubt()
        else:
            self._rewind(sources)

    def _fence(self, error: FencedError) -> None:
        self._fencing = error
        if progress := self._current:
            if self._is_in_doubt:
                self._give_up(progress)
            self._current = None

    def _give_up(self, progress: TransactionProgress) -> None:
        for source in progress.sources.values():
            source.on_lost_outcome()


def _in_doubt() -> InvalidRequestError:
    return InvalidRequestError("This transaction may have committed: call commit_transaction() to find out")


def _source(consumer: "Core") -> "TransactionSource":
    """Imported on first use, so that a producer alone does not load the consumer."""
    from kafkalite.client.consumer.source import TransactionSource

    return TransactionSource(consumer)
