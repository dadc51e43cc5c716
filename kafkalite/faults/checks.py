"""Refuses a fault that could never fire, such as a misspelt one, and says what was probably meant."""

import difflib
import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, get_args

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.ids import check_topic_name
from kafkalite.api.request import ListenerRequest
from kafkalite.api.request_spec import RequestSpec
from kafkalite.faults.kinds import (
    REGISTRY_API,
    Action,
    DelayReply,
    Fail,
    FailWithStatus,
    Fault,
    Point,
    ReplicationPoint,
    RequestFault,
    WritePoint,
)

_ERRORS = {code.name: code for code in ErrorCode if code} | {
    "NOT_LEADER_FOR_PARTITION": ErrorCode.NOT_LEADER_OR_FOLLOWER
}


def checked_fault(fault: Fault, table: Collection[RequestSpec[Any]]) -> Fault:
    """The fault with its names spelt as the broker spells them."""
    if not isinstance(fault, Fault):
        raise InvalidRequestError(f"inject takes a kafkalite.Fault, not {fault!r:.100}")
    requests = [spec.request.__name__ for spec in table if spec.request is not ListenerRequest]
    after = [f"{name}.reply" for name in (*requests, *get_args(WritePoint))]
    point = known_name(fault.point, [*requests, *get_args(Point), *after], "a point in a broker")
    if fault.action not in get_args(Action):
        raise InvalidRequestError(
            f"An action is hold, drop or fail, not {fault.action!r:.100}. "
            "For a late or lost reply, use the cluster's delay_replies or lose_replies"
        )
    if fault.peer is not None and point not in get_args(ReplicationPoint):
        raise InvalidRequestError(f"A fault at {point} cannot be limited to a peer")
    _check_whole("peer", fault.peer, 0)
    _check_whole("times", fault.times, 0)
    return replace(fault, point=point, code=error_code(fault.code))


def checked_request_fault(fault: RequestFault, table: Collection[RequestSpec[Any]]) -> RequestFault:
    apis = {REGISTRY_API, *(name for spec in table for name in spec.apis)}
    api = known_name(fault.api, apis, "an API that the brokers serve")
    possible = {"client_id", *(limit for spec in table if api in spec.apis for limit in spec.limits)}
    if api == REGISTRY_API:
        possible = {"topic"}
    for name in ("topic", "partition", "group", "client_id"):
        if getattr(fault, name) is not None and name not in possible:
            raise InvalidRequestError(f"A fault of {api} cannot be limited to a {name}")
    for name in ("topic", "group", "client_id", "user"):
        if not isinstance(value := getattr(fault, name), str | None):
            raise InvalidRequestError(f"{name} must be a string, not {value!r:.100}")
    if fault.topic is not None:
        check_topic_name(fault.topic)
    elif fault.partition is not None:
        raise InvalidRequestError(f"Give partition {fault.partition!r} with its topic")
    _check_whole("partition", fault.partition, 0)
    _check_whole("times", fault.times, 1)
    if isinstance(effect := fault.effect, DelayReply) and not (
        isinstance(effect.delay_s, int | float) and 0 < effect.delay_s < math.inf
    ):
        raise InvalidRequestError(f"A delay must be some seconds, not {effect.delay_s!r}")
    return replace(fault, api=api)


def error_code(error: str | int) -> ErrorCode:
    if isinstance(error, int) and error in _ERRORS.values():
        return ErrorCode(error)
    return _ERRORS[known_name(error, _ERRORS, "one of Kafka's errors in kafkalite.ErrorCode")]


def failure(api: str, error: str | int) -> tuple[Fail | FailWithStatus, str]:
    """The effect of failing a request to `api` with this error, and the error's name."""
    if str(api).lower() != REGISTRY_API.lower():
        code = error_code(error)
        return Fail(code), code.name
    if not re.fullmatch(r"[45][0-9]{2}([0-9]{2})?", str(error)):
        raise InvalidRequestError(
            f"The registry fails with an HTTP status such as 503, or a code such as 50001, not {error!r:.100}"
        )
    return FailWithStatus(int(error)), str(error)


def _check_whole(name: str, value: object, least: int) -> None:
    if value is not None and (not isinstance(value, int) or value < least):
        raise InvalidRequestError(f"{name} must be a whole number from {least}, not {value!r}")


def known_name(given: object, names: Collection[str], what: str) -> str:
    by_folded = {name.lower(): name for name in names}
    if (folded := str(given)[:100].lower()) in by_folded:
        return by_folded[folded]
    close = [by_folded[each] for each in difflib.get_close_matches(folded, by_folded)]
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(sorted(names))}"
    raise InvalidRequestError(f"{given!r:.100} is not {what}. {hint}")
