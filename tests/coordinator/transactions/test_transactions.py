"""A transaction is seen whole or not at all, whichever message is late and whichever broker dies."""

import pytest

from kafkalite import Admin, Consumer, ErrorCode, Fault, KafkaliteError, TopicPartition, UnavailableError
from kafkalite.api import transactions as model
from kafkalite.api.data import FetchPosition, FetchRequest, ProduceBatch, ProduceRequest
from kafkalite.api.groups import CommitOffsetsRequest, CommittedOffset, FetchOffsetsRequest, Membership
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, coordinator_partition
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import drop_aborted
from kafkalite.wire.grpc.stream import PEER_CONTROL
from tests.support.probe import PATIENT, T0, await_isr, batch_of, stall, submit
from tests.support.waiting import eventually

T1 = TopicPartition("t", 1)


def leader(cluster, partition):
    return cluster.broker(cluster.leader(*partition))


def until_answered(ask):
    def attempt():
        try:
            return [ask()]
        except UnavailableError:
            return None

    return eventually(attempt)[0]


class Steps:
    """A producer that takes one step at a time. By default its epoch stays, like a stock client's."""

    def __init__(self, cluster, name="id", *, own_epoch=False, timeout_ms=60_000):
        self.cluster, self.name, self.own_epoch = cluster, name, own_epoch
        self.home = TopicPartition(TRANSACTIONS_TOPIC, coordinator_partition(name, 50))
        self._use(self.ask(model.InitTransactionsRequest(name, timeout_ms)))

    @property
    def coordinator(self):
        return leader(self.cluster, self.home)

    def ask(self, request):
        return until_answered(lambda: submit(self.coordinator, request).result())

    def add(self, *partitions):
        return self.ask(model.AddPartitionsToTransactionRequest(self.transaction, partitions))

    def begin_write(self, partition, value):
        producer, sequence = self.transaction.producer, self.sequences.get(partition, 0)
        self.sequences[partition] = sequence + 1
        batch = batch_of(value, producer=(producer.id, producer.epoch, sequence, True))
        request = ProduceRequest((ProduceBatch(partition, batch),), -1, 30_000, self.name, self.own_epoch)
        return submit(leader(self.cluster, partition), request, lambda answer: answer.batches[0])

    def write(self, value, *partitions):
        if not self.own_epoch:
            self.add(*partitions)
        for partition in partitions:
            assert self.begin_write(partition, value).result().error is None

    def commit_offset(self, offset, member=None):
        if not self.own_epoch:
            self.ask(model.AddOffsetsToTransactionRequest(self.transaction, "g"))
        offsets = (CommittedOffset(T0, offset),)
        ask_group(self.cluster, model.CommitTransactionOffsetsRequest(self.transaction, "g", member, offsets))

    def end(self, commit):
        producer = self.ask(model.EndTransactionRequest(self.transaction, commit))
        if producer != self.transaction.producer:
            self._use(producer)

    def state(self):
        return self.ask(model.DescribeTransactionRequest(self.name)).state

    def _use(self, producer):
        self.transaction, self.sequences = model.Transaction(self.name, producer, self.own_epoch), {}


def group_home():
    return TopicPartition(OFFSETS_TOPIC, coordinator_partition("g", 50))


def ask_group(cluster, request):
    return until_answered(lambda: submit(leader(cluster, group_home()), request).result())


def stable_offset(cluster):
    return [
        each.offset
        for each in ask_group(cluster, FetchOffsetsRequest("g", (T0,), require_stable=True)).offsets
    ]


def fetch(cluster, partition, offset=0):
    request = FetchRequest((FetchPosition(partition, offset, 1 << 20),), 0, 1 << 20, read_committed=True)
    return submit(leader(cluster, partition), request).result().partitions[0]


