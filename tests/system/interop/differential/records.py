"""Writing, reading and deleting records, and finding their offsets."""

import itertools

from kafkalite.records.batch import HEADER, assemble, read_header
from kafkalite.records.compression import Compression
from tests.listeners.kafka.client import (
    batch,
    fetching,
    listing,
    producing,
)
from tests.records.samples import altered, batch_of
from tests.system.interop.differential.registry import script


def filled(s, **config):
    """A topic with five records, in two batches."""
    topic = s.topic(config=config)
    s.ask("Produce", **producing(topic, batch(b"a", b"b", b"c", timestamp_ms=1000)))
    s.ask("Produce", **producing(topic, batch(b"d", b"e", timestamp_ms=2000)))
    return topic


@script("Produce")
def produce(s):
    topic, good = s.topic(config={"max.message.bytes": "2000"}), batch(b"a", b"b")
    for acks in (-1, 1, 2):
        s.note(f"acks {acks}", **producing(topic, good, acks=acks))
    for codec in Compression:
        s.note(codec.name.lower(), **producing(topic, bytes(batch_of([(5, b"k", b"v" * 99, [])], codec))))
    body = good[HEADER.size :]
    wrong = {
        "too large": batch(bytes(3000)),
        "bad checksum": good[:-1] + b"\1",
        "cut short": good[:-3],
        "no records": b"",
        "two batches": good + good,
        "base offset": altered(good, base_offset=5),
        "wrong count": altered(good, record_count=3, last_offset_delta=2),
        "control batch": altered(good, attributes=0x20),
        "old format": assemble(read_header(good)._replace(magic=1), body),
    }
    for label, records in wrong.items():
        s.note(label, **producing(topic, bytes(records)))
    s.note("unknown topic", **producing(s.name(), good))
    s.note("unknown partition", **producing(topic, good, partition=4))
    s.note("internal topic", **producing("__consumer_offsets", good))
    s.note("keyless", **producing(s.topic(config={"cleanup.policy": "compact"}), batch(b"a", key=None)))
    s.note("too old", **producing(s.topic(config={"message.timestamp.before.max.ms": "1"}), good))
    s.note("log append time", **producing(s.topic(config={"message.timestamp.type": "LogAppendTime"}), good))
    s.note("nothing", acks=1, timeout_ms=1000, topic_data=[])
    s.note("acks 0 fails", **producing(s.name(), good, acks=0))
    id = s.ask("InitProducerId", transactional_id=None, transaction_timeout_ms=0).producer_id
    sequences = {"first": (1, 0), "next": (1, 1), "resent": (1, 0), "gap": (1, 5), "old epoch": (0, 2)}
    for label, (epoch, sequence) in (
        sequences | {"new epoch, not from 0": (2, 3), "new epoch": (2, 0)}
    ).items():
        s.note(f"idempotent: {label}", **producing(topic, batch(b"a", producer=(id, epoch, sequence))))


@script("InitProducerId")
def init_producer_id(s):
    s.note("plain", transactional_id=None, transaction_timeout_ms=0)
    s.note("again", transactional_id=None, transaction_timeout_ms=0, producer_id=5, producer_epoch=2)


@script("Fetch")
def fetch(s):
    topic = filled(s)
    for offset in (0, 1, 3, 5, 6, -1):
        s.note(f"from {offset}", **fetching(topic, offset))
    s.note("read committed", **fetching(topic, isolation_level=1))
    s.note("partition limit", **fetching(topic, partition_max_bytes=1))
    s.note("request limit", **fetching(topic, max_bytes=1))
    s.note("limit within a batch", **fetching(topic, partition_max_bytes=120))
    s.note("waits in vain", **fetching(topic, 5, max_wait_ms=20))
    s.note("too few bytes", **fetching(topic, max_wait_ms=20, min_bytes=10_000))
    s.note("unknown topic", **fetching(s.name()))
    s.note("unknown partition", **fetching(topic, partition=3))
    s.note("current epoch", **fetching(topic, leader_epoch=0))
    s.note("later epoch", **fetching(topic, leader_epoch=4))
    s.note("asks for a session", **fetching(topic, session_epoch=0))
    s.note("unknown session", **fetching(topic, session_id=77, session_epoch=3))
    s.note("nothing", max_wait_ms=0, min_bytes=0, topics=[])


