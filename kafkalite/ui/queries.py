"""Checks what the browser sent. A field that is missing, null or empty is not given."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from kafkalite.api.errors import InvalidRequestError

Fields = Mapping[str, Any]


async def body(request: web.Request) -> Fields:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := await request.json(), dict):
            return fields
    raise InvalidRequestError("The request's body must be a JSON object")


def text(fields: Fields, name: str) -> str:
    given = fields.get(name) or ""
    if not isinstance(given, str) or re.search(r"[\ud800-\udfff]", given):
        raise InvalidRequestError(f"The {name} must be text")
    return given


def number(fields: Fields, name: str) -> int | None:
    given = "" if fields.get(name) is None else str(fields[name]).strip()
    if given and not re.fullmatch(r"[0-9]{1,18}", given):
        raise InvalidRequestError(f"The {name} must be a whole number from 0 up, not {given[:40]!r}")
    return int(given) if given else None
