import contextlib
import os
import signal

import psutil
import pyarrow as pa
import pytest

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.ingest import DataLossError, IngestError, ingest
from tests.cli.commands import Command, have_ended
from tests.spark.landed import places_in, table_in
from tests.support.flights import FLIGHT_COUNT, TOTAL_DISTANCE, flight_records, flights
from tests.support.waiting import eventually


def tasks_writing_to(directory, parent):
    def is_writing(process):
        with contextlib.suppress(psutil.Error):
            return any(file.path.startswith(f"{directory}/") for file in process.open_files())

    return list(filter(is_writing, parent.children(recursive=True)))


@pytest.mark.timeout(480)
@pytest.mark.long
def test_flights_in_three_instalments_equal_the_csv_though_a_driver_a_task_and_a_broker_are_killed(
    spark, cluster, admin, tmp_path
):
    expected, records, out = flights(), flight_records(), tmp_path / "flights"
    names = {pa.int64(): "BIGINT", pa.string(): "STRING"}
    columns = [f"{field.name} {names[field.type]}" for field in expected.schema if field.name != "time_hour"]
    schema = tmp_path / "flights.ddl"
    schema.write_text(
        ",\r\n".join(["id BIGINT NOT NULL", *columns, "time_hour TIMESTAMP -- UTC"]), "utf-8-sig"
    )
    admin.create_topic("flights", partitions=6, replication_factor=3)
    third = FLIGHT_COUNT // 3

    def send(instalment):
        with Producer(cluster.grpc_servers) as producer:
            producer.send_arrow("flights", instalment)

    def run(**options):
        return ingest("flights", out, servers=cluster.grpc_servers, spark=spark, schema=schema, **options)

    send(records[:third])
    assert run().records == third

    send(records[third : 2 * third])
    arguments = ["ingest", "flights", "--to", out, "--servers", cluster.grpc_servers, "--schema", schema]
    command = Command(arguments, tmp_path / "command", env=os.environ | {"TMPDIR": str(tmp_path)})
    with contextlib.ExitStack() as stack:
        stack.callback(command.process.kill)
        command.await_text(f"flights: 0 of {third:,} offsets")
        driver = psutil.Process(command.process.pid)
        [jvm] = driver.children()
        stack.callback(jvm.resume)
        eventually(lambda: any(out.rglob("*.progress")), 120)
        driver.suspend()
        eventually(lambda: any(out.rglob("*.staged")), 120)
        orphans = driver.children(recursive=True)
        jvm.suspend()
        with pytest.raises(IngestError, match="Another ingest"):
            run()
        assert command.end_with(signal.SIGKILL) == -signal.SIGKILL
        assert spark.read.parquet(str(out)).count() == len(places_in(out)) == third
        assert run().records == third  # while the killed run's JVM lingers
    eventually(lambda: have_ended(orphans), 60)

    send(records[2 * third :])
    killed = []

    def kill_a_task(done, _):
        if not done and not killed:
            killed.append(None)
            for broker in cluster.brokers:  # or the tasks could end before one is found
                broker.pause()
        elif killed == [None] and (tasks := tasks_writing_to(out, psutil.Process())):
            killed.append(tasks[0].kill())
            for broker in cluster.brokers:
                broker.resume()

    with pytest.raises(IngestError, match="Spark failed"):  # this session tries each task once
        run(on_progress=kill_a_task)
    assert len(killed) == 2
    victim = cluster.broker(cluster.leader("flights", 0))
    assert run(on_progress=lambda *_: victim.is_running and victim.kill()).records == FLIGHT_COUNT - 2 * third

    table = table_in(out).sort_by("id")
    instants = expected["time_hour"].cast(pa.timestamp("us", "UTC"))
    expected = expected.drop_columns("time_hour").append_column("time_hour", instants)
    assert table.select(expected.column_names).equals(expected)
    assert len(set(places_in(out))) == table["rejected_reason"].null_count == FLIGHT_COUNT
    totals = spark.read.parquet(str(out)).selectExpr("count(*)", "sum(distance)", "count(timestamp)")
    assert totals.first() == (FLIGHT_COUNT, TOTAL_DISTANCE, FLIGHT_COUNT)


def test_errors_come_out_of_spark_as_one_sentence_and_the_session_goes_on(
    spark, shared_cluster, shared_admin, topic, tmp_path
):
    def run(**options):
        return ingest(topic, tmp_path, servers=shared_cluster.grpc_servers, partition_by_date=True, **options)

    with pytest.raises(ConfigError, match=r"^The schema is not DDL.*INTGER.*$"):
        run(schema="id INTGER")
    with pytest.raises(ConfigError, match="Spark already runs on local"):
        run(master="local[7]")
    with pytest.raises(DataLossError, match=rf"^Offsets 0 to 3 of {topic}-0 .*--accept-loss.*$"):
        run(on_progress=lambda *_: shared_admin.delete_records({(topic, 0): 4}))

    assert run().records == 16
    landed = spark.read.parquet(str(tmp_path)).selectExpr(
        "string(date)", "max(unix_millis(timestamp)) over ()"
    )
    assert list(map(tuple, landed.collect())) == [("1970-01-01", 9000)] * 16
