"""The native client and confluent-kafka behind the same few calls. Their timeouts are short, so they fire."""

import contextlib
import logging
import threading
from concurrent.futures import Future
from functools import partial

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

import kafkalite
from tests.system.chaos.history import Outcome

_REQUEST_MS = 2000
_DELIVERY_MS = 6000
_SESSION_MS = 3000
_POLL_S = 0.1

logger = logging.getLogger(__name__)


class MustAbort(Exception):
    """The transaction cannot commit, and the producer can go on."""


class MustRestart(Exception):
    """The client cannot go on. Whether a commit that it had begun took effect is unknown."""


class NativeProducer:
    def __init__(self, site, name, *, transactional):
        options = {"transactional_id": name, "transaction_timeout_ms": _DELIVERY_MS} if transactional else {}
        self._producer = kafkalite.Producer(
            site.grpc_servers,
            request_timeout_ms=_REQUEST_MS,
            delivery_timeout_ms=_DELIVERY_MS,
            max_block_ms=_DELIVERY_MS,
            **options,
        )
        if transactional:
            self._insist(self._producer.init_transactions)

    def send(self, topic, send):
        def note(error, result):
            if error is None:
                send.offset, send.outcome = result.offset, Outcome.DONE
            elif "was not stored" in str(error):
                send.outcome = Outcome.FAILED

        try:
            self._producer.send(topic, send.value.encode(), partition=send.partition, on_delivery=note)
        except (kafkalite.TimedOutError, kafkalite.TransactionAbortedError) as error:
            send.outcome = Outcome.FAILED
            if send.transaction:
                raise MustAbort(error) from error

    def flush(self):
        with contextlib.suppress(kafkalite.KafkaliteError):  # each record's callback has had its error
            self._producer.flush()

    def begin(self, consumer=None):
        self._insist(self._producer.begin_transaction, consumer and consumer.client)

    def commit(self, consumer=None):
        self._insist(self._producer.commit_transaction)

    def abort(self, consumer=None):
        self._insist(self._producer.abort_transaction)

    def close(self):
        with contextlib.suppress(kafkalite.KafkaliteError):
            self._producer.close()

    def _insist(self, call, *arguments):
        while True:
            try:
                return call(*arguments)
            except kafkalite.TimedOutError as error:
                logger.info("Again, after %r", error)
            except kafkalite.TransactionAbortedError as error:
                raise MustAbort(error) from error
            except kafkalite.FencedError as error:
                raise MustRestart(error) from error


class NativeConsumer:
    def __init__(self, site, group, topic, on_assign, isolation_level="read_committed"):
        self.client = kafkalite.Consumer(
            site.grpc_servers,
            group_id=group,
            enable_auto_commit=False,
            isolation_level=isolation_level,
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=500,
            request_timeout_ms=_REQUEST_MS,
            retry_timeout_ms=_DELIVERY_MS,
        )
        self._topic = topic
        self.client.subscribe([topic], on_assign=lambda given: on_assign([each.partition for each in given]))

    def poll(self):
        try:
            return [(each.partition, each.offset, each.value.decode()) for each in self.client.poll(_POLL_S)]
        except kafkalite.TimedOutError:
            return []

    def commit(self, offsets):
        """Whether it was acknowledged."""
        try:
            self.client.commit({(self._topic, partition): offset for partition, offset in offsets.items()})
        except (kafkalite.TimedOutError, kafkalite.RebalanceError):
            return False
        return True

    def close(self):
        self.client.close()


def _stock_settings(site, name):
    return {
        "bootstrap.servers": site.bootstrap_servers,
        "client.id": name,
        "logger": logging.getLogger(name),
        "log_level": 4,
        "socket.timeout.ms": _REQUEST_MS,
        "socket.connection.setup.timeout.ms": _REQUEST_MS,
        "reconnect.backoff.max.ms": 300,
        "retry.backoff.max.ms": 300,
        "topic.metadata.refresh.interval.ms": 1000,
        "metadata.max.age.ms": 60_000,
    }


def _plainly(call, *arguments):
    """If librdkafka logs a line just after a fatal error, its binding wraps the error in a SystemError."""
    try:
        return call(*arguments)
    except SystemError as error:
        cause = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        raise cause or error from None


def _or_abandon(call, *arguments):
    outcome = Future()

    def attempt():
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(_DELIVERY_MS / 1000 + 2)
    except TimeoutError:
        raise MustRestart(f"{call.__name__} has outlasted its timeout") from None


