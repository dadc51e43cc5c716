"""One broker process: it assembles the parts, owns their lifetime, and stops on a broken invariant."""

import asyncio
import dataclasses
import logging
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from kafkalite.api.errors import StartError
from kafkalite.api.metadata import Endpoint
from kafkalite.broker.broker import Broker
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.faults.armed import Faults
from kafkalite.listeners.grpc.listener import GrpcListener
from kafkalite.listeners.kafka.listener import KafkaListener
from kafkalite.listeners.metrics.listener import MetricsListener
from kafkalite.log.directory import LogDirectory
from kafkalite.log.removal import stop_resting
from kafkalite.process import return_memory_when_idle
from kafkalite.world.world import World

logger = logging.getLogger(__name__)


class Server:
    """One broker process: its log directory, its broker and its listeners, from start to stop."""

    def __init__(self, config: BrokerConfig) -> None:
        self.config = config
        self.hand_over = True
        self.faults = Faults()
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    async def ended(self) -> None:
        """Raises what ended it, unless that was a request to stop."""
        await self._ended

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Broker]:
        """Entered when the broker serves. An orderly stop is skipped if anything has gone wrong."""
        config = self.config
        self._loop.set_exception_handler(self._on_unhandled)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self.stop)
        self.directory = LogDirectory(
            Path(config.log_dirs), config.broker_id, sync=config.log_flush_before_ack
        )
        broker = Broker(config, World(), self.directory, self.faults)
        grpc_listeners: list[GrpcListener] = []
        async with AsyncExitStack() as listeners:
            for endpoint in config.listeners:
                listening = _listen(endpoint)
                if endpoint.speaks_grpc:
                    listening.close()  # gRPC opens its own, but would not say why it cannot
                    listener = GrpcListener(broker, endpoint)
                    await listener.start()
                    listeners.push_async_callback(listener.stop)
                    grpc_listeners.append(listener)
                else:
                    kafka = KafkaListener(broker, endpoint, listening)
                    kafka.start()
                    listeners.callback(kafka.stop)
            addresses = [f"{each.listener}://{each.address}" for each in config.listeners]
            if scraped := config.metrics_endpoint:
                listening = _listen(scraped)
                bound = dataclasses.replace(scraped, port=listening.getsockname()[1])
                addresses.append(f"http://{bound.address}/metrics")
                metrics = MetricsListener(broker, listening)
                await metrics.start()
                listeners.callback(metrics.stop)
            broker.start()
            listeners.callback(asyncio.create_task(broker.client_budget.watch_forever()).cancel)
            listeners.callback(asyncio.create_task(return_memory_when_idle()).cancel)
            threading.Thread(target=self._watch_loop, args=[broker], name="watchdog", daemon=True).start()
            ready: asyncio.Future[Any] = asyncio.create_task(broker.ready.wait())
            await asyncio.wait([ready, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if self._ended.done():
                self._ended.result()
            else:
                logger.info("Broker %d serves on %s", config.broker_id, ", ".join(addresses))
            yield broker
            stop_resting()
            for listener in grpc_listeners:
                await listener.gateway.stop()  # subscriptions commit and leave while their coordinator serves
            await broker.stop(hand_over=self.hand_over)
        try:
            self.directory.close()
        except OSError as error:
            logger.error("Could not close the logs, so the next start will recover them: %s", error)
        logger.info("Broker %d has stopped", config.broker_id)

    def _on_unhandled(self, _: object, context: dict[str, Any]) -> None:
        if "future" in context or "exception" not in context:  # such as an answer that nobody waited for
            logger.debug("%s: %r", context["message"], context.get("exception"))
        elif not self._ended.done():
            self._ended.set_exception(context["exception"])

    def _watch_loop(self, broker: Broker) -> None:
        """kazoo's thread keeps a session alive while the loop is stuck, and so would keep its roles."""
        checks = 4  # counted, not timed, so that a pause of the whole process is not blamed on the loop
        interval_s = self.config.zookeeper_session_timeout_ms / 1000 / checks
        while not self._ended.done():
            ran = threading.Event()
            self._loop.call_soon_threadsafe(ran.set)
            for _ in range(checks):
                time.sleep(interval_s)
                if ran.is_set():
                    break
            else:
                logger.error(
                    "The event loop is stuck: ending the ZooKeeper session, so that others take over"
                )
                broker.lifecycle.session.abandon()
                ran.wait()


def _listen(endpoint: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        return socket.create_server((endpoint.host, endpoint.port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise StartError(f"Cannot listen on {endpoint.address}: {cause}") from None
