"""Reading assigned partitions of a healthy cluster."""

import asyncio
import gc
import itertools
import sys
import threading
from collections import Counter

import pytest

from kafkalite import (
    Admin,
    ConfigError,
    Consumer,
    InvalidRecordError,
    InvalidRequestError,
    OffsetOutOfRangeError,
    Producer,
    Record,
    UnknownTopicError,
    aio,
)
from kafkalite.client.consumer import fetcher
from tests.support.consuming import Topic, offsets, poll_until, read
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, fresh_name):
    return Topic(shared_cluster, fresh_name)


@pytest.fixture
def twin_topic(shared_cluster, fresh_name):
    """Two partitions with one leader, so that they share their fetches."""
    topic = Topic(shared_cluster, fresh_name, 4)
    topic.partitions = [(fresh_name, 0), (fresh_name, 3)]
    return topic


def test_a_record_comes_back_as_it_was_sent(topic):
    topic.fill(["v"], key=b"k", headers=[("h", b"1"), ("h", None)], timestamp=1234)
    with topic.reader() as consumer:
        assert read(consumer, 1) == [Record(topic.name, 0, 0, 1234, b"k", b"v", [("h", b"1"), ("h", None)])]
        assert consumer.poll(0) == []
        assert consumer.partitions_for(topic.name) == consumer.assignment() == topic.partitions


def test_poll_and_poll_arrow_share_one_position(topic):
    with topic.fill(range(10)).reader() as consumer:
        assert offsets(read(consumer, 3)) == [0, 1, 2]
        assert consumer.lag() == {topic.partitions[0]: 7}
        seen = []
        while len(seen) < 7:
            table = consumer.poll_arrow(30)
            seen += table["value"].to_pylist()
        assert seen == [str(value).encode() for value in range(3, 10)]
        assert consumer.position(topic.partitions[0]) == 10
        empty = consumer.poll_arrow(0)
        assert (empty.num_rows, empty.schema) == (0, table.schema)
        assert consumer.poll_arrow(0, timestamp_type=True).column_names[-1] == "timestamp_type"


def test_seeking_by_offset_end_and_time(topic):
    [partition] = topic.partitions
    for timestamp in (100, 200, 300):
        topic.fill("ab", timestamp=timestamp)
    with topic.reader() as consumer:
        read(consumer, 2)
        for seek, expected in [
            (lambda: consumer.seek(partition, 5), 5),
            (consumer.seek_to_beginning, 0),
            (lambda: consumer.seek_to_time(150), 2),
        ]:
            seek()
            assert offsets(read(consumer, 1)) == [expected]
        for seek in (consumer.seek_to_end, lambda: consumer.seek_to_time(301)):
            consumer.seek(partition, 0)
            seek()
            assert consumer.position(partition) == 6
        assert consumer.offsets_for_times({partition: 300}) == {partition: 4}
        assert consumer.offsets_for_times({partition: 301}) == {partition: None}
        assert (consumer.beginning_offsets(), consumer.end_offsets()) == ({partition: 0}, {partition: 6})


def test_a_bounded_read_ends_at_its_end_offset(topic):
    [partition] = topic.partitions
    with topic.fill(range(10)).reader() as consumer:
        consumer.seek(partition, 2, end_offset=7)
        assert offsets(consumer) == [2, 3, 4, 5, 6]
        assert consumer.position(partition) == 7
        assert consumer.poll_arrow(None).num_rows == 0
        consumer.seek(partition, 7)
        assert offsets(read(consumer, 3)) == [7, 8, 9]


def test_a_seek_or_resume_does_not_wait_out_a_long_poll(twin_topic, monkeypatch):
    monkeypatch.setattr(fetcher, "_MAX_WAIT_MS", 3_600_000)
    _, busy = twin_topic.partitions
    with twin_topic.fill("abc", [busy[1]]).reader() as consumer:
        read(consumer, 3)
        assert consumer.poll(0.05) == []
        consumer.seek(busy, 1)
        assert offsets(read(consumer, 2)) == [1, 2]

        consumer.pause([busy])
        consumer.seek(busy, 0)
        assert (consumer.poll(0.05), consumer.paused()) == ([], [busy])
        consumer.resume([busy])
        assert offsets(read(consumer, 3)) == [0, 1, 2]


