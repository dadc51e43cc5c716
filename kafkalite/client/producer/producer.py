"""The producer's public methods, blocking and awaited."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import InvalidRequestError, RecordTooLargeError, TimedOutError, UnknownTopicError
from kafkalite.api.ids import check_topic_name
from kafkalite.api.transactions import JointTransaction
from kafkalite.client.io_thread import is_adopted
from kafkalite.client.operation import Awaiting, Blocking, Client, finish, operation
from kafkalite.client.producer import exits
from kafkalite.client.producer.accumulator import Accumulator, BlockingSend, TopicQueues
from kafkalite.client.producer.batch import OnDelivery
from kafkalite.client.producer.delivery import Delivery
from kafkalite.client.producer.sender import Sender
from kafkalite.client.producer.settings import Partitioner, Serializer, parse
from kafkalite.client.producer.transactions import Transactions
from kafkalite.client.producer.transactor import TransactionProgress, Transactor
from kafkalite.extras import require_extra
from kafkalite.records.builder import BatchBuilder, Headers
from kafkalite.wire.grpc.identity import DEFAULT_CLIENT_ID
from kafkalite.wire.grpc.security import Security

if TYPE_CHECKING:
    from kafkalite.client.consumer.core import Core

R = TypeVar("R")

_NOT_SETTINGS = ("self", "__class__", "security")
_INTERRUPTED_FLUSH_S = 2.0  # what Ctrl-C or a cancellation leaves for the records that are still held


class _Producer(Client):
    """Writes records to topics. Safe to share between threads. docs/clients.md describes each setting."""

    def __init__(
        self,
        servers: str | list[str],
        *,
        acks: str | int = "all",
        compression: str | None = None,
        partitioner: str | Partitioner | None = None,
        partitioner_config: Mapping[str, Any] | None = None,
        key_serializer: Serializer | None = None,
        value_serializer: Serializer | None = None,
        linger_ms: int = 0,
        batch_size: int = 1_000_000,
        buffer_memory: int = 32 << 20,
        max_block_ms: int = 60_000,
        delivery_timeout_ms: int = 120_000,
        request_timeout_ms: int = 30_000,
        metadata_max_age_ms: int = 5_000,
        transactional_id: str | None = None,
        transaction_timeout_ms: int = 60_000,
        security: Security | None = None,
        client_id: str = DEFAULT_CLIENT_ID,
    ) -> None:
        self._settings = parse({name: value for name, value in locals().items() if name not in _NOT_SETTINGS})
        super().__init__(
            servers,
            request_timeout_ms=self._settings.request_timeout_ms,
            security=security,
            client_id=client_id,
        )
        self._sender = Sender(self._settings, self._router, self._loop)
        self._accumulator: Accumulator = self._sender.accumulator
        self._ledger = self._sender.ledger
        self._transactions: Transactions | None = None
        if transactional_id is not None:
            transactor = Transactor(transactional_id, self._settings, self._router, self._sender)
            self._transactions = Transactions(transactor, self._accumulator, self._run)
        self._begin()
        if not is_adopted():  # or else the loop's owner closes it, since nothing can wait for that loop
            exits.watch(self)
            atexit.register(self._close_at_exit)

    def _begin(self) -> None:
        raise NotImplementedError

    def _is_in_callback(self) -> bool:
        raise NotImplementedError

    def _revive_callbacks(self) -> None:
        """Called before a wait for callbacks, whose task may have been cancelled."""

    async def _take_turns(self) -> None:
        """Called between the steps of long work, and before a wait for callbacks."""

    @operation
    async def send_arrow(self, topic: str, table: Any) -> None:
        """Queues each row as a record, waiting for room as it goes. A bad row is refused before any is.

        The columns are `value`, and optionally `key`, `partition`, `timestamp` and `headers`.
        """
        require_extra("arrow", "send_arrow")
        from kafkalite.client.producer.tables import as_table, batches_of

        table = as_table(table)
        transaction = self._open_transaction()
        known = await self._topic(topic)
        batches = await self._confirming(
            known, lambda: batches_of(table, known, self._accumulator, self._settings), InvalidRequestError
        )
        queued = 0
        for partition, builder, count in batches:
            await self._room(f"{queued} of the table's {table.num_rows} rows were queued")
            self._check_still_in(transaction)
            self._accumulator.add_batch(known, partition, builder)
            queued += count
            await self._take_turns()

    @operation
    async def send_batches(
        self, topic: str, encode: Callable[[int, int], Iterable[tuple[int, BatchBuilder]]]
    ) -> None:
        """Queues each (partition, unfinished batch) of `encode(partition_count, max_batch_bytes)`."""
        transaction = self._open_transaction()
        known = await self._topic(topic)
        for partition, builder in encode(known.partition_count, known.max_bytes):
            await self._room("A batch was not queued")
            self._check_still_in(transaction)
            self._accumulator.add_batch(known, partition, builder)
            await self._take_turns()

    @operation
    async def flush(self) -> None:
        """Waits for every record sent so far, and its callback. Raises if any since the last flush failed."""
        self._refuse_in_callback("flush")
        await self._take_turns()
        if not self._ledger.is_clear and (error := await self._run(self._flush())):
            raise error

    @operation
    async def partitions_for(self, topic: str) -> list[int]:
        """The topic's partitions as they are now. Like `send`, it creates a topic that is missing."""
        return list(range((await self._topic(topic, fresh=True)).partition_count))

    @operation
    async def init_transactions(self) -> None:
        """Fences older producers with this transactional_id now. Otherwise the first transaction does."""
        await self._transacting("init_transactions").initialise()

    @operation
    async def begin_transaction(self, consumer: "Core | None" = None) -> None:
        """The commit will carry the consumer's positions, and an abort will rewind it."""
        await self._transacting("begin_transaction").begin(consumer)

    @operation
    async def send_offsets(
        self, consumer: "Core", offsets: Mapping[tuple[str, int], int] | None = None
    ) -> None:
        """Commits the consumer's positions, or these offsets, with the transaction. A failure aborts it."""
        await self._transacting("send_offsets").send_offsets(consumer, offsets)

    @operation
    async def commit_transaction(self) -> None:
        """Flushes and commits. After a TimedOutError the outcome is unknown: call it again."""
        await self._transacting("commit_transaction").commit()

    @operation
    async def abort_transaction(self) -> None:
        """Records that are not delivered yet fail. It does nothing if no transaction is open."""
        await self._transacting("abort_transaction").abort()

    @operation
    async def join_transaction(self, joint: JointTransaction) -> bool:
        """Begins a branch of it. False, with nothing begun, if a run has committed its sequence already."""
        return await self._transacting("join_transaction").join(joint)

    @operation
    async def prepare_transaction(self) -> ProducerId:
        """Flushes the branch and leaves it open, for `Admin.commit_joint_transaction` to take by this id."""
        return await self._transacting("prepare_transaction").prepare()

    async def _enter_transaction(self, consumer: "Core | None") -> None:
        self._check_open()
        await self._transacting("transaction").enter(consumer)

    async def _leave_transaction(self, error: BaseException | None) -> None:
        if error is None:
            self._check_open()
        await self._transacting("transaction").leave(error)

    def _transacting(self, method: str) -> Transactions:
        if self._transactions is None:
            raise InvalidRequestError(f"{method}() needs a producer with a transactional_id")
        self._refuse_in_callback(method)
        self._revive_callbacks()
        return self._transactions

    def _open_transaction(self) -> TransactionProgress | None:
        self._check_open()
        return self._transactions.open() if self._transactions else None

    def _check_still_in(self, transaction: TransactionProgress | None) -> None:
        if transaction and self._open_transaction() is not transaction:
            raise InvalidRequestError("The transaction ended while this send was waiting")

    async def _send_after_waiting(self, name: str, *record: Any) -> Delivery:
        def append() -> Delivery:
            self._check_still_in(transaction)
            return self._accumulator.append(topic, *record)

        transaction = self._open_transaction()
        topic = await self._topic(name)
        await self._room("The record was not queued")
        return await self._confirming(topic, append)

    async def _topic(self, name: str, *, fresh: bool = False) -> TopicQueues:
        if exits.is_signalled() and not self._is_in_callback():
            await self._wait(concurrent.futures.Future())  # until the signal ends the process
        if self._accumulator.is_closing and not self._is_in_callback():
            raise InvalidRequestError(f"This {type(self).__name__} is closed")
        if not isinstance(name, str):
            raise InvalidRequestError(f"A topic's name must be a str, not {type(name).__name__}")
        known = self._accumulator.topics.get(name)
        if fresh or known is None or not known.exists:
            check_topic_name(name)
            await self._run(self._sender.topics.describe(name))
        return self._accumulator.topics[name]

    async def _confirming(self, topic: TopicQueues, attempt: Callable[[], R], *also: type[Exception]) -> R:
        """A partition may have been added, or the limit raised, since the topic was last described."""
        with contextlib.suppress(UnknownTopicError, RecordTooLargeError, *also):
            return attempt()
        await self._run(self._sender.topics.confirm(topic.name))
        return attempt()

    async def _room(self, consequence: str) -> None:
        limit, by_callback = self._settings.buffer_memory, self._is_in_callback()

        def has_room() -> bool:
            return self._ledger.used_bytes(by_callback=by_callback) < limit

        async def wait() -> None:
            self._sender.hurry()
            async with asyncio.timeout_at(deadline):
                await self._ledger.until(has_room)

        deadline = self._loop.time() + self._settings.max_block_ms / 1000
        try:
            while not has_room():  # another sender may have filled it again
                await self._run(wait())
        except TimeoutError:
            raise TimedOutError(
                f"All {limit} bytes of buffer_memory stayed in use for max_block_ms "
                f"({self._settings.max_block_ms}). {consequence}"
            ) from None

    async def _flush(self) -> BaseException | None:
        since = self._ledger.reported
        self._sender.hurry()
        await self._ledger.drain(callbacks=True)
        return self._ledger.report(since)

    async def _finish(self, timeout_s: float | None, *, callbacks: bool) -> BaseException | None:
        """Runs on the I/O thread, and leaves every record settled even if it is cancelled."""
        try:
            if self._transactions:
                await self._transactions.abort_on_the_way_out()
            since = self._ledger.reported
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while not self._accumulator.close(only_if_empty=callbacks):  # a callback may send more
                        self._sender.hurry()
                        await self._ledger.drain(callbacks=True)
                    self._sender.hurry()
                    await self._ledger.drain(callbacks=False)
                    await self._sender.see_off()
        except asyncio.CancelledError:
            await self._sender.close()
            if error := self._ledger.report(self._ledger.reported):
                exits.report_loss(f"A producer was interrupted as it closed: {error}")
            raise
        finally:
            await self._sender.close()
            exits.forget(self)
        return self._ledger.report(since)

    async def _close_once(self, *, failed: bool) -> None:
        self._refuse_in_callback("close")
        await super()._close_once(failed=failed)

    async def _close(self, *, failed: bool) -> None:
        leaving = sys.exception() if failed else None
        await self._take_turns()
        atexit.unregister(self._close_at_exit)  # until it has finished, `exits` still holds it
        self._accumulator.begin_closing()
        try:
            if self._transactions:
                self._transactions.begin_closing()
        finally:
            error = await self._run(self._finish(_time_to_flush_s(leaving), callbacks=True))
        if error and leaving:
            leaving.add_note(f"While closing the producer: {error}")
        elif error:
            raise error

    def _disown(self) -> None:
        super()._disown()
        if accumulator := getattr(self, "_accumulator", None):  # another thread may have been making it
            accumulator.begin_closing()

    def _close_at_exit(self) -> None:
        if not self._is_inherited:  # a forked child has the records, but they are its parent's to send
            self._close_unasked(_time_to_flush_s(getattr(sys, "last_value", None))).result()
            self._closed = True

    def _begin_last_flush(self, *, is_abrupt: bool) -> tuple[concurrent.futures.Future[None], float]:
        if is_abrupt and self._transactions:  # as after a crash: an abort could overtake a commit under way
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop), 0
        limit_s = exits.GRACE_S if is_abrupt else self._settings.delivery_timeout_ms / 1000
        return self._close_unasked(limit_s), limit_s

    def _close_unasked(self, timeout_s: float | None) -> concurrent.futures.Future[None]:
        async def work() -> None:
            if error := await self._finish(timeout_s, callbacks=callbacks):
                exits.fail(f"A producer was still open when its process ended: {error}")

        # An event loop may have stopped by now, and then its callbacks cannot run.
        callbacks = isinstance(self, Blocking) and not self._is_in_callback()
        self._accumulator.begin_closing()
        return asyncio.run_coroutine_threadsafe(work(), self._loop)

    def _refuse_in_callback(self, method: str) -> None:
        if self._is_in_callback():
            raise InvalidRequestError(f"on_delivery cannot call {method}(), which waits for on_delivery")