class StockProducer:
    def __init__(self, site, name, *, transactional):
        settings = _stock_settings(site, name) | {"enable.idempotence": True, "request.timeout.ms": 1500}
        if transactional:
            settings |= {"transactional.id": name, "transaction.timeout.ms": _DELIVERY_MS}
        else:
            # When one record times out, librdkafka takes a new epoch and sends the others that are in doubt
            # again under it. No broker can tell those from new records.
            settings["message.timeout.ms"] = 0
        self._producer = confluent_kafka.Producer(settings)
        if transactional:
            self._insist(self._producer.init_transactions)

    def send(self, topic, send):
        def note(error, message):
            if error is None:
                send.offset, send.outcome = message.offset(), Outcome.DONE

        try:
            self._producer.produce(topic, send.value, partition=send.partition, on_delivery=note)
            _plainly(self._producer.poll, 0)
        except KafkaException as error:
            if not send.transaction:
                raise
            raise (MustAbort if error.args[0].code() == KafkaError._STATE else MustRestart)(error) from error

    def flush(self):
        with contextlib.suppress(KafkaException):  # a fatal error, which the next call raises too
            _plainly(self._producer.flush)

    def begin(self, consumer=None):
        self._insist(lambda _: self._producer.begin_transaction())

    def commit(self, consumer=None):
        if consumer:
            # It ignores its timeout, and may never return if the group's coordinator has left the metadata.
            send_offsets = partial(_or_abandon, self._producer.send_offsets_to_transaction)
            self._insist(send_offsets, consumer.ends(), consumer.membership)
        self._insist(self._producer.commit_transaction)

    def abort(self, consumer=None):
        self.flush()  # or the abort would wait for callbacks that nobody serves
        self._insist(self._producer.abort_transaction)
        if consumer:
            consumer.rewind()

    def close(self):
        self.flush()
        del self._producer

    def _insist(self, call, *arguments):
        while True:
            try:
                return _plainly(call, *arguments, _DELIVERY_MS / 1000)
            except KafkaException as error:
                [cause] = error.args
                if cause.txn_requires_abort():
                    raise MustAbort(error) from error
                # As in Kafka, a transaction that outlives its timeout can fence its producer.
                if cause.fatal() or cause.code() == KafkaError._FATAL:
                    raise MustRestart(error) from error
                if not cause.retriable():
                    raise
                logger.info("Again, after %r", error)


class StockConsumer:
    PROTOCOL = (("session.timeout.ms", _SESSION_MS), ("heartbeat.interval.ms", 300))

    def __init__(self, site, group, topic, on_assign):
        def assigned(client, given):
            self.membership = client.consumer_group_metadata()
            on_assign([each.partition for each in given])

        def revoked(_, taken):
            gone = {each.partition for each in taken}
            self._held[:] = [record for record in self._held if record[0] not in gone]

        self._client = confluent_kafka.Consumer(
            _stock_settings(site, f"stock-{group}")
            | dict(self.PROTOCOL)
            | {
                "group.id": group,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "max.poll.interval.ms": 20_000,
                "coordinator.query.interval.ms": 1000,
                "fetch.wait.max.ms": 200,
                "fetch.error.backoff.ms": 100,
            }
        )
        self._topic, self._held = topic, []
        self._client.subscribe([topic], on_assign=assigned, on_revoke=revoked)

    def poll(self):
        """Records that came before a revocation are dropped: they are the next owner's."""
        self._held.clear()
        while (message := self._client.poll(0 if self._held else _POLL_S)) is not None:
            if error := message.error():
                # Once it has given up on reaching any coordinator, it leaves its partitions unread.
                if error.code() < 0 and "Failed to fetch committed offsets" in error.str():
                    raise MustRestart(error)
                logger.info("A poll gave %s", error)
            else:
                self._held.append((message.partition(), message.offset(), message.value().decode()))
        return list(self._held)

    def commit(self, offsets):
        try:
            results = self._client.commit(offsets=self._places(offsets), asynchronous=False)
        except KafkaException:
            return False
        return not any(each.error for each in results)

    def ends(self):
        return self._places({partition: offset + 1 for partition, offset, _ in self._held})

    def rewind(self):
        try:
            for place in self._places({partition: offset for partition, offset, _ in reversed(self._held)}):
                self._client.seek(place)
        except KafkaException as error:
            raise MustRestart(error) from error

    def close(self):
        # If an assignment is still queued, closing can deadlock with the GIL held: librdkafka's issue 4884.
        with contextlib.suppress(KafkaException):
            self._client.unsubscribe()
            self._client.poll(_POLL_S)
        self._client.close()

    def _places(self, offsets):
        return [confluent_kafka.TopicPartition(self._topic, *each) for each in offsets.items()]


class ConsumerProtocolConsumer(StockConsumer):
    """Its group moves to the consumer protocol whenever it joins, and back whenever it leaves."""

    PROTOCOL = (("group.protocol", "consumer"),)


WRITING = ("native", "stock")
DRIVERS = {
    "native": (NativeProducer, NativeConsumer),
    "stock": (StockProducer, StockConsumer),
    "kip848": (StockProducer, ConsumerProtocolConsumer),
}
