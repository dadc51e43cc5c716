"""Apache Kafka's tools read what transactions leave, on the wire and on disk."""

import contextlib
import json
import re

import pytest

from kafkalite import Admin, Cluster, Producer
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tests.apache.jars import KAFKA, require_maven
from tests.coordinator.groups.test_coordinator_formats import dump
from tests.listeners.kafka.client import Client, batch
from tests.listeners.kafka.transacting import Holder
from tests.support.probe import hang_transaction
from tests.support.waiting import eventually
from tests.system.interop.clients import DRIVERS, GSON
from tests.system.interop.drivers.process import DriverProcess
from tests.system.interop.pipelines import read_when_stable
from tests.system.interop.toolchains import java_source


@pytest.fixture(scope="module")
def broker():
    """It has seen "stock" abort and commit, "native" commit, and "open" begin."""
    require_maven()
    with Cluster(brokers=1) as cluster, Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t")
        with Client(cluster.bootstrap_servers) as client:
            stock = Holder.start(client, "stock")
            for number, commit in enumerate((False, True)):
                client.ask("AddPartitionsToTxn", **stock.adding("t"))
                client.ask("Produce", **stock.writing("t", b"stock", number))
                client.ask("AddOffsetsToTxn", **stock.adding_offsets("g"))
                client.ask("TxnOffsetCommit", **stock.committing("g", "t", 40 + number))
                client.ask("EndTxn", **stock.ending(commit))
            eventually(lambda: admin.describe_transaction("stock").state == "CompleteCommit")
            with Producer(cluster.grpc_servers, transactional_id="native") as native, native.transaction():
                native.send("t", b"native")
            eventually(lambda: admin.describe_transaction("native").state == "CompleteCommit")
            unfinished = Holder.start(client, "open", timeout_ms=900_000)
            client.ask("AddPartitionsToTxn", **unfinished.adding("t"))
            client.ask("Produce", **unfinished.writing("t", b"open"))
        yield cluster.brokers[0]


def dumped(broker, topic, option):
    return dump([each for each in broker.log_dir.glob(f"{topic}-*/*.log") if each.stat().st_size], option)


def test_the_state_topic_is_decoded_in_both_value_versions(broker):
    printed, histories = dumped(broker, TRANSACTIONS_TOPIC, "--transaction-log-decoder"), {}
    for key, value in re.findall(r" key: (\{.*\}) payload: (.*)", printed):
        histories.setdefault(json.loads(key)["data"]["transactionalId"], []).append(json.loads(value))

    def history(name, field):
        return [each["data"].get(field) for each in histories[name]]

    assert {each["version"] for each in histories["stock"]} == {"0"}
    aborting, committing = ["PrepareAbort", "CompleteAbort"], ["PrepareCommit", "CompleteCommit"]
    adding = ["Ongoing"] * 2
    assert history("stock", "transactionStatus") == ["Empty", *adding, *aborting, *adding, *committing]
    assert [each["topic"] for each in history("stock", "transactionPartitions")[2]] == [OFFSETS_TOPIC, "t"]
    assert [each["version"] for each in histories["native"]] == ["0", "1", "1", "1"]
    assert history("native", "transactionStatus") == ["Empty", "Ongoing", *committing]
    assert history("native", "producerEpoch") == [0, 0, 1, 1]
    assert history("native", "clientTransactionVersion")[1:] == [2, 2, 2]
    assert history("native", "transactionPartitions")[1] == [{"topic": "t", "partitionIds": [0]}]
    assert history("open", "transactionTimeoutMs") == [900_000] * 2


def test_markers_are_decoded(broker):
    printed = dumped(broker, "t", "--deep-iteration")
    assert re.findall(r"endTxnMarker: (\w+) coordinatorEpoch: 0", printed) == ["ABORT", "COMMIT", "COMMIT"]
    assert set(re.findall(r"isTransactional: (\w+)", printed)) == {"true"}


def test_transactional_offsets_are_decoded(broker):
    printed = dumped(broker, OFFSETS_TOPIC, "--offsets-decoder")
    assert re.findall(r'(?<="offset":)\d+|(?<=endTxnMarker: )\w+', printed) == ["40", "ABORT", "41", "COMMIT"]
    assert re.findall(r"isTransactional: (\w+)", printed) == ["true"] * 4


def test_the_transactions_tool_lists_describes_and_finds_nothing_hanging(broker):
    with contextlib.closing(DriverProcess(java_source(DRIVERS / "Tools.java", *KAFKA, GSON))) as tools:

        def rows(line):
            arguments = ["--bootstrap-server", broker.kafka_address, *line.split()]
            status, printed = tools.run(tool="TransactionsCommand", arguments=arguments, stdin="")
            assert status == 0, printed
            heading, *rest = [[cell.strip() for cell in each.split("\t")] for each in printed.splitlines()]
            return [dict(zip(heading, row, strict=True)) for row in rest]

        states = {row["TransactionalId"]: row["TransactionState"] for row in rows("list")}
        assert states == {"stock": "CompleteCommit", "native": "CompleteCommit", "open": "Ongoing"}
        [described] = rows("describe --transactional-id open")
        assert (described["TransactionState"], described["TopicPartitions"]) == ("Ongoing", "t-0")
        producers = rows("describe-producers --topic t --partition 0")
        starts = {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in producers}
        assert (starts.pop(described["ProducerId"]), [*starts.values()]) == ("6", ["None"] * 2)
        # The open transaction's record is dated 1970, so the tool suspects it and asks its coordinator.
        assert rows("find-hanging --broker-id 0") == []


def test_the_transactions_tool_aborts_what_holds_back_the_stable_offset(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t", 1)
    hang_transaction(cluster.broker(0), 77)
    with (
        Client(cluster.bootstrap_servers) as client,
        contextlib.closing(DriverProcess(java_source(DRIVERS / "Tools.java", *KAFKA, GSON))) as tools,
    ):
        client.produce("t", batch(b"behind it"))
        line = (
            f"--bootstrap-server {cluster.bootstrap_servers} abort --topic t --partition 0 --start-offset 1"
        )
        assert tools.run(tool="TransactionsCommand", arguments=line.split(), stdin="") == [0, ""]
    assert [each.value for each in read_when_stable(cluster, "t")] == [b"before", b"behind it"]
