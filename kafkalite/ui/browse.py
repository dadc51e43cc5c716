"""Reads records and ZooKeeper's nodes on request, in pieces of a size that a page can show."""

import asyncio
import codecs
import re
from typing import Any

from kafkalite.api.errors import InvalidRequestError, TimedOutError, UnavailableError, UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.unsafe_text import BEYOND_C0
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.records.reader import Record
from kafkalite_zk.session import Denied, Disconnected, Session

RECORDS_PER_PAGE = 25
CHILDREN_PER_PAGE = 200
_SHOWN_BYTES = 4096
_SHOWN_HEADERS = 20
_TIMEOUT_S = 5

_UNSEEN = re.compile(rf"[\x00-\x08\x0b-\x1f{BEYOND_C0}\u200b\ufeff]")  # the last two have no width


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shown(data: bytes | None) -> dict[str, Any] | None:
    """As text if it is UTF-8, and in hex otherwise."""
    if data is None:
        return None
    head, is_cut = data[:_SHOWN_BYTES], len(data) > _SHOWN_BYTES
    try:
        text, is_hex = visible(codecs.getincrementaldecoder("utf-8")().decode(head, final=not is_cut)), False
    except UnicodeDecodeError:
        text, is_hex = head.hex(" "), True
    return {"text": text, "isHex": is_hex, "isCut": is_cut, "size": len(data)}


async def read_records(
    consumer: AsyncConsumer, partition: TopicPartition, offset: int | None
) -> dict[str, Any]:
    """One page of what a read_committed consumer gets: from `offset`, or else the last."""
    records: list[dict[str, Any]] = []
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            await consumer.assign([partition])
            start = (await consumer.beginning_offsets())[partition]
            end = max(start, (await consumer.end_offsets())[partition])
            first = position = min(end, max(start, end - RECORDS_PER_PAGE if offset is None else offset))
            await consumer.seek(partition, first, end_offset=end)
            while position < end and len(records) < RECORDS_PER_PAGE:
                records += map(_record, await consumer.poll(0.2, RECORDS_PER_PAGE - len(records)))
                position = await consumer.position(partition)
    except TimeoutError:
        raise TimedOutError(f"No leader of {partition} answered within {_TIMEOUT_S} s") from None
    older = max(start, first - RECORDS_PER_PAGE) if first > start else None
    return {
        "start": start,
        "end": end,
        "older": older,
        "newer": position if position < end else None,
        "records": records,
    }


def _record(record: Record) -> dict[str, Any]:
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": shown(record.key),
        "value": shown(record.value),
        "headers": [[visible(name[:200]), shown(value)] for name, value in record.headers[:_SHOWN_HEADERS]],
        "headerCount": len(record.headers),
    }


def check_path(path: str) -> None:
    if path != "/" and not re.fullmatch(
        r"(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff]+)+", path
    ):
        raise InvalidRequestError(f"{path[:300]!r} is not a ZooKeeper path")


async def read_node(session: Session, path: str, skip: int) -> dict[str, Any]:
    """A node, and one page of its children."""
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            while True:
                session.changed.clear()
                try:
                    [node], names = await session.read([path]), await session.children(path)
                    break
                except Disconnected:
                    await session.changed.wait()
    except TimeoutError:
        raise UnavailableError(f"ZooKeeper did not answer within {_TIMEOUT_S} s") from None
    except Denied:
        raise InvalidRequestError("ZooKeeper's ACL admits only the brokers to this node") from None
    if node is None:
        raise UnknownTopicError(f"There is no node {visible(path)}")
    names.sort(key=lambda name: (len(name) if name.isdecimal() else 256, name))
    return {
        "data": shown(node.data),
        "version": node.version,
        "created": hex(node.created),
        "modified": hex(node.modified),
        "owner": node.owner and hex(node.owner % 2**64),
        "children": names[skip : skip + CHILDREN_PER_PAGE],
        "childCount": len(names),
    }
