"""Read: one partition, outside any group."""

from typing import Any

from kafkalite.aio import Consumer
from kafkalite.api.errors import InvalidRequestError, OffsetOutOfRangeError
from kafkalite.api.ids import TopicPartition
from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.clients import CallerClients
from kafkalite.gateway.encoding import messages_of
from kafkalite.gateway.schema import message

_Response = message("ReadResponse")


async def read(clients: CallerClients, call: GatewayCall) -> None:
    request = await call.first()
    if request.max_records < 0:
        raise InvalidRequestError(f"max_records cannot be {request.max_records}")
    left = request.max_records or 2**63
    async with clients.consumer() as bounded:
        await _seek(bounded.consumer, request)
        while left and (records := await bounded.poll_some(None, left)):
            left -= len(records)
            for data in messages_of(records, bounded.polled_bytes, _empty):
                await call.send(data)
            records.clear()  # or a stream that follows would keep them
            bounded.on_all_sent()


async def _seek(consumer: Consumer, request: Any) -> None:
    partition = TopicPartition(request.topic, request.partition)
    await consumer.assign([partition])
    end = (await consumer.end_offsets())[partition]
    match request.WhichOneof("start"):
        case "offset":
            start = request.offset
            if start > end and not request.follow:  # else the leader judges it, at the first fetch
                raise OffsetOutOfRangeError(f"{partition} can be read up to offset {end}, and not at {start}")
        case "timestamp_ms":
            found = (await consumer.offsets_for_times({partition: request.timestamp_ms}))[partition]
            start = end if found is None else found
        case "from_end" if request.from_end:
            start = end
        case _:
            start = (await consumer.beginning_offsets())[partition]
    await consumer.seek(partition, start, end_offset=None if request.follow else max(start, end))


def _empty() -> tuple[Any, Any]:
    response = _Response()
    return response, response.records
