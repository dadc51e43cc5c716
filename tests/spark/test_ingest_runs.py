"""Whole runs against real brokers, with the tasks in this process."""

import itertools
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas
import pyarrow as pa
import pytest
from pyarrow import parquet
from pyspark.sql.types import StructType

from kafkalite import Admin, ConfigError, Producer, TopicPartition, UnknownTopicError
from pyspark_kafkalite.ingest import (
    DataLossError,
    HeldBack,
    IngestError,
    TooManyRejectedError,
    backlog,
    ingest,
    writer,
)
from pyspark_kafkalite.ingest.staging import Staging
from pyspark_kafkalite.ranges import OffsetRange
from tests.spark.landed import places_in, replace_spark, run_in_turn, table_in
from tests.support.waiting import eventually

DAY_MS = 86_400_000


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out dir"


@pytest.fixture
def run(shared_cluster, topic, out, monkeypatch):
    replace_spark(monkeypatch)
    defaults = {"topic": topic, "to": out, "servers": shared_cluster.grpc_servers}
    return lambda **options: ingest(**defaults | options)


@pytest.fixture
def send(shared_cluster, topic):
    with Producer(shared_cluster.grpc_servers) as producer:
        yield lambda value, partition=0, **rest: producer.send(
            topic, value, partition=partition, **rest
        ).result()


def test_each_run_lands_what_is_new(run, send, out, topic, shared_admin):
    first = run()
    assert (first.records, first.files, first.offsets) == (20, 1, {0: 10, 1: 10})
    assert first.size_bytes == sum(path.stat().st_size for path in out.glob("*.parquet"))
    assert (run().records, run(to=out.as_uri()).files) == (0, 0)

    shared_admin.add_partitions(topic, 3)
    send(b"", partition=2, key=b"k", headers=[("h", b"v")])

    assert run().records == 1
    assert places_in(out) == [*itertools.product(range(2), range(10)), (2, 0)]
    [row] = table_in(out).sort_by("partition")[-1:].select(["key", "value", "headers"]).to_pylist()
    assert row == {"key": b"k", "value": b"", "headers": [{"key": "h", "value": b"v"}]}


def test_only_committed_records_land(run, out, topic, shared_cluster):
    run()
    with Producer(shared_cluster.grpc_servers, transactional_id=topic) as producer:
        with pytest.raises(KeyError), producer.transaction():
            producer.send(topic, b"aborted", partition=0).result()
            raise KeyError
        with producer.transaction():
            producer.send(topic, b"committed", partition=0).result()
            assert run().records == 0
        with producer.transaction():  # it begins once the last one's marker is written
            producer.send(topic, b"open", partition=0).result()
            assert run().records == 1
    assert {b"aborted", b"committed", b"open"} & set(table_in(out)["value"].to_pylist()) == {b"committed"}


def test_a_schema_types_the_values_keeps_the_bad_and_wins_a_clash_of_names(run, send, out):
    schema = StructType().add("id", "long").add("Timestamp", "string").add("date", "string")
    send(b'{"id":1,"Timestamp":"noon","date":"today"}')

    summary = run(schema=schema, partition_by_date=True)

    assert (summary.records, summary.rejected) == (21, 20)
    table = table_in(out).sort_by("offset")
    assert " ".join(table.column_names) == (
        "id Timestamp date key topic partition offset kafka_timestamp timestampType headers "
        "rejected_value rejected_reason unknown_fields tombstone kafka_date"
    )
    rows = table.select(["id", "date", "rejected_value", "rejected_reason"]).to_pylist()
    assert list(rows[0].values()) == [None, None, b"0", "The value is not a JSON object"]
    assert list(rows[-1].values()) == [1, "today", None, None]
    assert len(places_in(out)) == 21


def test_a_tombstone_has_its_own_column_and_unknown_fields_are_counted(run, send, out):
    send(b'{"id":1,"coupon":"SPRING"}', key=b"k")
    send(None, key=b"k")

    summary = run(schema=StructType().add("id", "long", nullable=False))

    assert (summary.rejected, summary.tombstones, summary.unknown_fields) == (20, 1, {"coupon": 1})
    rows = table_in(out).sort_by("offset").select(["id", "unknown_fields", "tombstone", "rejected_reason"])
    assert [list(row.values()) for row in rows[-2:].to_pylist()] == [
        [1, '{"coupon":"SPRING"}', False, None],
        [None, None, True, None],
    ]


