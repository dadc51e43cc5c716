import json

import pytest

from kafkalite import Consumer, Producer
from tests.support import stock
from tests.support.waiting import eventually


@pytest.fixture
def topic(shared_cluster, shared_admin, fresh_name):
    """Two partitions of five records, a second apart from 1970 on."""
    shared_admin.create_topic(fresh_name, 2)
    with Producer(shared_cluster.grpc_servers) as producer:
        for number in range(10):
            producer.send(fresh_name, b"x", partition=number % 2, timestamp=number // 2 * 1000)
    return fresh_name


def test_a_topic_is_created_changed_listed_and_deleted(run, shared_admin, fresh_name):
    name = fresh_name
    created = run("topics", "create", name, "-p", 2, "-r", 2, "--set", "retention.ms=60000")
    assert created.out == f"Created {name}, with 2 partitions of 2 replicas.\n"
    assert "exists" in run("topics", "create", name).refusal()
    assert not run("topics", "create", name, "--if-missing", "--json").json["created"]

    assert "segment.ms" in run("topics", "alter", name, "-p", 9, "--set", "segment.m=1").refusal()
    assert "cannot shrink" in run("topics", "alter", name, "-p", 1).refusal()
    run("topics", "alter", name, "-p", 3, "--unset", "retention.ms", "--set", "segment.ms=90000")
    described = run("topics", "--json", "describe", name).json
    assert (described["config"], len(described["partitions"])) == ({"segment.ms": "90000"}, 3)
    assert [name, "3", "2", "0", "0"] in [line.split() for line in run("topics").out.splitlines()]
    assert "__consumer_offsets" not in run("topics").out

    assert run("topics", "delete", name).code == 0
    assert name not in shared_admin.list_topics()
    assert name in run("topics", "describe", name).refusal()


@pytest.mark.parametrize(
    ("to", "offset"),
    [
        ("earliest", 0),
        ("LATEST", 5),
        (2, 2),
        (99, 5),
        (-1, 4),
        (-99, 0),
        ("1970-01-01T01:00:02.5+01", 3),
        ("1h", 5),
    ],
)
def test_a_group_is_reset_to_any_position(run, shared_admin, topic, to, offset):
    rows = run("groups", "reset", topic, topic, "--to", to, "--json").json

    assert [(row["old_offset"], row["new_offset"]) for row in rows] == [(None, offset)] * 2
    assert shared_admin.group_offsets(topic) == {(topic, 0): offset, (topic, 1): offset}
    assert run("groups", "describe", topic, "--json").json["lag"] == 2 * (5 - offset)


def test_a_dry_run_and_a_live_group_keep_their_offsets(run, shared_cluster, shared_admin, topic):
    run("groups", "reset", topic, topic, "--to", 1, "--partition", 1)
    assert "dry run" in run("groups", "reset", topic, topic, "--to", "latest", "--dry-run").err
    with Consumer(shared_cluster.grpc_servers, group_id=topic, enable_auto_commit=False) as consumer:
        consumer.subscribe([topic])
        eventually(consumer.poll)
        assert "has members" in run("groups", "reset", topic, topic, "--to", "latest").refusal()
        described = run("groups", "describe", topic, "--json").json

    [member] = described["members"]
    assert [(row["lag"], row["member"]) for row in described["offsets"]] == [
        (5, member["member"]),
        (4, member["member"]),
    ]
    assert shared_admin.group_offsets(topic) == {(topic, 1): 1}


def test_a_name_stays_text(run, topic):
    group = "[red]\x1b[2J\n\x9b\u202e日本"
    shown = r"[red]\x1b[2J\n\x9b\u202e日本"
    run("groups", "reset", group, topic, "--to", 3)

    rows = [line.split() for line in run("groups").out.splitlines()]
    assert [shown, "classic", "Empty", "0", "4", topic] in rows
    assert group in [row["group"] for row in run("groups", "--json").json]
    assert shown in run("groups", "describe", group).out
    assert run("groups", "delete", group).out == f"Deleted group {shown}.\n"
    assert shown in run("groups", "describe", group).refusal()


def test_a_cluster_that_cannot_be_used_is_named(run, shared_cluster, free_port):
    address = f"127.0.0.1:{free_port()}"

    assert address in run("status", "--servers", address, "--timeout", 1).refusal()
    at_kafkas_port = run("topics", "create", "unmade", "--servers", shared_cluster.bootstrap_servers)
    assert "Kafka's protocol" in at_kafkas_port.refusal()


def test_a_reset_says_when_it_creates_the_group_or_takes_another_offset(run, topic):
    first = run("groups", "reset", topic, topic, "--to", 1500).err
    assert f"no group {topic!r}, so this has created it" in first
    assert f"{topic}-1 ends at offset 5, which is taken in place of 1500" in first
    assert run("groups", "reset", topic, topic, "--to", 5).err == ""


def test_a_group_on_the_consumer_protocol_is_shown_with_its_type_and_partitions(
    run, shared_cluster, fresh_name
):
    assert run("topics", "create", fresh_name, "--partitions", 2).out
    with stock.consumer(shared_cluster, fresh_name, group_protocol="consumer") as member:
        member.subscribe([fresh_name])
        eventually(lambda: member.poll(0.05) or member.assignment())
        group = json.loads(run("groups", "describe", fresh_name, "--json").out)
    assert (group["type"], group["state"]) == ("consumer", "Stable")
    assert [each["partitions"] for each in group["members"]] == [[f"{fresh_name}-0", f"{fresh_name}-1"]]
