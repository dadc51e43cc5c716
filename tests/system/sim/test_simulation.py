import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.sim import sabotage
from tests.system.sim.faults import Focus
from tests.system.sim.mishaps import Mishaps
from tests.system.sim.runs import failure_of, run_seeds
from tests.system.sim.shape import Shape
from tests.system.sim.world import World

LACKS_RECORDS = "has not stored all that is committed|lacks committed records"
FALSELY_ACKNOWLEDGED = "was acknowledged at offset .* where it is not committed"

# What is broken, what the checkers must say of it, and for a rare race, where to look.
SABOTAGE = [
    (sabotage.a_follower_truncates_to_its_watermark, LACKS_RECORDS, None),
    (sabotage.logs_are_compared_by_length_and_not_by_epoch, f"holds two values|{LACKS_RECORDS}", None),
    (sabotage.a_write_is_acknowledged_before_it_is_committed, FALSELY_ACKNOWLEDGED, None),
    (
        sabotage.a_deposed_leader_keeps_its_waiting_writes,
        FALSELY_ACKNOWLEDGED,
        Focus(("isolation", "preferred_election")),
    ),
    (
        sabotage.the_watermark_does_not_wait_for_a_proposed_follower,
        LACKS_RECORDS,
        Focus(("cut_link",), moments=("TopicWrite.reply",)),
    ),
    (sabotage.a_follower_joins_before_it_has_caught_up, LACKS_RECORDS, None),
    (
        sabotage.a_follower_joins_before_it_reaches_the_start_of_the_epoch,
        LACKS_RECORDS,
        Focus(("kill",), delayed=("ReplicaReply",)),
    ),
    (sabotage.the_watermark_moves_while_the_isr_is_too_small, LACKS_RECORDS, None),
    (sabotage.a_replica_that_has_lost_data_stays_electable, LACKS_RECORDS, Focus(("wiped_disk", "kill"))),
    (
        sabotage.a_controller_writes_without_checking_its_epoch,
        "A deposed controller has written",
        Focus(("false_death",), moments=("TopicWrite",)),
    ),
    (sabotage.a_retried_batch_is_stored_again, "but the log has|stored twice", None),
    (sabotage.a_new_coordinator_forgets_the_transactions, "No progress .* open transactions {\\d", None),
    (
        sabotage.a_v2_transaction_ends_without_raising_its_epoch,
        "Only a part of|was told that commit is|stored twice",
        Focus(("kill",), shape=Shape(partitions=2, transactions=True)),
    ),
    (
        sabotage.a_member_is_told_its_partitions_before_they_are_committed,
        "were both given .* in epoch",
        Focus(("isolation", "kill"), shape=Shape(groups=True)),
    ),
    (
        sabotage.a_partition_moves_before_its_owner_has_let_go,
        "committed .* after it was given to",
        Focus(("kill",), shape=Shape(groups=True)),
    ),
    (sabotage.a_short_file_is_taken_for_a_torn_tail, LACKS_RECORDS, Focus(("short_file", "kill"))),
    (
        sabotage.the_first_restarted_replica_is_elected_and_not_the_most_complete,
        LACKS_RECORDS,
        Focus(("short_file", "older_directory")),
    ),
    (sabotage.what_follows_damage_is_unlinked, "has unlinked offset", Focus(("flipped_bit",))),
    (
        sabotage.a_broker_serves_batches_unchecked,
        "was read at offset|a damaged batch",
        Focus(("flipped_bit",)),
    ),
    (sabotage.a_jump_of_the_clock_is_believed_at_once, "has removed .* too early", Focus(("clock_jump",))),
    (
        sabotage.any_timestamp_holds_its_segment,
        "past their time",
        Focus(("far_future_timestamp",), shape=Shape(retention_ms=700, takes_any_timestamp=True)),
    ),
    (
        sabotage.a_replica_that_was_away_goes_on_from_where_it_was,
        "lacks the tombstone",
        Focus(("move_away_and_back",), shape=Shape(brokers=4, compacts=True, segment_bytes=200)),
    ),
    (
        sabotage.a_full_disk_gets_nothing_from_the_reserve,
        "cannot use the log directory .* is full",
        Focus(("full_disk", "kill")),
    ),
]


def test_the_promises_hold_under_every_kind_of_fault():
    totals, failures = run_seeds(range(200))

    assert not failures, "replay one with: python -m tests.system.sim --seed SEED"
    assert len([name for name, count in totals.items() if name.startswith("faults: ") and count]) == len(
        Mishaps.KINDS
    )
    assert (+totals).keys() >= {
        "acknowledged records",
        "acknowledged offsets",
        "partitions handed over",
        "committed transactions",
        "aborted transactions",
        "late requests of a transaction",
        "leader elections",
        "controller elections",
        "evictions of a running broker",
        "truncations",
        "lost messages",
        "compactions",
        "deletions of old records",
        "batches set aside",
    }


@pytest.mark.parametrize(
    ("break_it", "symptom", "focus"), SABOTAGE, ids=[each[0].__name__ for each in SABOTAGE]
)
@pytest.mark.long
def test_it_is_caught_when(break_it, symptom, focus):
    with pytest.MonkeyPatch.context() as patch:
        break_it(patch)
        failures = ((seed, failure_of(World(seed, focus=focus))) for seed in range(300))
        seed = next((seed for seed, failure in failures if re.search(symptom, failure or "")), None)

    assert seed is not None
    assert failure_of(World(seed, focus=focus)) is None, f"seed {seed} fails with nothing broken"


def test_a_seed_takes_the_same_course_in_any_process_and_whether_or_not_it_is_traced():
    seed = next(seed for seed in range(1000) if (shape := World(seed).shape).transactions and shape.groups)
    traced = World(seed, traced=True)
    traced.run()

    assert run_seeds([seed]) == (traced.totals, {})
    assert command("--seed", seed, hash_seed=1) == command("--seed", seed, hash_seed=2)


def test_the_command_prints_the_same_totals_with_any_number_of_jobs():
    *totals, summary = command("--seeds", 3, "--first", 7, "--jobs", 2)

    counts = {name: int(count) for count, name in (line.split(maxsplit=1) for line in totals)}
    assert counts == run_seeds(range(7, 10))[0]
    assert summary.endswith("of which 0 failed")


def command(*arguments, hash_seed=0):
    return subprocess.check_output(
        [sys.executable, "-m", "tests.system.sim", *map(str, arguments)],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
        text=True,
    ).splitlines()
