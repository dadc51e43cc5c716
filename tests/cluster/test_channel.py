"""The launcher's calls, with Ctrl-C at each place where it can fall."""

import contextlib
import itertools
import os
import socket
import sys
import threading

import pytest

from kafkalite.api.errors import UnavailableError
from kafkalite.cluster.channel import Channel, answer
from kafkalite.cluster.line import line_pair

LARGE = os.urandom(3 << 20)


class Served:
    def echo(self, value):
        return value

    def read(self, _, descriptor):
        with open(descriptor, "rb") as file:
            return file.read()


@contextlib.contextmanager
def connected():
    ours, theirs = line_pair()

    def serve():
        with contextlib.closing(theirs), contextlib.suppress(EOFError, OSError):
            while True:
                answer(theirs, Served())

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
        sys.setprofile(interrupt)
        call(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_an_interrupted_call_leaves_the_next_one_whole():
    for place in itertools.count():
        with connected() as channel:
            interrupted = was_interrupted(pass_file, channel, b"first", after_calls=place)

            assert channel.call("echo", place) == place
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


def test_a_closed_channel_says_that_its_process_is_not_running():
    with connected() as channel:
        channel.close()

        for attempt in (lambda: channel.call("echo", 1), channel.announcements):
            with pytest.raises(UnavailableError, match="The server is not running"):
                attempt()