@script("Fetch")
def fetch_in_a_session(s):
    if s.version < 7:
        return
    topic, idle, added = filled(s), s.topic(), filled(s)
    both = fetching(topic)["topics"] + fetching(idle)["topics"]
    session = {
        "session_id": s.note("session: opened", **fetching(topic, topics=both, session_epoch=0)).session_id
    }
    epochs = itertools.count(1)

    def note(label, name=None, offset=0, **fields):
        asked = fetching(name, offset, **session, session_epoch=next(epochs), **fields)
        s.note(f"session: {label}", **asked | ({} if name else {"topics": []}))

    def forgetting(*names):
        return {"forgotten_topics_data": [{"topic": name, "partitions": [0]} for name in names]}

    note("has not moved")
    note("caught up", topic, 5)
    note("waits in vain", max_wait_ms=20)
    s.ask("Produce", **producing(idle, batch(b"news")))
    note("news")
    note("added", added, 5, **forgetting(idle))
    s.ask(
        "DeleteRecords",
        topics=[{"name": added, "partitions": [{"partition_index": 0, "offset": 2}]}],
        timeout_ms=20_000,
    )
    note("start moved")
    note("out of range", added, 0)
    note("still out of range")
    note("in range again", added, 5)
    s.note("session: wrong epoch", **fetching(topic, **session, session_epoch=99))
    note("emptied", **forgetting(topic, added))
    note("gone")
    opened = s.note("session: opened again", **fetching(topic, session_epoch=0))
    s.note("session: closed", **fetching(topic, session_id=opened.session_id))
    s.note("session: after closing", **fetching(topic, session_id=opened.session_id, session_epoch=1))


@script("ListOffsets")
def list_offsets(s):
    topic, empty = filled(s), s.topic()
    for timestamp in (-1, -2, -3, -4, -5, -6, -9, 0, 1000, 1500, 9000):
        s.note(f"at {timestamp}", **listing(topic, timestamp))
        s.note(f"empty, at {timestamp}", **listing(empty, timestamp))
    s.note("read committed", **listing(topic, -1), isolation_level=1)
    s.note("unknown topic", **listing(s.name(), -1))
    s.note("unknown partition", **listing(topic, -1, partition=2))
    s.note("later epoch", **listing(topic, -1, leader_epoch=3))


@script("OffsetForLeaderEpoch")
def offset_for_leader_epoch(s):
    topic = filled(s)
    for label, (name, epoch, current) in {
        "current": (topic, 0, 0),
        "undefined": (topic, -1, -1),
        "future": (topic, 2, -1),
        "later leader": (topic, 0, 2),
        "unknown": (s.name(), 0, -1),
    }.items():
        query = {"partition": 0, "leader_epoch": epoch, "current_leader_epoch": current}
        s.note(label, topics=[{"topic": name, "partitions": [query]}])


@script("DeleteRecords")
def delete_records(s):
    topic, compacted = filled(s), filled(s, **{"cleanup.policy": "compact"})
    for label, (name, offset) in {
        "some": (topic, 2),
        "already gone": (topic, 1),
        "past the end": (topic, 9),
        "negative": (topic, -5),
        "all": (topic, -1),
        "compacted": (compacted, 1),
        "unknown": (s.name(), 0),
    }.items():
        partitions = [{"partition_index": 0, "offset": offset}]
        s.note(label, topics=[{"name": name, "partitions": partitions}], timeout_ms=20_000)
    s.note("then a fetch", "Fetch", **fetching(topic, 0))
    s.note("then the earliest", "ListOffsets", **listing(topic, -2))