def test_partitions_of_one_leader_take_turns_in_bounded_memory(twin_topic):
    for _ in range(10):
        twin_topic.fill(["x" * 10_000], [0, 3])
    with twin_topic.reader(fetch_max_bytes=15_000, buffer_bytes=30_000) as consumer:
        records = read(consumer, 1)
        eventually(lambda: consumer._inbox.is_holding_up)
        assert sum(len(completed.records) for completed in consumer._inbox.completed_fetches) < 45_000
        records += read(consumer, 19)
    assert Counter(record.partition for record in records[:10]) == {0: 5, 3: 5}


def test_fetches_start_small_after_a_seek_and_grow_to_their_limit(topic):
    def held_sizes():
        return [
            len(completed.records)
            for completed in consumer._inbox.completed_fetches
            if completed.scan.is_live
        ]

    with Producer(topic.servers, batch_size=0) as producer:
        for _ in range(200):
            producer.send(topic.name, bytes(10_000))
    with topic.reader(fetch_max_bytes=500_000) as consumer:
        for _ in range(2):
            consumer.seek(topic.partitions[0], 0)
            read(consumer, 1)
            eventually(lambda: sum(held_sizes()) > 200 * 10_000)
            assert held_sizes()[0] <= 128 << 10
            assert 490_000 < max(held_sizes()) <= 500_000


def test_a_paused_partition_that_fills_the_buffer_makes_way_and_loses_nothing(twin_topic):
    hog, other = twin_topic.partitions
    with twin_topic.fill(["x" * 10_000] * 5, [0]).reader(buffer_bytes=1000) as consumer:
        read(consumer, 1)
        consumer.pause([hog])
        twin_topic.fill("a", [other[1]])
        assert [record.partition for record in read(consumer, 1)] == [other[1]]
        consumer.resume()
        assert offsets(read(consumer, 4)) == [1, 2, 3, 4]


def test_a_deleted_position_is_an_error_that_names_the_gap_unless_a_reset_was_chosen(topic):
    [partition] = topic.fill(range(10)).partitions
    with Admin(topic.servers) as admin:
        admin.delete_records({partition: 6})
    with topic.reader() as consumer:
        assert consumer.position(partition) == 6
        consumer.seek(partition, 2)
        for _ in range(2):
            with pytest.raises(OffsetOutOfRangeError, match=f"{topic.name}-0: offsets 2 to 5 were deleted"):
                consumer.poll(30)
        assert consumer.position(partition) == 2
    for policy, expected in [("earliest", [6, 7, 8, 9]), ("latest", [])]:
        with topic.reader(auto_offset_reset=policy) as consumer:
            consumer.seek(partition, 2)
            assert offsets(poll_until(lambda: consumer.position(partition) == 10, consumer)) == expected


def test_the_error_policy_refuses_to_guess_a_start(topic):
    with topic.fill("ab").reader(auto_offset_reset="error") as consumer:
        with pytest.raises(OffsetOutOfRangeError, match="no committed offset"):
            consumer.poll(30)
        consumer.seek(topic.partitions[0], 1)
        assert offsets(read(consumer, 1)) == [1]


def test_a_topic_that_was_made_again_is_an_error_and_not_a_silent_switch(shared_cluster, topic):
    with topic.fill("ab").reader() as consumer, Admin(topic.servers) as admin:
        old_id = admin.describe_topic(topic.name).id
        read(consumer, 2)
        admin.delete_topic(topic.name)
        Topic(shared_cluster, topic.name).fill("cdef")
        for _ in range(2):
            with pytest.raises(UnknownTopicError):
                consumer.poll(30)
        with pytest.raises(UnknownTopicError, match="deleted and made again"):
            consumer.assign(topic.partitions, topic_ids={topic.name: old_id})
        consumer.assign(topic.partitions)
        assert offsets(read(consumer, 4)) == [0, 1, 2, 3]


