"""The topics that a run reads, and what they hold that a destination does not."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from kafkalite import ConfigError, KafkaliteError, Security, TopicPartition, UnknownTopicError
from pyspark_kafkalite.epochs import Position
from pyspark_kafkalite.ingest import bounds
from pyspark_kafkalite.ingest.backlog import Backlog, refusal, whats_new
from pyspark_kafkalite.ingest.bounds import Bound, Place
from pyspark_kafkalite.ingest.checkpoint import START_AFRESH, Checkpoint
from pyspark_kafkalite.ingest.transactions import HeldBack, held_back
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import admin_of, choose_partitions, plan
from pyspark_kafkalite.ranges import OffsetRange

# An application's properties have these, and a run has no use for them.
_OF_JAVA_CONSUMERS = (
    "auto.offset.reset",
    "enable.auto.commit",
    "interceptor.classes",
    "key.deserializer",
    "value.deserializer",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """The topics at one moment, beside a checkpoint."""

    cluster_id: str
    topic_ids: dict[str, str]  # the checkpoint's, and those that join it
    starts: dict[TopicPartition, Position]  # of every partition of those
    logs: list[OffsetRange]  # all that each partition which is read holds
    ranges: list[OffsetRange]  # the part of each to land, perhaps empty
    losses: list[str]
    held_back: list[HeldBack]
    offsets_past_end: int
    is_last: bool  # once these ranges have landed, nothing before the end is left
    used_start: bool
    deleted: list[str]  # the checkpoint's topics that are known to be gone

    def behind(self, positions: Mapping[TopicPartition, Position]) -> list[str]:
        """The topics that have offsets from these positions on."""
        return sorted({log.partition.topic for log in self.logs if positions[log.partition].offset < log.end})


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    options: ReadOptions
    names: list[str]  # empty with a pattern
    pattern: str | None
    start: Bound | None
    end: Bound | None
    accept_loss: bool

    @classmethod
    def parse(
        cls,
        topics: str | Sequence[str] | re.Pattern[str],
        *,
        servers: str,
        security: Security | None,
        kafka_config: Mapping[str, str] | None,
        start: Place | None,
        end: Place | None,
        accept_loss: bool,
    ) -> Self:
        """Touches nothing."""
        pattern, names = None, []
        if isinstance(topics, re.Pattern):
            pattern = _whole_name(topics)
            chosen = {"subscribePattern": pattern}
        else:
            text = topics if isinstance(topics, str) else ",".join(topics)
            if not (names := sorted(set(filter(None, map(str.strip, text.split(",")))))):
                raise ConfigError("Name a topic to ingest")
            chosen = {"subscribe": ",".join(names)}
        source = cls(
            options=_read_options({"servers": servers, **chosen}, security, kafka_config or {}),
            names=names,
            pattern=pattern,
            start=None if start is None else bounds.parse_bound(start, "start"),
            end=None if end is None else bounds.parse_bound(end, "end"),
            accept_loss=accept_loss,
        )
        bounds.check_order(source.start, source.end)
        return source

    def check_topics(self, on_no_match: Callable[[KafkaliteError], None] | None = None) -> None:
        """Refuses a topic that does not exist, so that a misspelt name makes no destination."""
        if not choose_partitions(self.options):
            error = UnknownTopicError("The pattern matches the whole name of no topic")
            if not on_no_match:
                raise error
            on_no_match(error)

    def survey(self, last: Checkpoint | None) -> Survey:
        began_s = time.time()
        logs = plan(self.options)
        with admin_of(self.options) as admin:
            cluster_id = admin.describe_cluster().cluster_id
            held = held_back(admin, self.options, logs)
        ids = {log.partition.topic: log.topic_id for log in logs}
        remade = self._check_against(last, cluster_id, ids) if last else []
        known = {p: at for p, at in last.positions.items() if p.topic not in remade} if last else {}
        fresh = [log for log in logs if not self._is_owed(last, log.partition.topic)]
        known |= self._starts(fresh, logs)
        known |= {log.partition: Position(log.start) for log in logs if log.partition.topic in remade}

        backlog = whats_new(logs, known, self.options)
        losses = [f"{_remade(name)}, and whatever had not landed is gone" for name in remade] + backlog.losses
        certain, possible, deleted = self._deletions(last, ids) if last else ([], [], [])
        losses += certain
        if losses and not self.accept_loss:
            raise refusal(losses)
        ranges, is_last = self._up_to_end(backlog, logs, held, began_s)
        return Survey(
            cluster_id=cluster_id,
            topic_ids=(last.topic_ids if last else {}) | ids,
            starts=known | backlog.starts,
            logs=logs,
            ranges=ranges,
            losses=losses + possible,
            held_back=held,
            offsets_past_end=sum(each.size for each in backlog.ranges) - sum(each.size for each in ranges),
            is_last=is_last,
            used_start=bool(fresh),
            deleted=deleted,
        )

    def _check_against(self, last: Checkpoint, cluster_id: str, ids: dict[str, str]) -> list[str]:
        """Refuses another ingest's destination. Gives the topics that were deleted and made again."""
        held = sorted(last.topic_ids)
        if held and not any(name in self.names or _matches(self.pattern, name) for name in held):
            raise ConfigError(
                f"The directory holds the topic {held[0]}, which this run does not read. "
                "Name it as well, or ingest to a new directory"
            )
        if cluster_id != last.cluster_id:
            raise ConfigError(
                f"The directory holds the records of another cluster, {last.cluster_id}, and these servers "
                f"are of {cluster_id}. Give that cluster's servers, or ingest to a new directory"
            )
        # A broker that was upgraded gives ids to topics that had none.
        remade = [name for name, now in ids.items() if now and (last.topic_ids.get(name) or now) != now]
        if remade and remade == held == self.names:
            raise ConfigError(f"{_remade(remade[0])}, so its offsets name other records. {START_AFRESH}")
        return remade

    def _deletions(self, last: Checkpoint, ids: dict[str, str]) -> tuple[list[str], list[str], list[str]]:
        """Of the pattern's topics that have just gone: the certain losses, and the possible ones.

        Then all topics that are gone. No broker can tell what a topic held when it was deleted.
        """
        missing = sorted(last.topic_ids.keys() - ids.keys())
        gone = [name for name in missing if _matches(self.pattern, name) and name not in last.deleted]
        certain = [
            f"The topic {name} was deleted with offsets unlanded" for name in gone if name in last.behind
        ]
        possible = [
            f"The topic {name} was deleted, and any records written to it since it was last read are gone"
            for name in gone
            if name not in last.behind
        ]
        return certain, possible, [name for name in missing if name in gone or name in last.deleted]

    def _is_owed(self, last: Checkpoint | None, topic: str) -> bool:
        """Whether an earlier run has taken the topic on, or would have if it had been there."""
        return last is not None and (topic in last.topic_ids or _matches(last.pattern, topic))

    def _starts(self, fresh: list[OffsetRange], logs: list[OffsetRange]) -> dict[TopicPartition, Position]:
        if not fresh:
            return {}
        start = "earliest" if self.start is None else self.start
        bounds.check_partitions(start, "start", logs)
        return {p: Position(offset) for p, offset in bounds.start_offsets(start, fresh, self.options).items()}

    def _up_to_end(
        self, backlog: Backlog, logs: list[OffsetRange], held: list[HeldBack], began_s: float
    ) -> tuple[list[OffsetRange], bool]:
        if self.end is None:
            return backlog.ranges, False
        bounds.check_partitions(self.end, "end", logs)
        ends = bounds.find_ends(self.end, backlog.ranges, logs, self.options)
        pairs = list(zip(backlog.ranges, ends, strict=True))
        short = {each.partition for each, end in pairs if not end.is_reached}
        if bounds.has_passed(self.end, began_s):  # a quiet partition may never have a record after the end
            is_last = short.isdisjoint((each.topic, each.partition) for each in held)
        else:
            is_last = bool(pairs) and not short
        return [replace(each, end=max(each.start, end.offset)) for each, end in pairs], is_last


