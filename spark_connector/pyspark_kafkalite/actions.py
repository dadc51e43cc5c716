"""Gives each action on a DataFrame its own offsets, and the same ones to every attempt at a task.

Spark asks a Python source for its tasks once, and runs those for every action. So an action's first task
looks the offsets up again, and leaves them where the other tasks and its own retries find them.
"""

import json
import os
import pickle
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark import TaskContext

from kafkalite import Admin, CommittedOffset, ErrorCode, KafkaliteError, TopicPartition
from pyspark_kafkalite.epochs import Position
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import admin_of, plan
from pyspark_kafkalite.ranges import OffsetRange, report_loss

_COMMIT_PATIENCE_S = 2


@dataclass(frozen=True, slots=True)
class Share:
    """What one task reads of any action's offsets. The shares of a read cover every offset once.

    They never move, since tasks of several actions can make up one result, as in a cached DataFrame.
    """

    partition: TopicPartition | None = None
    start: int = 0
    end: int | None = None  # None for a partition's last task
    planned: frozenset[TopicPartition] | None = None  # the read's last task takes all partitions but these

    def of(self, logs: list[OffsetRange]) -> list[OffsetRange]:
        own, added = [], []
        for log in logs:
            if log.partition == self.partition:
                end = log.end if self.end is None else min(log.end, self.end)
                own.append(replace(log, start=min(max(log.start, self.start), end), end=end))
            elif self.planned is not None and log.partition not in self.planned:
                added.append(log)
        return own + added


def shares_of(tasks: list[OffsetRange]) -> list[Share]:
    """`tasks` are in order, and each partition has at least one."""
    shares = []
    for before, task, after in zip([None, *tasks], tasks, [*tasks[1:], None], strict=False):
        start = task.start if before and before.partition == task.partition else 0
        end = task.end if after and after.partition == task.partition else None
        planned = None if after else frozenset(each.partition for each in tasks)
        shares.append(Share(task.partition, start, end, planned))
    return shares


class Actions:
    """The actions on one DataFrame or view. It is made on the driver, and pickled to the tasks."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._id = uuid.uuid4().hex
        self._driver_folders = _spark_folders()

    def ranges_of(self, share: Share, task: TaskContext) -> list[OffsetRange]:
        # An action on the DataFrame's RDD is no SQL execution. A stage that runs again keeps its id.
        action = task.getLocalProperty("spark.sql.execution.id") or f"stage{task.stageId()}"
        name = f"{self._id}-{action}"
        if self._driver_folders and self._driver_folders == _spark_folders():
            return share.of(self._in_file(Path(self._driver_folders.split(",")[0]), name))
        group = f"{self._options.group_prefix}-{name}"
        with admin_of(self._options, scope=self._id) as admin:
            if share.end is not None:
                return share.of(self._in_group(admin, group))
            # Tasks that start together overwrite each other's offsets, so one that reads to a log's end,
            # which moves, keeps a copy of its own.
            if not (ranges := share.of(_ranges(admin.group_commits(f"{group}-ends")))):
                ranges = share.of(self._in_group(admin, group))
                _commit(admin, f"{group}-ends", ranges)
            return ranges

    def _in_file(self, folder: Path, name: str) -> list[OffsetRange]:
        """In local mode, where the tasks have the driver's folder. Spark removes it when it stops."""
        if not (path := folder / f"kafkalite-read-{name}").exists():
            with tempfile.NamedTemporaryFile(dir=folder) as file, suppress(FileExistsError):
                pickle.dump(plan(self._options), file)
                file.flush()
                os.link(file.name, path)  # of tasks that start together, the first wins
        logs: list[OffsetRange] = pickle.loads(path.read_bytes())
        return logs

    def _in_group(self, admin: Admin, group: str) -> list[OffsetRange]:
        """For executors, which have nothing in common but the cluster."""
        if not _exists(admin, group):
            _commit(admin, group, logs := plan(self._options))
            return logs
        # Before 4.0 Kafka shows a group as soon as its first commit begins.
        deadline_s = time.monotonic() + _COMMIT_PATIENCE_S
        while not (commits := admin.group_commits(group)) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        if not commits or len(commits) < json.loads(commits[0].metadata)["of"]:  # they go with their topic
            report_loss("A topic was deleted while it was read", fail=self._options.fail_on_data_loss)
        return _ranges(commits)


def _exists(admin: Admin, group: str) -> bool:
    try:
        admin.describe_group(group)
    except KafkaliteError as error:
        if error.code != ErrorCode.GROUP_ID_NOT_FOUND:
            raise _with_advice(error, group) from None
        return False
    return True


def _commit(admin: Admin, group: str, ranges: list[OffsetRange]) -> None:
    commits = [
        CommittedOffset(
            each.partition,
            *each.position_at(each.end),
            metadata=json.dumps({"topic_id": each.topic_id, "start": each.start, "of": len(ranges)}),
        )
        for each in ranges
    ]
    try:
        if commits:
            admin.commit_offsets(group, commits)
    except KafkaliteError as error:
        raise _with_advice(error, group) from None


def _with_advice(error: KafkaliteError, group: str) -> KafkaliteError:
    advice = "To read without a group, as of the DataFrame's first action, set freezeOffsets=true"
    return type(error)(f"Cannot keep this action's offsets in group {group}: {error}. {advice}", error.code)


def _ranges(commits: list[CommittedOffset]) -> list[OffsetRange]:
    ranges = []
    for each in sorted(commits, key=lambda each: each.partition):
        noted = json.loads(each.metadata)
        ranges.append(
            OffsetRange.up_to(
                each.partition, noted["topic_id"], noted["start"], Position(each.offset, each.leader_epoch)
            )
        )
    return ranges


def _spark_folders() -> str | None:
    """They have a random part, so only workers of one JVM have the same."""
    return os.environ.get("SPARK_LOCAL_DIRS")
