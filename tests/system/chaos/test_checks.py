"""Each check passes a sound history, and catches one that is doctored."""

import pytest

from tests.system.chaos import checks
from tests.system.chaos.history import Commit, History, Log, Outcome, Send, Stint


def sound():
    """Offsets 2 and 3 are committed, 5 is aborted, and 7 and 8 were committed unknown to their writer."""
    stored = [(0, "a"), (1, "b"), (2, "c"), (3, "d"), (5, "e"), (7, "f"), (8, "g")]
    visible = [record for record in stored if record[1] != "e"]
    copied = [(offset, value) for offset, (_, value) in enumerate(visible)]
    return History(
        sends=[
            Send("plain", 0, "a", None, Outcome.DONE, 0),
            Send("plain", 0, "b", None, Outcome.DONE, None),
            Send("plain", 0, "refused", None, Outcome.FAILED),
            Send("plain", 0, "timed out"),
            *(
                Send("transacting", 0, value, transaction, Outcome.DONE, offset)
                for (offset, value), transaction in zip(stored[2:], "11233", strict=True)
            ),
        ],
        transactions={"1": Outcome.DONE, "2": Outcome.FAILED, "3": Outcome.UNKNOWN},
        stints=[Stint("first", 0, 1.0, visible[:4]), Stint("second", 0, 3.0, visible[2:])],
        commits=[Commit(0, 2, 2.0), Commit(0, 9, 4.0)],
        tails=[Stint("tail", 0, 1.0, list(stored))],
        events={0: Log(stored, visible, 10, 10, {0: "x", 1: "x", 2: "x"})},
        copies={0: Log(list(copied), copied, 7, 7, {2: "y", 3: "y", 4: "y"})},
        group_offsets={0: 9},
    )


def hide(history, *values):
    history.events[0].visible = [each for each in history.events[0].visible if each[1] not in values]


DOCTORINGS = {
    checks.acknowledged_records_keep_their_offsets: {
        "lost": lambda h: h.events[0].stored.pop(0),
        "lost, with no offset given": lambda h: h.events[0].stored.pop(1),
        "moved": lambda h: setattr(h.sends[0], "offset", 1),
    },
    checks.records_are_stored_once: {"repeated": lambda h: h.events[0].stored.append((10, "b"))},
    checks.each_writer_keeps_its_order: {"overtaken": lambda h: h.sends.insert(0, h.sends.pop(1))},
    checks.nothing_unsent_or_refused_is_stored: {
        "refused": lambda h: h.events[0].stored.append((10, "refused")),
        "invented": lambda h: h.events[0].stored.append((10, "z")),
    },
    checks.transactions_are_whole_or_absent: {
        "committed and hidden": lambda h: hide(h, "c", "d"),
        "committed in part": lambda h: hide(h, "d"),
        "in doubt and in part": lambda h: hide(h, "g"),
        "aborted and visible": lambda h: h.events[0].visible.insert(4, (5, "e")),
        "hidden outside any": lambda h: hide(h, "a"),
    },
    checks.no_offset_holds_two_values: {
        "replaced": lambda h: h.tails[0].records.__setitem__(4, (5, "z")),
        "read and taken back": lambda h: h.stints[1].records.append((10, "timed out")),
    },
    checks.readers_get_the_log_in_order: {
        "skipped": lambda h: h.stints[0].records.pop(1),
        "went back": lambda h: h.stints[0].records.append((2, "c")),
        "read an aborted record": lambda h: h.stints[0].records.append((5, "e")),
        "skipped an uncommitted record": lambda h: h.tails[0].records.pop(4),
    },
    checks.the_group_reads_everything: {"missed": lambda h: h.stints[0].records.pop(0)},
    checks.acknowledged_commits_hold: {
        "forgotten at a rebalance": lambda h: h.stints[1].records.insert(0, (1, "b")),
        "forgotten at the end": lambda h: h.group_offsets.update({0: 2}),
    },
    checks.each_record_is_copied_exactly_once: {
        "twice": lambda h: h.copies[0].visible.append((7, "g")),
        "never": lambda h: h.copies[0].visible.pop(),
        "out of order": lambda h: h.copies[0].visible.reverse(),
    },
    checks.replicas_are_byte_equal: {"diverged": lambda h: h.copies[0].digests.update({3: "z"})},
    checks.no_transaction_stays_open: {"hanging": lambda h: setattr(h.events[0], "last_stable_offset", 7)},
}


def test_a_sound_history_passes():
    assert checks.violations(sound()) == {}


def test_a_transaction_in_doubt_may_be_absent():
    hide(history := sound(), "f", "g")
    assert not list(checks.transactions_are_whole_or_absent(history))


@pytest.mark.parametrize(
    ("check", "how"), [(check, how) for check in checks.CHECKS for how in DOCTORINGS[check]]
)
def test_a_doctored_history_is_caught(check, how):
    DOCTORINGS[check][how](history := sound())
    assert check.__name__ in checks.violations(history)
