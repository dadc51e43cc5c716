"""What a launcher asks of its running cluster. It goes over the private channels, where no fault applies."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from kafkalite.api import acls, admin, groups, quotas, transactions, users
from kafkalite.api.consumer_protocol import PROTOCOL_TYPE, decode_assignment
from kafkalite.api.errors import (
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    RebalanceError,
    TimedOutError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.ids import (
    INTERNAL_TOPICS,
    OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
    TopicPartition,
    coordinator_partition,
)
from kafkalite.api.metadata import MetadataRequest, PartitionMetadata
from kafkalite.api.request import Request
from kafkalite.cluster.processes import LocalBroker
from kafkalite.cluster.waiting import insist, wait_for
from kafkalite.config.settings import to_text
from kafkalite.random_id import random_id

R = TypeVar("R")

_GLANCE_S = 1  # how long one look may take, within a wait that looks again


class Operations:
    """The methods of Cluster that look at or change the running cluster, where no fault reaches."""

    brokers: list[LocalBroker]

    def broker(self, id: int) -> LocalBroker:
        if id not in range(len(self.brokers)):
            raise InvalidRequestError(f"There is no broker {id!r}: the ids are 0 to {len(self.brokers) - 1}")
        return self.brokers[id]

    def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
        timeout: float = 30,
    ) -> None:
        """Creates a topic as `Admin.create_topic` does, with no client."""
        settings = {key: to_text(value) for key, value in (config or {}).items()}
        request = admin.CreateTopicRequest(name, random_id(), partitions, replication_factor, config=settings)
        insist(lambda: self._ask_controller(request), timeout, f"topic {name!r} to be created")

    # Finding and waiting

    def controller(self, timeout: float = 30) -> int:
        """Waits for a live one."""

        def find() -> int | None:
            epochs = {
                id: epoch for id, epoch in self._ask_each("controller_epoch").items() if epoch is not None
            }
            return max(epochs, key=epochs.__getitem__, default=None)

        return wait_for(find, timeout, "a live controller")

    def leader(self, topic: str, partition: int, timeout: float = 30) -> int:
        """Waits for a live one."""

        def find() -> int | None:
            answers = self._ask_each("leader_epoch", TopicPartition(topic, partition))
            latest = max(answers, key=answers.__getitem__, default=None)
            return latest if latest is not None and answers[latest][1] else None

        return wait_for(find, timeout, f"a live leader of {topic}-{partition}")

    def coordinator(
        self, group: str | None = None, *, transactional_id: str | None = None, timeout: float = 30
    ) -> int:
        """Waits for a live one."""
        return self.leader(*self._home(group, transactional_id, timeout), timeout)

    def wait_for_full_isr(self, topic: str | None = None, timeout: float = 30) -> None:
        """Waits until every replica of the topic, or of all, is in sync, and every live broker knows it."""
        insist(lambda: self._check_is_in_sync(topic), timeout, "full ISRs")

    def wait_for_zero_lag(self, group: str, topic: str | None = None, timeout: float = 30) -> None:
        """Until the group has committed all that there is to read.

        That is in `topic`, or else wherever it has committed or is assigned, which must be somewhere.
        """

        def check() -> None:
            coordinator = self.broker(self.coordinator(group, timeout=_GLANCE_S))
            found = coordinator.ask(groups.FetchOffsetsRequest(group, all_partitions=True))
            committed = {each.partition: each.offset for each in found.offsets}
            if topic is None:
                partitions = {*committed, *_assigned(coordinator.ask(groups.DescribeGroupRequest(group)))}
            else:
                partitions = {TopicPartition(topic, each.partition) for each in self._partitions(topic)}
            if not partitions:
                raise UnavailableError("it has neither commits nor members")
            for partition in sorted(partitions):
                offset = committed.get(partition)
                if self.broker(self.leader(*partition, _GLANCE_S)).call("has_unread", partition, offset or 0):
                    done = "nothing" if offset is None else f"only offset {offset}"
                    raise UnavailableError(f"it has committed {done} of {partition}")

        insist(check, timeout, f"group {group!r} to catch up")

    # Moving

    def move_leader(self, topic: str, partition: int, to: int | None = None, timeout: float = 30) -> int:
        """To this replica once it is in sync, or to the next that is. It becomes the preferred one too."""
        id, old = TopicPartition(topic, partition), self.leader(topic, partition, timeout)

        def settled_replicas() -> tuple[int, ...]:
            if (state := self._partitions(topic)[partition]).adding_replicas or state.removing_replicas:
                raise UnavailableError("it is being reassigned")
            return state.replicas

        replicas = insist(settled_replicas, timeout, f"the replicas of {id}")
        if to is not None and to not in replicas:
            raise InvalidRequestError(f"Broker {to!r} has no replica of {id}: they are on {list(replicas)}")
        if to is None and len(replicas) == 1:
            raise InvalidRequestError(f"{id} has only one replica, so its leader cannot move")

        def choose() -> int:
            isr = self._partitions(topic)[partition].isr
            turn = replicas[replicas.index(old) + 1 :] + replicas[: replicas.index(old)]
            for heir in turn if to is None else [to]:
                if heir in isr and self.broker(heir) in self._answering() and self.broker(heir).is_running:
                    return heir
            raise UnavailableError(f"only {list(isr)} are in sync")

        def move() -> None:
            order = admin.Replicas((heir, *(each for each in replicas if each != heir)))
            _raise_any(self._ask_controller(admin.ReassignRequest((admin.Reassignment(id, order),))))
            self._ask_controller(admin.ElectLeadersRequest((id,)))
            if self.leader(topic, partition, _GLANCE_S) != heir:
                raise UnavailableError("it is not in sync")

        heir = insist(choose, timeout, f"a replica that can lead {id}")
        insist(move, timeout, f"broker {heir} to lead {id}")
        return heir

    def move_coordinator(
        self,
        group: str | None = None,
        to: int | None = None,
        *,
        transactional_id: str | None = None,
        timeout: float = 30,
    ) -> int:
        """As `move_leader`, for the internal partition that holds the group or the transactional id."""
        return self.move_leader(*self._home(group, transactional_id, timeout), to, timeout)

    def force_rebalance(self, group: str, timeout: float = 30) -> None:
        """Returns once it has begun. Each member learns of it from its next heartbeat."""

        def begin() -> None:
            coordinator = self.broker(self.coordinator(group, timeout=_GLANCE_S))
            if not coordinator.ask(groups.DescribeGroupRequest(group)).members:
                raise InvalidRequestError(f"Group {group!r} has no members to rebalance")
            coordinator.call("force_rebalance", group)

        insist(begin, timeout, f"the coordinator of {group!r}")

    def run_retention(self, topic: str, timeout: float = 30) -> None:
        """Every live replica deletes now what the topic's retention settings allow."""
        self._run_everywhere("run_retention", topic, timeout)

    def run_compaction(self, topic: str, timeout: float = 30) -> None:
        """Every live replica compacts now, its newest records too."""
        self._run_everywhere("run_compaction", topic, timeout)

    def empty(self, timeout: float = 30) -> None:
        """Aborts open transactions, and deletes every group, topic, schema, ACL, quota and stored credential.

        All brokers must be up.
        """
        insist(self._delete_credentials, timeout, "the users to be reset")  # the registry logs in as one
        kept = {*INTERNAL_TOPICS, *self._empty_registry(timeout)}

        def attempt() -> None:
            for broker in self.brokers:
                _abort_transactions(broker)
            for broker in self.brokers:
                _delete_groups(broker)
            controller = self.broker(self.controller(_GLANCE_S))
            topics = controller.ask(MetadataRequest(all_topics=True)).topics
            deletions = [admin.DeleteTopicRequest(each.id) for each in topics if each.name not in kept]
            _answers(controller.ask_all(deletions))
            controller.ask(acls.DeleteAclsRequest((acls.AclFilter(),)))
            liftings = [
                quotas.AlterQuotaRequest(replace(each, limits={}), quotas.LIMITS)
                for each in controller.ask(quotas.DescribeQuotasRequest()).quotas
            ]
            _answers(controller.ask_all(liftings))
            # Or the controller would move these coordinators later, unasked.
            self._ask_controller(admin.ElectLeadersRequest(all_partitions=True))

        insist(attempt, timeout, "the cluster to be emptied")

    def _delete_credentials(self) -> None:
        changes = [
            users.CredentialChange(each.user, credential.mechanism)
            for each in self._ask_controller(users.DescribeUsersRequest()).users
            for credential in each.credentials
        ]
        for start in range(0, len(changes), users.MAX_CREDENTIAL_CHANGES):
            some = tuple(changes[start : start + users.MAX_CREDENTIAL_CHANGES])
            self._ask_controller(users.AlterUsersRequest(some, missing_ok=True))

    def _empty_registry(self, timeout: float) -> list[str]:
        """Gives the topics that must stay."""
        raise NotImplementedError

    def _answering(self) -> list[LocalBroker]:
        """The brokers worth asking. One that is cut off from ZooKeeper is left out, unless all are."""
        awake = [broker for broker in self.brokers if not broker.is_paused]
        return [broker for broker in awake if not broker.is_cut_from_zookeeper] or awake

    def _ask_each(self, method: str, *arguments: object) -> dict[int, Any]:
        """The answers of the brokers that give one. An error is raised only if none does."""
        answers, refusal = {}, None
        for broker in self._answering():
            try:
                answers[broker.id] = broker.call(method, *arguments, timeout_s=_GLANCE_S)
            except (UnavailableError, TimedOutError):
                continue
            except UnknownTopicError as error:
                refusal = error
        if refusal and not answers:
            raise refusal
        return answers

    def _ask_controller(self, request: Request[R]) -> R:
        return self.broker(self.controller(_GLANCE_S)).ask(request)

    def _partitions(self, topic: str) -> tuple[PartitionMetadata, ...]:
        [described] = self._ask_controller(MetadataRequest((topic,))).topics
        if described.error:
            raise described.error
        return described.partitions

    def _home(self, group: str | None, transactional_id: str | None, timeout: float) -> TopicPartition:
        if bool(group) == bool(transactional_id):
            raise InvalidRequestError("Name either a group or a transactional_id")
        topic = OFFSETS_TOPIC if group else TRANSACTIONS_TOPIC
        count = len(insist(functools.partial(self._partitions, topic), timeout, "a live controller"))
        return TopicPartition(topic, coordinator_partition(group or transactional_id or "", count))

    def _await_elections(self, timeout: float) -> None:
        """After every broker has restarted, no partition has a leader until its logs have been compared."""
        insist(
            lambda: self.broker(self.controller(_GLANCE_S)).call("check_elections_are_held"),
            timeout,
            "the partitions' leaders",
        )

    def _check_is_in_sync(self, topic: str | None) -> None:
        live = [broker for broker in self._answering() if broker.is_running]
        self.controller(_GLANCE_S)
        known = {broker.id: broker.call("epochs", timeout_s=_GLANCE_S) for broker in live}
        actual = {id: epochs[id] for id, epochs in known.items()}
        for broker in live:
            if known[broker.id] != actual:
                raise UnavailableError(f"Broker {broker.id} has yet to learn which brokers are live")
            broker.call("check_is_in_sync", topic, timeout_s=_GLANCE_S)

    def _run_everywhere(self, method: str, topic: str, timeout: float) -> None:
        live = [broker for broker in self._answering() if broker.is_running]
        if not live:
            raise UnavailableError("No broker is running")
        for broker in live:
            broker.call(method, topic, timeout_s=timeout)


