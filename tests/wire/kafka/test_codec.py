"""The rules of reading and writing that hold for every message."""

import random
import struct
import tracemalloc

import pytest

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.wire.kafka.codec.api import read_request_header
from kafkalite.wire.kafka.codec.reader import MAX_ELEMENTS
from kafkalite.wire.kafka.messages import cluster, fetch, groups, membership, produce
from tests.wire.kafka.oracle import CALLS, SCHEMA_OF, filled, frame_of, read, write

PRODUCE_V3_START = struct.pack(">hhi", -1, 1, 1000)
PRODUCE_V9_START = struct.pack(">xxhi", 1, 1000)  # with the header's tags


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def fetch_response(*payloads):
    partitions = [fetch.PartitionData(partition_index=0, high_watermark=9, records=p) for p in payloads]
    return fetch.FetchResponse(responses=[fetch.FetchableTopicResponse(topic="t", partitions=partitions)])


@pytest.mark.parametrize("size", [1, 16_382, 16_383, 2**21])
@pytest.mark.parametrize("version", [3, 9])
def test_records_are_read_as_a_view_of_the_frame(version, size):
    partition = produce.PartitionProduceData(index=0, records=memoryview(b"r" * size))
    topic = produce.TopicProduceData(name="t", partition_data=[partition])
    sent = produce.ProduceRequest(acks=1, timeout_ms=5, topic_data=[topic])
    frame = bytearray(write(produce.PRODUCE, version, "request", sent))

    received = read(produce.PRODUCE, version, "request", frame)

    assert received == sent
    assert received.topic_data[0].partition_data[0].records.obj is frame


@pytest.mark.parametrize("version", [4, 12])
def test_a_payload_is_any_sized_object_and_is_written_untouched(version):
    class FileSlice:
        def __len__(self):
            return 70_000

    on_disk, in_memory = FileSlice(), b"abc"

    buffers = fetch.FETCH.write_response(version, 1, fetch_response(on_disk, b"", in_memory))

    assert buffers[1] is on_disk
    assert buffers[3] is in_memory
    assert all(map(len, buffers))
    buffers[1] = bytes(70_000)
    expected = fetch.FETCH.write_response(version, 1, fetch_response(bytes(70_000), b"", in_memory))
    assert b"".join(buffers) == b"".join(expected)


def test_a_field_outside_its_versions_is_not_written_and_reads_as_its_default():
    sent = cluster.MetadataRequest(topics=None, allow_auto_topic_creation=False)
    received = read(cluster.METADATA, 3, "request", write(cluster.METADATA, 3, "request", sent))
    assert received == cluster.MetadataRequest(topics=None, allow_auto_topic_creation=True)


def test_default_lists_are_not_shared():
    groups.ListGroupsRequest().states_filter.append("Stable")
    groups.LIST_GROUPS.read_request(0, memoryview(b"")).states_filter.append("Stable")
    assert groups.ListGroupsRequest().states_filter == []
    assert groups.LIST_GROUPS.read_request(0, memoryview(b"")).states_filter == []


@pytest.mark.parametrize("client_id", [None, ""])
def test_a_client_id_may_be_null_or_empty(client_id):
    buffers = cluster.METADATA.write_request(9, 7, cluster.MetadataRequest(), client_id=client_id)
    header, _ = read_request_header(memoryview(b"".join(buffers))[4:])
    assert (header.request_api_key, header.request_api_version) == (3, 9)
    assert (header.correlation_id, header.client_id) == (7, client_id)


def test_a_refusal_of_api_versions_is_read_as_v0_whatever_was_asked():
    served = cluster.ApiVersion(api_key=18, min_version=0, max_version=4)
    refusal = cluster.ApiVersionsResponse(error_code=ErrorCode.UNSUPPORTED_VERSION, api_keys=[served])
    frame = write(cluster.API_VERSIONS, 0, "response", refusal)
    assert read(cluster.API_VERSIONS, 4, "response", frame) == refusal


@pytest.mark.parametrize("version", [-1, 2, 14])
def test_a_version_that_is_not_served_is_refused_with_kafkas_code(version):
    with pytest.raises(InvalidRequestError, match="use v3 to v13") as refusal:
        produce.PRODUCE.read_request(version, memoryview(b""))
    assert refusal.value.code == ErrorCode.UNSUPPORTED_VERSION


def test_unknown_tagged_fields_are_skipped_in_the_header_and_at_every_depth():
    tags = b"\2" + b"\5\3abc" + varint(300) + varint(200) + bytes(200)
    rest = tags + b"\2g\2" + b"\2m\0" + tags + tags
    assert membership.LEAVE_GROUP.read_request(4, memoryview(rest)) == membership.LeaveGroupRequest(
        group_id="g", members=[membership.MemberIdentity(member_id="m")]
    )


def test_bytes_after_a_request_are_ignored_but_not_those_after_a_response():
    assert cluster.METADATA.read_request(12, memoryview(bytes(8))).topics is None
    with pytest.raises(InvalidRequestError, match="3 bytes follow its end"):
        membership.HEARTBEAT.read_response(0, memoryview(bytes(9)))