def test_a_schema_that_rejects_most_of_a_sizeable_input_commits_nothing(run, out, topic, shared_cluster):
    values = [b'{"id":"x%d"}' % number for number in range(40)] + [b'{"id":1}'] * 59 + [None] * 50
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send_arrow(topic, pa.table({"value": values, "partition": [0] * len(values)}))

    with pytest.raises(TooManyRejectedError, match="rejects 60 of 119 values") as error:
        run(schema=StructType().add("id", "long"))
    assert f"""id is not a number (40, such as offset 10 of {topic}-0: '{{"id":"x0"}}'). The value""" in str(
        error.value
    )
    with pytest.raises(TooManyRejectedError, match="over 10%"):
        run(schema=StructType().add("id", "string"), max_rejected_percent=10)
    assert sorted(path.name for path in out.rglob("*")) == ["_kafkalite", "lock"]

    summary = run(schema=StructType().add("id", "long"), max_rejected_percent=51)
    assert [each.count for each in summary.rejections] == [40, 20]


@pytest.mark.parametrize(
    "options",
    [
        {"epoch_unit": "ms", "schema": None},
        {"epoch_unit": "days"},
        {"max_rejected_percent": 101},
        {"max_rejected_percent": float("nan")},
    ],
)
def test_an_option_that_cannot_apply_is_refused(run, options):
    with pytest.raises(ConfigError, match=r"epoch unit|percentage"):
        run(**{"schema": "id INT"} | options)


def test_a_run_says_what_an_open_transaction_holds_back_and_whose_it_is(run, send, topic, shared_cluster):
    assert run().held_back == []
    with Producer(shared_cluster.grpc_servers, transactional_id=topic) as slow, slow.transaction():
        slow.send(topic, b"open", partition=1).result()
        send(b"behind", partition=1)
        send(b"free", partition=0)

        summary = run()

    assert (summary.records, summary.held_back) == (1, [HeldBack(topic, 1, 2, [topic])])


def test_dates_are_utc_and_a_wild_timestamp_stops_nothing(run, send, out, monkeypatch, shared_admin, topic):
    shared_admin.alter_topic_config(topic, {"message.timestamp.after.max.ms": 2**63 - 1})
    monkeypatch.setattr(writer, "MAX_OPEN_FILES", 2)
    for timestamp in (DAY_MS, DAY_MS - 1, 2 * DAY_MS, 1_700_000_000 * 10**6, 1_700_000_000 * 10**9):
        send(b"x", timestamp=timestamp)

    assert run(partition_by_date=True).bad_timestamps == 2

    dates = table_in(out)["date"].value_counts().to_pylist()
    assert {each["values"]: each["counts"] for each in dates} == {
        "1970-01-01": 21,
        "1970-01-02": 1,
        "1970-01-03": 1,
        "0001-01-01": 2,
    }
    frame = pandas.read_parquet(out)
    assert [list(headers) for headers in frame[frame["timestamp"].isna()]["headers"]] == [
        [{"key": "kafkalite.timestamp", "value": b"%d" % (1_700_000_000 * factor)}]
        for factor in (10**6, 10**9)
    ]


def test_a_task_holds_little_and_cuts_its_files_to_size(run, out, topic, shared_cluster, monkeypatch):
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send_arrow(topic, pa.table({"value": [os.urandom(10_000) for _ in range(6000)]}))
    monkeypatch.setattr(writer, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(writer, "FILE_BYTES", 10 << 20)

    assert run().files >= 3

    assert len(places_in(out)) == 6020
    files = [parquet.read_metadata(path) for path in out.glob("*.parquet")]
    groups = [file.row_group(number) for file in files for number in range(file.num_row_groups)]
    assert max(group.total_byte_size for group in groups) < 20 << 20
    assert {group.column(1).compression for group in groups} == {"SNAPPY"}


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [([10] * 300, [300]), ([10**6], [1, 1]), ([10**6] * 6, [3, 3]), ([0, 10**7], [1] * 3)],
)
def test_large_ranges_are_cut_and_small_ones_share_a_task(sizes, counts):
    ranges = [OffsetRange(TopicPartition("t", number), "id", 0, size) for number, size in enumerate(sizes)]

    assert list(map(len, backlog.deal(ranges, slots=2))) == counts


