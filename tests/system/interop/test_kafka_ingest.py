"""Ingest from Apache Kafka, under kills."""

import contextlib

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from tests.apache import ApacheKafka, require_maven
from tests.spark.delta.lakes import Lake
from tests.spark.delta.s3 import s3_server
from tests.spark.landed import table_in
from tests.support.waiting import eventually
from tests.system.interop.kills import ingest_through_kills

pytestmark = pytest.mark.long

COUNT, PARTITIONS, TURNS = 200_000, 3, 4
DESTINATIONS = ["delta on s3", "parquet in a directory"]
CONFIG = {
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
    "transaction.state.log.num.partitions": "1",
    "log.cleaner.dedupe.buffer.size": str(4 << 20),
}


@pytest.fixture(scope="module")
def kafka():
    """Its topic has committed and aborted transactions, interleaved."""
    require_maven()
    with ApacheKafka(3, CONFIG, "256M", is_quick=True) as kafka:
        kafka.admin.create_topics([NewTopic("t", PARTITIONS, 3)])["t"].result(60)
        settings = kafka.client_settings | {"log_level": 0}
        committing, aborting = producers = [Producer(settings | {"transactional.id": name}) for name in "ab"]
        for producer in producers:
            producer.init_transactions(60)
        for turn in range(TURNS):
            for producer in producers:
                producer.begin_transaction()
            for number in range(turn, COUNT, TURNS):
                committing.produce("t", b"%d" % number, partition=number % PARTITIONS)
                if number % 100 == turn:
                    aborting.produce("t", b"aborted", partition=number % PARTITIONS)
            assert not aborting.flush(60)
            aborting.abort_transaction(60)
            committing.commit_transaction(60)
        del producer, producers, committing, aborting
        with contextlib.closing(Consumer(settings | {"group.id": "unused"})) as consumer:
            partitions = [TopicPartition("t", number) for number in range(PARTITIONS)]
            # Markers follow a commit's answer, and until they are there its records are held back.
            offsets = COUNT + TURNS * (COUNT // 100 + 2 * PARTITIONS)
            eventually(
                lambda: sum(consumer.get_watermark_offsets(each, 30)[1] for each in partitions) == offsets
            )
        yield kafka


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_each_committed_record_lands_once_though_a_driver_a_task_and_a_leader_are_killed(
    kafka, tmp_path, destination
):
    kafka.heal("t")
    leader, out = kafka.leader("t", 0), tmp_path / "out"

    def land(*arguments, has_files):
        ingest_through_kills(
            ["--servers", kafka.bootstrap_servers, *arguments],
            tmp_path,
            has_files=has_files,
            pause_leader=lambda: kafka.pause(leader),
            kill_leader=lambda: kafka.kill(leader),
        )

    if destination == "delta on s3":
        out.mkdir()
        with s3_server(out) as endpoint:
            lake = Lake("s3://lake/t", endpoint)
            arguments = ["--to", lake.url, "--format", "delta", "--endpoint", endpoint]
            land(*arguments, has_files=lambda: any(name.endswith(".parquet") for name in lake.objects()))
            values = [value for [value] in lake.rows("value")]
    else:
        land("--to", out, has_files=lambda: any(out.rglob("*.staged")))
        values = table_in(out)["value"].to_pylist()
    assert sorted(values) == sorted(b"%d" % number for number in range(COUNT))
