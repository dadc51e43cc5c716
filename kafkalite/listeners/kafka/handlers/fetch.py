"""Fetch, with a session or without."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, repeat
from typing import Any

from kafkalite.api import data
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.fetch_session import FetchSession, Key, TopicKey
from kafkalite.listeners.kafka.handlers.call import READ_COMMITTED, Call, optional, or_unset
from kafkalite.listeners.kafka.handlers.leader_hints import leader_hint
from kafkalite.listeners.kafka.outbox import load
from kafkalite.log.log import LogSlice
from kafkalite.wire.kafka.codec.api import RequestHeader
from kafkalite.wire.kafka.messages import fetch as wire

_IDS_SINCE, _HINTS_SINCE = 13, 16
_OPENING_EPOCH, _NO_SESSION_EPOCH, _LAST_EPOCH = 0, -1, 2**31 - 1
_WORTH_A_SESSION = 32  # partitions, in a fetch that asks for none
_MAX_TOPIC_CHARACTERS = 249

# The version that first knew each code. Older ones are told NOT_LEADER_OR_FOLLOWER.
_CODES_SINCE: dict[int, int] = {ErrorCode.KAFKA_STORAGE_ERROR: 6, ErrorCode.OFFSET_NOT_AVAILABLE: 11}


async def fetch(call: Call, request: wire.FetchRequest) -> wire.FetchResponse:
    response = wire.FetchResponse()
    if request.session_epoch not in (_OPENING_EPOCH, _NO_SESSION_EPOCH):
        await _fetch_changes(call, request, response)
        return response
    answers: Iterator[wire.PartitionData]
    if session := _session_for_all(call, request):
        held, keys = session.partitions, _keys(call, request)
        fresh = await _read_session(call, request, session, response)
        answers = (fresh.get(key) or held[key].told for key in keys)  # type: ignore[misc]
        response.session_id = session.id
    else:
        wanted = [
            (each.partition, _position(call, _topic_key(call, topic), each))
            for topic in request.topics
            for each in topic.partitions
        ]
        answers = iter(await _read(call, request, wanted, request.max_wait_ms, response))
    response.responses = [
        wire.FetchableTopicResponse(
            topic=topic.topic,
            topic_id=topic.topic_id,
            partitions=list(islice(answers, len(topic.partitions))),
        )
        for topic in request.topics
    ]
    return response


def hurries_a_fetch(header: RequestHeader, body: memoryview) -> bool:
    """Whether a Fetch that is waiting for records should give way to this request, which has come behind it.

    Java's consumer ends its session with a last Fetch, and cannot close until that is answered. Any other
    Fetch can wait: a client that always had two in flight would otherwise never rest.
    """
    if header.request_api_key != wire.FETCH.key:
        return True
    if header.request_api_version not in wire.FETCH.versions:
        return False
    try:
        request = wire.FETCH.read_request(header.request_api_version, body)
    except KafkaliteError:  # it is refused in its turn
        return False
    # It has no id for the session yet if the Fetch that waits is its first.
    return request.session_epoch == _NO_SESSION_EPOCH and (bool(request.session_id) or not request.topics)


def _hurried(call: Call, request: wire.FetchRequest) -> asyncio.Future[None] | None:
    """A client that has asked for more than any one record is left to wait for it."""
    return None if call.is_strict or request.min_bytes > 1 else call.caller.fetch_hurried


def _session_for_all(call: Call, request: wire.FetchRequest) -> FetchSession | None:
    """The session of a full fetch, made to hold just its partitions. None if it gets or needs none."""
    caller, is_asked = call.caller, request.session_epoch == _OPENING_EPOCH
    count = sum([len(topic.partitions) for topic in request.topics])
    session, form = caller.fetch_session, (call.version, request.isolation_level == READ_COMMITTED)
    is_wanted = count >= (1 if is_asked else _WORTH_A_SESSION) and _has_short_names(request)
    if session and (not is_wanted or is_asked or session.id or session.is_closed or session.form != form):
        session.close()
        session = caller.fetch_session = None
    if not is_wanted:
        return None
    session = caller.fetch_session = session or FetchSession(form, is_shown=is_asked)
    if not session.begin_fetch(count):
        return None
    first_rank = session.next_rank()
    _take_positions(call, request, session, reorder=True)
    for key in [key for key, each in session.partitions.items() if each.rank < first_rank]:
        session.forget(key)
    if len(session.partitions) < count:  # it names one twice
        session.close()
    return None if session.is_closed else session


async def _fetch_changes(call: Call, request: wire.FetchRequest, response: wire.FetchResponse) -> None:
    session = call.caller.fetch_session
    if not session or session.is_closed or not session.id or session.id != request.session_id:
        response.error_code = ErrorCode.FETCH_SESSION_ID_NOT_FOUND
    elif request.session_epoch != session.epoch:
        response.error_code = ErrorCode.INVALID_FETCH_SESSION_EPOCH
    elif (call.version >= _IDS_SINCE) != (session.form[0] >= _IDS_SINCE):
        response.error_code = ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR
    elif not _take_changes(call, request, session):
        response.error_code = ErrorCode.FETCH_SESSION_ID_NOT_FOUND  # which makes the client ask in full
    elif not session.partitions:
        session.close()
    else:
        news = await _read_session(call, request, session, response)
        response.session_id = session.id
        response.responses = [
            _topic_response(topic, [news[key] for key in keys])
            for topic, keys in groupby(news, lambda key: key[0])
        ]


def _take_changes(call: Call, request: wire.FetchRequest, session: FetchSession) -> bool:
    """Tells whether the session can go on."""
    if not _has_short_names(request):
        session.close()
        return False
    session.epoch = session.epoch % _LAST_EPOCH + 1
    if session.form != (form := (call.version, request.isolation_level == READ_COMMITTED)):
        session.form, session.is_settled = form, False
    _take_positions(call, request, session, reorder=False)
    for topic in request.forgotten_topics_data:
        for index in topic.partitions:
            session.forget((_topic_key(call, topic), index))
    return session.begin_fetch(len(session.partitions))


def _take_positions(call: Call, request: wire.FetchRequest, session: FetchSession, *, reorder: bool) -> None:
    for topic in request.topics:
        for key in session.take(_topic_key(call, topic), topic.partitions, reorder=reorder):
            partition = session.partitions[key]
            partition.position = _position(call, key[0], partition.asked)
            session.watch.due.add(key)


async def _read_session(
    call: Call, request: wire.FetchRequest, session: FetchSession, response: wire.FetchResponse
) -> dict[Key, wire.PartitionData]:
    """The answers that hold news, in the order in which they were read.

    A settled session waits first, and then puts to the broker only the partitions that are due. So no record
    leaves without being authorized, and an idle partition costs nothing.
    """
    broker, held, watch = call.broker, session.partitions, session.watch
    max_wait_ms = request.max_wait_ms
    if session.is_settled and not broker.faults.armed and max_wait_ms > 0:
        asked = _asking(request, (), max_wait_ms)
        await broker.reads.wait(asked, watch, lambda key: held[key].position, _hurried(call, request))
        max_wait_ms = 0
    is_whole = not session.is_settled or bool(broker.faults.armed)
    keys = sorted(held if is_whole else watch.due, key=lambda key: held[key].rank)
    watch.due.clear()
    session.is_settled = True
    for key in keys:
        each = held[key]
        if is_whole:
            each.position = _position(call, key[0], each.asked)
        partition = each.position and broker.replicas.partitions.get(each.position.partition)
        if partition:
            watch.listen(key, partition)
        else:
            session.is_settled = False
    answers = await _read(
        call, request, [(key[1], held[key].position) for key in keys], max_wait_ms, response
    )
    return session.on_answers(keys, answers)


async def _read(
    call: Call,
    request: wire.FetchRequest,
    wanted: Sequence[tuple[int, data.FetchPosition | None]],
    max_wait_ms: int,
    response: wire.FetchResponse,
) -> list[wire.PartitionData]:
    """An answer for each partition index, whose position is None if no topic has the id that was given."""
    positions = tuple([position for _, position in wanted if position])
    asked = _asking(request, positions, max_wait_ms if len(positions) == len(wanted) else 0)
    fetched: Iterator[data.Fetched]
    try:
        loading = load if call.caller.may_send_files else LogSlice.read
        answered = await call.broker.fetch(call.context, asked, loading, hurried=_hurried(call, request))
        fetched = iter(answered.partitions)
    except KafkaliteError as error:
        fetched = repeat(data.Fetched(error=error))
    answers = []
    for index, position in wanted:
        if position is None:
            answer = wire.PartitionData(
                partition_index=index, error_code=ErrorCode.UNKNOWN_TOPIC_ID, high_watermark=-1
            )
        elif (found := next(fetched)).error:
            answer = _refusal(call, position, found.error, response)
        else:
            aborted = [
                wire.AbortedTransaction(producer_id=each.producer_id, first_offset=each.first_offset)
                for each in found.aborted
            ]
            answer = wire.PartitionData(
                partition_index=index,
                high_watermark=or_unset(found.high_watermark),
                last_stable_offset=or_unset(found.last_stable_offset),
                log_start_offset=or_unset(found.log_start_offset),
                aborted_transactions=aborted if asked.read_committed else None,
                preferred_read_replica=or_unset(found.preferred_replica),
                records=found.records,
            )
        answers.append(answer)
    return answers


def _refusal(
    call: Call, position: data.FetchPosition, error: KafkaliteError, response: wire.FetchResponse
) -> wire.PartitionData:
    code = error.code if call.version >= _CODES_SINCE.get(error.code, 0) else ErrorCode.NOT_LEADER_OR_FOLLOWER
    if position.topic_id and isinstance(error, UnknownTopicError) and not isinstance(error, InjectedError):
        topic = call.broker.metadata_cache.topics.get(position.partition.topic)
        code = code if topic and topic.id == position.topic_id else ErrorCode.UNKNOWN_TOPIC_ID
    answer = wire.PartitionData(
        partition_index=position.partition.partition, error_code=code, high_watermark=-1
    )
    if code not in (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID):  # as Kafka does
        answer.aborted_transactions = None
    if call.version >= _HINTS_SINCE:
        answer.current_leader = leader_hint(call, position.partition, error, response.node_endpoints)
    return answer


def _asking(
    request: wire.FetchRequest, positions: tuple[data.FetchPosition, ...], max_wait_ms: int
) -> data.FetchRequest:
    read_committed = request.isolation_level == READ_COMMITTED
    return data.FetchRequest(
        positions, max_wait_ms, request.max_bytes, request.min_bytes, read_committed, request.rack_id
    )


def _position(call: Call, topic: TopicKey, asked: wire.FetchPartition) -> data.FetchPosition | None:
    topic_id = None
    if isinstance(topic, bytes):
        if (name := call.topic_name(topic)) is None:
            return None
        topic, topic_id = name, call.broker.metadata_cache.topics[name].id
    return data.FetchPosition(
        TopicPartition(topic, asked.partition),
        asked.fetch_offset,
        asked.partition_max_bytes,
        optional(asked.current_leader_epoch),
        topic_id,
    )


def _topic_key(call: Call, topic: wire.FetchTopic | wire.ForgottenTopic) -> TopicKey:
    return topic.topic_id if call.version >= _IDS_SINCE else topic.topic


def _keys(call: Call, request: wire.FetchRequest) -> Iterator[Key]:
    for topic in request.topics:
        yield from zip(repeat(_topic_key(call, topic)), [each.partition for each in topic.partitions])


def _topic_response(topic: TopicKey, answers: list[wire.PartitionData]) -> wire.FetchableTopicResponse:
    if isinstance(topic, bytes):
        return wire.FetchableTopicResponse(topic_id=topic, partitions=answers)
    return wire.FetchableTopicResponse(topic=topic, partitions=answers)


def _has_short_names(request: wire.FetchRequest) -> bool:
    """A session keeps them, and no topic has a longer one."""
    return all(len(topic.topic) <= _MAX_TOPIC_CHARACTERS for topic in request.topics)


HANDLERS: dict[Any, Any] = {wire.FETCH: fetch}
