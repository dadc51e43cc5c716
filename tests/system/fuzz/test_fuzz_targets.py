"""The fuzzer's targets, on seeded mutations."""

import random

import pytest

from tests.system.fuzz.targets import TARGETS

NOISE = [b"", b"\0", b"\1", b"\x7f", b"\x80", b"\xff" * 4, b"\xff" * 11, b"\x7f\xff\xff\xff"]


def mutated(data, rng):
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(changed) + 1)
        patch = rng.choice([*NOISE, rng.randbytes(1), rng.randbytes(5)])
        changed[at : at + rng.choice([len(patch), len(patch), 0, 1])] = patch
    return bytes(changed)


@pytest.mark.parametrize(
    ("name", "count"), [("codec", 3000), ("messages", 10_000), ("frames", 10_000), ("recovery", 400)]
)
def test_harmed_input_is_refused_cleanly_or_is_read_right(name, count):
    target, inputs = TARGETS[name]
    valid, rng = inputs(), random.Random(1)
    assert {target(mutated(rng.choice(valid), rng)) for _ in range(count)} == {True, False}