def _time_to_flush_s(leaving: BaseException | None) -> float | None:
    return _INTERRUPTED_FLUSH_S if isinstance(leaving, KeyboardInterrupt | asyncio.CancelledError) else None


class Producer(BlockingSend, _Producer, Blocking):
    """Writes records to topics, from any number of threads. Callbacks run on a thread of their own."""

    @contextlib.contextmanager
    def transaction(self, consumer: "Core | None" = None) -> Iterator[None]:
        """Commits on success, with the consumer's positions. An exception aborts, and rewinds it."""
        finish(self._enter_transaction(consumer))
        try:
            yield
        except BaseException as error:
            finish(self._leave_transaction(error))
            raise
        finish(self._leave_transaction(None))

    def _begin(self) -> None:
        # Started now, because no thread can be while the interpreter exits.
        work = self._ledger.run_callbacks(self._wait, self._call_back)
        self._callbacks = threading.Thread(
            target=finish, args=(work,), name="kafkalite-delivery", daemon=True
        )
        self._callbacks.start()

    def _is_in_callback(self) -> bool:
        return threading.current_thread() is self._callbacks

    def _send_blocking(self, *record: Any) -> Delivery:
        return finish(self._send_after_waiting(*record))


class AsyncProducer(_Producer, Awaiting):
    """Writes records to topics from asyncio. Callbacks run on the caller's loop, and may be coroutines."""

    async def send(
        self,
        topic: str,
        value: Any = None,
        *,
        key: Any = None,
        partition: int | None = None,
        headers: Headers | Mapping[str, bytes | None] | None = None,
        timestamp: int | None = None,
        on_delivery: OnDelivery | None = None,
    ) -> Delivery:
        """Queues a record. Waits only for room or metadata: await the handle for the result."""
        accumulator = self._accumulator
        key, value = accumulator.serialize_key(key), accumulator.serialize_value(value)
        if on_delivery is not None and (self._callbacks is None or self._callbacks.done()):
            self._start_callbacks()
        sent = accumulator.offer(topic, value, key, partition, headers, timestamp, on_delivery)
        if sent is None:
            return await self._send_after_waiting(
                topic, value, key, partition, headers, timestamp, on_delivery
            )
        return sent

    @contextlib.asynccontextmanager
    async def transaction(self, consumer: "Core | None" = None) -> AsyncIterator[None]:
        """Commits on success, with the consumer's positions. An exception aborts, and rewinds it."""
        await self._enter_transaction(consumer)
        try:
            yield
        except BaseException as error:
            await self._leave_transaction(error)
            raise
        await self._leave_transaction(None)

    def _begin(self) -> None:
        self._callbacks: asyncio.Task[None] | None = None

    def _start_callbacks(self) -> None:
        self._callbacks = asyncio.create_task(self._ledger.run_callbacks(self._wait, self._call_back))

    def _is_in_callback(self) -> bool:
        return asyncio.current_task() is self._callbacks

    def _revive_callbacks(self) -> None:
        if self._callbacks and self._callbacks.cancelled():
            self._start_callbacks()

    async def _take_turns(self) -> None:
        self._revive_callbacks()
        await asyncio.sleep(0)
