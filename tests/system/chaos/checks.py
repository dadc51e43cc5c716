"""Judges a history. Each check yields what it finds wrong, and knows nothing of clients or clusters."""

import bisect
import itertools
from collections import Counter, defaultdict

from tests.system.chaos.history import Outcome


def acknowledged_records_keep_their_offsets(history):
    for send, found in _acknowledged(history):
        if found is None or send.offset not in (found, None):
            yield f"{send.value} was acknowledged at {send.partition}@{send.offset}, and is at {found}"


def records_are_stored_once(history):
    counts = Counter(value for log in history.events.values() for _, value in log.stored)
    yield from (f"{value} is stored {count} times" for value, count in counts.items() if count > 1)


def each_writer_keeps_its_order(history):
    latest = {}
    for send, offset in _acknowledged(history):
        if offset is not None:
            if offset <= (before := latest.get((send.writer, send.partition), -1)):
                yield f"{send.value} is at {send.partition}@{offset}, but was sent after the one at {before}"
            latest[send.writer, send.partition] = offset


def nothing_unsent_or_refused_is_stored(history):
    possible = {(send.partition, send.value) for send in history.sends if send.outcome is not Outcome.FAILED}
    for partition, log in history.events.items():
        for offset, value in log.stored:
            if (partition, value) not in possible:
                yield f"{partition}@{offset} holds {value}, which was refused or never sent there"


def transactions_are_whole_or_absent(history):
    """A record outside any must be readable if it is stored."""
    stored = {value for log in history.events.values() for _, value in log.stored}
    visible = {value for log in history.events.values() for _, value in log.visible}
    members = defaultdict(set)
    for send in history.sends:
        members[send.transaction].add(send.value)
    for value in sorted(members.pop(None, set()) & stored - visible):
        yield f"{value} is in no transaction, and is hidden"
    for name, values in members.items():
        outcome, seen = history.transactions[name], values & visible
        allowed = {Outcome.DONE: [values], Outcome.FAILED: [set()], Outcome.UNKNOWN: [values, set()]}
        if seen not in allowed[outcome]:
            yield f"Transaction {name} is {outcome}, and of {sorted(values)} a reader sees {sorted(seen)}"


def no_offset_holds_two_values(history):
    for partition, log in history.events.items():
        stored = dict(log.stored)
        stints = [each for each in history.stints + history.tails if each.partition == partition]
        for reader, records in [
            ("The audit", log.visible),
            *((each.reader, each.records) for each in stints),
        ]:
            for offset, value in records:
                if stored.get(offset) != value:
                    yield f"{reader} read {value} at {partition}@{offset}, which holds {stored.get(offset)}"


def readers_get_the_log_in_order(history):
    """So none skips, goes back, or is given an aborted record."""
    for stints, view in ((history.stints, "visible"), (history.tails, "stored")):
        for stint in stints:
            log = getattr(history.events[stint.partition], view)
            start = bisect.bisect_left(log, stint.records[0]) if stint.records else 0
            due = log[start : start + len(stint.records)]
            if difference := _first_difference(stint.records, due):
                yield f"{stint.reader} read partition {stint.partition}, and got {difference}"


def the_group_reads_everything(history):
    for partition, log in history.events.items():
        read = {
            record for stint in history.stints if stint.partition == partition for record in stint.records
        }
        if missed := sorted(set(log.visible) - read):
            yield f"The group missed {len(missed)} records of partition {partition}, from {missed[0]}"


def acknowledged_commits_hold(history):
    def committed(partition, by_s):
        commits = [each for each in history.commits if each.partition == partition]
        return max((each.offset for each in commits if each.acknowledged_s < by_s), default=0)

    for stint in history.stints:
        if stint.records and (first := stint.records[0][0]) < (
            due := committed(stint.partition, stint.began_s)
        ):
            yield f"{stint.reader} began at {stint.partition}@{first}, after a commit of {due}"
    for partition in history.events:
        if (kept := history.group_offsets.get(partition, 0)) < (due := committed(partition, float("inf"))):
            yield f"The group ends at {partition}@{kept}, after a commit of {due}"


def each_record_is_copied_exactly_once(history):
    for partition, log in history.events.items():
        copies = [value for _, value in history.copies[partition].visible]
        if difference := _first_difference(copies, [value for _, value in log.visible]):
            yield f"The copy of partition {partition} has {difference}"


def replicas_are_byte_equal(history):
    for name, log in _logs(history):
        if len(set(log.digests.values())) != 1:
            yield f"The replicas of {name} differ: {log.digests}"


def no_transaction_stays_open(history):
    for name, log in _logs(history):
        if log.last_stable_offset != log.high_watermark:
            yield f"{name} is stable to {log.last_stable_offset}, and committed to {log.high_watermark}"


CHECKS = (
    acknowledged_records_keep_their_offsets,
    records_are_stored_once,
    each_writer_keeps_its_order,
    nothing_unsent_or_refused_is_stored,
    transactions_are_whole_or_absent,
    no_offset_holds_two_values,
    readers_get_the_log_in_order,
    the_group_reads_everything,
    acknowledged_commits_hold,
    each_record_is_copied_exactly_once,
    replicas_are_byte_equal,
    no_transaction_stays_open,
)


def violations(history):
    """The first few findings of each check that has any."""
    return {check.__name__: found for check in CHECKS if (found := list(itertools.islice(check(history), 5)))}


def _acknowledged(history):
    """Each such send, with the offset at which it is stored, if it is."""
    offsets = {(each, value): offset for each, log in history.events.items() for offset, value in log.stored}
    sends = [send for send in history.sends if send.outcome is Outcome.DONE]
    return [(send, offsets.get((send.partition, send.value))) for send in sends]


def _logs(history):
    for topic, logs in (("events", history.events), ("copies", history.copies)):
        yield from ((f"{topic}-{partition}", log) for partition, log in logs.items())


def _first_difference(found, due):
    pairs = itertools.zip_longest(found, due)
    return next((f"{one} in place of {other}" for one, other in pairs if one != other), None)
