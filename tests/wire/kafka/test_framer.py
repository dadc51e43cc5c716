"""The framer, fed as an event loop feeds it."""

import random
import struct

import psutil
import pytest

from kafkalite.api.errors import InvalidRequestError
from kafkalite.wire.kafka.codec.framer import SHARED_BYTES, Framer

MAX_FRAME_BYTES = 100 * 2**20


def framed(*bodies):
    return b"".join(struct.pack(">i", len(body)) + body for body in bodies)


def receive(framer, data):
    """One recv. Returns the buffer that it filled, cut to what it took."""
    buffer = framer.get_buffer()[: len(data)]
    assert len(buffer) > 0
    buffer[:] = data[: len(buffer)]
    framer.buffer_updated(len(buffer))
    return buffer


def take(framer):
    frames = []
    while (frame := framer.next_frame()) is not None:
        frames.append(frame)
    return frames


@pytest.fixture
def framer():
    return Framer(max_frame_bytes=MAX_FRAME_BYTES)


def test_many_small_frames_cost_one_recv(framer):
    bodies = [bytes([n]) * 200 for n in range(250)]
    receive(framer, framed(*bodies))
    assert take(framer) == bodies


@pytest.mark.parametrize("size", [2**20, 5 * 2**20])
def test_a_large_frame_is_received_straight_into_the_buffer_that_is_handed_out(framer, size):
    body = random.Random(0).randbytes(size)
    stream = framed(body, b"next")

    first = len(receive(framer, stream))
    assert take(framer) == []
    second = receive(framer, stream[first:])
    (frame,) = take(framer)
    receive(framer, stream[first + len(second) :])

    assert frame.obj is second.obj
    assert frame.tobytes() == body
    assert take(framer) == [b"next"]


@pytest.mark.parametrize("size", [-1, -(2**31), MAX_FRAME_BYTES + 1])
def test_a_bad_length_is_refused_at_once_after_the_frames_before_it(framer, size):
    receive(framer, framed(b"good") + struct.pack(">i", size))
    assert framer.next_frame() == b"good"
    with pytest.raises(InvalidRequestError, match=f"claims {size} bytes"):
        framer.next_frame()


@pytest.mark.parametrize(("claimed", "sent"), [(2**21, 10), (MAX_FRAME_BYTES, 10), (MAX_FRAME_BYTES, 65_532)])
def test_a_claimed_length_commits_little_memory(claimed, sent):
    before = psutil.Process().memory_info().rss
    framers = [Framer(max_frame_bytes=MAX_FRAME_BYTES) for _ in range(20)]
    for framer in framers:
        receive(framer, struct.pack(">i", claimed) + bytes(sent))
        assert take(framer) == []
    grown = psutil.Process().memory_info().rss - before
    # A kernel may commit a mapping in huge pages, of 2 MiB.
    assert grown < len(framers) * (2**19 if sent == 10 else 2**22)


@pytest.mark.parametrize("seed", range(40))
def test_frames_survive_any_cutting_of_the_stream_and_stay_intact_afterwards(framer, seed):
    rng = random.Random(seed)
    sizes = [0, 1, 100, 20_000, *range(SHARED_BYTES - 6, SHARED_BYTES + 2), 300_000]
    bodies = [rng.randbytes(rng.choice(sizes)) for _ in range(20)]
    stream = memoryview(framed(*bodies))
    frames = []
    while stream:
        stream = stream[len(receive(framer, stream[: rng.choice([1, 2, 3, 1500, 40_000, 2**20])])) :]
        frames += take(framer)

    assert [frame.tobytes() for frame in frames] == bodies
    assert not any(frame.readonly for frame in frames)


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_refused_or_cut_into_frames_within_the_limit(seed):
    rng = random.Random(seed)
    framer = Framer(max_frame_bytes=300)
    with pytest.raises(InvalidRequestError, match="outside the limits"):
        for _ in range(1000):
            receive(framer, bytes(rng.choices([0, 1, 255], weights=[20, 2, 1], k=rng.randint(1, 50))))
            assert all(len(frame) <= 300 for frame in take(framer))
