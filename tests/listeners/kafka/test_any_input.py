"""An exception that escapes stops the broker, so no request may cause one, whatever its fields hold."""

import random

import pytest

from kafkalite import Cluster
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.wire.kafka.codec.schema import layout
from tests.listeners.kafka.client import CALLS, Client, batch, creating
from tests.listeners.kafka.transacting import Holder

NUMBERS = {"b": 7, "h": 15, "i": 31, "q": 63}
WAITS = ("max_wait_ms", "timeout_ms", "rebalance_timeout_ms")
ODD_STRINGS = ["", " ", "0", "-1", "..", "a/b", "\0", "é😀", "9" * 5000, "x" * 32_767, "\1" * 32_767]
SETTINGS = ["retention.ms", "cleanup.policy", "min.insync.replicas", "segment.bytes", "compact", "1"]


def odd_value(rng, wire_type, version, names):
    kind = wire_type.kind
    if wire_type.nullable and rng.random() < 0.2:
        return None
    if kind in NUMBERS:
        edge = 2 ** NUMBERS[kind]
        return rng.choice([0, 0, 0, 1, 1, 2, 4, -1, -1, -2, -3, edge - 1, -edge, min(6000, edge - 1)])
    if kind == "array":
        return [odd_value(rng, wire_type.of, version, names) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
    if kind == "struct":
        return wire_type.of(**odd_fields(rng, wire_type.of, version, names))
    choices = {
        "?": [False, True],
        "d": [0.0, 1.0, -1.0, 1e-300, 1e300, float("inf"), float("nan")],
        "16s": [bytes(16), b"\xff" * 16],
        "string": rng.choice([names, names, ODD_STRINGS, SETTINGS]),
        "bytes": [b"", b"\xff" * 9],
        "records": [
            b"",
            bytes(61),
            b"\xff" * 80,
            batch(b"a"),
            batch(b"a", producer=(0, 0, 0, True)),
            batch(b"a", producer=(2**63 - 1, -(2**15), 0, True)),
            batch(b"a", producer=(2**63 - 1, 2**15 - 1, 2**31 - 1)),
        ],
    }
    return rng.choice(choices[kind])


def odd_fields(rng, struct, version, names):
    fields = {each.name: odd_value(rng, each.type, version, names) for each in layout(struct, version).inline}
    # What is legal but slow is kept small.
    for name in fields.keys() & WAITS:
        fields[name] = min(fields[name], 20)
    for name in fields.keys() & {"num_partitions", "count"}:
        fields[name] = 3 if fields[name] == 6000 else fields[name]
    return fields


def real_producer(broker, fields, names):
    """Those of the fields that name a producer with an open transaction, so that the rest are looked at."""
    if not any(name.endswith("transactional_id") for name in fields):
        return {}
    with Client(broker.kafka_address) as client:
        holder = Holder.start(client, names[0])
        client.ask("AddPartitionsToTxn", **holder.adding(names[0]))
        for group in names:
            client.ask("AddOffsetsToTxn", **holder.adding_offsets(group))
    real = vars(holder) | {f"v3_and_below_{name}": value for name, value in vars(holder).items()}
    return {name: real[name] for name in fields.keys() & real.keys()}


@pytest.fixture(scope="module")
def victim():
    with Cluster(brokers=1) as cluster:
        yield cluster.brokers[0]


@pytest.mark.parametrize("call", CALLS)
def test_odd_fields_get_an_answer_and_never_stop_the_broker(victim, call):
    api, rng, names = CALLS[call], random.Random(call), [f"{call}-a", f"{call}-b", *INTERNAL_TOPICS]
    victim.start()
    with Client(victim.kafka_address) as client:
        client.ask("CreateTopics", **creating(names[0], 2))
        client.produce(names[0], batch(b"a", b"b"))
    for _ in range(120):
        version = rng.choice(api.versions)
        fields = odd_fields(rng, api.request, version, names)
        if rng.random() < 0.6:
            fields |= real_producer(victim, fields, names)
        with Client(victim.kafka_address, rng.choice([None, "test", *ODD_STRINGS])) as client:
            if fields.get("acks") == 0:
                fields["acks"] = 1
            answer = client.ask(call, version, **fields)
        # Only Metadata has faults that it has no field to report.
        assert answer or call == "Metadata", (
            f"v{version} {fields!r:.1000}\n{victim.log_file.read_text()[-3000:]}"
        )
    with Client(victim.kafka_address) as client:
        assert client.ask("ApiVersions")
