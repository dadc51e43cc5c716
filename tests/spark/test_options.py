import subprocess
import sys

import pyspark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kafkalite import ConfigError, TopicPartition
from pyspark_kafkalite import DefaultSource
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.ranges import OffsetRange, split

LEAST = {"servers": "127.0.0.1:1", "subscribe": "orders"}  # parsing connects to nothing


def ranges_of(*sizes):
    return [OffsetRange(TopicPartition("t", number), "id", 7, 7 + size) for number, size in enumerate(sizes)]


def test_names_ignore_case_and_the_kafka_connectors_others_are_mapped_or_accepted():
    options = ReadOptions.parse(
        {
            "kafka.bootstrap.servers": "127.0.0.1:1",
            "SUBSCRIBE": " a, b ,",
            "includeheaders": "TRUE",
            "groupIdPrefix": "job",
            "kafka.isolation.level": "read_committed",
            "kafka.client.id": "job",
            "kafkaConsumer.pollTimeoutMs": "500",
        }
    )

    assert (options.servers, list(options.topics), options.include_headers) == (
        "127.0.0.1:1",
        ["a", "b"],
        True,
    )
    assert options.consumer_settings == {"retry_timeout_ms": 500, "isolation_level": "read_committed"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"startingOffset": "earliest"}, "the nearest is 'startingOffsets'"),
        ({"servers": None}, "servers must be set"),
        ({"subscribe": None}, "Exactly one of"),
        ({"subscribePattern": "o.*"}, "Exactly one of"),
        ({"subscribe": " , "}, "subscribe must be"),
        ({"subscribe": None, "subscribePattern": "("}, "regular expression"),
        ({"subscribe": None, "assign": '{"orders": [-1]}'}, "assign must be JSON"),
        ({"subscribe": None, "assign": '{"orders": []}'}, "assign must be JSON"),
        ({"startingOffsets": "latest"}, "startingOffsets must be earliest"),
        ({"startingOffsets": '{"orders": {"0": -1}}'}, "startingOffsets must be earliest"),
        ({"startingOffsets": '{"orders": {"0": 1.5}}'}, "startingOffsets must be earliest"),
        ({"endingOffsets": '{"orders": {"0": -2}}'}, "endingOffsets must be latest"),
        ({"endingOffsetsByTimestamp": "[1]"}, "must be JSON"),
        ({"startingTimestamp": "2024-01-01"}, "whole number"),
        ({"minPartitions": "0"}, "1 or more"),
        ({"failOnDataLoss": "no"}, "true or false"),
        ({"kafka.auto.offset.reset": "latest"}, "use startingOffsets"),
        ({"kafka.security.protocol": "TLS"}, "must be plaintext or ssl"),
    ],
)
def test_a_bad_option_is_named_with_what_it_takes(changes, cause):
    with pytest.raises(ConfigError, match=cause):
        ReadOptions.parse({name: text for name, text in (LEAST | changes).items() if text is not None})


def test_a_schema_of_the_users_own_is_refused():
    source = DefaultSource(LEAST)

    with pytest.raises(ConfigError, match="fixed columns"):
        source.reader(source.schema()[:2])


def test_an_old_pyspark_is_named(monkeypatch):
    monkeypatch.setattr(pyspark, "__version__", "4.1.1")

    with pytest.raises(ConfigError, match=r"needs pyspark 4\.2 or later, and this is 4\.1\.1"):
        DefaultSource(LEAST)


def test_the_import_that_spark_discovers_it_by_loads_no_client():
    program = "import sys, pyspark.sql.datasource; before = set(sys.modules); import pyspark_kafkalite; "
    program += "print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "pyspark_kafkalite" in loaded
    assert not {"grpc", "pyarrow", "kafkalite.client"} & set(loaded)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 200), max_size=5), st.integers(1, 40), st.none() | st.integers(1, 50))
def test_tasks_cover_each_offset_once_in_order_and_honour_both_limits(sizes, min_tasks, max_offsets):
    def offsets(ranges):
        return [(each.partition, offset) for each in ranges for offset in range(each.start, each.end)]

    tasks = split(ranges_of(*sizes), min_tasks, max_offsets)

    assert offsets(tasks) == offsets(ranges_of(*sizes))
    assert len(tasks) >= min(min_tasks, sum(sizes))
    assert all(0 < task.size <= (max_offsets or 200) for task in tasks)


def test_a_large_partition_is_split_without_being_asked():
    assert [task.size for task in split(ranges_of(3_000_000, 5), 1, None)] == [1_000_000] * 3 + [5]


def test_too_many_tasks_are_refused_only_if_the_options_ask_for_them():
    assert len(split(ranges_of(10**13), 1, None)) == 10_000
    with pytest.raises(ConfigError, match="raise maxRecordsPerPartition"):
        split(ranges_of(10**13), 1, 1)