def committed(cluster, partition):
    """Once no transaction is open there."""

    def stable():
        fetched = fetch(cluster, partition)
        return (
            fetched.high_watermark is not None
            and fetched.last_stable_offset == fetched.high_watermark
            and fetched
        )

    fetched = eventually(stable)
    return [
        each.value for each in read_records(drop_aborted(fetched.records, fetched.aborted), *partition, 0)
    ]


def refusal(step):
    with pytest.raises(KafkaliteError) as raised:
        step()
    return raised.value.code


@pytest.fixture
def cluster(start_cluster):
    cluster = start_cluster(config=PATIENT)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", partitions=2)
    return cluster


both_kinds = pytest.mark.parametrize("own_epoch", [False, True])


@both_kinds
def test_an_open_transaction_holds_the_stable_offset_and_an_aborted_one_is_never_read(cluster, own_epoch):
    one, other = Steps(cluster, "one", own_epoch=own_epoch), Steps(cluster, "other", own_epoch=own_epoch)
    one.write(b"aborted", T0, T1)
    other.write(b"kept", T0)
    other.end(commit=True)
    eventually(lambda: fetch(cluster, T0).high_watermark == 3)
    assert (fetch(cluster, T0).last_stable_offset, len(fetch(cluster, T0).records)) == (0, 0)
    one.end(commit=False)
    one.write(b"next", T0, T1)
    one.end(commit=True)
    assert (committed(cluster, T0), committed(cluster, T1)) == ([b"kept", b"next"], [b"next"])


@both_kinds
@pytest.mark.parametrize("step", ["written", "decided", "prepared", "half marked", "marked"])
def test_a_coordinators_death_after_any_step_of_a_commit_leaves_both_or_neither(cluster, step, own_epoch):
    producer = Steps(cluster, own_epoch=own_epoch)
    producer.write(b"x", T0, T1)
    victim, holds = producer.coordinator, []
    if step == "decided":  # but stored only by the one who dies
        holds = [stall(each, victim) for each in cluster.brokers if each is not victim]
    elif step != "written":
        point = "WriteMarkersRequest.reply" if step == "marked" else "WriteMarkersRequest"
        holds = [
            leader(cluster, each).inject(Fault(point, "drop", times=1))
            for each in ([T1] if step == "half marked" else [T0, T1])
        ]
    if holds:
        submit(victim, model.EndTransactionRequest(producer.transaction, True))
        for hold in holds:
            hold.wait()
    if step == "half marked":
        assert committed(cluster, T0) == [b"x"]
    victim.kill()
    eventually(lambda: producer.coordinator is not victim)
    for hold in holds:
        hold.lift()

    Steps(cluster, own_epoch=own_epoch)  # a new instance, which aborts whatever is still open
    expected = [] if step in ("written", "decided") else [b"x"]
    assert (committed(cluster, T0), committed(cluster, T1)) == (expected, expected)


@both_kinds
def test_a_transaction_survives_the_death_of_every_broker_in_turn(cluster, own_epoch):
    producer = Steps(cluster, own_epoch=own_epoch)
    for broker in cluster.brokers:
        producer.write(b"%d" % broker.id, T0, T1)
        broker.kill()
        broker.start()
        for partition in (T0, T1, producer.home):
            await_isr(cluster, *cluster.brokers, partition=partition)
    producer.end(commit=True)
    assert committed(cluster, T0) == committed(cluster, T1) == [b"0", b"1", b"2"]


@both_kinds
def test_a_new_instance_aborts_and_fences_the_old(cluster, own_epoch):
    old = Steps(cluster, own_epoch=own_epoch)
    old.write(b"zombie", T0)
    new = Steps(cluster, own_epoch=own_epoch)
    assert old.begin_write(T0, b"zombie").result().error.code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert old.begin_write(T1, b"zombie").result().error.code == ErrorCode.INVALID_PRODUCER_EPOCH
    assert refusal(lambda: old.end(commit=True)) == ErrorCode.PRODUCER_FENCED
    assert (
        refusal(lambda: old.ask(model.InitTransactionsRequest("id", 1000, old.transaction.producer)))
        == ErrorCode.PRODUCER_FENCED
    )
    new.write(b"new", T0)
    new.end(commit=True)
    assert (committed(cluster, T0), committed(cluster, T1)) == ([b"new"], [])


