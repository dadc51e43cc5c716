"""A broker's state in Prometheus's text format. It is made in slices, between which the broker serves."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from kafkalite.broker.broker import Broker
from kafkalite.listeners.metrics.groups import GroupFigures, read_groups
from kafkalite.replication.partition import Partition
from kafkalite.world.counters import BOUNDS_S, Durations

_SLICE = 100  # samples, which take a millisecond or so
_NAMING_LABELS = ("topic", "partition", "group")
_PROCESS = ProcessCollector(registry=None)

Samples = Iterable[tuple[dict[str, str], float]]
Family = tuple[str, str, Samples]  # a name that ends in _total is a counter's


class _Ready(Collector):
    def __init__(self, *metrics: Metric) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def scrape(broker: Broker, *, shows_names: bool) -> bytes:
    """Without `shows_names`, each metric is summed over its topics, partitions and groups."""
    groups = await read_groups(broker)
    pieces = [generate_latest(_Ready(*_PROCESS.collect(), *_histograms(broker)))]
    for name, help, samples in itertools.chain(
        _of_broker(broker), _of_partitions(broker), _of_groups(groups)
    ):
        for piece in _slices(name, help, samples if shows_names else await _summed(samples)):
            pieces.append(piece)
            await asyncio.sleep(0)
    return b"".join(pieces)


async def _summed(samples: Samples) -> Samples:
    totals: dict[tuple[tuple[str, str], ...], float] = defaultdict(float)
    for number, (labels, value) in enumerate(samples, 1):
        totals[tuple(each for each in labels.items() if each[0] not in _NAMING_LABELS)] += value
        if not number % _SLICE:
            await asyncio.sleep(0)
    return [(dict(labels), total) for labels, total in totals.items()]


def _slices(name: str, help: str, samples: Samples) -> Iterator[bytes]:
    name, remaining = f"kafkalite_{name}", iter(samples)
    for number in itertools.count():
        metric = Metric(name.removesuffix("_total"), help, "counter" if name.endswith("_total") else "gauge")
        for labels, value in itertools.islice(remaining, _SLICE):
            metric.add_sample(name, labels, value)
        text = generate_latest(_Ready(metric))
        yield text.split(b"\n", 2)[2] if number else text  # HELP and TYPE come once
        if len(metric.samples) < _SLICE:
            return


def _histograms(broker: Broker) -> Iterator[Metric]:
    def histogram(
        name: str, help: str, labels: list[str], rows: Mapping[tuple[str, ...], Durations]
    ) -> Metric:
        metric = HistogramMetricFamily(f"kafkalite_{name}", help, labels=labels)
        for values, durations in rows.items():
            bounds = [*(str(float(bound)) for bound in BOUNDS_S), "+Inf"]
            buckets = list(zip(bounds, itertools.accumulate(durations.counts), strict=True))
            metric.add_metric(values, buckets, durations.total_s)
        return metric

    counters = broker.counters
    yield histogram(
        "request_seconds",
        "From a request's start to its answer, with any wait for replicas or records",
        ["request"],
        {(api,): durations for api, durations in counters.requests.items()},
    )
    yield histogram("sync_seconds", "Syncs of a log to the disk", [], {(): counters.syncs})


def _of_broker(broker: Broker) -> Iterator[Family]:
    counters, cache, replicas = broker.counters, broker.metadata_cache, broker.replicas
    controller = broker.lifecycle.controller
    is_controller = bool(controller and controller.is_serving)
    leaders = [each.leader for each in replicas.partitions.values() if each.leader]
    topics = cache.topics.values() if is_controller else ()
    figures = {
        "controller": ("1 on the controller, and 0 on the others", is_controller),
        "registered": ("1 while it holds roles from a controller", replicas.broker_epoch is not None),
        "live_brokers": ("The brokers that this one knows to be live", len(cache.brokers)),
        "replicas": ("The replicas that it holds", len(replicas.partitions)),
        "leaders": ("The partitions that it leads", len(leaders)),
        "under_replicated_partitions": (
            "Those that it leads with a replica out of sync",
            sum(len(each.state.isr) < len(each.state.replicas) for each in leaders),
        ),
        "under_min_isr_partitions": (
            "Those that it leads and that refuse acks=all",
            sum(not each.takes_acks_all for each in leaders),
        ),
        "offline_partitions": (
            "The cluster's partitions with no leader, counted by the controller alone",
            sum(state.leader not in cache.brokers for topic in topics for state in topic.partitions),
        ),
        "offline_replicas": (
            "Its replicas that are damaged, or whose disk has failed",
            len(replicas.unopened) + sum(bool(each.problem) for each in replicas.partitions.values()),
        ),
        "set_aside_logs": ("Pieces of logs that it has set aside", len(replicas.set_aside.entries)),
        "set_aside_bytes": ("Their size", sum(each.size_bytes for each in replicas.set_aside.entries)),
        "controller_elections_total": ("Terms that it began as controller", broker.lifecycle.terms),
        "leader_elections_total": ("Partitions whose lead passed to it", counters.elections),
        "unclean_leader_elections_total": ("Those that may have lost records", counters.unclean_elections),
        "isr_shrinks_total": ("Replicas that left the ISR of a partition it leads", counters.isr_shrinks),
        "isr_expansions_total": ("Replicas that joined one", counters.isr_expansions),
    }
    for name, (help, value) in figures.items():
        yield name, help, [({}, value)]
    yield (
        "request_errors_total",
        "Requests that failed as a whole, and batches that a Produce did not store",
        [({"request": api, "error": code.name}, n) for (api, code), n in counters.errors.items()],
    )
    yield (
        "connections",
        "Clients' connections",
        [({"listener": name}, len(held)) for name, held in broker.connections.items()],
    )


def _of_partitions(broker: Broker) -> Iterator[Family]:
    held = list(broker.replicas.partitions.values())
    used = [each for each in held if each.leader or each.bytes_in or each.bytes_out]
    yield "records_in_total", "Records appended as leader", ((_labels(p), p.records_in) for p in used)
    yield "bytes_in_total", "Bytes appended as leader", ((_labels(p), p.bytes_in) for p in used)
    yield "bytes_out_total", "Bytes fetched by clients", ((_labels(p), p.bytes_out) for p in used)
    yield "log_bytes", "The size of a replica's log", ((_labels(p), p.log.size_bytes) for p in held)
    yield (
        "high_watermark",
        "Where a partition's committed records end",
        ((_labels(p), p.high_watermark) for p in held if p.leader and p.leader.knows_watermark),
    )
    yield "replica_lag_records", "How far a follower trails its leader", _replica_lags(held)


def _replica_lags(partitions: list[Partition]) -> Samples:
    """A follower that has not reported to this leader counts as holding nothing."""
    for partition in partitions:
        log, labels = partition.log, _labels(partition)
        yield from [
            (labels | {"replica": str(id)}, log.end_offset - max(follower.stored_offset, log.start_offset))
            for id, follower in (partition.leader.followers if partition.leader else {}).items()
        ]


def _of_groups(groups: GroupFigures) -> Iterator[Family]:
    yield "groups", "The groups that it coordinates", [({"state": s}, n) for s, n in groups.by_state.items()]
    yield (
        "group_lag_records",
        "What a group has yet to commit of a topic, up to the last stable offsets",
        (({"group": group, "topic": topic}, lag) for (group, topic), lag in groups.lags.items()),
    )
    yield (
        "group_held_records",
        "What open transactions keep from a group, and is not lag until they end",
        (({"group": group, "topic": topic}, held) for (group, topic), held in groups.held.items()),
    )


def _labels(partition: Partition) -> dict[str, str]:
    return {"topic": partition.id.topic, "partition": str(partition.id.partition)}