def test_repeated_attempts_and_tasks_that_outlive_their_run_add_nothing(run, out, monkeypatch):
    orphans = []

    def fail(tasks):
        orphans.extend(tasks)
        run_in_turn(tasks)
        raise KeyboardInterrupt

    def speculate(tasks):
        with pytest.raises(IngestError):
            run_in_turn(orphans)
        return [run_in_turn([task] * 3)[1] for task in tasks]

    replace_spark(monkeypatch, fail)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert places_in(out) == []
    replace_spark(monkeypatch, speculate)

    assert run().records == len(places_in(out)) == 20


def test_a_second_run_at_once_is_refused_and_does_not_disturb_the_first(run, out, monkeypatch):
    def with_a_rival(tasks):
        results = run_in_turn(tasks)
        with pytest.raises(IngestError, match="Another ingest is writing"):
            run()
        return results

    replace_spark(monkeypatch, with_a_rival)

    assert run().records == len(places_in(out)) == 20


@pytest.mark.parametrize("has_the_folder", [False, True])
def test_executors_with_a_disk_of_their_own_are_an_error(run, out, tmp_path, monkeypatch, has_the_folder):
    if has_the_folder:
        (tmp_path / "elsewhere").mkdir()
    replace_spark(
        monkeypatch, lambda tasks: [replace(t, staging=Staging(tmp_path / "elsewhere")).run() for t in tasks]
    )

    with pytest.raises(IngestError, match="all executors share"):
        run()

    replace_spark(monkeypatch)
    assert run().records == len(places_in(out)) == 20


def test_records_lost_to_retention_are_an_error_until_the_loss_is_accepted(
    run, send, out, topic, shared_admin
):
    shared_admin.delete_records({(topic, 1): 4})
    assert run().records == 16  # a first run starts at what there is
    for _ in range(3):
        send(b"x")
    shared_admin.delete_records({(topic, 0): 12})

    with pytest.raises(DataLossError, match=rf"Offsets 10 to 11 of {topic}-0 .* --accept-loss"):
        run()

    summary = run(accept_loss=True)
    assert (summary.records, len(summary.losses)) == (1, 1)
    assert run().losses == []


def test_a_loss_while_a_run_is_under_way_is_an_error(run, out, topic, shared_admin, monkeypatch):
    def after_a_deletion(tasks):
        shared_admin.delete_records({(topic, 1): 4})
        return run_in_turn(tasks)

    replace_spark(monkeypatch, after_a_deletion)

    with pytest.raises(DataLossError, match=r"Offsets 0 to 3 [^=]* --accept-loss"):
        run()
    assert places_in(out) == []


def test_an_accepted_loss_covers_what_goes_while_a_run_is_under_way(
    run, out, topic, shared_admin, monkeypatch
):
    def after_a_deletion(tasks):
        shared_admin.delete_records({(topic, 0): 10, (topic, 1): 4})
        return run_in_turn(tasks)

    replace_spark(monkeypatch, after_a_deletion)

    assert run(accept_loss=True).losses == [
        f"Offsets 0 to 9 of {topic}-0 were deleted unlanded",
        f"Offsets 0 to 3 of {topic}-1 were deleted unlanded",
    ]
    assert places_in(out) == [(1, offset) for offset in range(4, 10)]
    assert run().losses == []


def test_an_added_partition_that_has_lost_records_and_a_shortened_log_are_losses(
    run, send, out, topic, shared_admin
):
    run()
    path = out / "_kafkalite" / "checkpoint.json"
    stored = json.loads(path.read_text())
    stored["topics"][topic] |= {"offsets": [13, 10], "leader_epochs": []}
    path.write_text(json.dumps(stored))
    shared_admin.add_partitions(topic, 3)
    send(b"x", partition=2)
    shared_admin.delete_records({(topic, 2): 1})

    with pytest.raises(DataLossError, match=rf"Offsets 10 to 12 of {topic}-0 .* Offsets 0 to 0 of {topic}-2"):
        run()


