"""Runs into a Delta table against real brokers, with the tasks in this process."""

import json
import math
import shutil
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.request import url2pathname

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.sql import types
from pyspark.sql.types import StructType

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import DestinationBusyError, IngestError, backlog, writer
from pyspark_kafkalite.ingest import run as run_module
from pyspark_kafkalite.ingest.delta.head import Head
from pyspark_kafkalite.ingest.delta.table import DeltaDestination
from pyspark_kafkalite.ingest.stores import LocalStore
from tests.spark.landed import replace_spark, run_in_turn

ALL = [(partition, offset) for partition in range(2) for offset in range(10)]
anywhere = pytest.mark.parametrize("lake", ["directory", "s3"], indirect=True)


def folder_of(lake):
    return Path(url2pathname(lake.url.removeprefix("file://")))


def clean_the_log(lake):
    table = lake.table()
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.create_checkpoint()
    table.cleanup_metadata()
    assert [each["operation"] for each in lake.table().history()] == ["SET TBLPROPERTIES"]


@anywhere
def test_each_run_lands_what_is_new_in_one_version(run, send, lake):
    assert run(partition_by_date=True).records == 20
    version = lake.table().version()
    assert run(partition_by_date=True).records == 0
    send(b"new", key=b"k", headers=[("h", b"v")], timestamp=86_400_000)

    assert run(partition_by_date=True).records == 1

    assert lake.table().version() == version + 1
    assert lake.places() == sorted([*ALL, (0, 10)])
    rows = lake.rows("value", "date", "key", "headers")
    assert (b"new", date(1970, 1, 2), b"k", [{"key": "h", "value": b"v"}]) in rows
    assert not lake.leftovers()


@anywhere
def test_of_two_writers_one_is_refused_and_leaves_nothing(run, lake, monkeypatch):
    def with_a_rival(tasks):
        results = run_in_turn(tasks)
        replace_spark(monkeypatch)
        run()  # a directory's lock refuses this one, and on S3 it commits first
        return results

    replace_spark(monkeypatch, with_a_rival)
    with pytest.raises(DestinationBusyError, match="Another ingest is writing"):
        run()
    assert not lake.leftovers()

    run()
    assert lake.places() == ALL