def test_a_timeout_aborts_and_raises_the_epoch_even_under_a_new_coordinator(cluster):
    producer = Steps(cluster, own_epoch=True, timeout_ms=1500)
    epoch = producer.transaction.producer.epoch
    producer.begin_write(T0, b"slow").result()
    producer.coordinator.kill()
    eventually(lambda: producer.state() == "CompleteAbort")
    assert refusal(lambda: producer.end(commit=True)) == ErrorCode.TRANSACTION_ABORTABLE
    producer.end(commit=False)
    assert (producer.transaction.producer.epoch, committed(cluster, T0)) == (epoch + 1, [])


@both_kinds
@pytest.mark.parametrize("point", ["ProduceRequest", "ConfirmTransactionRequest.reply"])
def test_a_write_that_is_held_past_its_abort_is_refused(cluster, own_epoch, point):
    producer = Steps(cluster, own_epoch=own_epoch)
    if not own_epoch:
        producer.add(T0)
    holder = leader(cluster, T0) if point == "ProduceRequest" else producer.coordinator
    with holder.inject(Fault(point, times=1)) as held:
        late = producer.begin_write(T0, b"late")
        held.wait()
        producer.end(commit=False)
        eventually(lambda: producer.state() == "CompleteAbort")
    assert late.result().error.code in (
        ErrorCode.INVALID_TXN_STATE,
        ErrorCode.INVALID_PRODUCER_EPOCH,
        ErrorCode.TRANSACTION_ABORTABLE,
    )
    assert committed(cluster, T0) == []


@both_kinds
def test_a_write_that_awaits_its_confirmation_holds_up_only_its_own_partition(cluster, own_epoch):
    cluster.move_leader(*T1, to=cluster.leader(*T0))
    producer = Steps(cluster, own_epoch=own_epoch)
    if not own_epoch:
        producer.add(T0, T1)
    with producer.coordinator.inject(Fault("ConfirmTransactionRequest.reply", times=1)) as held:
        first = producer.begin_write(T0, b"first")
        held.wait()
        second = producer.begin_write(T0, b"second")
        assert producer.begin_write(T1, b"other").result().error is None
        assert not (first.done() or second.done())
    assert [first.result().error, second.result().error] == [None, None]
    producer.end(commit=True)
    assert committed(cluster, T0) == [b"first", b"second"]


def test_a_write_to_a_partition_that_was_never_added_is_refused(cluster):
    producer = Steps(cluster)
    producer.add(T0)
    assert producer.begin_write(T1, b"stray").result().error.code == ErrorCode.INVALID_TXN_STATE
    outcomes = producer.add(T1, TopicPartition("missing", 0)).partitions
    assert [each.error.code for each in outcomes] == [
        ErrorCode.OPERATION_NOT_ATTEMPTED,
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ]


@both_kinds
def test_a_late_abort_cannot_end_the_next_transaction(cluster, own_epoch):
    """With a shared epoch, what gives it away is that the producer has moved to a newer connection."""
    producer = Steps(cluster, own_epoch=own_epoch)
    producer.write(b"first", T0)
    with producer.coordinator.inject(Fault("EndTransactionRequest", times=1)) as held:
        late = submit(
            producer.coordinator,
            model.EndTransactionRequest(producer.transaction, False, None if own_epoch else 1),
        )
        held.wait()
        if not own_epoch:
            producer.ask(model.EndTransactionRequest(producer.transaction, False, connection=2))
        producer.end(commit=False)
        producer.write(b"second", T0)
    assert late.exception()
    producer.end(commit=True)
    assert committed(cluster, T0) == [b"second"]


