"""Ways to break the real code, which the simulation must notice. Each takes a `monkeypatch`."""

import contextlib
import os
from dataclasses import replace

from kafkalite.controller.rules import election, log_election
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.transactions.rules import steps
from kafkalite.coordinator.transactions.rules.transactions import TransactionalIds
from kafkalite.log import retention
from kafkalite.log.folder import Folder
from kafkalite.log.log import Log
from kafkalite.log.producers import Producers
from kafkalite.log.recovery import Recovery
from kafkalite.log.reserve import Reserve
from kafkalite.metadata.rules import known_cluster
from kafkalite.replication import replica_fetcher, replica_sender
from kafkalite.replication.partition import Partition
from kafkalite.replication.replica_fetcher import ReplicaFetcher
from kafkalite.replication.rules.leader import Leader
from kafkalite.world.trusted_clock import TrustedClock
from kafkalite_zk.election import Fence


def a_follower_truncates_to_its_watermark(patch):
    follow = ReplicaFetcher.follow

    def cut_and_follow(fetcher, partition):
        if partition.log.is_writable:
            partition.log.truncate(partition.high_watermark)
        follow(fetcher, partition)

    patch.setattr(ReplicaFetcher, "follow", cut_and_follow)


def logs_are_compared_by_length_and_not_by_epoch(patch):
    find = replica_sender.find_divergence
    patch.setattr(
        replica_sender,
        "find_divergence",
        lambda log, follow, *rest: find(log, follow, *rest) if follow.end_offset > log.end_offset else None,
    )


def a_write_is_acknowledged_before_it_is_committed(patch):
    when_committed = Partition.when_committed
    patch.setattr(Partition, "when_committed", lambda self, _, appended: when_committed(self, 0, appended))


def a_deposed_leader_keeps_its_waiting_writes(patch):
    resign = Partition.resign

    def resign_and_keep(partition):
        waiting, partition._unacknowledged = partition._unacknowledged, []
        resign(partition)
        partition._unacknowledged = waiting

    patch.setattr(Partition, "resign", resign_and_keep)


def the_watermark_does_not_wait_for_a_proposed_follower(patch):
    _advance_watermark_with(patch, lambda leader: {"proposed": None})


def a_follower_joins_before_it_has_caught_up(patch):
    patch.setattr(
        Leader,
        "_has_caught_up",
        lambda self, replica: self.followers[replica].broker_epoch == self.live.get(replica, -1),
    )


def a_follower_joins_before_it_reaches_the_start_of_the_epoch(patch):
    has_caught_up = Leader._has_caught_up
    patch.setattr(
        Leader, "_has_caught_up", lambda self, id: has_caught_up(replace(self, epoch_start_offset=0), id)
    )


def a_follower_joins_on_what_it_stored_in_an_earlier_life(patch):
    alter_isr = election.alter_isr

    def alter_by_ids(partition, state, isr, config, roster):
        isr = {id: roster.serving(id, partition) or epoch for id, epoch in isr.items()}
        return alter_isr(partition, state, isr, config, roster)

    patch.setattr(election, "alter_isr", alter_by_ids)


def the_watermark_moves_while_the_isr_is_too_small(patch):
    _advance_watermark_with(patch, lambda leader: {"min_isr": 1, "state": replace(leader.state, eligible={})})


def a_replica_that_has_lost_data_stays_electable(patch):
    patch.setattr(election.Roster, "has_lost", lambda *_: False)


def a_controller_writes_without_checking_its_epoch(patch):
    patch.setattr(Fence, "_commit", lambda fence, operations: fence.session.commit(operations))


def a_retried_batch_is_stored_again(patch):
    patch.setattr(Producers, "check", lambda *_: None)


def a_new_coordinator_forgets_the_transactions(patch):
    patch.setattr(TransactionalIds, "load", lambda *_: None)


def a_v2_transaction_ends_without_raising_its_epoch(patch):
    end = steps.end
    patch.setattr(steps, "end", lambda stored, it, **how: end(stored, replace(it, own_epoch=False), **how))


def a_member_is_told_its_partitions_before_they_are_committed(patch):
    store = ConsumerGroup.store

    def answer_and_store(group, caller=None, answer=None):
        store(group)
        if caller:
            group.turn.answer(caller, answer)

    patch.setattr(ConsumerGroup, "store", answer_and_store)


def a_partition_moves_before_its_owner_has_let_go(patch):
    reconcile = ConsumerGroup.reconcile
    patch.setattr(ConsumerGroup, "reconcile", lambda group, member, _: reconcile(group, member, set()))


def zookeeper_is_judged_by_its_numbers_alone(patch):
    def has_counted_as_far(history, term):
        return term is None or (
            bool(history) and (history[-1].epoch, history[-1].writes) >= (term.epoch, term.writes)
        )

    patch.setattr(known_cluster, "includes", has_counted_as_far)


def a_short_file_is_taken_for_a_torn_tail(patch):
    stop = Recovery._stop

    def stop_as_if_torn(recovery, segment, cause, **_):
        recovery.promised_offset = 0
        stop(recovery, segment, cause, torn=True)

    patch.setattr(Recovery, "_stop", stop_as_if_torn)


def the_first_restarted_replica_is_elected_and_not_the_most_complete(patch):
    elect = log_election.elect_most_complete

    def elect_as_if_equal(partition, state, ends, roster):
        return elect(partition, state, dict.fromkeys(ends, next(iter(ends.values()), None)), roster)

    patch.setattr(log_election, "elect_most_complete", elect_as_if_equal)


def a_follower_cuts_what_it_knows_to_be_committed(patch):
    patch.setattr(replica_fetcher, "lacks_committed", lambda *_, **__: False)


def what_follows_damage_is_unlinked(patch):
    patch.setattr(Folder, "set_aside", lambda *_: None)


def a_broker_serves_batches_unchecked(patch):
    patch.setattr(
        Log, "read", lambda _, piece, load: os.pread(piece.fileno(), piece.size_bytes, piece.position)
    )


def a_jump_of_the_clock_is_believed_at_once(patch):
    patch.setattr(TrustedClock, "_read", lambda clock: (clock._world.wall_ms(),) * 2)


def any_timestamp_holds_its_segment(patch):
    patch.setattr(
        retention, "newest_ms", lambda segment, _: max(segment.max_timestamp, segment.last_append_ms)
    )


def a_replica_that_was_away_goes_on_from_where_it_was(patch):
    patch.setattr(replica_sender, "has_missed_purge", lambda *_: False)


def a_full_disk_gets_nothing_from_the_reserve(patch):
    patch.setattr(Reserve, "lending", lambda *_: contextlib.nullcontext())


def a_follower_that_starts_over_knows_no_earlier_producer(patch):
    patch.setattr(Producers, "adopt", lambda *_: None)


def _advance_watermark_with(patch, changes):
    advance = Leader._advance_watermark

    def advance_deluded(leader):
        deluded = replace(leader, **changes(leader))
        effects = advance(deluded)
        leader.high_watermark = deluded.high_watermark
        return effects

    patch.setattr(Leader, "_advance_watermark", advance_deluded)
