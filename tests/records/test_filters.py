import json

import pytest

from kafkalite.records.filters import RecordFilter, header_test
from kafkalite.records.reader import Record

RECORDS = [
    Record("t", 0, 0, 10, b"order-1", b"Paid", [("shop", b"oslo"), ("shop", b"a=b")]),
    Record("t", 0, 1, 30, b"order-12", None, [("shop", None)]),
    Record("t", 0, 2, 20, None, b"\xff" + "ZOË".encode()),
    Record("t", 0, 3, 40, b"", json.dumps({"name": "Zoë"}).encode()),
]


@pytest.mark.parametrize(
    ("conditions", "offsets"),
    [
        ({}, [0, 1, 2, 3]),
        ({"key": b"order-1"}, [0]),
        ({"key": b""}, [3]),
        ({"text": "pAID"}, [0]),
        ({"text": "ORDER-1"}, [0, 1]),
        ({"text": "zoë"}, [2, 3]),
        ({"text": "order-1\norder-12"}, []),
        ({"headers": (header_test("shop"),)}, [0, 1]),
        ({"headers": (header_test("shop=oslo"), header_test("shop=a=b"))}, [0]),
        ({"headers": (header_test("shop="),)}, []),
        ({"since_ms": 20, "before_ms": 40}, [1, 2]),
        ({"before_ms": 0}, []),
        ({"text": "order", "since_ms": 11}, [1]),
    ],
)
def test_a_record_must_meet_every_condition(conditions, offsets):
    wanted = RecordFilter(**conditions)
    assert [record.offset for record in wanted.select(RECORDS)] == offsets
    assert bool(wanted) == bool(conditions)
