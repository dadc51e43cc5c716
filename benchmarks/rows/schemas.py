"""The schema registry with 10,000 schemas, over one HTTP connection. Apache Kafka has none to compare."""

import contextlib
import http.client
import json
import random
from collections.abc import Iterator
from statistics import median, quantiles
from time import perf_counter
from typing import Any

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from kafkalite import Admin, Producer
from kafkalite.api.ids import SCHEMAS_TOPIC
from kafkalite.registry import Schema, Version
from kafkalite.registry.schemas import compact
from kafkalite.registry.server import RegistryServer
from kafkalite.registry.state import version_record


def schema_text(number: int) -> str:
    fields = [{"name": f"field{index}", "type": ["null", "string"], "default": None} for index in range(20)]
    return compact({"type": "record", "name": f"Event{number}", "fields": fields})


def timed_call(connection: http.client.HTTPConnection, path: str, body: Any = None) -> tuple[float, Any]:
    """Milliseconds, and the answer."""
    began = perf_counter()
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    answer = json.loads(connection.getresponse().read())
    return (perf_counter() - began) * 1000, answer


def measure(turn: Turn) -> Iterator[Figure]:
    servers, count = turn.cluster.grpc_servers, turn.scaled(10_000)
    with Admin(servers) as admin:
        admin.create_topic(SCHEMAS_TOPIC, partitions=1, config={"cleanup.policy": "compact"})
        with Producer(servers) as producer:
            for id in range(1, count + 1):
                key, value = version_record(Version(f"topic{id}-value", 1, id, Schema(schema_text(id))))
                producer.send(SCHEMAS_TOPIC, value, key=key)
        with RegistryServer(servers) as server:
            began = perf_counter()
            server.load()
            yield Figure("load 10,000", perf_counter() - began, "s", target=None)
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
                yield from _requests(turn, connection, count)
        admin.delete_topic(SCHEMAS_TOPIC)


def _requests(turn: Turn, connection: http.client.HTTPConnection, count: int) -> Iterator[Figure]:
    look_ups, registrations = [], []
    for id in random.Random(turn.run).choices(range(1, count + 1), k=count + 1):
        milliseconds, answer = timed_call(connection, f"/schemas/ids/{id}")
        workloads.check(answer == {"schema": schema_text(id)}, f"The id {id} gave another schema")
        look_ups.append(milliseconds)
    yield Figure("look-up by id, p50", median(look_ups), "ms", target=None)
    yield Figure("look-up by id, p99", quantiles(look_ups, n=100, method="inclusive")[98], "ms", target=None)
    for id in range(count + 1, count + 1 + turn.scaled(200)):
        milliseconds, answer = timed_call(
            connection, f"/subjects/new{id}/versions", {"schema": schema_text(id)}
        )
        workloads.check(answer == {"id": id}, f"A registration was answered with {answer}")
        registrations.append(milliseconds)
    yield Figure("register, p50", median(registrations), "ms", target=None)


PARTS = [Part(measure, peer=None)]
