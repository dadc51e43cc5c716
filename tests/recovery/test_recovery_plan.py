"""What a broker knows of its cluster, and what a recovery makes of several brokers' knowledge."""

import json

import pytest

from kafkalite.api.control import ClusterUpdate, LogEnd, PartitionState, StoredLog, Term, Topic
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.metadata.rules.known_cluster import MAX_TERMS, KnownCluster, includes, lag_in_logs
from kafkalite.recovery.rules.plan import DirectoryReport, plan_recovery

T0 = TopicPartition("t", 0)
CONFIG = BrokerConfig.parse({"broker.id": "0", "log.dirs": ".", "zookeeper.connect": "127.0.0.1"})
BACKUP = (Term(1, "x", 5),)
TRUE = (Term(1, "x", 7),)
FORK = (Term(1, "x", 5), Term(2, "y", 100))


def topic(replicas=(0, 1, 2), isr=None, epoch=3, id="id", config=None, **fields):
    isr = dict.fromkeys(isr or replicas, 1)
    state = PartitionState(index=0, replicas=replicas, leader=min(isr), leader_epoch=epoch, isr=isr, **fields)
    return Topic("t", id, config or {}, (state,))


def update(history, *topics, full=True, deleted=(), sequence=1):
    return ClusterUpdate(
        cluster_id="c",
        controller_id=0,
        controller_epoch=history[-1].epoch if history else 0,
        sequence=sequence,
        brokers=(),
        full=full,
        topics=topics,
        deleted_topic_ids=deleted,
        history=history,
    )


def knowing(history, *topics, **options):
    known = KnownCluster()
    known.apply(known.change_for(update(history, *topics, **options)))
    return known


def report(broker_id, known, end=None, topic_id="id"):
    logs = {T0: StoredLog(topic_id, LogEnd(*end))} if end else {}
    return DirectoryReport(broker_id, "c", f"directory-{broker_id}", 1, known, logs)


def recovered(zookeeper, *reports):
    plan = plan_recovery(reports, zookeeper, CONFIG)
    return plan, plan.topics[0].partitions[0]


def test_a_history_that_left_a_term_early_never_comes_to_include_its_later_writes():
    assert includes(TRUE, BACKUP[-1]) and includes(FORK, BACKUP[-1])
    assert not includes(BACKUP, TRUE[-1]) and not includes(FORK, TRUE[-1])
    assert not includes((Term(1, "x", 7), Term(2, "z", 200)), FORK[-1])
    assert not knowing(TRUE).is_followed_by(update(FORK))


def test_a_term_that_is_older_than_a_full_list_is_not_held_against_it():
    history = [Term(epoch, str(epoch), 0) for epoch in range(2, MAX_TERMS + 2)]

    assert includes(history, TRUE[-1])
    assert not includes(history[1:], TRUE[-1])


def test_only_news_is_stored_and_the_stored_changes_give_the_same_knowledge():
    known, read_back = KnownCluster(), KnownCluster()
    later = (*TRUE, Term(2, "z", 0))
    for each in (
        update(TRUE, topic()),
        update(later, topic()),
        update(later[-1:], topic(epoch=4), full=False),
    ):
        known.apply(change := known.change_for(each))
        read_back.apply(json.loads(json.dumps(change)))
        assert ("topics" in change) == (each.history != later)

    assert read_back == known
    assert read_back.change_for(update(later, topic(epoch=4), sequence=9)) == {}
    assert (known.history, known.topics["t"].partitions[0].leader_epoch) == (later, 4)


@pytest.mark.parametrize(
    ("zookeeper", "lag"),
    [
        (knowing((), topic(epoch=3)), None),
        (knowing((), topic(epoch=2)), "leader epoch 2"),
        (knowing((), topic(id="earlier")), "knows nothing of t-0"),
        (knowing((), deleted=("id",)), None),
        (knowing((), topic((1,), epoch=3)), "was moved to broker 0"),
        (knowing((), topic((1,), epoch=4)), None),
    ],
)
def test_logs_alone_can_show_that_zookeeper_is_behind(zookeeper, lag):
    found = lag_in_logs(0, {T0: StoredLog("id", LogEnd(3, 10))}, zookeeper)

    assert lag in found if lag else found is None


def test_only_the_most_complete_logs_may_lead_and_in_an_epoch_past_any_that_was_given():
    known = knowing(TRUE, topic(unclean_epoch=2))
    ends = [(3, 10), (2, 50), (3, 10)]
    plan, state = recovered(knowing(BACKUP, topic()), *(report(id, known, ends[id]) for id in range(3)))

    assert (list(state.eligible), state.unclean_epoch, plan.set_aside, plan.warnings) == ([0, 2], 2, {}, [])
    assert state.leader_epoch > 1000


def test_a_replica_that_was_out_of_sync_does_not_lead_in_place_of_a_missing_one():
    plan, state = recovered(KnownCluster(), report(2, knowing(TRUE, topic(isr=(0, 1))), (3, 10)))

    assert (list(state.eligible), plan.missing) == ([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("fork_offsets", "eligible", "set_aside"),
    [((90, 0), [0], [1]), ((10, 10), [0], [1, 2]), ((90, 80), [1], [0])],
)
def test_a_fork_keeps_a_partition_only_if_it_has_committed_more_than_the_lost_history_holds(
    fork_offsets, eligible, set_aside
):
    fork = knowing(FORK, topic(isr=(1, 2), epoch=4))
    reports = [report(id, fork, (4, offset) if offset else None) for id, offset in enumerate(fork_offsets, 1)]
    plan, state = recovered(fork, report(0, knowing(TRUE, topic(epoch=4)), (4, 20)), *reports)

    assert (list(state.eligible), sorted(plan.set_aside)) == (eligible, set_aside)


def test_settings_that_two_histories_disagree_on_expire_nothing_that_either_would_keep():
    fork = knowing(FORK, topic(config={"cleanup.policy": "compact"}))
    plan, _ = recovered(fork, report(0, knowing(TRUE, topic(config={"segment.ms": "5"}))), report(1, fork))

    assert plan.topics[0].config == {"segment.ms": "5", "retention.ms": "-1", "retention.bytes": "-1"}


def test_a_topic_that_one_history_deleted_and_another_uses_is_set_aside_and_not_deleted():
    fork = knowing(FORK, topic())
    plan = plan_recovery([report(0, knowing(TRUE, deleted=("id",))), report(1, fork, (3, 5))], fork, CONFIG)

    assert (plan.topics, plan.deleted_topic_ids, plan.set_aside) == ([], [], {1: [T0]})


def test_directories_that_remember_nothing_show_a_move_and_a_topic_that_was_made_again():
    backup, nothing = knowing((), topic((0,), config={"segment.ms": "5"})), KnownCluster()

    plan, state = recovered(backup, report(0, nothing), report(1, nothing, (3, 10)))
    assert (state.replicas, list(state.eligible), plan.topics[0].config) == ((1,), [1], {"segment.ms": "5"})

    plan, state = recovered(backup, report(0, nothing, (0, 1), "newer"))
    assert (plan.topics[0].id, plan.topics[0].config["retention.ms"]) == ("newer", "-1")
