"""Models of clients. Each keeps a record of what it was told, and holds the cluster to it."""

import asyncio
import itertools
from collections import Counter

from kafkalite.api import data, groups, transactions
from kafkalite.api.admin import CreateTopicRequest, Replicas
from kafkalite.api.errors import (
    ErrorCode,
    KafkaliteError,
    OffsetOutOfRangeError,
    TimedOutError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicPartition
from kafkalite.api.request import Identity, RequestContext
from kafkalite.records.batch import batches, crc_matches
from kafkalite.records.builder import build_batch, stamp_producer
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import drop_aborted
from tests.system.sim.loop import require, settle

SCRATCH = TopicPartition("scratch", 0)  # of a topic that comes and goes
GROUPS = TopicPartition(OFFSETS_TOPIC, 0)
_TRANSACTIONS = TopicPartition(TRANSACTIONS_TOPIC, 0)


async def create_topic(world, *replicas):
    request = CreateTopicRequest("topic", "id", world.shape.partitions, world.shape.replicas)
    if replicas:
        request = CreateTopicRequest("topic", "id", assignment=(Replicas(replicas),))
    answer = await Client(world).ask(1, request)
    require(not isinstance(answer, Exception), "The topic cannot be created: %s", answer)


def draw(world):
    shape, chance = world.shape, world.random.random
    if shape.unclean:
        return [CarelessProducer(world)]
    everyone = [Producer(world)] if not shape.transactions or chance() < 0.3 else []
    everyone += [CarelessProducer(world)] * (chance() < 0.6)
    everyone += [TransactionalProducer(world, own_epoch=chance() < 0.5)] * shape.transactions
    everyone += [Group(world)] * (shape.groups and not shape.transactions)
    return [*everyone, Consumer(world, is_eager=chance() < 0.3)]


class Client:
    """A poke makes it do one piece of work. It stays with a broker, deposed or not, until that fails it."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.connection = 0  # counts the requests that it has given up on
        self._leaders = {}
        self._epochs = Counter()
        self._task = None

    @property
    def is_busy(self):
        return self._task is not None and not self._task.done()

    def poke(self):
        if not self.is_busy:
            self._task = self.world.tasks.start(self.work())

    def audit(self):
        self._task = self.world.tasks.start(self.check())

    async def check(self):
        """Once the cluster has settled."""

    def record(self, kind):
        """One of a few keys, with a value that no other record has or, where that erases the key, none."""
        key, is_tombstone = (
            b"%d" % self.random.randrange(4),
            self.world.shape.compacts and self.random.random() < 0.3,
        )
        return key, None if is_tombstone else self.world.fresh_name(kind).encode()

    async def ask(self, broker_id, request, *, may_be_late=True, patience_s=1):
        """One attempt, which returns an answer or an error. The request may arrive after it has timed out."""
        world, network, host = self.world, self.world.network, self.world.hosts.get(broker_id)
        if host is None or host.broker is None:
            return UnavailableError("No connection")
        broker, answer = host.broker, world.outside.create_future()

        async def serve():
            if may_be_late or not answer.done():
                world.clock.note("< client: %s", request)
                try:
                    outcome = await broker.handle(RequestContext(Identity()), request)
                except KafkaliteError as error:
                    outcome = error
                world.clock.note("> client: %s", outcome)
                if not network.loses():
                    world.outside.call_later(network.delay_s("Client.reply"), settle, answer, [outcome])

        if not network.loses():
            host.process.call_later(network.delay_s("Client"), lambda: world.tasks.start(serve()))
        timer = world.outside.call_later(patience_s, settle, answer, None)
        if await answer is None:
            self.connection += 1
            return TimedOutError("No answer")
        timer.cancel()
        return answer.result()[0]

    def leader(self, partition):
        """By the metadata of any one broker. Like a real client, it refuses news of an older epoch."""
        if self._leaders.get(partition) is None:
            broker = self.random.choice(list(self.world.hosts.values())).broker
            state = (
                broker
                and partition.topic in broker.metadata_cache.topics
                and broker.metadata_cache.state(partition)
            )
            if state and state.leader_epoch >= self._epochs[partition]:
                self._leaders[partition], self._epochs[partition] = state.leader, state.leader_epoch
        return self._leaders.get(partition)

    async def insist(self, partition, request, **options):
        """Asks the partition's leader until the answer is final. `request` makes each attempt's."""
        pause_s = 0.01
        while True:
            answer = _single(await self.ask(self.leader(partition), request(), **options))
            if not _is_retriable(answer):
                return answer
            self._leaders[partition] = None
            await asyncio.sleep(pause_s := min(1, 2 * pause_s))


def _single(answer):
    """The one part of an answer, or that part's error."""
    if parts := getattr(answer, "batches", None) or getattr(answer, "partitions", None):
        return parts[0].error or parts[0]
    return answer


def _is_retriable(answer):
    return isinstance(answer, UnavailableError | TimedOutError | UnknownTopicError)


def produce(
    partition, records, timestamp_ms, producer=None, sequence=0, *, acks=data.ACKS_ALL, transaction=None
):
    batch = build_batch(records, timestamp_ms)
    if producer:
        stamp_producer(batch, producer.id, producer.epoch, sequence, transactional=bool(transaction))
    named = (transaction.transactional_id, transaction.own_epoch) if transaction else ()
    return data.ProduceRequest((data.ProduceBatch(partition, bytes(batch)),), acks, 5000, *named)


class Producer(Client):
    """Idempotent, with acks=all."""

    def __init__(self, world, producer_id=10**9):
        super().__init__(world)
        self._producer = data.ProducerId(producer_id, 0)
        self._sent = []

    async def work(self):
        for _ in range(self.random.randint(1, 3)):
            await self.send([self.record("record") for _ in range(self.random.randint(1, 2))])

    async def send(self, records):
        partition = self.world.partitions[0]
        request = produce(partition, records, self.world.clock.wall_ms, self._producer, len(self._sent))
        answer = await self.insist(partition, lambda: request)
        require(isinstance(answer, data.Appended), "%s were refused: %r", records, answer)
        for offset, record in enumerate(records, answer.offset):
            self.world.checker.on_acknowledged(partition, offset, record)
        self._sent += records

    async def check(self):
        history = self.world.checker.history(self.world.partitions[0])
        stored = [
            record
            for record, batch in zip(history.records, history.batches, strict=True)
            if batch.header.producer_id == self._producer.id
        ]
        require(stored == self._sent, "Sent %s, but the log has %s", self._sent, stored)


class CarelessProducer(Client):
    """It tries once, at any broker that thinks it leads, so logs diverge and deposed leaders get requests."""

    async def work(self):
        for partition, host in itertools.product(
            [self.world.partitions[0], SCRATCH], self.world.hosts.values()
        ):
            if host.broker and getattr(host.broker.replicas.partitions.get(partition), "leader", None):
                self.world.tasks.start(self._send(host.id, partition))

    async def _send(self, broker_id, partition):
        await asyncio.sleep(0.05 * self.random.random())
        record, acks = self.record("careless"), self.random.choice([1, data.ACKS_ALL])
        request = produce(partition, [record], self.world.clock.wall_ms, acks=acks)
        answer = _single(await self.ask(broker_id, request, patience_s=5))
        is_promised = acks == data.ACKS_ALL and partition != SCRATCH and not self.world.shape.unclean
        if is_promised and isinstance(answer, data.Appended):
            self.world.checker.on_acknowledged(partition, answer.offset, record)

    @property
    def is_busy(self):
        return False


class TransactionalProducer(Client):
    """Each transaction writes its name to every partition and, with groups, as an offset's metadata.

    Without an epoch for each transaction, a late EndTxn or offset commit is a documented risk. So then those
    two never arrive once they have been given up on. With one (transactions v2) they do, and some more
    requests of each transaction are held back until the middle of the next.
    """

    def __init__(self, world, *, own_epoch):
        super().__init__(world)
        self._own_epoch = own_epoch
        self._producer = None
        self._sequences = {}
        self._stragglers = []  # requests of the last transaction, each with the partition that it goes to
        self._outcomes = {}  # by name: whether it committed, or None if the answer does not say

    async def work(self):
        while not await self._transact():
            self._producer = None

    async def check(self):
        histories = [self.world.checker.history(partition) for partition in self.world.partitions]
        last = None
        for name, outcome in self._outcomes.items():
            seen = {not history.visible.isdisjoint(history.offsets_of(name)) for history in histories}
            require(len(seen) == 1, "Only a part of %s is committed", name)
            require(outcome in (None, *seen), "The producer of %s was told that commit is %s", name, outcome)
            require(
                all(len(history.offsets_of(name)) < 2 for history in histories), "%s is stored twice", name
            )
            last = name.decode() if True in seen else last
        if self.world.shape.groups:
            request = groups.FetchOffsetsRequest("group", all_partitions=True, require_stable=True)
            found = [each.metadata for each in (await self.insist(GROUPS, lambda: request)).offsets]
            require(found == [last] * bool(last), "The last commit was %s, but the group has %s", last, found)

    async def _transact(self):
        """False if it was cut short, and another instance must take over."""
        if self._producer is None:
            timeout_ms = self.random.choice([1500, 4000])
            self._adopt(
                await self.insist(
                    _TRANSACTIONS,
                    lambda: transactions.InitTransactionsRequest(
                        "writer", timeout_ms, None, self._numbered()
                    ),
                )
            )
        name = self.world.fresh_name("transaction").encode()
        transaction = transactions.Transaction("writer", self._producer, self._own_epoch)
        self._outcomes[name] = False
        if not await self._write(name, transaction):
            return False
        if self.random.random() < 0.1:
            self._producer = None  # it crashes, and leaves the transaction open
            return True
        commit = self.random.random() < 0.7
        self._outcomes[name] = None if commit else False
        answer = await self.insist(
            _TRANSACTIONS,
            lambda: transactions.EndTransactionRequest(transaction, commit, self._numbered()),
            may_be_late=self._own_epoch,
        )
        if isinstance(answer, KafkaliteError):
            if answer.code == ErrorCode.TRANSACTION_ABORTABLE:
                self._outcomes[name] = False
            return False
        if self._own_epoch:
            self._stragglers = self._late_requests(name, transaction, commit)
        self._adopt(answer)
        self._outcomes[name] = commit
        self.world.totals["committed transactions" if commit else "aborted transactions"] += 1
        return True

    async def _write(self, name, transaction):
        world = self.world
        if not self._own_epoch and not await self._succeeds(
            _TRANSACTIONS,
            lambda: transactions.AddPartitionsToTransactionRequest(
                transaction, tuple(world.partitions), self._numbered()
            ),
        ):
            return False
        for partition in world.partitions:
            sequence = self._sequences[partition] = self._sequences.get(partition, -1) + 1
            record = self.record("")[0], name
            request = produce(
                partition, [record], world.clock.wall_ms, self._producer, sequence, transaction=transaction
            )
            answer = await self.insist(partition, lambda request=request: request)
            if isinstance(answer, KafkaliteError):
                return False
            world.checker.on_acknowledged(partition, answer.offset, record)
            if self._stragglers and self.random.random() < 0.5:
                await self._send_straggler()
        if not world.shape.groups:
            return True
        if not self._own_epoch and not await self._succeeds(
            _TRANSACTIONS,
            lambda: transactions.AddOffsetsToTransactionRequest(transaction, "group", self._numbered()),
        ):
            return False
        offset = groups.CommittedOffset(world.partitions[0], len(self._outcomes), metadata=name.decode())
        return await self._succeeds(
            GROUPS,
            lambda: transactions.CommitTransactionOffsetsRequest(transaction, "group", None, (offset,)),
            may_be_late=self._own_epoch,
        )

    def _late_requests(self, name, transaction, commit):
        world, first = self.world, self.world.partitions[0]
        record, sequence = (self.record("")[0], name), self._sequences[first] + 1
        write = produce(
            first, [record], world.clock.wall_ms, self._producer, sequence, transaction=transaction
        )
        offsets = (groups.CommittedOffset(first, 0, metadata="late"),)
        offset_commit = transactions.CommitTransactionOffsetsRequest(transaction, "group", None, offsets)
        end = transactions.EndTransactionRequest(transaction, commit)
        return [(_TRANSACTIONS, end), (first, write), *[(GROUPS, offset_commit)] * world.shape.groups]

    async def _send_straggler(self):
        """Nobody waits for its answer, so only what it does counts."""
        partition, request = self._stragglers.pop(self.random.randrange(len(self._stragglers)))
        await self.ask(self.leader(partition), request)
        self.world.totals["late requests of a transaction"] += 1

    async def _succeeds(self, partition, request, **options):
        return not isinstance(await self.insist(partition, request, **options), KafkaliteError)

    def _adopt(self, producer):
        require(isinstance(producer, data.ProducerId), "The producer cannot start: %r", producer)
        if producer != self._producer:
            self._producer, self._sequences = producer, {}

    def _numbered(self):
        return None if self._own_epoch else self.connection


class Group(Client):
    """Two members that join, take their assignment and commit, and whose sessions may end in between."""

    def __init__(self, world):
        super().__init__(world)
        self._member_ids = {}
        self._assignments = {}  # by generation
        self._commits = itertools.count()
        self._acknowledged = None

    async def work(self):
        # An empty group with no offsets is forgotten, and its generations would begin again.
        while self._acknowledged is None:
            await self._commit(None)
        await asyncio.gather(*map(self._take_part, ("first", "second")))

    async def check(self):
        request = groups.FetchOffsetsRequest("group", all_partitions=True)
        [found] = (await self.insist(GROUPS, lambda: request)).offsets
        require(found.offset == self._acknowledged, "Committed %s, but found %s", self._acknowledged, found)

    async def _take_part(self, name):
        while isinstance(error := await self._try_to_take_part(name), KafkaliteError):
            if error.code == ErrorCode.UNKNOWN_MEMBER_ID:
                self._member_ids.pop(name, None)
            await asyncio.sleep(0.02 * self.random.random())

    async def _try_to_take_part(self, name):
        request = groups.JoinGroupRequest(
            group_id="group",
            member_id=self._member_ids.get(name),
            instance_id=None,
            client_id=name,
            session_timeout_ms=2000,
            rebalance_timeout_ms=300,
            protocol_type="simulated",
            protocols=(groups.GroupProtocol("any", b""),),
            can_take_member_id=False,
        )
        if isinstance(joined := await self.insist(GROUPS, lambda: request), KafkaliteError):
            return joined
        self._member_ids[name] = joined.member_id
        member = groups.Membership(joined.member_id, joined.generation)
        plan = self.world.fresh_name("assignment").encode()
        sync = groups.SyncGroupRequest("group", member, {each.member_id: plan for each in joined.members})
        if isinstance(synced := await self.insist(GROUPS, lambda: sync), KafkaliteError):
            return synced
        if joined.generation not in self._assignments:
            self.world.totals["rebalances"] += 1
        first = self._assignments.setdefault(joined.generation, synced.assignment)
        require(first == synced.assignment, "Generation %d has two assignments", joined.generation)
        return await self._commit(member) if name == "first" else None

    async def _commit(self, member):
        offset = next(self._commits)
        commit = groups.CommitOffsetsRequest(
            "group", member, (groups.CommittedOffset(self.world.partitions[0], offset),)
        )
        answer = await self.insist(GROUPS, lambda: commit, may_be_late=False)
        if not isinstance(answer, KafkaliteError):
            self._acknowledged = offset
            self.world.totals["acknowledged offsets"] += 1
        return answer


class Consumer(Client):
    """It reads what is committed, in the first partition. If it is not eager, it only does so at the end."""

    def __init__(self, world, *, is_eager):
        super().__init__(world)
        self._is_eager = is_eager
        self._partition = world.partitions[0]
        self._history = world.checker.history(self._partition)
        self._offset = self._high_watermark = 0

    def poke(self):
        if self._is_eager:
            super().poke()

    async def work(self):
        while await self._fetch():
            pass

    async def check(self):
        await self.work()
        self.world.checker.on_skipped(self._partition, range(self._offset, self._history.end_offset))

    async def _fetch(self):
        fetched = await self.insist(self._partition, self._request)
        if isinstance(fetched, OffsetOutOfRangeError) and self._offset < self._history.start_offset:
            self._offset = self._history.start_offset
            return True
        require(isinstance(fetched, data.Fetched), "A fetch of offset %d got %r", self._offset, fetched)
        if (shown := fetched.high_watermark) is not None:
            require(
                shown >= self._high_watermark, "The watermark fell from %d to %d", self._high_watermark, shown
            )
            self._high_watermark = shown
        checker, id = self.world.checker, self._partition
        require(
            all(crc_matches(batch, header) for header, batch in batches(fetched.records)),
            "A consumer of %s was given a damaged batch",
            id,
        )
        for record in read_records(drop_aborted(fetched.records, fetched.aborted), "", 0, self._offset):
            require(record.offset >= self._offset, "A consumer was given offset %d again", record.offset)
            checker.on_skipped(id, range(self._offset, record.offset))
            checker.on_read(id, record.offset, (record.key, record.value))
            self._offset = record.offset + 1
        checker.on_skipped(id, range(self._offset, fetched.next_offset or 0))
        self._offset = fetched.next_offset or self._offset
        return bool(fetched.records)

    def _request(self):
        position = data.FetchPosition(self._partition, self._offset, 1 << 20, self._epochs[self._partition])
        return data.FetchRequest((position,), 0, 1 << 20, read_committed=True)
