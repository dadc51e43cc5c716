"""One round's clients. Each role is played by several drivers at once, and notes what it is told."""

import itertools
import logging
import random
import threading
import time
import traceback
from contextlib import closing, suppress

from tests.system.chaos.drivers import DRIVERS, WRITING, MustAbort, MustRestart, NativeConsumer
from tests.system.chaos.history import PARTITIONS, Commit, History, Outcome, Send, Stint

READERS, COPIERS = "readers", "copiers"

_PACE_S = 0.1

logger = logging.getLogger(__name__)


class Workload:
    def __init__(self, site, events, copies, seed):
        self.history = History()
        self.crashes = []
        self.committed_s = time.monotonic()  # when a transaction last was
        self._site, self._events, self._copies, self._seed = site, events, copies, seed
        self._numbers = itertools.count()
        self._writers_stop, self._readers_stop = threading.Event(), threading.Event()
        self._writers = [self._start(self._write, each) for each in WRITING]
        self._writers += [self._start(self._transact, each, suffix) for each in WRITING for suffix in "123"]
        self._readers = [self._start(role, each) for each in DRIVERS for role in (self._read, self._copy)]
        self._readers.append(self._start(self._tail, "native"))

    def stop_writers(self):
        """Returns the names of those that are still at work."""
        self._writers_stop.set()
        return [thread.name for thread in self._writers if thread.is_alive()]

    def stop_readers(self):
        self._readers_stop.set()
        return [thread.name for thread in self._readers if thread.is_alive()]

    def _start(self, role, driver, suffix=""):
        name = f"{driver}-{role.__name__.strip('_')}{suffix}"

        def play():
            try:
                role(name, random.Random(f"{self._seed} {name}"), *DRIVERS[driver])
            except Exception:
                self.crashes.append(f"{name}: {traceback.format_exc()}")

        thread = threading.Thread(target=play, name=name, daemon=True)
        thread.start()
        return thread

    def _send_some(self, producer, name, chance, transaction=None):
        for partition in chance.choices(PARTITIONS, k=2) * chance.randint(1, 8):
            send = Send(name, partition, f"{name}:{next(self._numbers)}", transaction)
            self.history.sends.append(send)
            producer.send(self._events, send)

    def _write(self, name, chance, Producer, _):
        with closing(Producer(self._site, name, transactional=False)) as producer:
            while not self._writers_stop.wait(_PACE_S / 2):
                self._send_some(producer, name, chance)

    def _transact(self, name, chance, Producer, _):
        """Most commit and some abort. A few are fenced by a successor, and then try to commit."""
        outcomes = self.history.transactions
        producer = Producer(self._site, name, transactional=True)
        while not self._writers_stop.wait(2 * _PACE_S):
            id, successor = f"{name}/{next(self._numbers)}", None
            [plan] = chance.choices(["commit", "abort", "be fenced"], [30, 9, 1])
            outcomes[id] = Outcome.FAILED
            try:
                with suppress(MustAbort):
                    producer.begin()
                    self._send_some(producer, name, chance, id)
                    if plan != "commit":
                        producer.flush()
                    if plan == "be fenced":
                        successor = Producer(self._site, name, transactional=True)
                    if plan != "abort":
                        outcomes[id] = Outcome.FAILED if successor else Outcome.UNKNOWN
                        producer.commit()
                        outcomes[id], self.committed_s = Outcome.DONE, time.monotonic()
                if outcomes[id] is not Outcome.DONE and not successor:
                    producer.abort()
                    outcomes[id] = Outcome.FAILED
            except (MustRestart, MustAbort) as error:
                logger.info("%s ended its producer: %s", id, error)
                successor = successor or Producer(self._site, name, transactional=True)
            logger.info("%s was to %s, and is %s", id, plan, outcomes[id])
            if successor:
                producer.close()
                producer = successor
        producer.close()

    def _copy(self, name, chance, Producer, Consumer):
        while not self._readers_stop.is_set():
            with (
                closing(Producer(self._site, name, transactional=True)) as producer,
                closing(Consumer(self._site, COPIERS, self._events, lambda _: None)) as consumer,
            ):
                try:
                    while not self._readers_stop.wait(_PACE_S):
                        if records := consumer.poll():
                            self._copy_once(name, producer, consumer, records, aborts=chance.random() < 0.15)
                except (MustRestart, MustAbort) as error:
                    logger.info("Starting again, after %s", error)

    def _copy_once(self, name, producer, consumer, records, *, aborts):
        with suppress(MustAbort):
            producer.begin(consumer)
            for partition, _, value in records:
                producer.send(self._copies, Send(name, partition, value, transaction=name))
            if not aborts:
                producer.commit(consumer)
                return
            producer.flush()
        producer.abort(consumer)

    def _read(self, name, chance, _, Consumer):
        """It leaves now and then, so that the group rebalances and starts from its commits."""
        while not self._readers_stop.is_set():
            stints = _Stints(name, self.history.stints)
            with (
                suppress(MustRestart),
                closing(Consumer(self._site, READERS, self._events, stints.begin)) as consumer,
            ):
                while not self._readers_stop.wait(_PACE_S):
                    if (ends := stints.add(consumer.poll())) and consumer.commit(ends):
                        self.history.commits.extend([Commit(*each, time.time()) for each in ends.items()])
                        if chance.random() < 0.03:
                            break

    def _tail(self, name, *_):
        stints = _Stints(name, self.history.tails)
        with closing(
            NativeConsumer(self._site, name, self._events, stints.begin, "read_uncommitted")
        ) as tail:
            while not self._readers_stop.wait(_PACE_S):
                stints.add(tail.poll())


class _Stints:
    def __init__(self, reader, noted):
        self._reader, self._noted, self._current = reader, noted, {}

    def begin(self, partitions):
        begun = {partition: Stint(self._reader, partition, time.time()) for partition in partitions}
        self._current |= begun
        self._noted.extend(begun.values())

    def add(self, records):
        """Returns the offsets to commit."""
        for partition, offset, value in records:
            self._current[partition].records.append((offset, value))
        return {partition: offset + 1 for partition, offset, _ in records}
