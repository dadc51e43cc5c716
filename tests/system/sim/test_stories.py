"""Races too rare for a few seeds to meet, each told as a story. A seed would drift as the code changes."""

import asyncio
import random

import pytest

from kafkalite.api.admin import DeleteTopicRequest, ElectLeadersRequest
from kafkalite.api.data import DeleteRecordsRequest, PartitionOffset, ProducerId
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.config.topic_config import DAY_MS
from kafkalite.controller.rules import log_election
from kafkalite.controller.rules.election import Roster
from tests.system.sim import clients, sabotage
from tests.system.sim.faults import Focus
from tests.system.sim.host import Host
from tests.system.sim.loop import Violation, require
from tests.system.sim.shape import Shape
from tests.system.sim.world import World


def tell(story, **shape):
    """The checkers watch throughout, and the cluster must then recover in full."""
    World(0, focus=Focus(shape=Shape(**shape))).run(story)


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


def test_an_older_copy_that_starts_alone_makes_no_follower_cut_what_is_committed(monkeypatch):
    async def story(world):
        restored, witness, last = world.hosts.values()
        await clients.create_topic(world, *world.hosts)
        producer = clients.Producer(world)
        await producer.work()
        backup = restored.disk.image()
        await producer.work()
        await asyncio.sleep(6)  # the watermark is saved
        witness.kill()  # so it is not eligible
        await asyncio.sleep(1)
        restored.kill()
        last.kill()
        restored.disk.restore(backup)
        world.checker.on_silent_loss(restored, world.partitions, is_restored=True)

        for host in (restored, witness, last):
            host.start()
            await asyncio.sleep(5)
        return [producer]

    tell(story)
    monkeypatch.setattr(log_election, "_extends", lambda *_: False)  # as if the witness had not answered
    tell(story)
    sabotage.a_follower_cuts_what_it_knows_to_be_committed(monkeypatch)
    with pytest.raises(Violation, match="has not stored all that is committed"):
        tell(story)


def test_a_replica_that_began_after_a_batch_was_deleted_knows_its_retry(monkeypatch):
    async def story(world):
        _, leader, follower = await with_a_dead_follower(world)
        [id], producer = world.partitions, clients.Client(world)
        request = clients.produce(id, [(b"key", b"once")], world.clock.wall_ms, ProducerId(7, 0))
        stored = await producer.insist(id, lambda: request)
        world.checker.history(id).deleted_offset = end_offset = stored.offset + 1
        await producer.insist(id, lambda: DeleteRecordsRequest((PartitionOffset(id, end_offset),), 1000))
        follower.start()
        await asyncio.sleep(1)
        leader.kill()
        await asyncio.sleep(1)
        leader.start()

        assert world.checker.states[id].leader == follower.id
        retried = await producer.insist(id, lambda: request)
        require(retried.offset == stored.offset, "The batch is stored twice")

    tell(story)
    sabotage.a_follower_that_starts_over_knows_no_earlier_producer(monkeypatch)
    with pytest.raises(Violation, match="stored twice"):
        tell(story)


@pytest.mark.parametrize("remedy", ["retention", "DeleteRecords", "DeleteTopic"])
def test_space_is_freed_on_disks_that_are_full_to_the_last_byte(remedy):
    async def story(world):
        await clients.create_topic(world, *world.hosts)
        [id], producer = world.partitions, clients.Producer(world)
        for _ in range(10):
            await producer.work()
        for host in world.hosts.values():
            host.disk.capacity_bytes = host.disk.used_bytes()

        history = world.checker.history(id)
        if remedy == "DeleteRecords":
            history.deleted_offset = history.end_offset
            await producer.ask(1, DeleteRecordsRequest((PartitionOffset(id, history.end_offset),), 1000))
        elif remedy == "DeleteTopic":
            await producer.ask(1, DeleteTopicRequest("id"))
        await asyncio.sleep(3)
        assert all(host.disk.room_bytes() > 1000 for host in world.hosts.values())

    tell(story, retention_ms=1500 if remedy == "retention" else None)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deletion_that_a_failing_disk_refused_is_finished_later(monkeypatch, restarts):
    def refuse(*_):
        raise OSError("the disk fails")

    async def story(world):
        await clients.create_topic(world, *world.hosts)
        producer, host = clients.Producer(world), world.hosts[2]
        await producer.work()
        with monkeypatch.context() as patch:
            patch.setattr(host.directory, "delete", refuse)
            await producer.ask(1, DeleteTopicRequest("id"))
            await asyncio.sleep(1)
        assert host.directory.stored()
        if restarts:
            host.kill()
            host.start()

    tell(story)


