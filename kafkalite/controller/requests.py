"""What the controller does for each request. Those from clients return when the brokers know the result."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from kafkalite.api.admin import (
    AddPartitionsRequest,
    AlterBrokerConfigRequest,
    AlterGroupConfigRequest,
    AlterTopicConfigRequest,
    CreatedTopic,
    CreateTopicRequest,
    DeleteTopicRequest,
    ElectLeadersRequest,
    PartitionOutcome,
    PartitionOutcomes,
    ReassignRequest,
)
from kafkalite.api.control import AlterIsrRequest, HandOverRequest, OfflineReplicasRequest, PartitionState
from kafkalite.api.entities import EntityConfig, broker_path, group_path
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, TopicExistsError, error_for
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.api.request import Done, Request
from kafkalite.config.describing import describe_topic_config
from kafkalite.controller.controller import Controller
from kafkalite.controller.log_elections import read_ends
from kafkalite.controller.rules import configs, election, log_election, topics

R = TypeVar("R")
logger = logging.getLogger(__name__)


async def create_topic(controller: Controller, request: CreateTopicRequest) -> CreatedTopic:
    topic = controller.store.topics.get(request.name)
    if topic and topic.id != request.id:
        raise TopicExistsError(f"Topic {request.name!r} already exists")
    if topic is None:
        if request.name in INTERNAL_TOPICS:
            raise InvalidRequestError(
                f"{request.name} is created by the controller, once enough brokers have joined"
            )
        if request.id in controller.store.deleted_ids:
            raise InvalidRequestError(f"Topic {request.name!r} was created, and has been deleted since")
        topic = topics.create(request, controller.config, controller.roster)
        _check_room(controller, len(topic.partitions))
        await controller.store.check_is_new(topic)
        if not request.validate_only:
            await controller.save_topics([topic])
    return CreatedTopic(
        len(topic.partitions),
        len(topic.partitions[0].replicas),
        describe_topic_config(topic, controller.config),
    )


async def delete_topic(controller: Controller, request: DeleteTopicRequest) -> Done:
    if not controller.config.delete_topic_enable:
        raise error_for(ErrorCode.TOPIC_DELETION_DISABLED, "delete.topic.enable is false")
    for topic in [topic for topic in controller.store.topics.values() if topic.id == request.id]:
        if topic.name in INTERNAL_TOPICS:
            raise InvalidRequestError(f"{topic.name} is internal, and cannot be deleted")
        await controller.store.delete(topic)
        controller.publisher.publish()
    return Done()


async def add_partitions(controller: Controller, request: AddPartitionsRequest) -> Done:
    topic = topics.add_partitions(controller.topic(request.topic), request, controller.roster)
    _check_room(controller, len(topic.partitions) - len(controller.topic(request.topic).partitions))
    if not request.validate_only:
        await controller.save_topics([topic])
    return Done()


async def alter_topic_config(controller: Controller, request: AlterTopicConfigRequest) -> Done:
    topic = configs.alter_topic(controller.topic(request.topic), request, controller.config.topic_defaults)
    if not request.validate_only:
        await controller.save_topics([topic])
        await controller.reconcile(topic.name)
    return Done()


async def alter_broker_config(controller: Controller, request: AlterBrokerConfigRequest) -> Done:
    id, known = request.broker_id, controller.roster.known
    if id is not None and id not in known:
        raise InvalidRequestError(f"There is no broker {id}: the cluster has {sorted(known)}")
    path, inherited = broker_path(id), controller.static_config if id is None else controller.config
    config = configs.alter_broker(controller.store.entities.configs.get(path), request, inherited)
    if not request.validate_only:
        await controller.save_entities([EntityConfig(path, config)])
        await controller.reconcile()
    return Done()


async def alter_group_config(controller: Controller, request: AlterGroupConfigRequest) -> Done:
    path = group_path(request.group_id)
    config = configs.alter_group(controller.store.entities.configs.get(path), request, controller.config)
    if not request.validate_only:
        await controller.save_entities([EntityConfig(path, config)])
    return Done()


async def elect_leaders(controller: Controller, request: ElectLeadersRequest) -> PartitionOutcomes:
    ends = await read_ends(controller) if request.unclean else {}

    def elect(partition: TopicPartition, state: PartitionState) -> PartitionState:
        if request.unclean:
            return log_election.elect_unclean(partition, state, ends[partition], controller.roster)
        return election.elect_preferred(partition, state)

    outcomes = await _for_each(
        controller, controller.states() if request.all_partitions else request.partitions, elect
    )
    if request.all_partitions:
        outcomes = [
            each for each in outcomes if not each.error or each.error.code != ErrorCode.ELECTION_NOT_NEEDED
        ]
    return PartitionOutcomes(tuple(outcomes))


async def reassign(controller: Controller, request: ReassignRequest) -> PartitionOutcomes:
    targets = {each.partition: each.replicas for each in request.partitions}

    def move(partition: TopicPartition, state: PartitionState) -> PartitionState:
        target = targets[partition]
        checked = None if target is None else topics.check_replicas(target, controller.roster)
        factor = len(state.replicas) - len(state.removing)
        if request.keep_replication_factor and checked is not None and len(checked) != factor:
            raise error_for(
                ErrorCode.INVALID_REPLICATION_FACTOR,
                f"The replication factor of {partition} would change from {factor} to {len(checked)}",
            )
        return election.begin_move(partition, state, checked)

    return PartitionOutcomes(
        tuple(await _for_each(controller, [each.partition for each in request.partitions], move))
    )


async def alter_isr(controller: Controller, request: AlterIsrRequest) -> Done:
    states = {}
    for proposal in request.proposals:
        topic = controller.store.topics.get(proposal.partition.topic)
        if topic and topic.id == proposal.topic_id:
            state = controller.state(proposal.partition)
            if state.version == proposal.version:
                config = controller.topic_config(topic)
                # A refusal is stored too. The new version tells the leader that no copy of this can land.
                states[proposal.partition] = replace(
                    election.alter_isr(proposal.partition, state, proposal.isr, config, controller.roster)
                )
    await controller.save_states(states)
    return Done()


async def offline_replicas(controller: Controller, request: OfflineReplicasRequest) -> Done:
    roster, epoch = controller.roster, request.broker_epoch
    before = roster.failed.get(epoch, set()), roster.damaged.get(epoch, set())
    for id, leader_epoch in zip(request.damaged, request.damaged_epochs, strict=False):
        # A broker that has heard of its unclean election has cut that damage, so this is another.
        if (
            id in roster.accepted.get(epoch, ())
            and id.topic in controller.store.topics
            and leader_epoch >= (controller.state(id).unclean_epoch or 0)
        ):
            roster.accepted[epoch].remove(id)
    if found := roster.on_report(epoch, failed=set(request.failed), damaged=set(request.damaged)):
        await controller.save_states(
            {id: election.void_progress(state) for id, state in controller.states().items() if id in found}
        )
    deposed = await _uphold(controller, request)
    if deposed or before != (roster.failed[epoch], roster.damaged[epoch]):
        await controller.reconcile()
    return Done()


async def _uphold(controller: Controller, request: OfflineReplicasRequest) -> bool:
    """Deposes each leader that the broker objects to, if it still leads in that epoch."""
    states = {}
    for objector in (
        id for id, broker in controller.roster.live.items() if broker.epoch == request.broker_epoch
    ):
        for objection in request.objections:
            id = objection.partition
            topic = controller.store.topics.get(id.topic)
            if (
                topic
                and topic.id == objection.topic_id
                and controller.state(id).leader_epoch == objection.leader_epoch
            ):
                logger.error(
                    "Broker %s is deposed as damaged: it lacks committed records of %s, says broker %d",
                    *(controller.state(id).leader, id, objector),
                )
                states[id] = election.depose_damaged(controller.state(id), objector)
    await controller.save_states(states)
    return bool(states)


async def hand_over(controller: Controller, request: HandOverRequest) -> Done:
    controller.roster.stopping.add(request.broker_epoch)
    await controller.reconcile()
    return Done()


def _check_room(controller: Controller, added: int) -> None:
    own = (topic for topic in controller.store.topics.values() if topic.name not in INTERNAL_TOPICS)
    total, limit = added + sum(len(topic.partitions) for topic in own), controller.config.max_partitions
    if added and total > limit:
        raise error_for(
            ErrorCode.POLICY_VIOLATION,
            f"The cluster would have {total} partitions, and max.partitions is {limit}",
        )


async def _for_each(
    controller: Controller,
    partitions: Iterable[TopicPartition],
    decide: Callable[[TopicPartition, PartitionState], PartitionState],
) -> list[PartitionOutcome]:
    states, outcomes = {}, []
    for partition in partitions:
        try:
            states[partition] = decide(partition, controller.state(partition))
            outcomes.append(PartitionOutcome(partition))
        except KafkaliteError as error:
            outcomes.append(PartitionOutcome(partition, error))
    await controller.save_states(states)
    return outcomes


Work = Callable[[Controller, Any], Awaitable[Any]]


async def serve(controller: Controller, work: Work, request: Request[R]) -> R:
    answer: R = await controller.change(lambda: work(controller, request))
    if not isinstance(request, AlterIsrRequest | OfflineReplicasRequest):
        await controller.publisher.delivered()
        if controller.has_ended:
            raise error_for(
                ErrorCode.NOT_CONTROLLER, "The controller's term ended before it could tell the brokers"
            )
    return answer
