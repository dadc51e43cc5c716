from dataclasses import replace

import pytest

from kafkalite.api.control import LogEnd, Registration, ReplicaEnd
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import TopicPartition, coordinator_partition
from kafkalite.config.topic_config import TopicConfig
from kafkalite.controller.rules import election, log_election
from kafkalite.controller.rules.election import Roster
from kafkalite.controller.rules.topics import assign

T0 = TopicPartition("t", 0)


def roster(epochs, wiped=(), **said):
    live = {
        id: Registration(id, epoch, epoch if id in wiped else 0, "", (), "") for id, epoch in epochs.items()
    }
    return Roster(live, known=range(3), **said)


ALL = {0: 10, 1: 11, 2: 12}
FULL = election.first_state(0, (0, 1, 2), roster(ALL))


def after(*rosters, state=FULL):
    for each in rosters:
        state = election.reconcile(T0, state, TopicConfig(), each)
    return state


def end(epoch, offset, is_sound=True):
    return ReplicaEnd(T0, 0, 0, LogEnd(epoch, offset), LogEnd(epoch, offset), is_sound)


def compared(state, now, ends=None):
    """Without `ends`, the logs are equal."""
    ends = ends or dict.fromkeys(now.live, end(0, 1))
    return after(now, state=log_election.elect_most_complete(T0, after(now, state=state), ends, now))


def test_a_state_that_needs_no_change_is_returned_as_it_is():
    assert after(roster(ALL)) is FULL


def test_a_followers_death_keeps_the_leader_and_its_epoch():
    assert after(roster({0: 10, 2: 12})) == replace(FULL, isr={0: 10, 2: 12})


def test_a_restart_is_a_death_and_a_birth():
    state = after(roster(ALL | {0: 20}))
    assert (state.leader, state.leader_epoch, state.isr) == (1, 1, {1: 11, 2: 12})


def test_only_those_who_leave_too_small_an_isr_stay_eligible():
    state = after(roster({1: 11, 2: 12}), roster({2: 12}), roster({}))
    assert (state.leader, state.isr, state.eligible) == (None, {}, {1: 11, 2: 12})
    assert after(roster({0: 20}), state=state).leader is None
    back = compared(state, roster({0: 20, 1: 21}))
    assert (back.leader, back.isr, back.eligible) == (1, {1: 21}, {2: 12})


def test_a_replica_that_lost_its_data_loses_its_eligibility_for_good():
    state = after(roster({}), roster({0: 20}, wiped={0}))
    assert (state.leader, state.eligible) == (None, {1: 11, 2: 12})


def test_a_leader_that_finds_damage_gives_way_to_another_eligible_replica():
    epochs = {0: 20, 1: 21}
    state = compared(after(roster({})), roster(epochs))
    assert state.leader == 0
    state = compared(state, roster(epochs, damaged={20: frozenset({T0})}))
    assert (state.leader, state.eligible) == (1, {2: 12})


def test_replicas_that_all_ran_out_of_disk_are_electable_again_when_there_is_room():
    state = after(roster(ALL, failed=dict.fromkeys(ALL.values(), frozenset({T0}))))
    assert state.leader is None
    assert compared(state, roster(ALL)).leader == 0


def test_a_stopping_leader_hands_over_if_it_can_and_else_leads_to_the_end():
    assert after(roster(ALL, stopping={10})).leader == 1
    assert after(roster({0: 10}, stopping={10})).leader == 0


@pytest.mark.parametrize("now", [roster(ALL | {2: 22}), roster({0: 10, 1: 11}), roster(ALL, stopping={12})])
def test_a_proposal_that_names_a_broker_that_has_changed_is_refused(now):
    state = replace(FULL, isr={0: 10, 1: 11})
    assert election.alter_isr(T0, state, ALL, TopicConfig(), now) == state
    assert election.alter_isr(T0, state, ALL, TopicConfig(), roster(ALL)) == FULL


def test_an_unclean_election_takes_the_latest_epoch_before_the_longest_log():
    ends = {0: end(1, 99), 1: end(2, 5), 2: end(2, 7)}
    state = log_election.elect_unclean(T0, after(roster({})), ends, roster(ALL))
    assert (state.leader, state.isr, state.eligible, state.unclean) == (2, {2: 12}, {}, True)
    assert state.unclean_epoch == state.leader_epoch
    assert after(roster(ALL), state=state) is state


RESTARTED = {0: 20, 1: 21, 2: 22}


