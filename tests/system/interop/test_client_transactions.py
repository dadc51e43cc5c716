"""Transactions from clients with and without transactions v2."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kafkalite import Fault
from tests.support.consuming import Topic
from tests.support.probe import create_t
from tests.system.interop.clients import NEWEST_JAVA, opened
from tests.system.interop.pipelines import read_when_stable, transaction_home


def begin_with(driver, topic, value):
    driver.begin_transaction()
    driver.send(topic=topic, partition=0, pairs=[("key", value)], headers={})


@pytest.mark.parametrize(("client", "last_epoch"), [(NEWEST_JAVA, 3), ("java-3.9.2", 0), ("platformatic", 0)])
def test_only_commits_are_read_and_only_v2_raises_the_epoch(
    shared_cluster, native, driver, fresh_name, last_epoch
):
    Topic(shared_cluster, fresh_name, partitions=1)
    with opened(driver, "producer", shared_cluster, codec="none", durable=True, transactional_id=fresh_name):
        for value in ("first", "aborted", "last"):
            begin_with(driver, fresh_name, value)
            driver.end_transaction(commit=value != "aborted")
    assert [each.value for each in read_when_stable(shared_cluster, fresh_name)] == [b"first", b"last"]
    assert native.describe_transaction(fresh_name).producer.epoch == last_epoch


@pytest.mark.parametrize("client", [NEWEST_JAVA])
def test_a_v2_commit_that_its_killed_coordinator_never_answered_counts_once(cluster, admin, driver):
    create_t(cluster)
    with (
        ThreadPoolExecutor(1) as background,
        opened(driver, "producer", cluster, codec="none", durable=True, transactional_id="shop"),
    ):
        begin_with(driver, "t", "first")
        coordinator = cluster.broker(cluster.leader(*transaction_home("shop")))
        unanswered = coordinator.inject(Fault("EndTransactionRequest.reply"))
        committing = background.submit(driver.end_transaction, commit=True)
        unanswered.wait()
        coordinator.kill()
        committing.result()
        for value in ("aborted", "last"):
            begin_with(driver, "t", value)
            driver.end_transaction(commit=value != "aborted")
    assert [each.value for each in read_when_stable(cluster, "t")] == [b"first", b"last"]
    assert admin.describe_transaction("shop").producer.epoch == 3
