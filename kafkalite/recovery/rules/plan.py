"""What a lost or restored ZooKeeper should hold, from the brokers' directories and what is left of it.

Usually every directory knows some part of one history, and the latest knowledge wins. But a broker that knew
no better may have gone on from the restored ZooKeeper. Then there are two branches, which have given the same
leader epochs to different records, so each partition takes its logs from one branch alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kafkalite.api.control import LogEnd, PartitionState, StoredLog, Term, Topic
from kafkalite.api.entities import EntityConfig, broker_path
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.dynamic_settings import with_dynamic
from kafkalite.config.topic_config import TopicConfig
from kafkalite.controller.rules.topics import internal_topic_config
from kafkalite.metadata.rules.known_cluster import (
    KnownCluster,
    KnownTopic,
    Placement,
    includes,
    lag_in_history,
    lag_in_logs,
)

RECOVERY_TERM = "recovery-"  # how the id of the term that a recovery adds begins
_EPOCH_GAP = 1000  # over the epochs that were given to brokers whose directories are missing
_KEEP_ALL = {"retention.ms": "-1", "retention.bytes": "-1"}
_EMPTY = LogEnd(-1, 0)


@dataclass(frozen=True, slots=True)
class DirectoryReport:
    """All that a recovery needs of one stopped broker's directory."""

    broker_id: int
    cluster_id: str
    directory_id: str
    life: int
    known: KnownCluster
    logs: Mapping[TopicPartition, StoredLog]

    def end(self, partition: TopicPartition, topic_id: str) -> LogEnd:
        log = self.logs.get(partition)
        return log.end if log and log.topic_id == topic_id else _EMPTY

    def lag(self, zookeeper: KnownCluster) -> str | None:
        """Why its broker would refuse that ZooKeeper."""
        known = self.known
        lag = lag_in_history(
            known.term, known.controller_epoch, zookeeper.history, zookeeper.controller_epoch
        )
        return lag or (None if known.term else lag_in_logs(self.broker_id, self.logs, zookeeper))


@dataclass(slots=True)
class RecoveryPlan:
    history: tuple[Term, ...]  # without the recovery's own term
    controller_epoch: int
    last_producer_id: int
    # No state has a leader. The broker epochs in `eligible` are for whoever writes them to fill in.
    topics: list[Topic] = field(default_factory=list)
    deleted_topic_ids: list[str] = field(default_factory=list)
    entities: tuple[EntityConfig, ...] = ()
    set_aside: dict[int, list[TopicPartition]] = field(default_factory=dict)  # by broker
    missing: list[int] = field(default_factory=list)  # brokers that have replicas, and no report
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Branch:
    known: KnownCluster  # the latest on it
    reports: list[DirectoryReport]  # of the directories that know nothing outside it


def plan_recovery(
    reports: Sequence[DirectoryReport], zookeeper: KnownCluster, config: BrokerConfig
) -> RecoveryPlan:
    return _Planner(reports, zookeeper, config).plan()


def _find_branches(reports: Sequence[DirectoryReport], zookeeper: KnownCluster) -> list[_Branch]:
    """The one to prefer is first: that of the latest recovery, or else the one that ZooKeeper has lost."""

    def lateness(known: KnownCluster) -> tuple[bool, int, int, int]:
        writes = known.term.writes if known.term else 0
        return bool(known.term), known.controller_epoch, writes, known.sequence

    branches: list[_Branch] = []
    for known in sorted([zookeeper, *(each.known for each in reports)], key=lateness, reverse=True):
        if not any(includes(branch.known.history, known.term) for branch in branches):
            branches.append(
                _Branch(known, [each for each in reports if includes(known.history, each.known.term)])
            )

    def preference(branch: _Branch) -> tuple[int, bool, int]:
        recoveries = [term.epoch for term in branch.known.history if term.id.startswith(RECOVERY_TERM)]
        is_lost = not includes(zookeeper.history, branch.known.term)
        return max(recoveries, default=0), is_lost, len(branch.reports)

    return sorted(branches, key=preference, reverse=True)


