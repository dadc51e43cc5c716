"""However a consumer is closed, it commits no record that an exception left unprocessed."""

import asyncio
import contextlib
import pickle
import subprocess
import sys

import pytest

from kafkalite import Producer, aio
from tests.support.consuming import Topic, offsets, read


@pytest.fixture
def topic(shared_cluster, fresh_name):
    """One batch, so that one poll returns it all."""
    topic = Topic(shared_cluster, fresh_name)
    with Producer(topic.servers, linger_ms=60_000) as producer:
        for _ in range(10):
            producer.send(topic.name, b"")
    return topic


@pytest.fixture(params=["reader", "member"])
def consumer(topic, request):
    with getattr(topic, request.param)(group_id=topic.name) as consumer:
        yield consumer


def fail_at(offset, records):
    for record in records:
        if record.offset == offset:
            raise ZeroDivisionError


@contextlib.contextmanager
def in_finally(call):
    try:
        yield
    finally:
        call()


def in_a_stack(consumer):
    stack = contextlib.ExitStack()
    stack.callback(consumer.close)
    return stack


ENDINGS = {
    "finally": lambda consumer: in_finally(consumer.close),
    "unsubscribe": lambda consumer: in_finally(consumer.unsubscribe),
    "closing": contextlib.closing,
    "ExitStack": in_a_stack,
    "with": lambda consumer: consumer,
}
ending = pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)


@ending
def test_an_exception_that_passes_the_close_commits_nothing(topic, consumer, ending):
    with pytest.raises(ZeroDivisionError), ending(consumer):
        read(consumer, 10)
        raise ZeroDivisionError
    assert topic.committed() == {}


@ending
def test_an_exception_that_was_caught_commits_the_records_before_it(topic, consumer, ending):
    with ending(consumer), contextlib.suppress(ZeroDivisionError):
        fail_at(4, consumer.poll(30))
    assert topic.committed() == {0: 4}


@pytest.mark.parametrize("loop", [lambda consumer: consumer.poll(30), lambda consumer: consumer])
def test_close_does_not_commit_the_last_record_if_its_turn_did_not_end(topic, consumer, loop):
    with contextlib.suppress(ZeroDivisionError):
        fail_at(9, loop(consumer))
    consumer.close()
    assert topic.committed() == {0: 9}


def test_a_break_at_the_last_record_inside_with_commits_it(topic, consumer):
    with consumer:
        for record in consumer:
            if record.offset == 4:
                break
    assert topic.committed() == {0: 5}


def test_a_commit_after_a_loop_was_left_stands(topic, consumer):
    with contextlib.suppress(ZeroDivisionError):
        fail_at(4, consumer.poll(30))
    consumer.commit()
    consumer.close()
    assert topic.committed() == {0: 10}


def test_a_consumer_whose_whole_life_is_in_an_except_block_commits(topic):
    try:
        raise ZeroDivisionError
    except ZeroDivisionError:
        with contextlib.closing(topic.member()) as consumer:
            read(consumer, 10)
    assert topic.committed() == {0: 10}


def test_what_a_poll_returns_is_pickled_as_a_plain_list(topic):
    with topic.reader() as consumer:
        copy = pickle.loads(pickle.dumps(consumer.poll(30)))
    assert (type(copy), offsets(copy)) == (list, list(range(10)))


@pytest.mark.parametrize("wrap", [lambda work: work, asyncio.shield])
@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
def test_an_awaited_close_in_finally_commits_nothing(topic, wrap, error):
    async def consume():
        consumer = aio.Consumer(topic.servers, group_id=topic.name)
        try:
            await consumer.subscribe(topic.name)
            assert await consumer.poll(30)
            raise error
        finally:
            await wrap(consumer.close())

    with pytest.raises(error):
        asyncio.run(consume())
    assert topic.committed() == {}


@pytest.mark.parametrize(
    ("work", "committed"),
    [
        ("for record in consumer.poll(30): pass", {0: 10}),
        ("rows = list(consumer.poll(30)); 1 / 0", {}),
        ("for record in consumer.poll(30): record.offset < 4 or sys.exit(1)", {0: 4}),
        ("consumer.poll(30, 3); consumer.poll_batches(30); sys.exit(1)", {0: 3}),
    ],
)
def test_a_close_at_exit_commits_only_what_was_processed(topic, work, committed):
    script = f"""
import atexit, sys, kafkalite
consumer = kafkalite.Consumer({topic.servers!r}, group_id={topic.name!r})
atexit.register(consumer.close)
consumer.subscribe({topic.name!r})
{work}"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=50)
    assert topic.committed() == committed, ended.stderr
