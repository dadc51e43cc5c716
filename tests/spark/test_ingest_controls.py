"""Which topics a run reads, where it starts and ends, and how it follows. The tasks run in this process."""

import json
import os
import re
import signal
import threading
import time
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from kafkalite import ConfigError, Producer, TimedOutError, UnknownTopicError
from pyspark_kafkalite.ingest import DataLossError, DestinationBusyError, TooManyRejectedError, ingest
from pyspark_kafkalite.ingest.source import Source
from pyspark_kafkalite.ingest.tally import RejectionLimit, RunCounts
from tests.spark.landed import places_in, replace_spark, run_in_turn, table_in


def second(number):
    """The fixture's topic has the record of that offset then."""
    return datetime.fromtimestamp(number, UTC)


def span(start, end):
    return [(partition, offset) for partition in range(2) for offset in range(start, end)]


@pytest.fixture
def run(shared_cluster, topic, tmp_path, monkeypatch):
    replace_spark(monkeypatch)
    return lambda topics=topic, **options: ingest(
        topics, **{"to": tmp_path, "servers": shared_cluster.grpc_servers} | options
    )


@pytest.fixture
def send(shared_cluster, topic):
    with Producer(shared_cluster.grpc_servers) as producer:
        yield lambda to=topic, partition=0, **rest: producer.send(
            to, b"x", partition=partition, **rest
        ).result()


def counts_in(directory):
    return {
        each["values"]: each["counts"] for each in table_in(directory)["topic"].value_counts().to_pylist()
    }


def test_topics_join_and_leave_a_destination_and_none_lands_twice(run, send, topic, tmp_path, shared_admin):
    shared_admin.create_topic(other := f"{topic}-b")
    send(other), send(other)
    run()

    summary = run([other, topic], start=-1)

    assert (summary.records, summary.topic, summary.offsets) == (1, f"{topic},{other}", {})
    assert summary.topic_offsets == {topic: {0: 10, 1: 10}, other: {0: 2}}
    send(), send(other)
    assert (run(other).records, run(f"{topic}, {other}").records) == (1, 1)
    assert counts_in(tmp_path) == {topic: 21, other: 2}


def test_tasks_that_begin_at_the_same_offset_of_two_topics_keep_their_own_files(
    run, send, topic, tmp_path, shared_admin, monkeypatch
):
    monkeypatch.setattr("pyspark_kafkalite.ingest.backlog.MAX_TASK_OFFSETS", 1)
    shared_admin.create_topic(other := f"{topic}-b")
    send(other)

    run([topic, other], end=1)

    assert counts_in(tmp_path) == {topic: 2, other: 1}


def test_a_pattern_matches_whole_names_and_lands_later_topics_whole(run, send, topic, tmp_path, shared_admin):
    pattern = re.compile(f"(?i){topic.upper()}(-[a-z])?")
    assert run(pattern, start="latest").records == 0
    for name in (f"{topic}-a", f"{topic}-b", f"{topic}-dead", f"old-{topic}"):
        shared_admin.create_topic(name)
        send(name), send(name)
    shared_admin.delete_records({(f"{topic}-b", 0): 1})

    with pytest.raises(DataLossError, match=f"Offsets 0 to 0 of {topic}-b-0"):
        run(pattern, start="latest")
    run(pattern, start="latest", accept_loss=True)

    assert counts_in(tmp_path) == {f"{topic}-a": 2, f"{topic}-b": 1}
    with pytest.raises(UnknownTopicError, match="whole name"):
        run(re.compile(topic[1:]))


def test_a_topic_that_is_made_again_is_a_loss_however_long_it_was_gone(
    run, send, topic, tmp_path, shared_admin
):
    pattern = re.compile(f"{topic}.*")
    shared_admin.create_topic(f"{topic}-stays")
    run(pattern)
    shared_admin.delete_topic(topic)
    send(f"{topic}-stays")
    assert run(pattern).records == 1
    shared_admin.create_topic(topic)
    send()

    with pytest.raises(DataLossError, match=f"{topic} was deleted and made again"):
        run(pattern)

    summary = run(pattern, accept_loss=True)
    assert (summary.records, len(summary.losses)) == (1, 1)
    shared_admin.add_partitions(topic, 2)
    send(partition=1)
    assert (run(pattern).losses, counts_in(tmp_path)[topic]) == ([], 22)


@pytest.mark.parametrize(
    ("start", "end", "wanted"),
    [
        (3, 5, span(3, 5)),
        (-3, -1, span(7, 9)),
        (-99, 99, span(0, 10)),
        (second(2.5), "1970-01-01T01:00:05+01:00", span(3, 5)),
        (second(8).astimezone(timezone(timedelta(hours=-5))), datetime(2999, 1, 1, tzinfo=UTC), span(8, 10)),
        (second(99), None, []),
        ({"0": 9, "1": -2}, {0: -1, 1: 1}, [(0, 9), (1, 0)]),
    ],
)
def test_a_run_lands_from_its_start_to_just_before_its_end(run, topic, tmp_path, start, end, wanted):
    start, end = [{topic: each} if isinstance(each, dict) else each for each in (start, end)]

    run(start=start, end=end)

    assert places_in(tmp_path) == wanted


