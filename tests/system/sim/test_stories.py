"""Races too rare for a few seeds to meet, each told as a story. A seed would drift as the code changes."""

import asyncio

import pytest

from kafkalite.controller.rules.election import Roster
from tests.system.sim import clients, sabotage
from tests.system.sim.faults import Focus
from tests.system.sim.loop import Violation
from tests.system.sim.world import World


def tell(story):
    """The checkers watch throughout, and the cluster must then recover in full."""
    World(0, focus=Focus()).run(story)


async def with_a_dead_follower(world):
    controller = world.hosts[world.checker.controller]
    leader, follower = (host for host in world.hosts.values() if host is not controller)
    await clients.create_topic(world, leader.id, follower.id, controller.id)
    await clients.Producer(world).work()
    follower.kill()
    await asyncio.sleep(1)
    return controller, leader, follower


def test_a_follower_that_catches_up_before_its_leader_knows_it_is_live_rejoins_an_idle_partition():
    async def story(world):
        controller, leader, follower = await with_a_dead_follower(world)
        world.network.congested.append((controller.id, leader.id))
        follower.start()
        await asyncio.sleep(0.9)
        [partition] = follower.broker.replicas.partitions.values()
        assert partition.high_watermark and follower.id not in leader.broker.metadata_cache.brokers
        world.network.congested.clear()

    tell(story)


def test_a_follower_that_loses_its_disk_while_it_is_proposed_does_not_join(monkeypatch):
    async def story(world):
        controller, leader, follower = await with_a_dead_follower(world)
        world.network.cuts.append((leader.id, controller.id))
        follower.start()
        await asyncio.sleep(1)
        assert follower.id in leader.broker.replicas.partitions[world.partitions[0]].leader.proposed

        follower.kill()
        follower.disk.restore({})
        world.checker.on_data_lost(follower)
        world.network.cuts.append((follower.id, leader.id))
        follower.start()
        await asyncio.sleep(1)
        world.network.cuts.remove((leader.id, controller.id))
        await asyncio.sleep(6)
        world.network.cuts.clear()

    tell(story)
    sabotage.a_follower_joins_on_what_it_stored_in_an_earlier_life(monkeypatch)
    with pytest.raises(Violation, match="has not stored all that is committed"):
        tell(story)


def test_a_late_fetch_from_a_broken_stream_does_not_keep_its_follower_out_of_the_isr():
    async def story(world):
        _, leader, follower = await with_a_dead_follower(world)
        follower.start()
        await asyncio.sleep(1)

        world.network.congested.append((follower.id, leader.id))
        await clients.CarelessProducer(world).work()
        await asyncio.sleep(0.1)
        world.network.congested.clear()
        for end in follower.ends:
            if end.is_dialled and end.other.host is leader:
                follower.process.call_later(0, end.break_)
        await clients.Producer(world, producer_id=1).work()
        await asyncio.sleep(2)

    tell(story)


def test_a_topic_made_on_one_live_broker_outlasts_the_loss_of_its_disk():
    async def story(world):
        alone, *others = world.hosts.values()
        for host in others:
            host.kill()
        await asyncio.sleep(5)
        await clients.create_topic(world, *world.hosts)

        alone.kill()
        alone.disk.restore({})
        world.checker.on_data_lost(alone)
        for host in world.hosts.values():
            host.start()

    tell(story)


def test_a_failed_leader_is_replaced_though_its_first_reports_went_unheeded(monkeypatch):
    def unheeding(roster, epoch, heed=Roster.on_report, **_):
        return heed(roster, epoch, failed=set(), damaged=set())

    async def story(world):
        await clients.create_topic(world, *world.hosts)
        leader, producer = next(iter(world.hosts.values())), clients.Producer(world)
        with monkeypatch.context() as patch:  # as if they had gone to a controller that was deposed
            patch.setattr(Roster, "on_report", unheeding)
            leader.disk.fails_after = 0
            producer.poke()
            await asyncio.sleep(2)
            assert leader.broker.replicas.partitions[world.partitions[0]].failure
        leader.disk.fails_after = None
        return [producer]

    tell(story)