def test_a_failing_deserializer_stops_at_its_record_which_can_be_skipped(topic):
    with Producer(topic.servers) as producer:
        for value in (b"0", None, b"bad", b"3"):
            producer.send(topic.name, value, key=b"k")
    with topic.reader(key_deserializer=bytes.decode, value_deserializer=int) as consumer:
        records = []
        for _ in range(2):
            with pytest.raises(InvalidRecordError, match="at offset 2") as raised:
                while True:
                    records += consumer.poll(30)
        assert isinstance(raised.value.__cause__, ValueError)
        consumer.seek(raised.value.partition, consumer.position(raised.value.partition) + 1)
        records += read(consumer, 1)
    assert [(record.key, record.value) for record in records] == [("k", 0), ("k", None), ("k", 3)]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_call_within_a_poll_loses_and_repeats_nothing(twin_topic):
    def interrupt(frame, event, _):
        nonlocal calls_left
        # These are the moments at which Python runs signal handlers.
        if event in ("call", "c_return") and frame.f_globals["__name__"].startswith("kafkalite."):
            calls_left -= 1
            if calls_left == 0:
                raise KeyboardInterrupt

    records = []
    with twin_topic.fill(range(300), [0, 3]).reader(
        value_deserializer=lambda data: int(data) + 1
    ) as consumer:
        for turn in itertools.count():
            calls_left = 1 + turn % 80
            try:
                sys.setprofile(interrupt)
                records += consumer.poll(1, 3)
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            if not any(consumer.lag().values()):
                break
    for _, number in twin_topic.partitions:
        assert [record.value for record in records if record.partition == number] == list(range(1, 301))


def test_a_cancelled_poll_loses_nothing(topic):
    async def main():
        async with aio.Consumer(topic.servers) as consumer:
            await consumer.assign(topic.partitions)
            records = []
            for turn in itertools.count():
                polling = asyncio.create_task(consumer.poll(None, 1))
                for _ in range(turn % 5):
                    await asyncio.sleep(0)
                if not polling.cancel():
                    records += polling.result()
                await asyncio.wait([polling])
                if len(records) == 50:
                    break
            await consumer.seek(topic.partitions[0], 50, end_offset=60)
            return records + [record async for record in consumer]

    topic.fill(range(100))
    assert offsets(asyncio.run(main())) == list(range(60))


def test_a_second_thread_is_refused_and_the_first_goes_on(topic):
    with topic.reader() as consumer:
        records = []
        poller = threading.Thread(target=lambda: records.extend(consumer.poll(30)))
        poller.start()
        eventually(lambda: consumer._is_in_use)
        for call in (consumer.poll, consumer.assignment, consumer.close):
            with pytest.raises(InvalidRequestError, match="another thread or task"):
                call()
        topic.fill("a")
        poller.join()
        assert offsets(records) == [0]


def test_a_consumer_that_is_dropped_unclosed_stops_working(topic):
    consumer = topic.fill("a").reader()
    read(consumer, 1)
    inbox = consumer._inbox
    del consumer
    gc.collect()
    eventually(lambda: not inbox._tasks)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groupid": "g"}, "did you mean 'group_id'"),
        ({"auto_offset_reset": "smallest"}, "'earliest', 'latest' or 'error'"),
        ({"assignor": "fair"}, "one of range"),
        ({"session_timeout_ms": "5"}, "session_timeout_ms must be a whole number"),
        ({"heartbeat_interval_ms": 60_000}, "less than session_timeout_ms"),
        ({"enable_auto_commit": "false"}, "True or False"),
        ({"group_instance_id": "a"}, "needs a group_id"),
        ({"value_deserializer": "json"}, "a function"),
    ],
)
def test_a_bad_setting_is_named(shared_cluster, settings, message):
    with pytest.raises(ConfigError, match=message):
        Consumer(shared_cluster.grpc_servers, **settings)


def test_a_bad_call_is_refused_and_changes_nothing(topic):
    [partition] = topic.partitions
    with topic.fill("a").reader() as consumer:
        for call, message in [
            (lambda: consumer.assign(partition), "pair"),
            (lambda: consumer.assign([(topic.name, 1)]), "partitions 0 to 0"),
            (lambda: consumer.assign([("absent", 0)]), "absent"),
            (lambda: consumer.seek((topic.name, 1), 0), "not assigned"),
            (lambda: consumer.seek(partition, -1), "at least 0"),
            (lambda: consumer.seek(partition, 5, end_offset=4), "at least 5"),
            (lambda: consumer.poll(-1), "timeout"),
            (lambda: consumer.poll(1, 0), "max_records"),
            (lambda: consumer.subscribe([topic.name]), "group_id"),
            (lambda: consumer.subscribe(pattern="("), "regular expression"),
            (consumer.commit, "group_id"),
        ]:
            with pytest.raises((InvalidRequestError, UnknownTopicError), match=message):
                call()
        assert offsets(read(consumer, 1)) == [0]
        consumer.unsubscribe()
        with pytest.raises(InvalidRequestError, match="nothing to poll"):
            consumer.poll()
    with pytest.raises(InvalidRequestError, match="closed"):
        consumer.poll()