def test_a_checkpoint_outranks_a_start_and_an_end_never_moves_it_back(run, tmp_path):
    first = run(start=2, end=4)
    assert (first.start_ignored, first.offsets, first.offsets_past_end) == (False, {0: 4, 1: 4}, 12)

    assert run(start=5, end=6).start_ignored
    assert run(end=1).offsets == run(end=second(1)).offsets == {0: 6, 1: 6}
    assert places_in(tmp_path) == span(2, 6)


def test_ends_in_turn_land_late_records_once_and_a_wrong_clock_holds_back_only_until_it_is_passed(
    run, send, tmp_path
):
    for seconds in (5, 900, 11, 12, 13):
        send(timestamp=1000 * seconds)

    assert run(end=second(7)).offsets == {0: 7, 1: 7}
    stuck = run(end=second(13))
    assert (stuck.offsets, stuck.offsets_past_end) == ({0: 11, 1: 10}, 4)
    run(end=12)
    assert run(end=second(13)).offsets == {0: 14, 1: 10}
    assert places_in(tmp_path) == sorted([*span(0, 10), *((0, offset) for offset in range(10, 14))])


def test_a_record_stamped_years_ahead_holds_back_no_end_and_moves_no_start(
    run, send, topic, tmp_path, shared_admin
):
    shared_admin.create_topic(lax := f"{topic}-lax", 1, config={"message.timestamp.after.max.ms": 2**63 - 1})
    wrong = int(time.time()) + 10**8
    for seconds in (wrong, 11, 12, wrong, 14, wrong):
        send(lax, timestamp=1000 * seconds)

    ends = [run(lax, to=tmp_path / "ends", end=second(end)).offsets[0] for end in (11, 12, 13, 15)]

    assert ends == [0, 2, 3, 5]
    assert run(lax, to=tmp_path / "start", start=second(12)).records == 4


@pytest.mark.parametrize("end", [None, 5])
def test_a_patterns_deleted_topic_is_reported_once_and_refused_if_it_is_known_to_have_had_more(
    run, topic, shared_admin, end
):
    pattern = re.compile(f"{topic}.*")
    shared_admin.create_topic(f"{topic}-stays")
    run(pattern, end=end)
    shared_admin.delete_topic(topic)

    if end:
        with pytest.raises(DataLossError, match=f"{topic} was deleted with offsets unlanded"):
            run(pattern)
    [loss] = run(pattern, accept_loss=bool(end)).losses

    assert f"{topic} was deleted" in loss
    assert run(pattern).losses == []


def test_a_start_that_retention_has_removed_is_a_loss(run, topic, shared_admin):
    shared_admin.delete_records({(topic, 0): 4})

    with pytest.raises(DataLossError, match="Offsets 2 to 3"):
        run(start=2)
    assert run(start=2, accept_loss=True).records == 14


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": 11}, "ends at offset 10"),
        ({"start": "2999-01-01T00:00Z"}, "in the future"),
        ({"start": 5, "end": 4}, "before the start"),
        ({"start": second(5), "end": second(4)}, "before the start"),
        ({"end": 1_700_000_000}, "If that is a time"),
        ({"end": 20240131}, "If that is a time"),
        ({"start": {"other": {0: 1}}}, "names other-0"),
        ({"end": {}}, "must name every partition"),
        ({"start": {"t": [1]}}, "start must be"),
        ({"end": "yesterday"}, "end must be"),
        ({"end": True}, "end must be"),
        ({"kafka_config": {"isolation.level": "read_uncommitted"}}, "only committed"),
        ({"topics": []}, "Name a topic"),
        ({"interval_s": 5}, "add --follow"),
        ({"follow": True, "interval_s": float("nan")}, "interval must be"),
        ({"follow": True, "end": -1}, "ends only at"),
    ],
)
def test_controls_that_cannot_be_met_are_refused_and_leave_no_checkpoint(run, tmp_path, options, cause):
    with pytest.raises(ConfigError, match=cause):
        run(**options)

    assert not list(tmp_path.rglob("*.json"))


