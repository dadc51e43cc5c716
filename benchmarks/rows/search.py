"""The page's search of a million small records, from its request to its last line. Kafka has no such page.

The one match is the oldest record, so every record is read.
"""

import json
import time
import urllib.request
from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.ours import Ours
from benchmarks.report import Figure
from benchmarks.sides import WAIT_SECONDS, Tuning
from kafkalite.ui import serving

RECORDS = 1_000_000
QUESTIONS = {"by key": {"key": "order-0"}, "by text": {"text": "Customer-0@"}}


def order(number: int) -> tuple[bytes, bytes]:
    value = b'{"order":%d,"status":"paid","email":"customer-%d@example.com","total":129.50,"shop":"oslo"}'
    return b"order-%d" % number, value % (number, number)


def search(link: str, question: dict[str, str]) -> tuple[int, list[str]]:
    """How many offsets it searched, and the keys that it found."""
    address, secret = link.split("#")
    request = urllib.request.Request(
        f"{address}api/search", json.dumps(question).encode(), {"Authorization": f"Bearer {secret}"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=WAIT_SECONDS) as answer:
        told = {name: value for line in answer for name, value in json.loads(line).items()}
    return told.get("scanned", 0), [record["key"]["text"] for record in told.get("records", [])]


def measure(turn: Turn) -> Iterator[Figure]:
    cluster, count = turn.cluster, turn.scaled(RECORDS)
    assert isinstance(cluster, Ours)
    with cluster.topic() as topic, serving(cluster.grpc_servers) as link:
        with cluster.writer(Tuning.THROUGHPUT) as writer:
            writer.send_pairs(topic, [order(number) for number in range(count)])
        for case, question in QUESTIONS.items():
            began, began_cpu = time.perf_counter(), time.process_time()
            found = search(link, {"topic": topic} | question)
            seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - began_cpu
            workloads.check(found == (count, ["order-0"]), f"The search {case} gave {found}")
            yield Figure(case, seconds, "s", target=None)
            yield Figure(f"{case}, the page's CPU", cpu_seconds, "s", target=None)


PARTS = [Part(measure, peer=None)]