MALFORMED = {
    "topic_data claims 2147483647 elements, but 0 bytes": (3, PRODUCE_V3_START + b"\x7f\xff\xff\xff"),
    "topic_data claims 4294967294 elements": (9, PRODUCE_V9_START + varint(2**32 - 1)),
    "past the limit of 50000": (9, PRODUCE_V9_START + varint(MAX_ELEMENTS + 2) + b"\1\1\0" * 60_000),
    "topic_data has the negative length -2": (3, PRODUCE_V3_START + struct.pack(">i", -2)),
    "topic_data is null": (9, PRODUCE_V9_START + b"\0\0"),
    "name is null": (3, PRODUCE_V3_START + struct.pack(">ih", 1, -1)),
    "varint runs past five bytes": (9, PRODUCE_V9_START + b"\xff" * 1_000_000),
    "name is not UTF-8": (9, PRODUCE_V9_START + b"\2\3\xc3\x28\1\0\0"),
    "name claims 40000 bytes, past the limit": (9, PRODUCE_V9_START + b"\2" + varint(40_001) + bytes(50_000)),
    "records claims 9 bytes, but 2 bytes": (3, PRODUCE_V3_START + struct.pack(">ihiii2x", 1, 0, 1, 0, 9)),
    "tag section of the header claims 1000 elements": (9, varint(1000)),
    "tagged field of the header claims 100 bytes": (9, b"\1\0\x64"),
    "ends in the middle of a field": (3, PRODUCE_V3_START[:-1]),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_request_is_refused_by_its_cause_in_little_memory(cause):
    version, rest = MALFORMED[cause]
    with pytest.raises(InvalidRequestError):  # derives the reader, which is not what is measured
        produce.PRODUCE.read_request(version, memoryview(b""))
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequestError, match=f"Malformed ProduceRequest v{version}: .*{cause}"):
            produce.PRODUCE.read_request(version, memoryview(rest))
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


def test_the_element_limit_counts_all_of_a_messages_arrays_together():
    def log_dirs_request(count):
        topic = struct.pack(">hi", 0, count) + bytes(4 * count)
        return cluster.DESCRIBE_LOG_DIRS.read_request(1, memoryview(struct.pack(">i", 2) + topic * 2))

    assert len(log_dirs_request(MAX_ELEMENTS // 2 - 1).topics) == 2
    with pytest.raises(InvalidRequestError, match="for a whole message"):
        log_dirs_request(MAX_ELEMENTS // 2)


def test_a_known_tagged_field_must_fill_its_stated_size():
    frame = write(cluster.API_VERSIONS, 3, "response", cluster.ApiVersionsResponse(zk_migration_ready=True))
    with pytest.raises(InvalidRequestError, match="not of its stated size"):
        read(cluster.API_VERSIONS, 3, "response", frame[:-2] + b"\2\1\0")


@pytest.mark.parametrize(
    ("version", "values", "cause"),
    [
        (11, {"name": None}, "name is null"),
        (12, {"name": "é" * 20_000}, "name is longer than 32767 bytes"),
        (12, {"topic_id": b"short"}, "not 16 bytes"),
        (12, {"error_code": 2**15}, "32767"),
    ],
)
def test_a_value_that_its_field_cannot_hold_is_not_written(version, values, cause):
    response = cluster.MetadataResponse(brokers=[], topics=[cluster.MetadataResponseTopic(**values)])
    with pytest.raises(InvalidRequestError, match=f"Cannot write MetadataResponse v{version}: .*{cause}"):
        cluster.METADATA.write_response(version, 1, response)


def damaged(frame, rng):
    data = bytearray(frame)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        patch = rng.choice([b"", b"\0", b"\1", b"\x80", b"\xff" * 4, b"\x7f\xff\xff\xff", rng.randbytes(2)])
        data[at : at + rng.choice([len(patch), 1])] = patch
    return data


@pytest.mark.parametrize("side", SCHEMA_OF)
def test_a_frame_cut_short_is_always_refused(side):
    rng = random.Random(1)
    for api, version in CALLS:
        frame = frame_of(filled(SCHEMA_OF[side](api.key, version), rng, nulls=True))
        for size in {len(frame) - 1, *rng.choices(range(len(frame)), k=40)}:
            with pytest.raises(InvalidRequestError):
                read(api, version, side, frame[:size])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("side", SCHEMA_OF)
def test_a_damaged_frame_is_refused_or_reads_as_a_message_that_can_be_written(side, seed):
    rng = random.Random(seed)
    outcomes = set()
    for api, version in CALLS:
        frame = frame_of(filled(SCHEMA_OF[side](api.key, version), rng, nulls=True))
        for _ in range(60):
            try:
                message = read(api, version, side, damaged(frame, rng))
            except InvalidRequestError:
                outcomes.add("refused")
            else:
                outcomes.add("read")
                assert read(api, version, side, write(api, version, side, message)) == message
    assert outcomes == {"refused", "read"}
