"""The launcher's calls, with Ctrl-C at each place where it can fall."""

import contextlib
import gc
import itertools
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kafkalite.api.errors import UnavailableError
from kafkalite.cluster.channel import Channel, answer
from kafkalite.cluster.line import line_pair
from tests.support.waiting import eventually

LARGE = os.urandom(3 << 20)


class Served:
    def __init__(self):
        self.is_holding, self.may_answer = threading.Event(), threading.Event()

    def hold(self):
        self.is_holding.set()
        self.may_answer.wait()

    def echo(self, value):
        return value

    def read(self, _, descriptor):
        with open(descriptor, "rb") as file:
            return file.read()


@contextlib.contextmanager
def connected(served=None):
    ours, theirs = line_pair()

    def serve():
        with contextlib.closing(theirs), contextlib.suppress(EOFError, OSError):
            while True:
                answer(theirs, served or Served())

    server = threading.Thread(target=serve)
    server.start()
    try:
        yield Channel(ours, "The server")
    finally:
        ours.close()
        server.join()


def pass_file(channel, text, padding=b""):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as file:
            file.write(text)
        return channel.call("read", padding, descriptor=reading)


def was_interrupted(call, *arguments, after_calls):
    """Python runs a signal's handler when a built-in function returns."""
    returns = itertools.count()

    def interrupt(frame, event, _):
        if event == "c_return" and frame.f_code.co_name != "pass_file" and next(returns) == after_calls:
            raise KeyboardInterrupt

    try:
        gc.disable()  # a finalizer would swallow the interruption
        sys.setprofile(interrupt)
        call(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


def test_an_interrupted_call_leaves_the_next_one_whole():
    for place in itertools.count():
        with connected() as channel, ThreadPoolExecutor(1) as other_thread:
            interrupted = was_interrupted(pass_file, channel, b"first", after_calls=place)

            assert other_thread.submit(channel.call, "echo", place).result() == place
            assert pass_file(channel, b"second") == b"second"
        if not interrupted:
            break
    assert place > 10


def test_after_an_interrupted_large_message_a_call_is_answered_or_refused_and_never_garbled():
    outcomes = set()
    for place in itertools.count():
        with connected() as channel:
            if not was_interrupted(channel.call, "echo", LARGE, after_calls=place):
                break
            try:
                outcomes.add(channel.call("echo", "answered"))
            except UnavailableError:
                outcomes.add("refused")

    assert outcomes == {"answered", "refused"}


def test_a_large_message_brings_its_descriptor_whatever_the_default_timeout():
    socket.setdefaulttimeout(0)
    try:
        with connected() as channel:
            assert pass_file(channel, b"text", padding=LARGE) == b"text"
            assert channel.call("echo", LARGE) == LARGE
    finally:
        socket.setdefaulttimeout(None)


def test_closing_does_not_lock_out_a_call_that_waits_for_its_turn():
    def call_or_be_refused():
        with contextlib.suppress(UnavailableError):
            channel.call("echo", 1)

    def is_waiting_in(thread, method):
        return sys._current_frames()[thread.ident].f_code is method.__code__

    with connected(served := Served()) as channel:
        first, queued, closing = (
            threading.Thread(target=work, daemon=True)
            for work in (lambda: channel.call("hold"), call_or_be_refused, channel.close)
        )
        first.start()
        served.is_holding.wait()
        for thread, method in ((queued, Channel.call), (closing, Channel.close)):
            thread.start()
            eventually(lambda: is_waiting_in(thread, method))  # noqa: B023
        served.may_answer.set()

        eventually(lambda: not any(each.is_alive() for each in (first, queued, closing)))


def test_a_closed_channel_says_that_its_process_is_not_running():
    with connected() as channel:
        channel.close()

        for attempt in (lambda: channel.call("echo", 1), channel.announcements):
            with pytest.raises(UnavailableError, match="The server is not running"):
                attempt()
