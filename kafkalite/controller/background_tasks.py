"""What the controller does unasked by any client: requests left in ZooKeeper, and preferred elections."""

import asyncio
import contextlib
import json
import logging

from kafkalite.api.admin import (
    DeleteTopicRequest,
    ElectLeadersRequest,
    Reassignment,
    ReassignRequest,
    Replicas,
)
from kafkalite.api.errors import KafkaliteError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.controller import requests
from kafkalite.controller.controller import Controller
from kafkalite.metadata import znodes
from kafkalite_zk.session import Delete

logger = logging.getLogger(__name__)


async def rebalance_leaders(controller: Controller) -> None:
    while controller.config.auto_leader_rebalance_enable:
        await asyncio.sleep(controller.config.leader_imbalance_check_interval_seconds)
        if displaced := controller.displaced():
            with contextlib.suppress(UnavailableError):
                await requests.serve(
                    controller, requests.elect_leaders, ElectLeadersRequest(tuple(displaced))
                )


async def take_zookeeper_requests(controller: Controller) -> None:
    """Carries out the deletions and reassignments that classic Kafka's tools leave in ZooKeeper."""

    async def take() -> None:
        for name in await controller.session.children(znodes.DELETE_TOPICS, watch=True):
            try:
                await requests.delete_topic(controller, DeleteTopicRequest(controller.topic(name).id))
            except KafkaliteError as error:
                logger.error("%s/%s is refused: %s", znodes.DELETE_TOPICS, name, error)
            await _clear(controller, f"{znodes.DELETE_TOPICS}/{name}")
        [node] = await controller.session.read([znodes.REASSIGN_PARTITIONS], watch=True)
        if node:
            await _reassign(controller, node.data)
            await _clear(controller, znodes.REASSIGN_PARTITIONS)

    while True:
        await controller.watch_fired.wait()
        controller.watch_fired.clear()
        with contextlib.suppress(UnavailableError):
            await controller.change(take)


async def _clear(controller: Controller, request_path: str) -> None:
    """Deletes a request's node, children first.

    A node with children cannot be deleted, and that failure would end every term in turn.
    """
    paths = [request_path]
    for path in paths:
        paths += [f"{path}/{child}" for child in await controller.session.children(path)]
    await controller.store.write([[Delete(path)] for path in reversed(paths)])


async def _reassign(controller: Controller, data: bytes) -> None:
    try:
        moves = tuple(
            Reassignment(
                TopicPartition(str(each["topic"]), int(each["partition"])),
                Replicas(tuple(map(int, each["replicas"]))),
            )
            for each in json.loads(data)["partitions"]
        )
    except znodes.UNREADABLE as error:
        logger.error("%s is refused, because it cannot be read: %r", znodes.REASSIGN_PARTITIONS, error)
        return
    for outcome in (await requests.reassign(controller, ReassignRequest(moves))).partitions:
        if outcome.error:
            logger.error("The reassignment of %s is refused: %s", outcome.partition, outcome.error)
