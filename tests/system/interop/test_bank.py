"""Two workers turn transfers into ledger entries, while they and every part of the cluster are killed."""

import itertools
import random
import sys
from collections import Counter

import pytest

from kafkalite import Admin, Consumer, Fault, Producer
from kafkalite.api.ids import OFFSETS_TOPIC, coordinator_partition
from tests.apache import KAFKA_VERSION, LOGGING
from tests.support.probe import read_all
from tests.system.interop.pipelines import (
    CONFIG,
    WORKERS,
    Workers,
    read_when_stable,
    restart,
    transaction_home,
    unending,
)
from tests.system.interop.toolchains import java_source
from tests.system.interop.workers.bank import FORGED

pytestmark = pytest.mark.timeout(600)

ACCOUNTS = [b"account-%d" % number for number in range(40)]
# Both have one coordinator, so a fault there meets whichever has the work.
TELLERS = "teller-0", "teller-37"
HOME = transaction_home(TELLERS[0])
GROUP_HOME = OFFSETS_TOPIC, coordinator_partition("bank", 50)


def command(client, cluster):
    if client == "java":
        jars = f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}", LOGGING
        return [*java_source(WORKERS / "Bank.java", *jars), cluster.bootstrap_servers]
    servers = cluster.grpc_servers if client == "native" else cluster.bootstrap_servers
    return [sys.executable, WORKERS / "bank.py", client, servers]


class Bank:
    def __init__(self, cluster, admin, customer, auditor, workers):
        self.cluster, self.admin, self.workers = cluster, admin, workers
        self.expected, self.booked = Counter(), Counter()
        self._customer, self._auditor = customer, auditor
        self._ids, self._random = itertools.count(), random.Random(0)
        auditor.assign(auditor.partitions_for("ledger"))

    def order_transfers(self):
        """They follow some that are aborted, which the workers' own client must hide."""
        self._customer.begin_transaction()
        for partition in range(3):
            self._customer.send("transfers", b"withdrawn a b 1", partition=partition)
        self._customer.flush()
        self._customer.abort_transaction()
        with self._customer.transaction():
            for id in itertools.islice(self._ids, 90):
                (payer, payee), amount = self._random.sample(ACCOUNTS, 2), self._random.randint(1, 999)
                self._customer.send(
                    "transfers", b"%d %s %s %d" % (id, payer, payee, amount), partition=id % 3
                )
                self.expected.update([(payer, b"%d -%d" % (id, amount)), (payee, b"%d %d" % (id, amount))])
        self.workers.until(lambda: self.state("customer") == "CompleteCommit")

    def await_booking(self):
        def is_booked():
            self.booked.update((each.key, each.value) for each in self._auditor.poll(0.05))
            assert not self.booked - self.expected
            return self.booked == self.expected

        self.workers.until(is_booked)

    def state(self, transactional_id):
        return self.admin.describe_transaction(transactional_id).state

    def kill_worker(self):
        with self.workers.paused():
            self.order_transfers()
            fault = unending(self.cluster.broker(self.cluster.leader(*HOME)))
        with fault:
            self.workers.until(lambda: fault.fired)
            victim = self.workers.until(lambda: [each for each in TELLERS if self.state(each) == "Ongoing"])[
                0
            ]
            self.workers.kill(victim)
            left = self.admin.describe_transaction(victim)
            assert left.state == "Ongoing"
            self.workers.start(victim)
            self.workers.until(lambda: self.admin.describe_transaction(victim).producer != left.producer)
        self.await_booking()

    def kill_broker(self, holder, point):
        """It dies in its role, with a worker's message stuck at `point`. The work ends without it."""
        victim = self.cluster.broker(holder())
        with self.workers.paused():
            self.order_transfers()
            fault = victim.inject(Fault(point))
        self.workers.until(lambda: fault.fired)
        assert holder() == victim.id
        victim.kill()
        assert holder() != victim.id
        self.await_booking()
        restart(self.admin, victim)


@pytest.mark.parametrize("client", ["native", "confluent-kafka", "java"])
def test_every_transfer_is_booked_once_whoever_is_killed(start_cluster, client):
    assert transaction_home(TELLERS[1]) == HOME
    cluster = start_cluster(config=CONFIG)
    with Admin(cluster.grpc_servers) as admin:
        for topic in ("transfers", "ledger"):
            admin.create_topic(topic, assignment=[[0, 1, 2], [1, 2, 0], [2, 0, 1]])
        with (
            Producer(cluster.grpc_servers, transactional_id="customer") as customer,
            Consumer(cluster.grpc_servers) as auditor,
            Workers({name: [*command(client, cluster), name] for name in TELLERS}) as workers,
        ):
            bank = Bank(cluster, admin, customer, auditor, workers)
            workers.until(admin.list_groups)
            workers.until(lambda: len(admin.describe_group("bank").members) == 2)
            bank.kill_worker()
            bank.kill_broker(lambda: cluster.leader("ledger", 0), "ProduceRequest.reply")
            bank.kill_broker(lambda: cluster.leader(*HOME), "EndTransactionRequest.reply")
            bank.kill_broker(lambda: cluster.leader(*GROUP_HOME), "CommitTransactionOffsetsRequest.reply")
            bank.kill_broker(cluster.controller, "WriteMarkersRequest")
            bank.kill_worker()

            ledger = read_when_stable(cluster, "ledger")
            assert Counter((each.key, each.value) for each in ledger) == bank.expected
            assert sum(int(each.value.split()[1]) for each in ledger) == 0
            everything = read_when_stable(cluster, "ledger", "read_uncommitted")
            assert FORGED in {(each.key, each.value) for each in everything}
            assert read_when_stable(cluster, OFFSETS_TOPIC)
            committed = admin.group_offsets("bank")
    assert all(each.offset < committed[each.topic, each.partition] for each in read_all(cluster, "transfers"))