def test_a_time_needs_a_zone_unless_the_machine_is_on_utc(run, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5")
            time.tzset()
            with pytest.raises(ConfigError, match="1970-01-02T00:00:00Z or 1970-01-02T00:00:00-05:00"):
                run(end=date(1970, 1, 2))
            patch.setenv("TZ", "UTC")
            time.tzset()
            assert run(end="1970-01-01T00:00:03").records == 6
    finally:
        time.tzset()


class Passes(threading.Event):
    """A stop that takes one of its steps after each pass, and is set when they have run out."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def wait(self, timeout):
        if not self.steps:
            return True
        self.steps.pop(0)()
        return False


def test_a_follower_finds_new_topics_and_partitions_keeps_its_lock_and_commits_nothing_while_idle(
    run, send, topic, tmp_path, shared_admin
):
    pattern, passes, stamps = re.compile(f"{topic}-.*"), [], []

    def add_a_topic():
        shared_admin.create_topic(f"{topic}-new")
        send(f"{topic}-new")

    def add_a_partition():
        shared_admin.add_partitions(f"{topic}-new", 2)
        send(f"{topic}-new", partition=1)

    def look():
        stamps.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()})
        with pytest.raises(DestinationBusyError):
            run()

    stop = Passes(add_a_topic, add_a_partition, look, look)
    summary = run(pattern, start="latest", follow=True, stop=stop, on_landed=passes.append)

    assert [each.records for each in passes] == [0, 1, 1]
    assert (summary.records, summary.offsets, summary.start_ignored) == (2, {0: 1, 1: 1}, False)
    assert stamps[0] == stamps[1]
    assert not [path for path in stamps[0] if "staging" in path.parts]


def test_a_follower_waits_for_records_to_infer_from_and_keeps_its_start_meanwhile(
    run, topic, shared_admin, shared_cluster
):
    shared_admin.create_topic(empty := f"{topic}-empty")
    stop = Passes(
        *[lambda value=value: shared_cluster.produce(empty, [value]) for value in ({"a": 1}, {"b": "x"})]
    )

    summary = run(empty, schema="infer", start="latest", follow=True, stop=stop)

    assert (summary.records, summary.schema) == (2, "a BIGINT, b STRING")


def test_a_follower_waits_for_an_end_that_is_beyond_the_log(run, send, tmp_path):
    stop = Passes(send, lambda: [send(partition=number) for number in (0, 1, 1)], pytest.fail)

    assert run(follow=True, end=11, stop=stop).offsets_past_end == 2
    assert places_in(tmp_path) == span(0, 11)


def test_a_follower_ends_once_its_time_has_passed_and_no_transaction_is_open(run, topic, shared_cluster):
    with Producer(shared_cluster.grpc_servers, transactional_id=topic) as slow:
        slow.begin_transaction()
        slow.send(topic, b"open", partition=0, timestamp=0).result()

        def commit():
            slow.commit_transaction()
            shared_cluster.records(topic, count=21)  # once its marker is written

        assert run(follow=True, end=second(60), stop=Passes(commit, pytest.fail)).records == 21


def test_a_follower_goes_on_after_a_timeout_in_its_plan_or_in_a_task(run, tmp_path, monkeypatch):
    survey, errors = Source.survey, []

    def flaky_survey(*arguments):
        if not errors:
            raise TimedOutError("plan")
        return survey(*arguments)

    def flaky_tasks(tasks):
        results = run_in_turn(tasks)
        if len(errors) < 2:
            raise TimedOutError("task")
        return results

    monkeypatch.setattr(Source, "survey", flaky_survey)
    replace_spark(monkeypatch, flaky_tasks)

    assert run(follow=True, interval_s=0.01, end=10, on_retry=errors.append).records == 20
    assert (list(map(str, errors)), places_in(tmp_path)) == (["plan", "task"], span(0, 10))


def test_a_follower_bears_with_a_missing_topic_for_a_while_and_then_fails(
    run, topic, shared_admin, monkeypatch
):
    errors = []
    stop = Passes(
        lambda: shared_admin.delete_topic(topic),
        lambda: monkeypatch.setattr("pyspark_kafkalite.ingest.follow.UNKNOWN_TOPIC_PATIENCE_S", 0),
    )

    with pytest.raises(UnknownTopicError):
        run(follow=True, stop=stop, on_retry=errors.append)
    assert list(map(type, errors)) == [UnknownTopicError]


def test_an_interrupt_during_a_commit_lets_it_finish(run, tmp_path, monkeypatch, request):
    # A shell makes its background jobs ignore SIGINT, and pytest may be one.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    replace, sent = os.replace, []

    def interrupted(source, target):
        if str(target).endswith(".parquet") and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)

    assert run(follow=True).records == len(places_in(tmp_path)) == 20
    assert not json.loads((tmp_path / "_kafkalite" / "checkpoint.json").read_text())["moves"]


def test_a_small_commit_is_judged_with_the_hundred_values_before_it():
    def check(limit, records, rejected):
        limit.check([RunCounts(records=records, rejected=rejected)])

    default, strict = RejectionLimit(None), RejectionLimit(1)
    for _ in range(9):
        check(default, 10, 10)
    with pytest.raises(TooManyRejectedError, match=r"rejects 100 of 100 .* none of the last 10 "):
        check(default, 10, 10)

    check(strict, 10**6, 0)
    check(strict, 1, 1)
    with pytest.raises(TooManyRejectedError, match="rejects 2 of 100"):
        check(strict, 1, 1)
