"""Apache Kafka's own command-line tools."""

import contextlib
import json
import re

import pytest

from kafkalite import TopicPartition
from kafkalite.api.ids import OFFSETS_TOPIC
from tests.apache.jars import KAFKA
from tests.support.consuming import Topic, read
from tests.support.probe import read_all, stored_bytes
from tests.support.waiting import eventually
from tests.system.interop.clients import DRIVERS, GSON
from tests.system.interop.drivers.process import DriverProcess
from tests.system.interop.toolchains import java_source

GROUPS = "consumer.group.ConsumerGroupCommand"
CONSOLE_CONSUMER = "consumer.ConsoleConsumer"
REASSIGN = "reassign.ReassignPartitionsCommand"


@pytest.fixture(scope="module")
def run(shared_cluster):
    """Runs a class under org.apache.kafka.tools with a line of arguments, and gives what it printed."""
    with contextlib.closing(DriverProcess(java_source(DRIVERS / "Tools.java", *KAFKA, GSON))) as tools:

        def run(tool, line, *more, stdin="", status=0):
            arguments = ["--bootstrap-server", shared_cluster.bootstrap_servers, *line.split(), *more]
            exited_with, printed = tools.run(tool=tool, arguments=arguments, stdin=stdin)
            assert exited_with == status, printed
            return printed

        yield run


@pytest.fixture
def json_file(tmp_path):
    def write(**content):
        path = tmp_path / "input.json"
        path.write_text(json.dumps({"version": 1, **content}))
        return str(path)

    return write


def table(printed):
    heading, *rows = [line.split() for line in printed.splitlines() if line.strip()]
    return [dict(zip(heading, row, strict=True)) for row in rows]


def test_topics(run, native, fresh_name):
    topic = f"--topic {fresh_name}"
    run("TopicCommand", f"--create {topic} --replica-assignment 2:0,0:1 --config cleanup.policy=compact")
    assert "already exists" in run("TopicCommand", f"--create {topic}", status=1)
    run("TopicCommand", f"--alter {topic} --partitions 3")
    assert fresh_name in run("TopicCommand", "--list").split()

    described = run("TopicCommand", f"--describe {topic}")
    assert re.search(
        r"PartitionCount: 3\s+ReplicationFactor: 2\s+Configs: .*cleanup.policy=compact", described
    )
    assert re.search(r"Partition: 0\s+Leader: 2\s+Replicas: 2,0\s+Isr: (2,0|0,2)", described)
    assert run("TopicCommand", f"--describe {topic} --under-replicated-partitions") == ""

    run("TopicCommand", f"--delete {topic}")
    assert fresh_name not in native.list_topics()


def test_broker_configs(run, native):
    for entity, id in (("--entity-default", None), ("--entity-name 1", 1)):
        brokers = f"--entity-type brokers {entity}"
        run("ConfigCommand", f"--alter {brokers} --add-config log.roll.ms=604800001")
        assert "log.roll.ms=604800001" in run("ConfigCommand", f"--describe {brokers}")
        assert native.broker_config(id, defaults=False) == {"log.roll.ms": "604800001"}
        run("ConfigCommand", f"--alter {brokers} --delete-config log.roll.ms")
        assert native.broker_config(id, defaults=False) == {}


def test_configs(run, native, fresh_name):
    native.create_topic(fresh_name)
    topic = f"--entity-type topics --entity-name {fresh_name}"
    run("ConfigCommand", f"--alter {topic} --add-config retention.ms=5000,cleanup.policy=[compact,delete]")
    run("ConfigCommand", f"--alter {topic} --delete-config retention.ms")
    run("ConfigCommand", f"--alter {topic} --add-config retention.ms=soon", status=1)

    changed = re.findall(r"^\s+(\S+) sensitive", run("ConfigCommand", f"--describe {topic}"), re.MULTILINE)
    assert changed == ["cleanup.policy=compact,delete"]
    assert "broker.id=1 " in run("ConfigCommand", "--describe --all --entity-type brokers --entity-name 1")


def test_console_producer_and_consumer(run, shared_cluster, fresh_name):
    lines = "".join(f"trace:{n}\tkey {n}\tvalue {n}\n" for n in range(50))
    parsing = "--reader-property parse.key=true --reader-property parse.headers=true"
    run("ConsoleProducer", f"--topic {fresh_name} {parsing}", stdin=lines)

    printing = "--formatter-property print.key=true --formatter-property print.headers=true"
    assert (
        run(CONSOLE_CONSUMER, f"--topic {fresh_name} --from-beginning --max-messages 50 {printing}") == lines
    )