def test_among_restarted_replicas_the_most_complete_sound_log_leads_and_not_the_first():
    now = roster(RESTARTED)
    state = after(roster({}), now)
    assert state.leader is None
    assert compared(state, now, {0: end(0, 5), 1: end(0, 9), 2: end(0, 9)}).leader == 1
    assert compared(state, now, {0: end(0, 5), 1: end(0, 9, is_sound=False), 2: end(0, 7)}).leader == 2


def test_a_lone_restarted_replica_is_worth_waiting_over_and_one_that_kept_running_is_not():
    offline = after(roster({}))
    assert roster({0: 20}).is_worth_waiting(T0, offline)
    assert after(roster({0: 20}), state=offline).leader is None
    assert after(roster({0: 10}), state=offline).leader == 0


def test_a_replica_that_led_alone_is_compared_with_one_that_returns_and_its_own_writes_do_not_count():
    alone, both = roster({0: 20}), roster({0: 20, 1: 21})
    state = compared(after(roster({}), alone), alone, {0: end(0, 5)})
    assert after(alone, state=state) is state

    state = after(both, state=state)
    assert (state.leader, state.offline_epoch) == (None, 0)
    state = compared(state, both, {0: replace(end(2, 50), committable=LogEnd(0, 5)), 1: end(0, 9)})
    assert (state.leader, state.eligible) == (1, {0: 20, 2: 12})
    assert after(both, state=state) is state

    state = after(both, state=election.alter_isr(T0, state, {0: 20, 1: 21}, TopicConfig(), both))
    assert (state.eligible, state.offline_epoch) == ({}, None)


def test_a_replica_that_is_not_eligible_leads_only_if_it_extends_the_best_eligible_log():
    now = roster({0: 20, 1: 21})
    state = after(roster({1: 11, 2: 12}), roster({}), now)
    assert state.eligible == {1: 11, 2: 12}
    for epoch_ends, leader in [({0: 9}, 0), ({0: 5, 1: 9}, 0), ({0: 4, 1: 9}, 1), ({0: 5}, 1)]:
        other = replace(end(*max(epoch_ends.items())), epoch_ends=epoch_ends)
        assert compared(state, now, {0: other, 1: end(0, 5)}).leader == leader


def test_a_leader_that_lacks_committed_records_is_deposed_and_is_not_eligible():
    assert after(roster(ALL), state=election.depose_damaged(FULL, 2)).isr == {1: 11, 2: 12}
    copies = replace(FULL, isr={0: 10, 1: 11})
    state = after(roster(ALL), state=election.depose_damaged(copies, 2))
    assert (state.leader, state.isr, state.eligible) == (None, {}, {})


def test_assignment_runs_over_the_live_brokers_or_if_they_are_too_few_the_known_ones():
    assert assign(range(3), 2, roster({2: 12, 0: 10})) == [(0, 2), (2, 0), (0, 2)]
    assert assign(range(2), 3, roster({2: 12, 0: 10})) == [(0, 1, 2), (1, 2, 0)]
    with pytest.raises(InvalidRequestError):
        assign(range(1), 4, roster(ALL))


@pytest.mark.parametrize(
    ("group", "partition"), [("my-group", 12), ("test", 48), ("analytics", 10), ("g\U0001f600", 32)]
)
def test_a_groups_partition_is_the_one_that_java_computes(group, partition):
    assert coordinator_partition(group, 50) == partition


def test_damage_whose_loss_was_accepted_deposes_nobody_until_it_is_found_anew():
    now = roster(ALL)
    assert now.on_report(10, failed=set(), damaged={T0}) == {T0}
    now.accept_loss(0, T0)
    assert now.on_report(10, failed=set(), damaged={T0}) == set()
    assert after(now).leader == 0
    now.on_report(10, failed=set(), damaged=set())
    assert now.on_report(10, failed=set(), damaged={T0}) == {T0}
    assert after(now).leader == 1


def test_the_replicas_of_a_move_that_was_replaced_do_not_raise_the_minimum_isr():
    state = FULL
    for target in ((3, 4, 5), (0, 1, 6)):
        state = after(roster(ALL), state=election.begin_move(T0, state, target))
        assert TopicConfig().min_isr(state.replication_factor) == 2
    assert after(roster(ALL), state=election.begin_move(T0, state, None)).replicas == (0, 1, 2)


def test_a_move_ends_as_soon_as_its_only_target_returns_to_lead():
    state = compared(election.begin_move(T0, after(roster({})), (0,)), roster({0: 20}))
    assert (state.leader, state.replicas, state.eligible) == (0, (0,), {})
