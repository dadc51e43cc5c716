"""Fetch sessions, those that a client asks for and those that it never hears of."""

import contextlib
import itertools
import random

import pytest

from kafkalite.api.errors import ErrorCode
from kafkalite.listeners.kafka import fetch_session
from kafkalite.listeners.kafka.fetch_session import FetchSession
from tests.listeners.kafka.client import batch, creating, values_in, with_ids
from tests.listeners.kafka.fetching import Reader

PARTITIONS = 40


@pytest.fixture
def wide(client, fresh_name):
    assert not client.ask("CreateTopics", **creating(fresh_name, PARTITIONS)).topics[0].error_code
    return fresh_name


@pytest.mark.parametrize("in_session", [True, False])
def test_a_reader_gets_each_record_once_and_knows_every_watermark(broker, client, wide, in_session):
    rng = random.Random(0)
    written, read = ({index: [] for index in range(PARTITIONS)} for _ in range(2))
    moved, watermarks = set(read), {}
    with Reader(broker, wide, in_session=in_session) as reader:
        for number in range(150):
            for index in rng.sample(range(PARTITIONS), rng.choice([0, 1, 3]) * (number < 100)):
                written[index].append(b"%d" % number)
                client.produce(wide, batch(written[index][-1]), partition=index)
            named = (
                sorted(moved) if in_session else rng.sample(range(PARTITIONS), rng.choice([35, PARTITIONS]))
            )
            limit = rng.choice([1, 1 << 20])
            answers = reader.read(
                {index: len(read[index]) for index in named}, max_bytes=limit, max_wait_ms=1
            )
            assert in_session or list(answers) == named
            moved = {index for index, each in answers.items() if each.records}
            for index, each in answers.items():
                read[index] += values_in(each.records)
                watermarks[index] = each.high_watermark
            assert all(watermarks[index] == len(written[index]) for index in (read if in_session else named))
    assert read == written


@pytest.mark.parametrize("in_session", [True, False])
def test_a_waiting_fetch_adds_up_the_writes_to_all_its_partitions(broker, client, wide, in_session):
    everything = dict.fromkeys(range(PARTITIONS), 0)
    with Reader(broker, wide, in_session=in_session) as reader:
        reader.read(everything)
        reader.start({} if in_session else everything, max_wait_ms=600_000, min_bytes=3 * len(batch(b"a")))
        for index in (7, 30, 7):
            client.produce(wide, batch(b"a"), partition=index)
        answers = reader.finish()
    assert {i: len(values_in(each.records)) for i, each in answers.items() if each.records} == {7: 2, 30: 1}
    assert len(answers) == (2 if in_session else PARTITIONS)


def test_a_busy_partition_does_not_starve_the_others(broker, client, wide):
    for index in (0, 0, 1, 2):
        client.produce(wide, batch(b"a"), partition=index)
    with Reader(broker, wide, in_session=True) as reader:
        offsets, served = dict.fromkeys(range(3), 0), []
        for _ in range(4):
            served += [index for index, each in reader.read(offsets, max_bytes=1).items() if each.records]
            offsets = {served[-1]: served.count(served[-1])}
    assert served == [0, 1, 2, 0]


def test_a_waiting_session_hears_that_its_topic_is_gone_and_never_reads_its_successor(broker, client, wide):
    with Reader(broker, wide, in_session=True) as reader:
        reader.read({0: 0})
        reader.start({}, max_wait_ms=600_000)
        client.ask("DeleteTopics", topic_names=[wide], timeout_ms=20_000)
        assert reader.finish()[0].error_code == ErrorCode.UNKNOWN_TOPIC_ID
        client.ask("CreateTopics", **creating(wide))
        client.produce(wide, batch(b"a"))
        assert reader.read({})[0].error_code == ErrorCode.UNKNOWN_TOPIC_ID


def test_a_fault_reaches_a_partition_that_is_idle_in_a_session(lone_cluster, broker, wide):
    with Reader(broker, wide, in_session=True) as reader:
        reader.read({0: 0, 1: 0})
        with lone_cluster.fail_requests("Fetch", "KAFKA_STORAGE_ERROR", topic=wide, partition=1):
            answers = reader.read({}, max_wait_ms=600_000)
    assert {index: each.error_code for index, each in answers.items()} == {1: ErrorCode.KAFKA_STORAGE_ERROR}


def test_a_session_serves_no_other_connection(broker, client, wide):
    with Reader(broker, wide, in_session=True) as reader:
        reader.read({0: 0})
        asked = {"max_wait_ms": 0, "min_bytes": 1, "topics": [], "session_epoch": 1}
        answer = client.ask("Fetch", 18, session_id=reader.session_id, **asked)
    assert answer.error_code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND


def test_a_wide_fetch_that_names_a_partition_twice_is_answered_twice(client, wide):
    client.produce(wide, batch(b"a"))
    partitions = [
        {"partition": i, "fetch_offset": 0, "partition_max_bytes": 999} for i in [*range(PARTITIONS), 0]
    ]
    asked = with_ids(client, {"topics": [{"topic": wide, "partitions": partitions}]})
    answers = client.ask("Fetch", 18, max_wait_ms=0, min_bytes=1, **asked).responses[0].partitions
    assert [values_in(answers[place].records) for place in (0, -1)] == [[b"a"]] * 2


@pytest.mark.parametrize("size", [1, fetch_session.MAX_PARTITIONS // 4])
def test_past_either_bound_a_session_is_declined_unless_another_is_long_unused(monkeypatch, size):
    with contextlib.ExitStack() as stack:

        def opened():
            stack.callback((session := FetchSession((18, False), is_shown=True)).close)
            return session.begin_fetch(size) and session

        held = list(itertools.islice(iter(opened, False), 2 * fetch_session.MAX_SESSIONS))
        assert len(held) == min(fetch_session.MAX_SESSIONS, fetch_session.MAX_PARTITIONS // size)
        held[1].on_answers([], [])
        assert not opened()
        monkeypatch.setattr(fetch_session, "EVICTABLE_AFTER_S", -1)
        assert opened()
        assert [each for each in held if each.is_closed] == [held[1]]