def test_a_log_that_was_cut_and_has_grown_again_is_a_loss_and_is_landed_from_the_cut(
    start_cluster, out, monkeypatch
):
    replace_spark(monkeypatch)
    cluster = start_cluster(brokers=2)

    def send(*values):
        with Producer(cluster.grpc_servers) as producer:
            producer.send_arrow("t", pa.table({"value": values}))

    def run(**options):
        return ingest("t", out, servers=cluster.grpc_servers, **options)

    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[0, 1]], config={"min.insync.replicas": 1})
        send(b"both")
        cluster.broker(1).stop()
        send(b"lost", b"lost")
        run()
        cluster.broker(0).stop()
        cluster.broker(1).start()
        eventually(lambda: admin.describe_topic("t").partitions[0].leader is None)
        admin.elect_leaders([("t", 0)], unclean=True)
    send(b"new", b"new", b"new")

    with pytest.raises(DataLossError, match=r"Offsets 1 to 2 of t-0 .* unclean election.* --accept-loss"):
        run()

    assert len(run(accept_loss=True).losses) == 1
    assert sorted(table_in(out)["value"].to_pylist()) == [b"both", *[b"lost"] * 2, *[b"new"] * 3]
    assert run().losses == []


def test_a_directory_keeps_to_one_topic_cluster_and_layout(run, out, topic, shared_admin, start_cluster):
    schema = StructType().add("id", "long")
    run(schema=schema)
    shared_admin.create_topic(f"{topic}-other")
    with Admin(elsewhere := start_cluster(brokers=1).grpc_servers) as admin:
        admin.create_topic(topic)

    def refusal(**options):
        with pytest.raises(ConfigError, match="to a new directory") as error:
            run(**{"schema": schema, "accept_loss": True} | options)
        return str(error.value)

    assert f"holds the topic {topic}" in refusal(topic=f"{topic}-other")
    assert "another cluster" in refusal(servers=elsewhere)
    assert "the schema 'id bigint', and this run has no schema" in refusal(schema=None)
    assert "has the schema 'id int'" in refusal(schema=StructType().add("id", "integer"))
    assert "without partitioning" in refusal(partition_by_date=True)
    shared_admin.delete_topic(topic)
    shared_admin.create_topic(topic, partitions=2)
    assert "deleted and made again" in refusal()
    assert len(places_in(out)) == 20


def test_a_checkpoint_that_is_newer_damaged_or_gone_is_refused(run, out):
    run()
    path = out / "_kafkalite" / "checkpoint.json"
    stored = json.loads(path.read_text())

    for text, cause in [
        (json.dumps(stored | {"version": 4, "more": 1}), "format version 4"),
        (
            json.dumps(stored | {"topics": {"t": {"id": "", "offsets": ["10"], "leader_epochs": []}}}),
            "damaged",
        ),
        (
            json.dumps(stored | {"topics": {"t": {"id": "", "offsets": [10], "leader_epochs": ["0"]}}}),
            "damaged",
        ),
        ("", "damaged"),
    ]:
        path.write_text(text)
        with pytest.raises(ConfigError, match=cause):
            run()
    shutil.rmtree(path.parent)
    with pytest.raises(ConfigError, match="no checkpoint"):
        run()


@pytest.mark.parametrize("to", ["s3a://bucket/x", Path("gs://bucket/x"), "hdfs:///x", "file://host/x", ""])
def test_only_a_directory_can_be_the_destination(run, to):
    with pytest.raises(ConfigError, match="local or shared directory"):
        run(to=to)


def test_an_unknown_topic_makes_no_directory_and_a_file_is_no_destination(run, out):
    with pytest.raises(UnknownTopicError):
        run(topic="misspelt")
    assert not out.exists()

    out.touch()
    with pytest.raises(IngestError, match="Not a directory"):
        run()
