import os
import signal
import subprocess
import sys

import psutil
import pytest

from kafkalite import Producer
from kafkalite.records.partitioner import partition_for_key
from tests.cli.commands import on_a_terminal

PLAIN = "a:1\nb:2:é\nc:3\n"


@pytest.fixture
def producer(shared_cluster):
    with Producer(shared_cluster.grpc_servers) as producer:
        yield producer


@pytest.fixture
def servers(shared_cluster):
    return ["--servers", shared_cluster.grpc_servers]


def pairs(records):
    return [(record.key, record.value) for record in records]


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + PLAIN, PLAIN.replace("\n", "\r\n"), "\n" + PLAIN.replace("\n", "\n \t\r\n\n"), PLAIN[:-1]],
)
def test_a_file_means_the_same_however_it_was_saved(produce, stored, text):
    assert produce(text, "-K", ":", "--json").json["records"] == 3
    assert pairs(stored()) == [(b"a", b"1"), (b"b", "2:é".encode()), (b"c", b"3")]


def test_lines_that_span_blocks_come_back_whole_in_their_keys_partitions(
    produce, run, stored, shared_admin, topic
):
    shared_admin.add_partitions(topic, 3)
    lines = [b"key-%d\t%d " % (number % 50, number) + b"\xff" * (number % 2000) for number in range(9000)]

    assert produce(b"\r\n".join(lines), "-K", r"\t", "-z", "lz4").out == f"Sent 9,000 records to {topic}.\n"

    assert all(record.partition == partition_for_key(record.key, 3) for record in stored())
    printed = run("consume", topic, "-K", r"\t").data.split(b"\n")[:-1]
    assert sorted(printed, key=lambda line: line.split()[0]) == sorted(
        lines, key=lambda line: line.split()[0]
    )


def test_json_lines_are_sent_whole_under_a_field(produce, stored):
    lines = ['{"c": {"id": "\\u00e9"}}', '{"c":{"id":7}, "n":1.50}', '{"c.id":"flat"}', '{"c":{"id":null}}']
    produce("\ufeff" + "\r\n\r\n".join(lines), "--key-field", "c.id")

    keys = ["é".encode(), b"7", b"flat", None]
    assert pairs(stored()) == list(zip(keys, map(str.encode, lines), strict=True))


def test_blanks_tombstones_and_missing_keys_can_be_sent(produce, stored):
    produce("a=>\n=>b\n", "-K", "=>", "--tombstones")
    produce("\n \n", "--keep-blank")

    assert pairs(stored()) == [(b"a", None), (None, b"b"), (None, b""), (None, b" ")]


@pytest.mark.parametrize(
    ("bad", "options", "cause"),
    [
        ("plain", ["-K", ":"], "has no ':'"),
        ('{"id":', ["--key-field", "id"], "not JSON"),
        ("[1]", ["--key-field", "id"], "not an object with the field 'id'"),
        ('{"id":1.5}', ["--key-field", "id"], "whole number"),
        ("x" * (2 << 20), [], "limit"),
        ("x" * (9 << 20), [], "limit"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_and_only_those_before_it_are_sent(produce, stored, bad, options, cause):
    line = produce(f'{{"id":1}}\n\n{bad}\n{{"id":2}}\n', *options).refusal()

    assert "line 3 of" in line
    assert cause in line
    assert line.endswith("The 1 record before it was sent")
    assert len(stored()) == 1


def test_input_that_would_be_misread_and_a_missing_partition_are_refused(produce, stored):
    assert "UTF-16" in produce(PLAIN.encode("utf-16")).refusal()
    assert "CR alone" in produce(PLAIN.replace("\n", "\r")).refusal()
    assert "no partition 1" in produce(PLAIN, "-p", 1).refusal()
    assert stored() == []


def test_records_that_a_broker_refuses_fail_the_command(produce, shared_admin, topic):
    shared_admin.alter_topic_config(topic, {"cleanup.policy": "compact"})

    assert "3 records were not delivered" in produce(PLAIN).refusal()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "012345"),
        (["--from", 2, "--count", 3], "234"),
        (["--from", -2], "45"),
        (["--from", "latest"], ""),
        (["--until", 0], ""),
        (["--from", "1970-01-01T00:00:01Z", "--until", "1970-01-01T00:00:03.5Z"], "123"),
        (["--follow", "-n", 6, "-p", 0], "012345"),
    ],
)
def test_a_range_is_chosen_by_offset_or_time(run, producer, topic, options, expected):
    for number in range(6):
        producer.send(topic, b"%d" % number, timestamp=number * 1000)
    producer.flush()

    assert run("consume", topic, "--raw", *options).out == expected


def test_filters_choose_what_is_printed_counted_and_committed(run, producer, topic):
    for number in range(10):
        key, headers = b"k%d" % (number % 2), {"shop": b"%d" % (number % 3)}
        producer.send(topic, b"Order %d" % number, key=key, headers=headers, timestamp=number * 1000)
    producer.flush()

    def numbers(*options):
        return [each["offset"] for each in run("consume", topic, "--json", *options).json_lines]

    assert run("consume", topic, "--text", "order 7").out == "Order 7\n"
    assert numbers("--key", "k1", "--header", "shop=0") == [3, 9]
    assert numbers("--since", "1970-01-01T00:00:02Z", "--before", "1970-01-01T00:00:04Z") == [2, 3]
    assert [numbers("--key", "k1", "--group", topic, "--count", 3) for _ in range(2)] == [[1, 3, 5], [7, 9]]
    assert "takes a time" in run("consume", topic, "--since", 5).err


