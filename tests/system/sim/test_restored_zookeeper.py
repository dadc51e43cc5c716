"""ZooKeeper is restored under running brokers, and one that knows no better makes its numbers grow back."""

import asyncio
import contextlib

import pytest

from kafkalite.recovery.reports import inspecting
from kafkalite.recovery.rules.plan import plan_recovery
from kafkalite.recovery.zookeeper import Rewrite, read_remains
from tests.system.sim import clients, sabotage
from tests.system.sim.faults import Focus
from tests.system.sim.loop import Violation
from tests.system.sim.world import World
from tests.system.sim.zookeeper import Session


async def restart(host):
    host.kill()
    await asyncio.sleep(0.6)
    host.start()
    await asyncio.sleep(1)


async def recover(world, config):
    session = Session(world)
    session.connect()
    with contextlib.ExitStack() as locks:
        reports = [locks.enter_context(inspecting(host.disk.path)) for host in world.hosts.values()]
        remains = await read_remains(session)
        await Rewrite(session, plan_recovery(reports, remains.known, config), reports).run(remains, "id")
    world.checker.on_zookeeper_recovered()


async def story(world):
    def controller_epoch():
        return int(world.zookeeper.nodes["/controller_epoch"].data)

    *knowing, naive = hosts = world.random.sample(list(world.hosts.values()), 3)
    config, producer = naive.broker.config, clients.Producer(world)
    await clients.create_topic(world, *(host.id for host in hosts))
    await producer.work()
    naive.kill()
    await asyncio.sleep(1)
    backup = world.zookeeper.back_up()
    for host in knowing * 2:
        await restart(host)
        await producer.work()
    zxid, epoch = world.zookeeper.zxid, controller_epoch()

    world.zookeeper.restore(backup)
    while world.zookeeper.zxid <= zxid or controller_epoch() <= epoch:
        await restart(naive)
    await asyncio.sleep(2)
    await producer.work()

    for host in hosts:
        host.cut_power()
    await asyncio.sleep(1)
    if world.random.random() < 0.5:
        world.zookeeper.restore(({}, 0))
    await recover(world, config)
    for host in hosts:
        host.start()
    return [producer]


@pytest.mark.parametrize("seed", range(10))
def test_those_that_know_better_serve_on_and_a_recovery_loses_nothing(seed):
    World(seed, focus=Focus()).run(story)


def test_it_is_caught_when_zookeeper_is_judged_by_its_numbers_alone(monkeypatch):
    sabotage.zookeeper_is_judged_by_its_numbers_alone(monkeypatch)

    with pytest.raises(Violation, match="Two processes have led"):
        World(0, focus=Focus()).run(story)
