"""Transactions, and what they change in the other calls."""

from dataclasses import replace

from kafkalite.api.errors import ErrorCode
from tests.listeners.kafka.client import batch, committing, fetching, listing, producing
from tests.listeners.kafka.transacting import Holder
from tests.support.waiting import eventually
from tests.system.interop.differential.groups import note_fetch, stable
from tests.system.interop.differential.registry import script


def begun(s, topic, timeout_ms=60_000):
    """A producer whose transaction has one record."""
    holder = Holder.start(s, s.name(), timeout_ms)
    s.ask("AddPartitionsToTxn", **holder.adding(topic))
    s.ask("Produce", **holder.writing(topic, b"first"))
    return holder


def settle(s, holder):
    """Markers are written after the answer."""

    def state():
        described = s.ask("DescribeTransactions", transactional_ids=[holder.transactional_id])
        return described.transaction_states[0].transaction_state

    eventually(lambda: state().startswith("Complete"))
    return holder


def end(s, holder, commit):
    assert not s.ask("EndTxn", **holder.ending(commit)).error_code
    return settle(s, holder)


def timed_out(s, topic):
    holder = Holder.start(s, s.name(), timeout_ms=1)
    s.ask("AddPartitionsToTxn", **holder.adding(topic))
    return settle(s, holder)


def impostors(s, topic):
    old = Holder.start(s, s.name())
    new = Holder.start(s, old.transactional_id)
    return {
        "replaced": old,
        "later epoch": replace(new, producer_epoch=9),
        "other producer id": replace(new, producer_id=10**9),
        "unknown id": replace(new, transactional_id=s.name()),
        "empty id": replace(new, transactional_id=""),
        "timed out": timed_out(s, topic),
    }.items()


def with_offsets(s, group):
    holder = Holder.start(s, s.name())
    s.ask("AddOffsetsToTxn", **holder.adding_offsets(group))
    return holder


def mixed(s):
    """A plain record, an aborted transaction, a committed one, an open one, and a plain record again."""
    topic = s.topic(config={"segment.ms": str(2**62)})  # or each marker's time would start a segment
    s.ask("Produce", **producing(topic, batch(b"before")))
    end(s, begun(s, topic), commit=False)
    end(s, begun(s, topic), commit=True)
    begun(s, topic)
    s.ask("Produce", **producing(topic, batch(b"after", timestamp_ms=2000)))
    return topic


@script("InitProducerId")
def init_producer_id(s):
    name, topic = s.name(), s.topic()
    for label, (id, timeout_ms) in {
        "new id": (name, 1000),
        "new instance": (name, 1000),
        "empty id": ("", 1000),
        "no timeout": (name, 0),
        "long timeout": (name, 900_001),
    }.items():
        s.note(label, transactional_id=id, transaction_timeout_ms=timeout_ms)
    taking_over = {"transactional_id": begun(s, topic).transactional_id, "transaction_timeout_ms": 1000}
    if s.note("during a transaction", **taking_over).error_code == ErrorCode.CONCURRENT_TRANSACTIONS:
        eventually(lambda: not s.ask("InitProducerId", **taking_over).error_code)
    s.note("after taking over", **taking_over)
    if s.version >= 3:
        holder = Holder.start(s, s.name())
        s.note("running producer", **holder.initialising())
        s.note("running producer, again", **holder.initialising())
        s.note("no epoch", **replace(holder, producer_epoch=-1).initialising())
        for label, impostor in impostors(s, topic):
            s.note(f"running producer: {label}", **impostor.initialising())


@script("AddPartitionsToTxn")
def add_partitions(s):
    topic, holder = s.topic(), Holder.start(s, s.name())
    s.note("one is unknown", **holder.adding(topic, s.name()))
    s.note("unknown partition", **holder.adding(topic, partition=3))
    s.note("plain", **holder.adding(topic))
    s.note("again", **holder.adding(topic))
    s.note("nothing", **holder.adding())
    s.note("offsets topic", **holder.adding("__consumer_offsets"))
    s.note("state topic", **Holder.start(s, s.name()).adding("__transaction_state"))
    s.note("next transaction", **end(s, holder, commit=True).adding(topic))
    for label, impostor in impostors(s, topic):
        s.note(label, **impostor.adding(topic))
    if s.version >= 4:
        [one], [other] = (
            h.adding(topic, s.topic())["transactions"] for h in (holder, Holder.start(s, s.name()))
        )
        s.note("verified", transactions=[each | {"verify_only": True} for each in (one, other)])
        s.note("two at once", transactions=[one, other])