def _assigned(group: groups.DescribedGroup) -> list[TopicPartition]:
    if group.members and group.state != "Stable":
        raise UnavailableError("it is rebalancing")
    return [
        partition
        for member in group.members
        if member.assignment and group.protocol_type == PROTOCOL_TYPE
        for partition in decode_assignment(member.assignment).partitions
    ]


def _raise_any(outcomes: admin.PartitionOutcomes) -> None:
    for outcome in outcomes.partitions:
        if outcome.error:
            raise outcome.error


def _answers(outcomes: Iterable[R | KafkaliteError]) -> list[R]:
    """Raises the first that is an error."""
    answers = []
    for outcome in outcomes:
        if isinstance(outcome, KafkaliteError):
            raise outcome
        answers.append(outcome)
    return answers


def _abort_transactions(broker: LocalBroker) -> None:
    listed = broker.ask(transactions.ListTransactionsRequest())
    if listed.error:
        raise listed.error
    for each in listed.transactions:
        for joint in each.open_joints:
            broker.ask(transactions.EndJointTransactionRequest(joint, commit=False))
        if each.state.startswith(("Ongoing", "Prepare")) and not each.open_joints:
            broker.ask(transactions.InitTransactionsRequest(each.transactional_id, each.timeout_ms))


def _delete_groups(broker: LocalBroker) -> None:
    listed = broker.ask(groups.ListGroupsRequest())
    if listed.error:
        raise listed.error
    ids = [each.group_id for each in listed.groups]
    described = _answers(broker.ask_all([groups.DescribeGroupRequest(id) for id in ids]))
    for id, group in zip(ids, described, strict=True):
        for member in group.members:
            with contextlib.suppress(RebalanceError):  # it has just left
                broker.ask(groups.LeaveGroupRequest(id, member.member_id, member.instance_id))
        if group.members:  # at once, before they join again
            _delete_empty_groups(broker, [id])
    _delete_empty_groups(broker, [id for id, group in zip(ids, described, strict=True) if not group.members])


def _delete_empty_groups(broker: LocalBroker, ids: list[str]) -> None:
    for id, outcome in zip(ids, broker.ask_all([groups.DeleteGroupRequest(id) for id in ids]), strict=True):
        if isinstance(outcome, KafkaliteError):
            if outcome.code == ErrorCode.NON_EMPTY_GROUP:
                raise UnavailableError(f"a consumer keeps joining group {id!r}")
            if outcome.code != ErrorCode.GROUP_ID_NOT_FOUND:
                raise outcome