def test_a_late_or_deposed_coordinators_marker_cannot_end_the_next_transaction(cluster):
    producer = Steps(cluster)
    producer.coordinator.kill()
    producer.write(b"first", T0)
    producer.end(commit=False)
    producer.write(b"second", T0)
    with Admin(cluster.grpc_servers) as admin:
        target = model.MarkerTarget(T0, admin.describe_topic("t").partitions[0].leader_epoch)

    def send_abort(coordinator_epoch):
        request = model.WriteMarkersRequest(
            producer.transaction.producer, False, coordinator_epoch, 0, (target,)
        )
        return submit(leader(cluster, T0), request, method=PEER_CONTROL).result().partitions[0].error

    assert send_abort(0).code == ErrorCode.TRANSACTION_COORDINATOR_FENCED
    assert send_abort(1) is None
    producer.end(commit=True)
    assert committed(cluster, T0) == [b"second"]


def test_a_transaction_ends_although_one_of_its_topics_was_deleted(cluster, admin):
    admin.create_topic("doomed")
    producer = Steps(cluster)
    producer.write(b"x", T0, TopicPartition("doomed", 0))
    admin.delete_topic("doomed")
    producer.end(commit=True)
    eventually(lambda: producer.state() == "CompleteCommit")
    assert committed(cluster, T0) == [b"x"]


@both_kinds
def test_offsets_stay_pending_until_the_marker_even_under_a_new_group_coordinator(cluster, own_epoch):
    producer = Steps(cluster, own_epoch=own_epoch)
    ask_group(cluster, CommitOffsetsRequest("g", None, (CommittedOffset(T0, 1),)))
    producer.commit_offset(2)
    producer.end(commit=False)
    assert stable_offset(cluster) == [1]

    producer.commit_offset(3)
    leader(cluster, group_home()).kill()
    assert [each.offset for each in ask_group(cluster, FetchOffsetsRequest("g", (T0,))).offsets] == [1]
    unstable = submit(leader(cluster, group_home()), FetchOffsetsRequest("g", (T0,), require_stable=True))
    assert unstable.exception().code == ErrorCode.UNSTABLE_OFFSET_COMMIT
    producer.end(commit=True)
    assert stable_offset(cluster) == [3]


def test_after_a_rebalance_the_new_owner_waits_for_a_pending_commit_and_the_old_one_is_refused(
    cluster, admin
):
    writer = Steps(cluster, "writer", own_epoch=True)
    for value in (b"0", b"1"):
        writer.write(value, T0)
    writer.end(commit=True)
    options = {"group_id": "g", "enable_auto_commit": False}
    producer = Steps(cluster, own_epoch=True)
    with Consumer(cluster.grpc_servers, **options) as old:
        old.subscribe(["t"])
        eventually(lambda: old.poll(timeout=0.1))
        group = admin.describe_group("g")
        member = Membership(group.members[0].member_id, group.generation)
        producer.commit_offset(1, member)

    with Consumer(cluster.grpc_servers, **options) as new:
        new.subscribe(["t"])
        eventually(lambda: new.poll(timeout=0.1) == [] and admin.describe_group("g").state == "Stable")
        assert new.poll(timeout=0.3) == []
        assert refusal(lambda: producer.commit_offset(2, member)) == ErrorCode.UNKNOWN_MEMBER_ID
        producer.end(commit=True)
        assert [each.value for each in eventually(lambda: new.poll(timeout=0.1))] == [b"1"]


def test_the_transaction_log_gets_the_minimum_isr_that_is_set_for_it(start_cluster):
    cluster = start_cluster(1, config={"transaction.state.log.min.isr": 2})
    with Admin(cluster.grpc_servers) as admin:
        assert admin.topic_config("__transaction_state")["min.insync.replicas"] == "2"
        assert admin.topic_config("__consumer_offsets")["min.insync.replicas"] == "1"
