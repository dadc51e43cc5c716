"""The gateway's calls take faults as every other does, and it is cut off with its broker."""

import asyncio
import logging

import grpc
import psutil
import pytest
import uvloop

from kafkalite.api.request import Identity
from kafkalite.client import io_thread
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.gateway.clients import ClientPool
from tests.gateway.caller import callers_of, refused
from tests.gateway.stubs import records, topics
from tests.support.waiting import eventually


def test_a_publish_can_fail_or_lose_its_reply(shared_cluster, caller, topic):
    with shared_cluster.fail_requests("Records.Publish", "NOT_ENOUGH_REPLICAS", topic=topic) as failed:
        with refused("UNAVAILABLE") as caught:
            caller.publish(topic, [{"value": b"failed"}])
        assert ("kafka-error", "NOT_ENOUGH_REPLICAS") in caught.value.trailing_metadata()
    with shared_cluster.lose_replies("Records.Publish", topic=topic) as lost, refused("UNAVAILABLE"):
        caller.publish(topic, [{"value": b"stored"}])
    assert (failed.fired, lost.fired, caller.values(topic)) == (1, 1, [b"stored"])


def test_streams_take_faults(shared_cluster, caller, topic):
    request = records.PublishRequest(topic=topic, records=[{}])
    with shared_cluster.fail_requests("Records.PublishStream", 44, topic=topic), refused("INVALID_ARGUMENT"):
        list(caller.records.PublishStream(iter([request])))
    with shared_cluster.fail_requests("Records.Read", 3, topic=topic), refused("NOT_FOUND"):
        caller.read(topic)
    with shared_cluster.fail_requests("Records.Subscribe", 27, topic=topic, group="g"), refused("ABORTED"):
        next(caller.subscribe("g", topic).call)
    assert caller.read(topic) == []


def test_a_publish_through_an_isolated_broker_does_not_commit(kafkalite_cluster):
    cluster = kafkalite_cluster
    cluster.create_topic("t", replication_factor=1)
    leader = cluster.leader("t", 0)
    isolated = next(id for id in range(3) if id not in (leader, cluster.controller()))
    with callers_of(cluster) as callers:
        callers[isolated].publish("t", [{"value": b"before"}])
        request = records.PublishRequest(topic="t", records=[{"value": b"cut off"}])
        with cluster.isolate(isolated), pytest.raises(grpc.RpcError) as caught:
            callers[isolated].records.Publish(request, timeout=1)
        assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        callers[isolated].publish("t", [{"value": b"after"}])
        assert callers[leader].values("t") == [b"before", b"after"]


def test_callers_that_have_gone_do_not_keep_their_connections(start_cluster):
    cluster = start_cluster(brokers=1)
    process = psutil.Process(cluster.broker(0).pid)
    with callers_of(cluster) as [caller]:

        def call_as(numbers):
            for number in numbers:
                caller.topics.ListTopics(topics.ListTopicsRequest(), metadata=[("client-id", f"c{number}")])

        call_as(range(32))
        descriptors = process.num_fds()
        call_as(range(32, 64))
        eventually(lambda: process.num_fds() <= descriptors + 2)


def test_a_failure_in_a_clients_callback_does_not_stop_the_broker_as_one_of_its_own_does(monkeypatch, caplog):
    monkeypatch.setattr(io_thread, "_adopted", {})
    fatal = []

    async def run():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, report: fatal.append(type(report["exception"])))
        pool = ClientPool(
            BrokerConfig.parse({"broker.id": "0", "log.dirs": "unused", "zookeeper.connect": "unused:1"})
        )

        async def call():
            async with pool.lend(Identity(client_id="c")):
                loop.call_soon(lambda: 1 / 0)

        await asyncio.create_task(call())
        loop.call_soon(lambda: [][0])
        await asyncio.sleep(0)
        await pool.close()

    with caplog.at_level(logging.ERROR):
        uvloop.run(run())
    assert fatal == [IndexError] and "ZeroDivisionError" in caplog.text
