"""The bank's worker, on the native client or on confluent-kafka: `bank.py CLIENT SERVERS TRANSACTIONAL_ID`.

It books each transfer as a debit and a credit. Every fourth transaction also forges an entry, and aborts.
Bank.java does the same.
"""

import contextlib
import itertools
import sys

import confluent_kafka

import kafkalite

FORGED = (b"forger", b"forged")


def entries(transfers, number):
    for transfer in transfers:
        id, payer, payee, amount = transfer.split()
        yield from ((payer, b"%s -%s" % (id, amount)), (payee, b"%s %s" % (id, amount)))
    if is_doomed(number):
        yield FORGED


def is_doomed(number):
    return number % 4 == 1


def native(servers, name):
    producer = kafkalite.Producer(servers, transactional_id=name)
    producer.init_transactions()
    consumer = kafkalite.Consumer(
        servers, group_id="bank", enable_auto_commit=False, session_timeout_ms=3000, heartbeat_interval_ms=200
    )
    consumer.subscribe(["transfers"])
    for number in itertools.count():
        while not (records := consumer.poll(max_records=10)):
            pass
        with (
            contextlib.suppress(kafkalite.TransactionAbortedError, InterruptedError),
            producer.transaction(consumer),
        ):
            for key, value in entries([each.value for each in records], number):
                producer.send("ledger", value, key=key)
            if is_doomed(number):
                producer.flush()
                raise InterruptedError


class Confluent:
    def __init__(self, servers, name):
        common = {"bootstrap.servers": servers, "reconnect.backoff.max.ms": 200, "log_level": 2}
        self.producer = confluent_kafka.Producer(common | {"transactional.id": name})
        self.producer.init_transactions()
        reading = {
            "group.id": "bank",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "session.timeout.ms": 3000,
            "heartbeat.interval.ms": 200,
            "fetch.wait.max.ms": 50,
        }
        self.consumer = confluent_kafka.Consumer(common | reading)
        self.messages, self.membership = [], None

    def run(self):
        self.consumer.subscribe(["transfers"], on_assign=self.on_assign, on_revoke=self.on_revoke)
        for number in itertools.count():
            self.gather()
            if not self.book(number):
                self.producer.abort_transaction()
                self.rewind()
            self.messages.clear()

    def on_assign(self, consumer, _):
        self.membership = consumer.consumer_group_metadata()

    def on_revoke(self, *_):
        self.messages.clear()

    def gather(self):
        while len(self.messages) < 10:
            message = self.consumer.poll(0 if self.messages else 0.1)
            if message is not None and not message.error():
                self.messages.append(message)
            elif self.messages:
                return

    def book(self, number):
        self.producer.begin_transaction()
        try:
            for key, value in entries([each.value() for each in self.messages], number):
                self.producer.produce("ledger", value, key)
            if is_doomed(number):
                self.producer.flush()
                return False
            self.producer.send_offsets_to_transaction(places(self.messages, 1), self.membership)
            self.producer.commit_transaction()
        except confluent_kafka.KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            return False
        return True

    def rewind(self):
        for place in places(reversed(self.messages), 0):
            self.consumer.seek(place)


def places(messages, step):
    """The offset of each partition's last message, plus `step`."""
    offsets = {each.partition(): each.offset() + step for each in messages}
    return [confluent_kafka.TopicPartition("transfers", *each) for each in offsets.items()]


if __name__ == "__main__":
    client, *arguments = sys.argv[1:]
    native(*arguments) if client == "native" else Confluent(*arguments).run()
