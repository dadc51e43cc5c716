"""The faults at which a correct client loses nothing. Each is a generator, as the scheduler describes."""

import contextlib
from collections.abc import Callable, Sequence

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.groups import ListGroupsRequest
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.api.metadata import MetadataRequest
from kafkalite.cluster.chaos.scheduler import Course, Kinds, Scheduler
from kafkalite.cluster.processes import LocalBroker

BRIEF_S = 0.05, 1.2
_PATIENCE_S = 2  # for a move. One that another fault holds up is left out
_WRITES = "Produce", "OffsetCommit", "AddPartitionsToTxn", "TxnOffsetCommit", "EndTxn"


def _kill_each(processes: Sequence[LocalBroker]) -> None:
    for each in processes:
        each.kill()


def down(
    scheduler: Scheduler,
    processes: Sequence[LocalBroker],
    end: Callable[[Sequence[LocalBroker]], object] = _kill_each,
) -> Course:
    """Ends the processes, and later launches them again."""
    if processes:
        with scheduler.taking(processes) as names:
            end(processes)
            yield names
            were_gone = not any(each.is_running for each in processes)
            for each in processes:
                each.kill()  # one that is slow to stop
                each.launch()
        yield were_gone


def paused(scheduler: Scheduler, processes: Sequence[LocalBroker]) -> Course:
    for process in processes:
        with scheduler.taking([process]) as name:
            process.pause()
            yield name
            was_paused = process.is_paused
            process.resume()
        yield was_paused


def kill(scheduler: Scheduler) -> Course:
    return down(scheduler, scheduler.some_broker())


def pause(scheduler: Scheduler) -> Course:
    return paused(scheduler, scheduler.some_broker())


def lose_replies(scheduler: Scheduler) -> Course:
    times = scheduler.chance.randint(1, 3)
    with contextlib.ExitStack() as stack:
        faults = [stack.enter_context(scheduler.cluster.lose_replies(api, times=times)) for api in _WRITES]
        yield f"up to {times} of each kind of write and commit"
    yield any(fault.fired for fault in faults)


def move_leader(scheduler: Scheduler) -> Course:
    cluster = scheduler.cluster
    with contextlib.suppress(KafkaliteError):
        topics = cluster.broker(cluster.controller(_PATIENCE_S)).ask(MetadataRequest(all_topics=True)).topics
        movable = sorted(
            (topic.name, each.partition)
            for topic in topics
            for each in topic.partitions
            if topic.name not in INTERNAL_TOPICS and len(each.isr) > 1
        )
        for name, number in scheduler.chance.sample(movable, min(1, len(movable))):
            yield f"{name}-{number} to broker-{cluster.move_leader(name, number, timeout=_PATIENCE_S)}"
            yield True


def move_coordinator(scheduler: Scheduler) -> Course:
    with contextlib.suppress(KafkaliteError):
        for group in _some_group(scheduler):
            heir = scheduler.cluster.move_coordinator(group, timeout=_PATIENCE_S)
            yield f"group {group!r} to broker-{heir}"
            yield True


def rebalance(scheduler: Scheduler) -> Course:
    with contextlib.suppress(KafkaliteError):
        for group in _some_group(scheduler):
            scheduler.cluster.force_rebalance(group, _PATIENCE_S)
            yield f"group {group!r}"
            yield True


def _some_group(scheduler: Scheduler) -> list[str]:
    """As a list, which is empty if none is stable."""
    awake = [each for each in scheduler.cluster.brokers if each.is_running and not each.is_paused]
    groups = [group for each in awake for group in each.ask(ListGroupsRequest()).groups]
    stable = sorted(group.group_id for group in groups if group.state == "Stable")
    return scheduler.chance.sample(stable, min(1, len(stable)))


FAULTS: Kinds = {
    kill: (2, BRIEF_S),
    pause: (1, (0.3, 5)),  # at times longer than a local cluster's ZooKeeper session
    lose_replies: (2, (0.5, 1.5)),
    move_leader: (2, (0, 0)),
    move_coordinator: (1, (0, 0)),
    rebalance: (2, (0, 0)),
}