@script("AddOffsetsToTxn")
def add_offsets(s):
    group, holder = s.name(), Holder.start(s, s.name())
    s.note("plain", **holder.adding_offsets(group))
    s.note("again", **holder.adding_offsets(group))
    s.note("empty group", **holder.adding_offsets(""))
    s.note("then a description", "DescribeTransactions", transactional_ids=[holder.transactional_id])
    for label, impostor in impostors(s, s.topic()):
        s.note(label, **impostor.adding_offsets(group))


@script("EndTxn")
def end_txn(s):
    topic = s.topic()
    for commit, verb in ((True, "commit"), (False, "abort")):
        s.note(f"{verb} nothing", **Holder.start(s, s.name()).ending(commit))
        holder = begun(s, topic)
        s.note(verb, **holder.ending(commit))
        s.note(f"{verb} again", **settle(s, holder).ending(commit))
        s.note(f"{verb}, then the opposite", **holder.ending(not commit))
        for label, impostor in impostors(s, topic):
            s.note(f"{verb}: {label}", **impostor.ending(commit))


@script("EndTxn")
def end_in_v2(s):
    if s.version < 5:
        return
    topic, holder = s.topic(), Holder.start(s, s.name())
    for commit in (False, True, True, False):
        label = f"v2, epoch {holder.producer_epoch}"
        eventually(lambda holder=holder: not written(s.ask("Produce", 12, **holder.writing(topic, b"a"))))
        old, holder = holder, holder.after(s.note(label, **holder.ending(commit)))
        s.note(f"{label}: again", **settle(s, old).ending(commit))
        s.note(
            f"{label}: the producer", "DescribeProducers", topics=[{"name": topic, "partition_indexes": [0]}]
        )
    s.note("v2: abort of nothing", **holder.ending(False))


def written(response):
    return response.responses[0].partition_responses[0].error_code


@script("Produce")
def late_in_v2(s):
    if s.version < 12:
        return
    topic, old = s.topic(), Holder.start(s, s.name())
    s.note("v2: first", **old.writing(topic, b"a"))
    new = settle(s, old.after(s.ask("EndTxn", 5, **old.ending(False))))
    s.note("v2: next transaction", **new.writing(topic, b"b"))
    s.note("v2: late", **old.writing(topic, b"late", 1))
    s.note("v2: late end", "DescribeTransactions", transactional_ids=[new.transactional_id])


@script("WriteTxnMarkers")
def write_txn_markers(s):
    topic = s.topic()
    holder = begun(s, topic)
    if s.version >= 2:
        s.note("epoch not raised", **holder.marking(topic, transaction_version=2))
    elsewhere = s.topic()
    s.note("live", **begun(s, elsewhere).marking(elsewhere))
    assert not s.ask("EndTxn", 4, **holder.ending(False)).error_code
    settle(s, holder)
    s.note("abort", **holder.marking(topic, coordinator_epoch=3))
    s.note("then the producers", "DescribeProducers", topics=[{"name": topic, "partition_indexes": [0]}])
    s.note("then the stable offset", "ListOffsets", **listing(topic, -1), isolation_level=1)
    s.note("older coordinator", **holder.marking(topic, coordinator_epoch=2))
    s.note("raised epoch", **replace(holder, producer_epoch=1).marking(topic, coordinator_epoch=3))
    s.note("older epoch", **holder.marking(topic, coordinator_epoch=3))
    s.note("unknown topic", **holder.marking(s.name()))


@script("Produce")
def produce(s):
    topic, other = s.topic(), s.topic()
    holder = begun(s, topic)
    s.note("transaction: next", **holder.writing(topic, b"a", 1))
    s.note("transaction: gap", **holder.writing(topic, b"a", 5))
    s.note("transaction: not added", **holder.writing(other, b"a"))
    outside = batch(b"a", producer=(holder.producer_id, holder.producer_epoch, 2))
    s.note("transaction: plain batch inside", **producing(topic, outside))
    s.note("transaction: no id", **holder.writing(other, b"a") | {"transactional_id": None})
    s.note("transaction: ended", **end(s, holder, commit=False).writing(topic, b"a", 2))
    for label, impostor in impostors(s, other):
        s.note(f"transaction: {label}", **impostor.writing(other, b"a"))


