"""The requests of the Records tab: search, one whole record, and send."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence

from aiohttp import web

from kafkalite.api.errors import InvalidRequestError, KafkaliteError, UnknownTopicError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.api.metadata import TopicMetadata
from kafkalite.client.admin import AsyncAdmin
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.client.producer import AsyncProducer
from kafkalite.records.filters import RecordFilter, header_test
from kafkalite.records.reader import Record
from kafkalite.registry import SchemaCodec
from kafkalite.ui import queries
from kafkalite.ui.decoding import Decoder
from kafkalite.ui.queries import Fields
from kafkalite.ui.search import RECORDS_PER_PAGE, Search
from kafkalite.ui.shown import Json, record_previews, whole_record
from kafkalite.wire.grpc.security import Security

_TIMEOUT_MS = 5000
_REPORT_INTERVAL_S = 0.15


class RecordRequests:
    """Each request has clients of its own, so nothing is held once it ends."""

    def __init__(
        self,
        servers: str | list[str],
        security: Security | None,
        find_codec: Callable[[], SchemaCodec | None],
    ) -> None:
        self._servers = servers
        self._security = security
        self._find_codec = find_codec

    async def search(self, request: web.Request) -> web.StreamResponse:
        """Answers with a line of JSON for each step. It stops when the browser hangs up."""
        fields = await queries.body(request)
        wanted, topic = _filter(fields), await self._topic(fields)
        chosen = _chosen_partitions(topic, fields)
        below = _below(fields, chosen)
        led = [index for index in chosen if topic.partitions[index].leader is not None]
        async with self._consumer(topic, led) as consumer:
            response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})

            async def tell(message: Json) -> None:
                await response.write(json.dumps(message).encode() + b"\n")

            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                try:
                    await tell({"leaderless": sorted(set(chosen) - set(led))})
                    search, decoder = Search(consumer, wanted), Decoder(self._find_codec)
                    async for message in _results(search, below, decoder):
                        await tell(message)
                    if fields.get("follow"):
                        async for message in _news(search, decoder):
                            await tell(message)
                except KafkaliteError as error:
                    await tell({"error": str(error)})
        return response

    async def record(self, request: web.Request) -> web.Response:
        topic = await self._topic(request.query)
        index, offset = (queries.number(request.query, name) or 0 for name in ("partition", "offset"))
        async with self._consumer(topic, [index]) as consumer:
            search = Search(consumer, RecordFilter())
            async for _ in search.run({index: offset + 1}):
                pass
        if not search.records or search.records[0].offset != offset:
            raise UnknownTopicError(f"{topic.name}-{index} has no committed record at offset {offset}")
        return web.json_response(
            await asyncio.to_thread(whole_record, search.records[0], Decoder(self._find_codec))
        )

    async def send(self, request: web.Request) -> web.Response:
        fields = await queries.body(request)
        topic = await self._topic(fields)
        lines = queries.text(fields, "headers").splitlines()
        async with AsyncProducer(
            self._servers, max_block_ms=_TIMEOUT_MS, delivery_timeout_ms=_TIMEOUT_MS, security=self._security
        ) as producer:
            stored = await (
                await producer.send(
                    topic.name,
                    None if fields.get("value") is None else queries.text(fields, "value").encode(),
                    key=queries.text(fields, "key").encode() or None,
                    partition=queries.number(fields, "partition"),
                    headers=[header_test(line) for line in lines if line.strip()],
                )
            )
        return web.json_response({"partition": stored.partition, "offset": stored.offset})

    async def _topic(self, fields: Fields) -> TopicMetadata:
        """With `topicId`, it must be the very topic that the browser has been showing."""
        check_topic_name(name := queries.text(fields, "topic"))
        async with AsyncAdmin(self._servers, timeout=_TIMEOUT_MS / 1000, security=self._security) as admin:
            topic = await admin.describe_topic(name)
        if queries.text(fields, "topicId") not in ("", topic.id):
            raise UnknownTopicError(f"Topic {name} was deleted, and another has its name")
        return topic

    @contextlib.asynccontextmanager
    async def _consumer(self, topic: TopicMetadata, indexes: Sequence[int]) -> AsyncIterator[AsyncConsumer]:
        async with AsyncConsumer(
            self._servers,
            auto_offset_reset="earliest",  # retention may overtake a search
            retry_timeout_ms=_TIMEOUT_MS,
            fetch_max_bytes=1 << 20,
            security=self._security,
        ) as consumer:
            partitions = [TopicPartition(topic.name, index) for index in indexes]
            await consumer.assign(partitions, topic_ids={topic.name: topic.id})
            yield consumer


async def _results(search: Search, below: dict[int, int], decoder: Decoder) -> AsyncIterator[Json]:
    told: list[Record] = []
    told_s = time.monotonic()

    async def report(phase: str) -> Json:
        nonlocal told, told_s
        message: Json = {"phase": phase, "scanned": search.scanned, "total": search.total}
        if search.records != told:
            message["records"] = await asyncio.to_thread(record_previews, search.records, decoder)
        told, told_s = search.records, time.monotonic()
        return message

    async for _ in search.run(below):
        if time.monotonic() - told_s > _REPORT_INTERVAL_S:
            yield await report("searching")
    yield await report("done") | {"older": search.older}


async def _news(search: Search, decoder: Decoder) -> AsyncIterator[Json]:
    """It speaks even when nothing has come, since only a write shows that the browser has gone."""
    news: list[Record] = []
    told_s = 0.0
    async for records in search.follow():
        news = (records + news)[:RECORDS_PER_PAGE]
        if time.monotonic() - told_s > _REPORT_INTERVAL_S:
            yield {
                "phase": "following",
                "arrived": search.arrived,
                "news": await asyncio.to_thread(record_previews, news, decoder),
            }
            news, told_s = [], time.monotonic()


def _filter(fields: Fields) -> RecordFilter:
    header = queries.text(fields, "header")
    return RecordFilter(
        key=queries.text(fields, "key").encode() or None,
        text=queries.text(fields, "text"),
        headers=(header_test(header),) if header else (),
        since_ms=queries.number(fields, "since"),
        before_ms=queries.number(fields, "before"),
    )


def _chosen_partitions(topic: TopicMetadata, fields: Fields) -> Sequence[int]:
    index, count = queries.number(fields, "partition"), len(topic.partitions)
    if index is not None and index >= count:
        raise UnknownTopicError(f"There is no {topic.name}-{index}: it has partitions 0 to {count - 1}")
    return range(count) if index is None else [index]


def _below(fields: Fields, partitions: Sequence[int]) -> dict[int, int]:
    """A later page has `below`, from the page before. A partition that it lacks was not in that search."""
    if (below := fields.get("below")) is None:
        offset = queries.number(fields, "offset")
        return {} if offset is None else dict.fromkeys(partitions, offset + 1)
    if not isinstance(below, dict):
        raise InvalidRequestError("below must have an offset for each partition")
    return {index: queries.number(below, str(index)) or 0 for index in partitions}
