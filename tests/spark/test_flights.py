import json

import pytest
from pyspark.sql import Window, functions

from kafkalite import Consumer, Producer
from kafkalite.records import COMPILED
from tests.support.flights import FLIGHT_COUNT, TOTAL_DISTANCE, flight_records

PARTITIONS = 6


@pytest.mark.timeout(360)
@pytest.mark.long
def test_every_flight_is_read_once_and_in_order_after_the_leader_and_controller_is_killed(
    spark, cluster, admin
):
    assert COMPILED
    records, half = flight_records(), FLIGHT_COUNT // 2
    admin.create_topic("flights", partitions=PARTITIONS, replication_factor=3)
    victim = cluster.controller()
    assert victim in [cluster.leader("flights", number) for number in range(PARTITIONS)]

    # With a buffer this small, the kill finds records acknowledged, records in flight and records unsent.
    with Producer(cluster.grpc_servers, buffer_memory=8 << 20) as producer:
        producer.send_arrow("flights", records[:half])
        cluster.broker(victim).kill()
        producer.send_arrow("flights", records[half:])
    assert cluster.controller() != victim

    assert read_with_a_consumer(cluster) == (FLIGHT_COUNT, FLIGHT_COUNT, 0, TOTAL_DISTANCE)
    assert read_with_spark(spark, cluster) == (FLIGHT_COUNT, FLIGHT_COUNT, 0, TOTAL_DISTANCE)


def read_with_a_consumer(cluster):
    """How many rows, how many flights, how many out of order for their key, and the distance."""
    ids, latest, out_of_order, distance = [], {}, 0, 0
    with Consumer(cluster.grpc_servers) as consumer:
        consumer.assign(consumer.partitions_for("flights"))
        for partition, end in consumer.end_offsets().items():
            consumer.seek(partition, 0, end_offset=end)
        while records := consumer.poll(None):
            for record in records:
                flight = json.loads(record.value)
                assert record.key.decode() == (flight["tailnum"] or "unknown")
                ids.append(flight["id"])
                out_of_order += flight["id"] <= latest.get(record.key, -1)
                latest[record.key] = flight["id"]
                distance += flight["distance"]
    return len(ids), len(set(ids)), out_of_order, distance


def read_with_spark(spark, cluster):
    rows = spark.read.format("kafkalite").load(
        servers=cluster.grpc_servers, subscribe="flights", minPartitions=8
    )
    flight = functions.from_json(rows.value.cast("string"), "id long, distance long")
    flights = rows.select("key", "offset", flight.alias("flight")).select("key", "offset", "flight.*")
    earlier = functions.lag("id", default=-1).over(Window.partitionBy("key").orderBy("offset"))
    checked = flights.withColumn("late", flights.id <= earlier)
    return checked.selectExpr("count(*)", "count(distinct id)", "count_if(late)", "sum(distance)").first()