@script("TxnOffsetCommit")
def txn_offset_commit(s):
    topic, alone, (group, member) = s.topic(), s.name(), stable(s)
    holder = with_offsets(s, alone)
    s.note("not added", **Holder.start(s, s.name()).committing(alone, topic, 1))
    s.note("no group", **holder.committing(alone, topic, 7, metadata="note", leader_epoch=3))
    s.note("long metadata", **holder.committing(alone, topic, 8, metadata="x" * 5000))
    s.note("unknown topic", **holder.committing(alone, s.name(), 1))
    s.note("unknown partition", **holder.committing(alone, topic, 1, partition=5))
    s.note("empty group", **holder.committing("", topic, 1))
    s.note("outsider", **holder.committing(group, topic, 1))
    if s.version >= 3:
        member.pop("group_id")
        s.note("member", **holder.committing(group, topic, 2, **member))
        s.note("old generation", **holder.committing(group, topic, 3, **member | {"generation_id": 0}))
        s.note("stranger", **holder.committing(group, topic, 3, **member | {"member_id": "stranger"}))
        s.note("member of an unknown group", **holder.committing(s.name(), topic, 3, **member))
        static, _ = stable(s, group_instance_id="one")
        s.note("fenced", **holder.committing(static, topic, 3, **member, group_instance_id="one"))
    end(s, holder, commit=True)
    s.note("ended", **holder.committing(alone, topic, 9))
    s.note("then a fetch", "OffsetFetch", group_id=alone, topics=None)
    s.note("then the members' fetch", "OffsetFetch", group_id=group, topics=None)
    for label, impostor in impostors(s, topic):
        s.note(label, **impostor.committing(alone, topic, 1))


@script("OffsetFetch")
def offset_fetch(s):
    topic, group = s.topic(partitions=2), s.name()

    def note(label, partitions, require_stable=True):
        topics = partitions and [{"name": topic, "partition_indexes": partitions}]
        note_fetch(s, label, group, topics, require_stable)

    for partition in (0, 1):
        s.ask("OffsetCommit", **committing(group, topic, 1, partition))
    for commit, outcome in ((False, "aborted"), (True, "committed")):
        holder = with_offsets(s, group)
        s.ask("TxnOffsetCommit", **holder.committing(group, topic, 5))
        note("pending", [0])
        note("pending, and may be stale", [0], require_stable=False)
        note("pending elsewhere", [1])
        note("pending among others", [0, 1])
        if s.version >= 2:
            note("pending among all", None)
        end(s, holder, commit)
        note(outcome, [0, 1])


@script("Fetch")
def fetch(s):
    topic = mixed(s)
    for offset in range(8):
        s.note(f"read committed from {offset}", **fetching(topic, offset, isolation_level=1))
    s.note("read uncommitted", **fetching(topic))


@script("ListOffsets")
def list_offsets(s):
    topic = mixed(s)
    for level in (0, 1):
        for timestamp in (-1, -2, 1000):
            s.note(f"isolation {level}, at {timestamp}", **listing(topic, timestamp), isolation_level=level)
    topic = s.topic()
    begun(s, topic)
    for timestamp in (-1, -3, 1000):
        s.note(f"all is open, at {timestamp}", **listing(topic, timestamp), isolation_level=1)


@script("DescribeProducers")
def describe_producers(s):
    def note(label, topic, partition=0):
        s.note(label, topics=[{"name": topic, "partition_indexes": [partition]}])

    topic = s.topic()
    note("none", topic)
    holder = begun(s, topic)
    note("open", topic)
    end(s, holder, commit=True)
    note("ended", topic)
    note("unknown partition", topic, 4)
    note("unknown topic", s.name())
    note("illegal name", "no spaces")


def one_in_each_state(s):
    topic = s.topic()
    return {
        "empty": Holder.start(s, s.name()),
        "open": begun(s, topic),
        "committed": end(s, begun(s, topic), commit=True),
        "aborted": end(s, begun(s, topic), commit=False),
        "timed out": timed_out(s, topic),
    }


@script("DescribeTransactions")
def describe_transactions(s):
    for label, holder in one_in_each_state(s).items():
        s.note(label, transactional_ids=[holder.transactional_id])
    s.note("unknown", transactional_ids=[s.name()])
    s.note("empty id", transactional_ids=[""])
    s.note("none", transactional_ids=[])


@script("ListTransactions")
def list_transactions(s):
    holders = one_in_each_state(s)
    s.note("all")
    for states in (["Ongoing"], ["Empty", "CompleteAbort"], ["Dead"], ["ongoing"], ["Nonsense", "Ongoing"]):
        s.note(" or ".join(states), state_filters=states)
    s.note("by producer", producer_id_filters=[holders["open"].producer_id, 10**9])
    s.note("old ones", duration_filter=3_600_000)
    for label, pattern in {
        "pattern": ".*-[12]",
        "part of an id": "List",
        "no pattern": "",
        "bad": "(",
    }.items():
        s.note(label, transactional_id_pattern=pattern)
    s.note("by both", state_filters=["Empty"], producer_id_filters=[holders["open"].producer_id])