@pytest.mark.parametrize(("bit", "is_promised"), [(0, True), (7, False)], ids=["plausible", "never given"])
def test_a_raised_epoch_in_a_last_batch_is_that_replicas_damage_and_deposes_nobody(bit, is_promised):
    async def story(world):
        await clients.create_topic(world, *world.hosts)
        [id], producer, host = world.partitions, clients.Producer(world), world.hosts[1]
        for value in (b"first", b"second"):
            await producer.send([(b"key", value)])
        await asyncio.sleep(6 if is_promised else 0.1)
        host.kill()
        first, _ = world.checker.copy(host, id).batches
        host.disk.flip(host.disk.path / str(id) / f"{0:020d}.log", len(first.data) + 15, bit)
        world.checker.on_harm(host)
        await asyncio.sleep(1)
        await producer.send([(b"key", b"third")])
        host.start()
        await asyncio.sleep(1)
        [aside] = host.disk.path.glob("set-aside/*/about.json")
        assert "follow damage" in aside.read_text()
        assert world.checker.states[id].leader == 2
        return [producer]

    tell(story)


def test_records_written_while_the_clock_was_behind_do_not_expire_after_a_kill():
    async def story(world):
        await clients.create_topic(world, *world.hosts)
        [id], producer, host = world.partitions, clients.Producer(world), world.hosts[1]
        await producer.work()
        host.skew_ms = -8 * DAY_MS
        await producer.work()
        host.kill()
        host.skew_ms = 0
        host.start()
        await asyncio.sleep(2)
        await producer.ask(2, ElectLeadersRequest(all_partitions=True))
        await asyncio.sleep(2)
        assert world.checker.states[id].leader == host.id
        assert world.checker.copy(host, id).start_offset == 0

    tell(story, segment_bytes=1 << 20)


@pytest.mark.parametrize("has_new_epoch", [False, True])
def test_a_follower_in_sync_keeps_its_start_when_a_new_leader_starts_earlier(has_new_epoch):
    async def story(world):
        leader, successor, follower = (
            host for id, host in world.hosts.items() if id != world.checker.controller
        )
        await clients.create_topic(world, leader.id, successor.id, follower.id)
        [id], producer = world.partitions, clients.Producer(world)
        follower.kill()
        await producer.work()
        for _ in range(has_new_epoch):
            leader.kill()
            leader.start()
            await asyncio.sleep(1)
            await producer.ask(successor.id, ElectLeadersRequest(all_partitions=True))
        await asyncio.sleep(1)

        world.network.cuts.append((leader.id, successor.id))  # so it hears of no deletion and no record
        history = world.checker.history(id)
        history.deleted_offset = history.end_offset
        await producer.ask(leader.id, DeleteRecordsRequest((PartitionOffset(id, history.end_offset),), 10))
        follower.start()
        await asyncio.sleep(2)
        assert follower.id in world.checker.states[id].isr
        if has_new_epoch:
            await producer.ask(leader.id, clients.produce(id, [(b"key", b"lost")], 0, acks=1))
            await asyncio.sleep(0.1)
        leader.kill()
        world.network.cuts.clear()
        await asyncio.sleep(2)
        assert world.checker.copy(follower, id).start_offset == history.deleted_offset
        leader.start()

    tell(story, brokers=4, lag_ms=10_000)


def test_brokers_that_start_together_all_begin_in_the_internal_topics_isrs(monkeypatch):
    start = Host.start

    def start_in_a_moment(host):
        asyncio.get_running_loop().call_later(0.03 * delays.random(), start, host)

    async def story(world):
        await asyncio.sleep(1)
        topics = world.hosts[world.checker.controller].broker.metadata_cache.topics
        versions = [state.version for name in INTERNAL_TOPICS for state in topics[name].partitions]
        require(not any(versions), "A broker had to join an ISR")

    delays = random.Random(1)
    monkeypatch.setattr(Host, "start", start_in_a_moment)
    for seed in range(60):
        World(seed, focus=Focus(shape=Shape(transactions=True, groups=True))).run(story)