class _Planner:
    def __init__(
        self, reports: Sequence[DirectoryReport], zookeeper: KnownCluster, config: BrokerConfig
    ) -> None:
        self._reports = {report.broker_id: report for report in reports}
        self._branches = _find_branches(reports, zookeeper)
        self._config = with_dynamic(config, self._branches[0].known.entities.get(broker_path(None)), {})
        self._witnesses = [zookeeper, *(report.known for report in reports)]
        self._plan = RecoveryPlan(
            self._branches[0].known.history,
            max(known.controller_epoch for known in self._witnesses) + _EPOCH_GAP,
            max(known.last_producer_id for known in self._witnesses),
        )
        self._troubled: dict[str, list[TopicPartition]] = {}  # by what the operator should know of them
        self._indexes: dict[tuple[str, str], dict[int, list[int]]] = {}  # by topic and its id: the holders
        for report in reports:
            for (name, index), log in report.logs.items():
                self._indexes.setdefault((name, log.topic_id), {}).setdefault(index, []).append(
                    report.broker_id
                )

    def plan(self) -> RecoveryPlan:
        plan = self._plan
        deleted = {id for known in self._witnesses for id in known.deleted_topic_ids}
        # One branch may have deleted a topic that another went on using. Its logs are set aside.
        in_use = {
            topic.id
            for branch in self._branches
            for topic in branch.known.topics.values()
            if topic.id not in branch.known.deleted_topic_ids
        }
        plan.deleted_topic_ids = sorted(deleted - in_use)
        chosen = self._choose_topics(deleted)
        plan.topics = [self._topic(name, chosen[name]) for name in sorted(chosen)]
        for (name, id), holders in self._indexes.items():
            if (name not in chosen or chosen[name].id != id) and id not in deleted - in_use:
                for index, broker_ids in holders.items():
                    self._set_aside(
                        TopicPartition(name, index), broker_ids, "their topic is gone or replaced"
                    )
        plan.entities = self._choose_entities()
        replicas = {id for topic in plan.topics for state in topic.partitions for id in state.replicas}
        plan.missing = sorted(replicas - self._reports.keys())
        plan.warnings += [f"{text}: {', '.join(map(str, ids))}" for text, ids in self._troubled.items()]
        return plan

    def _choose_entities(self) -> tuple[EntityConfig, ...]:
        """One branch's alone: a mixture could bring back a user or a permission that was taken away."""
        chosen, *others = (branch.known.entities for branch in self._branches)
        if disputed := sorted({path for other in others for path in chosen.news(other.listed(), full=True)}):
            self._plan.warnings.append(f"Brokers disagree on these, so check them: {', '.join(disputed)}")
        return chosen.listed()

    def _choose_topics(self, deleted: set[str]) -> dict[str, KnownTopic]:
        chosen: dict[str, KnownTopic] = {}
        for branch in self._branches:
            for name, topic in branch.known.topics.items():
                if topic.id not in deleted:
                    first = chosen.setdefault(name, topic)
                    if first.id == topic.id and first.config != topic.config:
                        chosen[name] = self._with_safer_config(name, first, topic.config)
        known_ids = deleted | {topic.id for known in self._witnesses for topic in known.topics.values()}
        for (name, id), holders in self._indexes.items():
            # Logs from version 0.1 may be of a topic that was made again after the backup.
            remember_nothing = not any(
                self._reports[each].known.term for ids in holders.values() for each in ids
            )
            if id not in deleted and (name not in chosen or (id not in known_ids and remember_nothing)):
                chosen[name] = self._from_logs(name, id)
        return chosen

    def _with_safer_config(self, name: str, topic: KnownTopic, other: dict[str, str]) -> KnownTopic:
        def never_expires(properties: dict[str, str]) -> bool:
            config = self._config.topic_defaults.overridden(properties)
            return (
                "delete" not in config.cleanup_policy or config.retention_ms == config.retention_bytes == -1
            )

        config = topic.config | (
            _KEEP_ALL if never_expires(other) and not never_expires(topic.config) else {}
        )
        self._plan.warnings.append(f"Brokers disagree on the settings of {name}. Those not taken are {other}")
        return KnownTopic(topic.id, config, topic.partitions)

    def _from_logs(self, name: str, id: str) -> KnownTopic:
        if name in INTERNAL_TOPICS:
            return KnownTopic(id, internal_topic_config(name, self._config), {})
        self._plan.warnings.append(
            f"Only its logs tell of {name}. It is set to keep every record until you restore its settings, "
            "and any empty partitions at its end must be added again"
        )
        return KnownTopic(id, _KEEP_ALL | {"cleanup.policy": "delete"}, {})

    def _topic(self, name: str, chosen: KnownTopic) -> Topic:
        versions = [
            (branch, topic.partitions if topic and topic.id == chosen.id else {})
            for branch in self._branches
            for topic in [branch.known.topics.get(name)]
        ]
        holders = self._indexes.get((name, chosen.id), {})
        count = 1 + max([*holders, *(index for _, placements in versions for index in placements)], default=0)
        if name in INTERNAL_TOPICS and not chosen.partitions:
            count = max(count, self._config.offsets_topic_num_partitions)
            self._plan.warnings.append(
                f"{name} is taken to have {count} partitions, as offsets.topic.num.partitions says"
            )
        factor = (
            len(chosen.partitions[0].replicas)
            if chosen.partitions
            else max(map(len, holders.values()), default=1)
        )
        config, states = self._config.topic_defaults.overridden(chosen.config), []
        for index in range(count):
            placed = [(branch, placements[index]) for branch, placements in versions if index in placements]
            placed = placed or [
                (self._branches[0], self._new_placement(index, holders.get(index, []), factor))
            ]
            states.append(self._state(TopicPartition(name, index), chosen.id, config, placed))
        return Topic(name, chosen.id, chosen.config, tuple(states))

    def _new_placement(self, index: int, holders: list[int], factor: int) -> Placement:
        brokers = sorted(self._reports)
        in_turn = [brokers[(index + step) % len(brokers)] for step in range(len(brokers))]
        replicas = sorted(in_turn, key=lambda id: id not in holders)[: max(factor, len(holders))]
        return Placement(replicas, (), (), 0, replicas)

    def _state(
        self, id: TopicPartition, topic_id: str, config: TopicConfig, placed: list[tuple[_Branch, Placement]]
    ) -> PartitionState:
        branch, placement = self._choose_branch(id, topic_id, config, placed)
        all_ends = {broker_id: report.end(id, topic_id) for broker_id, report in self._reports.items()}
        ends = {report.broker_id: all_ends[report.broker_id] for report in branch.reports}
        self._set_aside(
            id,
            [broker_id for broker_id, end in all_ends.items() if broker_id not in ends and end != _EMPTY],
            "other brokers went on without it",
        )
        replicas = _with_newcomers(placement.replicas, ends, branch)
        present = [replica for replica in replicas if replica in ends]
        absent = [replica for replica in placement.electable if replica not in self._reports]
        epoch = _EPOCH_GAP + max(
            *(each.leader_epoch for _, each in placed), *(end.epoch for end in all_ends.values())
        )
        best = max((ends[replica] for replica in present), default=_EMPTY)
        eligible = [replica for replica in present if ends[replica] == best]
        unclean_epoch, offline_epoch = placement.unclean_epoch, None
        if replicas == tuple(placement.replicas) and not set(placement.electable) & set(present):
            if absent or not placement.electable:
                eligible = absent
                self._note(id, "These stay offline until a missing broker returns, or an unclean election")
            else:
                eligible, unclean_epoch = (
                    eligible or [each for each in replicas if each in self._reports],
                    epoch,
                )
                self._note(id, "These may lack records, because no replica that was in sync is left")
        elif placement.offline_epoch is not None and replicas == tuple(placement.replicas):
            # The latest epoch may be a lone leader's, with a short log. The election knows how to tell.
            eligible = [replica for replica in placement.electable if replica in present or replica in absent]
            offline_epoch = placement.offline_epoch
        return PartitionState(
            index=id.partition,
            replicas=replicas,
            adding=tuple(each for each in placement.adding if each in replicas),
            removing=tuple(each for each in placement.removing if each in replicas),
            leader=None,
            leader_epoch=epoch,
            isr={},
            eligible=dict.fromkeys(eligible, 0),
            unclean_epoch=unclean_epoch,
            offline_epoch=offline_epoch,
        )

    def _choose_branch(
        self, id: TopicPartition, topic_id: str, config: TopicConfig, placed: list[tuple[_Branch, Placement]]
    ) -> tuple[_Branch, Placement]:
        """The preferred one, unless another has committed more than that holds at all."""

        def weight(candidate: tuple[_Branch, Placement]) -> tuple[int, bool]:
            branch, placement = candidate
            offsets = sorted((each.end(id, topic_id).offset for each in branch.reports), reverse=True)
            copies = 1 if candidate is placed[0] else config.min_isr(len(placement.replicas))
            return offsets[copies - 1] if copies <= len(offsets) else 0, any(offsets)

        return max(placed, key=weight)

    def _set_aside(self, id: TopicPartition, broker_ids: Iterable[int], why: str) -> None:
        for broker_id in broker_ids:
            self._plan.set_aside.setdefault(broker_id, []).append(id)
            self._note(id, f"Broker {broker_id} will set these logs aside, because {why}")

    def _note(self, id: TopicPartition, text: str) -> None:
        self._troubled.setdefault(text, []).append(id)


def _with_newcomers(replicas: Sequence[int], ends: Mapping[int, LogEnd], branch: _Branch) -> tuple[int, ...]:
    """A directory that remembers nothing shows a move only by having the most complete log."""
    best = max(ends.values(), default=_EMPTY)
    newcomers = [
        report.broker_id
        for report in branch.reports
        if not report.known.term
        and report.broker_id not in replicas
        and ends[report.broker_id] == best != _EMPTY
    ]
    if not newcomers:
        return tuple(replicas)
    holders = [*newcomers, *(replica for replica in replicas if ends.get(replica, _EMPTY) != _EMPTY)]
    return tuple(dict.fromkeys([*holders, *replicas]))[: max(len(replicas), len(holders))]