def _read_options(own: dict[str, str], security: Security | None, config: Mapping[str, str]) -> ReadOptions:
    theirs = {f"kafka.{name}": str(value) for name, value in config.items() if name not in _OF_JAVA_CONSUMERS}
    options = ReadOptions.parse(own | theirs)
    settings = options.consumer_settings
    if settings.get("isolation_level") == "read_uncommitted":
        raise ConfigError("An ingest lands only committed records: remove isolation.level")
    if security and "security" in settings:
        raise ConfigError(
            "Credentials are given twice: keep either those among Kafka's properties or the others"
        )
    return replace(options, consumer_settings={"security": security, **settings})


def _whole_name(pattern: re.Pattern[str]) -> str:
    """Kafka's consumers match all of a name, and Spark's `subscribePattern` any part of it."""
    flags = {"i": re.IGNORECASE, "x": re.VERBOSE}
    letters = "".join(letter for letter, flag in flags.items() if pattern.flags & flag)
    text = re.sub(r"\A(\(\?[a-zL]+\))+", "", pattern.pattern)  # flags are allowed only at the start
    return rf"\A(?{letters}:{text})\Z"


def _matches(pattern: str | None, topic: str) -> bool:
    return bool(pattern and re.search(pattern, topic))


def _remade(topic: str) -> str:
    return f"The topic {topic} was deleted and made again since the last run"
