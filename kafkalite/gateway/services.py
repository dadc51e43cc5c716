"""The methods of Records and Topics. They are loaded, with the native clients, when one is first called."""

from collections.abc import Awaitable, Callable
from typing import Any

from kafkalite.broker.broker import Broker
from kafkalite.gateway import topics
from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.clients import CallerClients, ClientPool
from kafkalite.gateway.publishing import Publishing
from kafkalite.gateway.reading import read
from kafkalite.gateway.subscribing import subscribe


class Services:
    def __init__(self, broker: Broker) -> None:
        self.pool = ClientPool(broker.config)
        publishing = Publishing(broker.metadata_cache)
        self._methods: dict[str, Callable[[CallerClients, Any], Awaitable[Any]]] = {
            "Records.CreateToken": publishing.create_token,
            "Records.Publish": publishing.publish,
            "Records.PublishStream": publishing.stream,
            "Records.Read": read,
            "Records.Subscribe": subscribe,
            "Topics.CreateTopic": topics.create_topic,
            "Topics.GetTopic": topics.get_topic,
            "Topics.ListTopics": topics.list_topics,
            "Topics.UpdateTopic": topics.update_topic,
            "Topics.DeleteTopic": topics.delete_topic,
        }

    async def serve(self, call: GatewayCall, argument: Any) -> Any:
        async with self.pool.lend(call.identity) as clients:
            return await self._methods[call.api](clients, argument)
