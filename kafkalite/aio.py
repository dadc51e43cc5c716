"""The three clients for asyncio: the same methods, awaited."""

from kafkalite.client.admin import AsyncAdmin as Admin
from kafkalite.client.consumer import AsyncConsumer as Consumer
from kafkalite.client.producer import AsyncProducer as Producer

__all__ = ["Admin", "Consumer", "Producer"]
