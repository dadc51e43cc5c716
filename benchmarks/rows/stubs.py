"""The same records through generated Python stubs and through the native client, on one cluster."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from statistics import median
from time import perf_counter
from typing import Any

import grpc

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Deployment, Pair, Tuning, unique_name

REQUEST_BYTES = 500_000
WINDOW = 20_000  # unacknowledged records

Timed = tuple[float, list[Pair]]


def timed(work: Callable[..., Any], *arguments: object) -> Timed:
    began = perf_counter()
    received = work(*arguments)
    return perf_counter() - began, received


class Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        from tests.gateway import stubs  # which runs protoc

        self._records, self._api = stubs.RecordsStub(channel), stubs.records

    def prime(self, topic: str) -> None:
        primers = [{"partition": partition} for partition in range(PARTITIONS)]
        self._records.Publish(self._api.PublishRequest(topic=topic, records=primers))

    def publish_one(self, topic: str, pair: Pair) -> None:
        self._records.Publish(
            self._api.PublishRequest(topic=topic, records=[{"key": pair[0], "value": pair[1]}])
        )

    def publish(self, topic: str, pairs: Sequence[Pair]) -> None:
        count = REQUEST_BYTES // len(pairs[0][1] or b"")

        def requests() -> Iterator[Any]:
            for start in range(0, len(pairs), count):
                request = self._api.PublishRequest(topic=topic)
                add = request.records.add
                for key, value in pairs[start : start + count]:
                    add(key=key, value=value)
                yield request

        stored = sum(len(response.offsets) for response in self._records.PublishStream(requests()))
        workloads.check(stored == len(pairs), f"{stored} of {len(pairs)} records were stored")

    def read(self, topic: str) -> list[Pair]:
        calls = [
            self._records.Read(self._api.ReadRequest(topic=topic, partition=p, offset=workloads.FIRST_OFFSET))
            for p in range(PARTITIONS)
        ]
        return [(r.key, r.value) for response in itertools.chain(*calls) for r in response.records]

    def subscribe(self, topic: str, count: int) -> list[Pair]:
        """Until every record is acknowledged and committed."""
        requests: SimpleQueue[Any] = SimpleQueue()
        start = {"group_id": unique_name(), "topics": [topic], "max_unacknowledged": WINDOW}
        requests.put(self._api.SubscribeRequest(start=start))
        pairs: list[Pair] = []
        for response in self._records.Subscribe(iter(requests.get, None)):
            if records := response.delivery.records:
                pairs += [(r.key, r.value) for r in records[records[0].offset < workloads.FIRST_OFFSET :]]
                ack = {"topic": topic, "partition": response.delivery.partition}
                requests.put(self._api.SubscribeRequest(ack=ack | {"offsets": [r.offset for r in records]}))
                if len(pairs) >= count:
                    requests.put(None)
        return pairs


def through_stubs(cluster: Deployment, stubs: Stubs, pairs: list[Pair]) -> dict[str, Timed]:
    with cluster.topic() as topic:
        stubs.prime(topic)
        return {
            "publish": timed(stubs.publish, topic, pairs),
            "read": timed(stubs.read, topic),
            "subscribe": timed(stubs.subscribe, topic, len(pairs)),
        }


def through_native(cluster: Deployment, pairs: list[Pair]) -> dict[str, Timed]:
    with cluster.topic() as topic, cluster.writer(Tuning.THROUGHPUT) as writer, cluster.reader() as reader:

        def publish() -> None:
            writer.send_pairs(topic, pairs)
            writer.flush()

        def read() -> list[Pair]:
            reader.assign(topic, workloads.FIRST_OFFSET)
            return workloads.read_pairs(reader, len(pairs))

        workloads.prime(writer, topic)
        return {"publish": timed(publish), "read": timed(read)}


def one_at_a_time(turn: Turn, stubs: Stubs) -> Iterator[Figure]:
    pairs = workloads.to_pairs(workloads.synthetic(2 * turn.scaled(500), 100))
    with turn.cluster.topic() as topic, turn.cluster.writer(Tuning.LATENCY) as writer:

        def send(topic: str, pair: Pair) -> None:
            writer.send_pairs(topic, [pair])
            writer.flush()

        for client, publish in (("stubs", stubs.publish_one), ("native", send)):
            seconds = [timed(publish, topic, pair)[0] for pair in pairs][len(pairs) // 2 :]
            yield Figure(f"publish one, p50, {client}", median(seconds) * 1000, "ms", target=None)


def measure(turn: Turn) -> Iterator[Figure]:
    cluster = turn.cluster
    address = cluster.grpc_servers.split(",")[0]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stubs = Stubs(channel)
        yield from one_at_a_time(turn, stubs)
        for case, count, value_bytes in (("100 B", 300_000, 100), ("1 KB", 100_000, 1000)):
            table = workloads.synthetic(turn.scaled(count), value_bytes)
            pairs = workloads.to_pairs(table)
            workloads.warm_page_cache(2 * table.nbytes)
            clients = {
                "stubs": through_stubs(cluster, stubs, pairs),
                "native": through_native(cluster, pairs),
            }
            for client, steps in clients.items():
                for step, (seconds, received) in steps.items():
                    if step != "publish":
                        workloads.check_same(table, workloads.to_table(received))
                    yield Figure(f"{step}, {case}, {client}", len(pairs) / seconds, "records/s", target=None)


PARTS = [Part(measure, peer=None)]