def test_consumer_groups(run, shared_cluster, native, fresh_name):
    topic, group = Topic(shared_cluster, fresh_name).fill(range(10)), f"--group {fresh_name}"
    with topic.member(client_id="reader") as member:
        read(member, 4)
        member.commit()
        assert fresh_name in run(GROUPS, "--list").split()
        [row] = table(run(GROUPS, f"--describe {group}"))
        assert [row[name] for name in ("CURRENT-OFFSET", "LAG", "CLIENT-ID")] == ["4", "6", "reader"]
        assert table(run(GROUPS, f"--describe {group} --members"))[0]["#PARTITIONS"] == "1"
        assert re.search(r"range\s+Stable\s+1", run(GROUPS, f"--describe {group} --state"))

    run(GROUPS, f"--reset-offsets {group} --topic {fresh_name} --shift-by 3 --execute")
    assert topic.committed() == {0: 7}
    run(GROUPS, f"--delete-offsets {group} --topic {fresh_name}")
    assert topic.committed() == {}
    native.reset_offsets(fresh_name, fresh_name, "latest")
    run(GROUPS, f"--delete {group}")
    assert fresh_name not in native.list_groups()


def test_formatters_read_the_offsets_topic(run, shared_cluster, fresh_name):
    with Topic(shared_cluster, fresh_name).fill(range(5)).member(client_id="reader") as member:
        read(member, 5)
    records = read_all(shared_cluster, OFFSETS_TOPIC)
    [partition] = {each.partition for each in records if each.key.endswith(fresh_name.encode())}
    count = sum(each.partition == partition for each in records)

    def values(formatter):
        place = f"--topic {OFFSETS_TOPIC} --partition {partition} --offset earliest --max-messages {count}"
        printed = run(CONSOLE_CONSUMER, f"{place} --formatter org.apache.kafka.tools.consumer.{formatter}")
        entries = json.loads("[" + re.sub(r"}\s*{", "},{", printed) + "]")
        return [each["value"]["data"] for each in entries if each["key"]["data"]["group"] == fresh_name]

    assert values("OffsetsMessageFormatter")[-1]["offset"] == 5
    generations = values("GroupMetadataMessageFormatter")
    assert [[m["clientId"] for m in each["members"]] for each in generations][-2:] == [["reader"], []]


def test_leader_election(run, shared_cluster, native, fresh_name):
    native.create_topic(fresh_name, assignment=[[0, 1, 2]])
    native.reassign({(fresh_name, 0): [1, 0, 2]})
    electing = f"--election-type preferred --topic {fresh_name} --partition 0"
    run("LeaderElectionCommand", electing)
    assert shared_cluster.leader(fresh_name, 0) == 1
    assert "Valid replica already elected" in run("LeaderElectionCommand", electing)


def test_delete_records_and_get_offsets(run, shared_cluster, json_file, fresh_name):
    Topic(shared_cluster, fresh_name).fill(range(10))
    file = json_file(partitions=[{"topic": fresh_name, "partition": 0, "offset": 6}])
    assert "low_watermark: 6" in run("DeleteRecordsCommand", "--offset-json-file", file)
    assert run("GetOffsetShell", f"--topic {fresh_name} --time earliest") == f"{fresh_name}:0:6\n"
    assert [record.offset for record in read_all(shared_cluster, fresh_name)] == [6, 7, 8, 9]


def test_log_dirs(run, shared_cluster, fresh_name):
    Topic(shared_cluster, fresh_name).fill(range(10))
    described = json.loads(run("LogDirsCommand", f"--describe --topic-list {fresh_name}").splitlines()[-1])
    assert len(described["brokers"]) == 3
    for each in described["brokers"]:
        broker, [directory] = shared_cluster.broker(each["broker"]), each["logDirs"]
        assert directory["logDir"] == str(broker.log_dir)
        size = len(stored_bytes(broker, TopicPartition(fresh_name, 0)))
        assert [(p["partition"], p["size"]) for p in directory["partitions"]] == [(f"{fresh_name}-0", size)]


def test_reassignment(run, shared_cluster, native, json_file, fresh_name):
    Topic(shared_cluster, fresh_name, partitions=3, replication_factor=1).fill(range(100))
    file = json_file(topics=[{"topic": fresh_name}])
    generated = run(REASSIGN, "--generate --broker-list 2 --topics-to-move-json-file", file)
    plan = json_file(**json.loads(generated.splitlines()[-1]))

    assert "Successfully started" in run(REASSIGN, "--execute --reassignment-json-file", plan)
    eventually(lambda: "No partition reassignments found" in run(REASSIGN, "--list"))
    throttle = "leader.replication.throttled.replicas"
    native.alter_topic_config(fresh_name, {throttle: "0:0"})
    verified = run(REASSIGN, "--verify --reassignment-json-file", plan)

    assert verified.count("is completed") == 3
    assert "Clearing broker-level throttles" in verified
    assert native.topic_config(fresh_name)[throttle] == ""
    assert [each.replicas for each in native.describe_topic(fresh_name).partitions] == [(2,)] * 3
    assert len(read_all(shared_cluster, fresh_name)) == 300
