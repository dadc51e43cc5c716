"""One round: new topics, clients and faults; then recovery, an audit and the checks."""

import hashlib
import json
import logging
import time
from collections import Counter
from contextlib import suppress

from kafkalite import Admin, Consumer, KafkaliteError, TopicPartition
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from kafkalite.api.metadata import MetadataRequest
from tests.support.probe import stored_bytes, submit
from tests.system.chaos.checks import violations
from tests.system.chaos.faults import PATIENCE_S, Failure, Nemesis
from tests.system.chaos.history import PARTITIONS, Log, Outcome
from tests.system.chaos.workload import COPIERS, READERS, Workload

logger = logging.getLogger(__name__)


class Round:
    def __init__(self, site, admin, number, seed):
        self._site, self._admin, self._seed = site, admin, f"{seed} {number}"
        self._events, self._copies = f"events{number}", f"copies{number}"
        self._workload = self._nemesis = None

    def run(self, faults, history_file):
        """Returns its totals, or raises Failure."""
        self._await("the brokers", self._disorder)
        for topic in (self._events, self._copies):
            self._admin.create_topic(topic, len(PARTITIONS), 3)
        self._workload = Workload(self._site, self._events, self._copies, self._seed)
        history = self._workload.history
        try:
            self._await("the clients to start", lambda: not history.commits and "nothing is committed")
            with Admin(self._site.grpc_servers, timeout=2) as hasty:
                topics = self._events, self._copies, OFFSETS_TOPIC, TRANSACTIONS_TOPIC
                movable = [each for topic in topics for each in _partitions(topic)]
                self._nemesis = Nemesis(
                    self._site, hasty, movable, self._seed, self._workload, self._await_repair
                )
                self._nemesis.run(faults)
            self._audit(history)
            if found := violations(history):
                raise Failure(json.dumps(found, indent=2))
        except BaseException:
            self._workload.stop_writers()
            self._workload.stop_readers()
            history_file.write_text(json.dumps(history, default=_fields))
            raise
        totals = self._totals(history)
        for topic in (self._events, self._copies):
            self._admin.delete_topic(topic)
        return totals

    def _audit(self, history):
        self._await("the writers to finish", self._workload.stop_writers)
        self._await_repair()
        history.events = self._read(self._events)
        with suppress(TimeoutError):  # the checks then say what is missing
            self._wait("the groups to catch up", lambda: self._unread(history))
        self._await("the readers to finish", self._workload.stop_readers)
        history.copies = self._read(self._copies)
        offsets = self._admin.group_offsets(READERS)
        history.group_offsets = {each.partition: offsets.get(each, 0) for each in _partitions(self._events)}

    def _await_repair(self):
        """A flipped bit that nobody has read yet is found by verifying, and then mended like any damage."""
        self._await("recovery", lambda: self._disorder() or (self._nemesis.has_mishap and self._damage()))

    def _damage(self):
        return self._admin.verify([self._events, self._copies]).findings

    def _disorder(self):
        """What keeps the cluster from being whole, in any broker's eyes."""
        for broker in self._site.brokers:
            if not broker.poll_started():
                return f"broker {broker.id} does not serve"
            try:
                metadata = submit(broker, MetadataRequest(all_topics=True)).result(5)
            except (KafkaliteError, TimeoutError) as error:
                return f"broker {broker.id} gives {error!r}"
            if len(metadata.brokers) < len(self._site.brokers):
                return f"broker {broker.id} knows only {metadata.brokers}"
            for topic in metadata.topics:
                for each in topic.partitions:
                    if each.leader is None or not len(each.isr) == len(each.replicas) == 3:
                        return f"broker {broker.id} has {topic.name} as {each}"
        return None

    def _unread(self, history):
        copied = self._admin.group_offsets(COPIERS)
        for each in _partitions(self._events):
            for last in history.events[each.partition].visible[-1:]:
                if not any(stint.records[-1:] == [last] for stint in history.stints):
                    return f"{each} is not read"
                if copied.get(each, 0) <= last[0]:
                    return f"{each} is not copied"
        return None

    def _read(self, topic):
        partitions, servers = _partitions(topic), self._site.grpc_servers
        with (
            Consumer(servers) as committed,
            Consumer(servers, isolation_level="read_uncommitted") as everything,
        ):

            def unsettled():
                nonlocal ends, stable, digests
                ends, stable = everything.end_offsets(partitions), committed.end_offsets(partitions)
                digests = self._digests(topic)
                return ends != stable or any(len(set(each.values())) > 1 for each in digests)

            ends = stable = digests = None
            with suppress(TimeoutError):  # the checks then say which
                self._wait(f"the last markers of {topic}", unsettled)
            stored, visible = self._records(everything, ends), self._records(committed, stable)
        return {
            number: Log(stored[number], visible[number], ends[each], stable[each], digests[number])
            for number, each in enumerate(partitions)
        }

    def _digests(self, topic):
        def digest(id, number):
            stored = stored_bytes(self._site.brokers[id], TopicPartition(topic, number))
            return f"{len(stored)} bytes, {hashlib.sha256(stored).hexdigest()[:16]}"

        described = self._admin.describe_topic(topic).partitions
        return [{id: digest(id, each.partition) for id in each.replicas} for each in described]

    def _records(self, consumer, ends):
        records = {each.partition: [] for each in ends}

        def unread():
            for record in consumer.poll(0.1):
                records[record.partition].append((record.offset, record.value.decode()))
            return [each for each, end in ends.items() if consumer.position(each) < end]

        consumer.assign(list(ends))
        self._await("the audit", unread)
        return records

    def _await(self, what, obstacle):
        try:
            self._wait(what, obstacle)
        except TimeoutError as error:
            raise Failure(error) from None

    def _wait(self, what, obstacle):
        logger.info("Waiting for %s", what)
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            found = obstacle()
            if self._nemesis:
                self._nemesis.check_processes()
            if self._workload and self._workload.crashes:
                raise Failure("\n".join(self._workload.crashes))
            if not found:
                return
            if time.monotonic() > deadline_s:
                logger.error(message := f"Waited {PATIENCE_S} s for {what}, with no fault in force: {found}")
                raise TimeoutError(message)
            time.sleep(0.1)

    def _totals(self, history):
        records = {Outcome.DONE: "acknowledged", Outcome.FAILED: "refused", Outcome.UNKNOWN: "in doubt"}
        transactions = {Outcome.DONE: "committed", Outcome.FAILED: "aborted", Outcome.UNKNOWN: "in doubt"}
        described = [self._admin.describe_topic(topic) for topic in (self._events, self._copies)]
        return {
            "Faults that fired": self._nemesis.fired,
            "Faults that met nothing, and are not counted": self._nemesis.missed,
            "Records sent": Counter(records[send.outcome] for send in history.sends),
            "Records acknowledged": Counter(
                each.writer for each in history.sends if each.outcome is Outcome.DONE
            ),
            "Transactions": Counter(map(transactions.get, history.transactions.values())),
            "Records read": Counter(
                each.reader for each in history.stints + history.tails for _ in each.records
            ),
            "Records copied exactly once": Counter(
                all=sum(len(log.visible) for log in history.copies.values())
            ),
            "New leader epochs": Counter(
                all=sum(each.leader_epoch for topic in described for each in topic.partitions)
            ),
        }


def _fields(value):
    return {name: getattr(value, name) for name in value.__slots__}


def _partitions(topic):
    return [TopicPartition(topic, number) for number in PARTITIONS]
