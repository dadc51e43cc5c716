"""Apache Kafka's DumpLogSegments reads what a broker wrote."""

import json
import re
import subprocess

import pytest

from kafkalite import Admin, Cluster, Producer, TopicPartition
from kafkalite.api import groups
from kafkalite.api.consumer_protocol import Assignment, encode_assignment
from kafkalite.api.ids import OFFSETS_TOPIC, coordinator_partition
from tests.apache import java_command, require_maven
from tests.coordinator.groups.rig import claim, join_request
from tests.support.probe import T0, submit

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
RECORDS_EACH = 200


@pytest.fixture(scope="module")
def log_dir(tmp_path_factory):
    require_maven()
    with Cluster(brokers=1, data_dir=tmp_path_factory.mktemp("cluster")) as cluster:
        with Admin(cluster.grpc_servers) as admin:
            admin.create_topic("t", config={"segment.bytes": 8000, "index.interval.bytes": 200})
        write_records(cluster)
        live_a_groups_life(cluster.broker(0))
    return cluster.broker(0).log_dir


def write_records(cluster):
    for codec in CODECS:
        with Producer(cluster.grpc_servers, compression=None if codec == "none" else codec) as producer:
            for number in range(RECORDS_EACH):
                producer.send("t", f"{codec}-{number:040}".encode(), key=b"k", headers=[("h", b"v")])
                if number % 20 == 19:
                    producer.flush()


def live_a_groups_life(broker):
    member = claim(submit(broker, join_request(instance_id="static")).result(), "static")
    for request in (
        groups.SyncGroupRequest("g", member, {member.member_id: encode_assignment(Assignment((T0,)))}),
        groups.CommitOffsetsRequest("g", member, (groups.CommittedOffset(T0, 42, 7, "note"),)),
        groups.LeaveGroupRequest("g", member.member_id),
        groups.DeleteGroupRequest("g"),
    ):
        submit(broker, request).result()


def dump(files, *options):
    """The tool reports a mismatch on its error stream, and still succeeds."""
    command = java_command(
        "org.apache.kafka.tools.DumpLogSegments", *options, "--files", ",".join(map(str, files))
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    # It counts from -1 in every file, and so takes any base offset but 0 for a gap.
    false_gap = r"Non-consecutive offsets in \S+/0+(\d+)\.log\n  -1 is followed by \1\n"
    assert re.sub(false_gap, "", done.stderr) == ""
    return done.stdout


def test_it_decodes_the_records_of_a_groups_life(log_dir):
    home = TopicPartition(OFFSETS_TOPIC, coordinator_partition("g", 50))
    printed = dump((log_dir / str(home)).glob("*.log"), "--offsets-decoder")
    found = re.findall(r" key: (\{.*\}) payload: (.*)", printed)
    offset_key = {"type": "1", "data": {"group": "g", "topic": "t", "partition": 0}}
    group_key = {"type": "2", "data": {"group": "g"}}
    assert [json.loads(key) for key, _ in found] == [group_key, offset_key, group_key, offset_key, group_key]
    assert [value for _, value in found[3:]] == ["<DELETE>"] * 2

    values = [json.loads(value) for _, value in found[:3]]
    assert {each["version"] for each in values} == {"3"}
    stable, offset, empty = (each["data"] for each in values)
    assert offset.items() >= {"offset": 42, "leaderEpoch": 7, "metadata": "note"}.items()
    assert stable.items() >= {"protocolType": "consumer", "generation": 1, "protocol": "range"}.items()
    assert empty.items() >= {"generation": 2, "protocol": None, "leader": None, "members": []}.items()
    [member] = stable["members"]
    assert (member["memberId"], member["groupInstanceId"]) == (stable["leader"], "static")
    assert (member["rebalanceTimeout"], member["sessionTimeout"]) == (60_000, 10_000)
    assert member["subscription"]["topics"] == ["orders"]
    assert member["assignment"]["assignedPartitions"] == [{"topic": "t", "partitions": [0]}]


def test_it_reads_every_record_in_every_codec(log_dir):
    printed = dump(sorted((log_dir / "t-0").glob("*.log")), "--deep-iteration", "--print-data-log")
    assert set(re.findall(r"compresscodec: (\w+)", printed)) == set(CODECS)
    assert set(re.findall(r"isvalid: (\w+)", printed)) == {"true"}
    assert "invalid bytes" not in printed
    sent = [f"{codec}-{number:040}" for codec in CODECS for number in range(RECORDS_EACH)]
    assert re.findall(r"\| offset: (\d+)", printed) == list(map(str, range(len(sent))))
    assert re.findall(r"headerKeys: \[h\] key: k payload: (.*)", printed) == sent


def test_it_finds_the_indexes_sane_and_true_to_their_logs(log_dir):
    indexes = [file for file in (log_dir / "t-0").glob("*index") if file.stat().st_size]
    assert len(indexes) >= 4
    assert dump(indexes, "--index-sanity-check").count("passed sanity check") == len(indexes)
    assert dump(indexes, "--verify-index-only").count("Dumping") == len(indexes)