@pytest.mark.parametrize("lake", ["s3"], indirect=True)
def test_a_writer_that_only_looks_does_not_disturb_one_that_is_between_commits(run, lake, monkeypatch):
    def with_a_rival(tasks):
        results = run_in_turn(tasks)
        replace_spark(monkeypatch, lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run()
        replace_spark(monkeypatch, with_a_rival)
        return results

    monkeypatch.setattr(backlog, "MAX_TASK_OFFSETS", 5)
    monkeypatch.setattr(run_module, "TASKS_PER_SLOT", 1)
    replace_spark(monkeypatch, with_a_rival)

    assert run().files == 4
    assert lake.places() == ALL


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_shows_whole_commits_and_the_next_run_lands_the_rest(
    run, send, lake, monkeypatch, tmp_path
):
    root, images = folder_of(lake), []

    def after_an_image(call):
        def step(*arguments, **options):
            images.append(shutil.copytree(root, tmp_path / str(len(images))))
            return call(*arguments, **options)

        return step

    with monkeypatch.context() as patch:  # two commits of two files each, and each task runs twice
        patch.setattr(backlog, "MAX_TASK_OFFSETS", 5)
        patch.setattr(run_module, "TASKS_PER_SLOT", 1)
        patch.setattr("pyspark_kafkalite.ingest.delta.pending.REQUESTS_AT_ONCE", 1)
        replace_spark(patch, lambda tasks: run_in_turn(tasks[:1] + tasks)[1:])
        for name in ("put", "sync", "delete"):
            patch.setattr(LocalStore, name, after_an_image(getattr(LocalStore, name)))
        run()
    assert not lake.leftovers()

    send(b"so that each run below commits")
    visible = set()
    for image in images:
        shutil.rmtree(root)
        image.rename(root)
        visible.add(len(lake.places()) if (root / "_delta_log").exists() else 0)

        run()

        assert lake.places() == sorted([*ALL, (0, 10)])
        assert not lake.leftovers()
    assert visible == {0, 10, 20}


@anywhere
def test_files_of_killed_runs_go_with_the_next_commit(run, send, lake, monkeypatch):
    def die(tasks):
        run_in_turn(tasks)
        patch.setattr(DeltaDestination, "sweep", lambda _: None)
        raise Killed

    for _ in range(2):
        for _ in range(2):
            with monkeypatch.context() as patch, pytest.raises(Killed):
                replace_spark(patch, die)
                run()
        assert len([name for name in lake.leftovers() if name.endswith(".parquet")]) == 2
        run()
        assert not lake.leftovers()
        send(b"more")
    assert len(lake.places()) == 21


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_commit_whose_answer_is_lost_lands_once(run, lake, monkeypatch, is_taken):
    commit = DeltaTable.create_write_transaction

    def lose_the_answer(*arguments, **options):
        if is_taken:
            commit(*arguments, **options)
        raise OSError("Connection reset")

    with monkeypatch.context() as patch:
        patch.setattr(DeltaTable, "create_write_transaction", lose_the_answer)
        if is_taken:
            assert run().records == 20
        else:
            with pytest.raises(IngestError, match="Connection reset"):
                run()

    assert run().records == 20 * (not is_taken)
    assert lake.places() == ALL
    assert not lake.leftovers()


@anywhere
def test_the_checkpoint_outlasts_optimize_vacuum_and_the_cleaning_of_the_log(run, send, lake, monkeypatch):
    run()
    send(b"x")
    run()
    send(b"y")
    store_copy = Head.store_copy

    def optimize_just_before_the_commit(*arguments):
        lake.table().optimize.compact()
        store_copy(*arguments)

    monkeypatch.setattr(Head, "store_copy", optimize_just_before_the_commit)
    run()
    monkeypatch.setattr(Head, "store_copy", store_copy)
    assert [each["operation"] for each in lake.table().history(2)] == ["WRITE", "OPTIMIZE"]
    lake.table().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    clean_the_log(lake)
    send(b"z")

    assert run().records == 1
    assert len(set(lake.places())) == len(lake.places()) == 23


def test_a_restore_takes_the_checkpoint_back_with_the_rows(run, send, lake):
    run()
    first = lake.table().version()
    send(b"x")
    run()
    second = lake.table().version()
    lake.table().delete("partition = 1")
    lake.table().restore(second)
    assert run().records == 0

    lake.table().restore(first)
    assert run().records == 1
    lake.table().restore(0)
    assert run().records == len(lake.places()) == 21

    lake.table().restore(
        datetime.fromtimestamp(next(iter(lake.table().history()))["timestamp"] / 1000 - 0.02, UTC)
    )
    with pytest.raises(ConfigError, match="RESTORE it again, to the number"):
        run()
    lake.table().restore(first)
    assert run().records == 1
    assert len(set(lake.places())) == len(lake.places()) == 21


def test_a_table_needs_its_log_or_its_copy_of_the_checkpoint(run, lake):
    run()
    shutil.rmtree(folder_of(lake) / "_kafkalite")
    assert run().records == 0

    clean_the_log(lake)
    with pytest.raises(ConfigError, match="has no checkpoint"):
        run()


@anywhere
def test_compaction_merges_files_and_keeps_the_checkpoint(run, send, lake):
    for _ in range(3):
        send(b"x")
        run()

    summary = run(compact=True)

    assert (summary.records, summary.compacted_files, len(lake.table().file_uris())) == (0, 3, 1)
    send(b"y")
    assert run(compact=True).records == 1
    assert len(set(lake.places())) == len(lake.places()) == 24


def test_a_run_that_follows_keeps_the_log_short_and_compacts_now_and_then(run, send, lake, monkeypatch):
    run()
    lake.table().alter.set_table_properties({"delta.checkpointInterval": "3"})
    monkeypatch.setattr("pyspark_kafkalite.ingest.delta.table.COMMITS_PER_COMPACTION", 3)
    stop, compacted = threading.Event(), []

    def send_more(summary):
        compacted.append(summary.compacted_files)
        stop.set() if len(compacted) == 5 else send(b"x")

    send(b"x")
    run(follow=True, interval_s=0.01, stop=stop, on_landed=send_more, compact=True)

    assert compacted == [2, 0, 0, 4, 0]
    assert len(set(lake.places())) == len(lake.places()) == 25
    assert list(folder_of(lake).glob("_delta_log/*.checkpoint.parquet"))


@pytest.mark.usefixtures("empty_topic")
def test_columns_are_added_and_widened_at_any_depth(run, send, lake):
    def schema(number, day, **more):
        item = StructType([types.StructField(name, kind) for name, kind in more.items()]).add("n", number)
        return StructType().add("n", number).add("day", day).add("items", types.ArrayType(item))

    send(b'{"n":1,"day":"2024-01-31","items":[{"n":1}]}')
    run(schema=schema("integer", "date"), partition_by="date(day)")
    send(b'{"n":2,"items":[{"n":2,"sku":"a"}],"note":"x"}')
    grown = schema("integer", "date", sku=types.StringType()).add("note", "string")
    run(schema=grown, partition_by="date(day)")
    files = set(lake.table().file_uris())
    send(b'{"n":5000000000,"day":"2024-01-31T10:00:00"}')
    wide = schema("long", types.TimestampNTZType(), sku=types.StringType()).add("note", "string")
    run(schema=wide, partition_by="date(day)")

    assert not files & set(lake.table().file_uris())
    assert lake.rows("n", "day", "items", "note", "day_date") == [
        (1, datetime(2024, 1, 31), [{"n": 1, "sku": None}], None, date(2024, 1, 31)),
        (2, None, [{"n": 2, "sku": "a"}], "x", None),
        (5_000_000_000, datetime(2024, 1, 31, 10), None, None, date(2024, 1, 31)),
    ]
    assert run(schema=wide, partition_by="date(day)").records == 0
    with pytest.raises(ConfigError, match="may only become wider"):
        run(schema=grown, partition_by="date(day)")


@pytest.mark.usefixtures("empty_topic")
def test_statistics_hold_every_value_and_leave_out_what_a_reader_could_misread(run, send, lake, monkeypatch):
    monkeypatch.setattr(writer, "BUFFER_BYTES", 1)  # a row group for each partition
    kinds = {"n": "long", "f": "double", "nan": "double", "inf": "float", "s": "string", "long": "string"}
    kinds |= {"at": "timestamp", "last": "timestamp", "day": "date", "none": "long"}
    kinds |= {"price": types.DecimalType(9, 2), "big": types.DecimalType(38, 0)}
    schema = StructType()
    for name, kind in kinds.items():
        schema.add(name, kind)
    low = {
        "n": -(2**62) - 1,
        "f": 0.1,
        "nan": 1,
        "s": "a",
        "at": "1969-12-31T23:59:59.9995Z",
        "price": "0.10",
    }
    high = {
        "n": 7,
        "f": 2,
        "nan": math.nan,
        "inf": math.inf,
        "s": "é",
        "long": "z" * 100,
        "day": "0001-01-01",
    }
    high |= {"at": "2024-01-31T00:00:00.0001Z", "last": "9999-12-31T23:59:59.999999Z", "big": "9" * 38}
    send(json.dumps(low).encode())
    send(json.dumps(high).encode(), partition=1)

    run(schema=schema)

    [add] = pa.table(lake.table().get_add_actions(flatten=True)).to_pylist()
    assert {name: (add[f"min.{name}"], add[f"max.{name}"]) for name in kinds if add[f"max.{name}"]} == {
        "n": (-(2**62) - 1, 7),
        "f": (0.1, 2),
        "s": ("a", "é"),
        "at": (datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC), datetime(2024, 1, 31, 0, 0, 0, 1000, UTC)),
        "day": (date.min, date.min),
        "price": (Decimal("0.10"), Decimal("0.10")),
    }
    assert (add["num_records"], add["null_count.none"], add["null_count.price"]) == (2, 2, 1)
    assert lake.table().file_uris(file_pruning_predicate="n > 7") == []
    assert len(pa.table(lake.table().scan(["n"], "long > 'y' and price is null"))) == 1


def test_what_is_not_this_ingests_table_is_refused(run, lake, tmp_path):
    write_deltalake(tmp_path / "theirs", pa.table({"n": [1]}))
    run(to=tmp_path / "parquet", format="parquet")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo.txt").touch()
    run()

    for options, cause in [
        ({"to": tmp_path / "theirs"}, "with rows and no checkpoint"),
        ({"to": tmp_path / "parquet"}, "holds plain Parquet"),
        ({"to": tmp_path / "notes"}, "holds todo.txt and no checkpoint"),
        ({"format": "parquet"}, "is a Delta table"),
        ({"upsert": True}, "without --upsert"),
        ({"partition_by": "hour(timestamp)"}, "without partitioning"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            run(**options)
    lake.table().alter.add_constraint({"early": "partition < 2"})
    with pytest.raises(ConfigError, match="has a CHECK constraint"):
        run()