def test_an_offset_that_is_gone_is_told(run, produce, shared_admin, topic):
    produce(PLAIN)
    shared_admin.delete_records({(topic, 0): 2})

    ended = run("consume", topic, "--from", 1)

    assert (ended.out, ended.err) == ("c:3\n", f"kafkalite: {topic}-0 begins at offset 2, not 1\n")


def test_a_group_goes_on_after_exactly_what_was_printed(run, produce, topic):
    produce(PLAIN)

    assert run("consume", topic, "-g", topic, "-n", 1).out == "a:1\n"
    assert run("consume", topic, "-g", topic).out == "b:2:é\nc:3\n"
    assert run("consume", topic, "-g", topic).out == ""


@pytest.mark.parametrize(("wanted", "status", "left"), [(1, 141, PLAIN), (3, 0, "")])
def test_a_group_commits_nothing_that_a_pipes_reader_left(
    run, kafkalite, produce, topic, servers, wanted, status, left
):
    produce(PLAIN)
    command = kafkalite("consume", topic, "-g", topic, *servers, stdout=subprocess.PIPE)
    with command.process.stdout as pipe:  # like head, it reads a block at a time
        assert [pipe.readline().decode() for _ in range(wanted)] == PLAIN.splitlines(keepends=True)[:wanted]
        if not left:
            assert pipe.read() == b""

    assert (command.wait(), command.err) == (status, "")
    assert run("consume", topic, "-g", topic).out == left


def test_consume_hides_an_aborted_transaction_and_dump_shows_it(run, shared_cluster, topic):
    with Producer(shared_cluster.grpc_servers, transactional_id=topic, compression="zstd") as producer:
        producer.begin_transaction()
        producer.send(topic, b"aborted").result()
        producer.abort_transaction()
        with producer.transaction():
            producer.send(topic, b"\xff", key=b"k\x1b", headers={"h": None})
    folder = shared_cluster.broker(shared_cluster.leader(topic, 0)).log_dir / f"{topic}-0"

    [record] = run("consume", topic, "--json", "--follow", "-n", 1).json_lines
    assert (record["offset"], record["key"], record["value_base64"]) == (2, "k\x1b", "/w==")
    assert run("consume", topic, "--uncommitted").data == b"aborted\n\xff\n"
    batches = run("dump", folder, "--records", "--json").json_lines
    assert [each["kind"] for each in batches] == ["transactional", "abort", "transactional", "commit"]
    assert batches[2]["records"] == [{k: v for k, v in record.items() if k not in ("topic", "partition")}]
    assert r"| 2 key='k\x1b' value='\xff' h=null" in run("dump", folder, "--records").out


def test_dump_shows_what_precedes_damage_and_names_its_position(
    run, produce, shared_cluster, topic, tmp_path
):
    produce("first")
    produce("second")
    [segment] = shared_cluster.broker(shared_cluster.leader(topic, 0)).log_dir.glob(f"{topic}-0/*.log")
    (copy := tmp_path / "copy.log").write_bytes(segment.read_bytes().replace(b"second", b"sec0nd"))
    position = run("dump", segment, "--json").json_lines[1]["position"]

    ended = run("dump", copy, "--records")

    assert f"at position {position}: the batch at offset 1 does not match its CRC" in ended.refusal()
    assert b"value='first'" in ended.data
    assert "not a segment" in run("dump", __file__).refusal()


def test_a_terminal_gets_no_control_character(producer, topic, servers):
    producer.send(topic, "\x1b]0;x\x07[b]é\n\x9b".encode(), key=b"\r\x9b").result()

    assert on_a_terminal(["consume", topic, "-K", " ", *servers]) == (
        0,
        r"\r\x9b \x1b]0;x\x07[b]é\n\x9b" + "\n",
    )
    code, shown = on_a_terminal(["consume", topic, "--json", *servers])
    assert (code, shown[:-1].isprintable()) == (0, True)
    assert r"é\u000a\u009b" in shown
    assert on_a_terminal(["consume", topic, "--raw", *servers])[0] == 2


def test_a_slow_pipe_is_sent_and_followed_at_once_and_both_ends_stop_quietly(kafkalite, topic, servers):
    writer = kafkalite("produce", topic, *servers, stdin=subprocess.PIPE, bufsize=0)
    reader = kafkalite("consume", topic, "--follow", *servers, stdout=subprocess.PIPE)
    with writer.process.stdin as source, reader.process.stdout as sink:
        source.write(b"first\nsec")
        assert sink.readline() == b"first\n"
        source.write(b"ond\n")
        assert sink.readline() == b"second\n"
        for command in (writer, reader):
            assert not [m for m in psutil.Process(command.process.pid).memory_maps() if "arrow" in m.path]

        assert writer.end_with(signal.SIGINT) == 130
    assert reader.wait() == 141
    assert writer.err + reader.err == ""


def test_a_table_into_a_closed_pipe_or_a_full_disk_ends_without_a_traceback(kafkalite, servers):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        command = kafkalite("broker", *servers, stdout=closed)
    assert (command.wait(), command.err) == (141, "")
    if sys.platform == "linux":
        with open("/dev/full", "w") as full:
            assert "No space left" in kafkalite("broker", *servers, stdout=full).refusal()
