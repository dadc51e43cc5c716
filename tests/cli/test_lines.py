"""The compiled walks between lines and batches, against plain Python."""

import base64
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kafkalite.records.builder import BatchBuilder
from kafkalite.records.from_lines import LineEncoder
from kafkalite.records.partitioner import partition_for_key
from kafkalite.records.reader import read_records
from kafkalite.records.to_lines import LineWriter

seeded = settings(derandomize=True, deadline=None, max_examples=100)
fields = st.none() | st.binary(max_size=20) | st.text(max_size=20).map(str.encode)
pieces = st.lists(st.sampled_from([b"a", b"=", b">", b" ", b"\r", b"\0", b"\xff"]), max_size=8).map(b"".join)


@seeded
@given(st.lists(st.tuples(pieces, pieces), max_size=30), st.integers(1, 4), st.integers(100, 300))
def test_lines_are_split_and_placed_as_python_would(halves, partition_count, max_bytes):
    lines = [b"=>".join(pair) for pair in halves]
    expected, turn = [[] for _ in range(partition_count)], 0
    for line in lines:
        key, _, value = line.removesuffix(b"\r").partition(b"=>")
        expected[partition_for_key(key, partition_count) if key else turn % partition_count].append(
            (key or None, value)
        )
        turn += not key
    encoder = LineEncoder(separator=b"=>")

    encoder.encode(b"\n".join(lines), partition_count, max_bytes, 5)

    found = [[] for _ in range(partition_count)]
    for partition, builder in encoder.take():
        assert builder.size_bytes <= max_bytes
        found[partition] += [(each.key, each.value) for each in read_records(builder.finish(), "t", 0, 0)]
    assert found == expected


@seeded
@given(
    st.integers(-1, 2**63 - 1), fields, fields, st.lists(st.tuples(st.text(max_size=5), fields), max_size=3)
)
def test_json_holds_every_byte_of_a_record(timestamp, key, value, headers):
    def content(holder, name):
        if name not in holder:
            return base64.b64decode(holder[f"{name}_base64"])
        return None if holder[name] is None else holder[name].encode()

    builder, writer = BatchBuilder(1000), LineWriter(as_json=True)
    builder.append(timestamp, key, value, headers)

    assert writer.add("t", 3, builder.finish(), 0, 1) == 1

    [line, _] = bytes(writer.take()).split(b"\n")
    record = json.loads(line)
    assert [record[name] for name in ("topic", "partition", "offset", "timestamp")] == ["t", 3, 0, timestamp]
    assert (content(record, "key"), content(record, "value")) == (key, value)
    assert [(each["key"], content(each, "value")) for each in record["headers"]] == headers
