"""One request to the REST API: its arguments, checked, and what a handler needs to answer it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web

from kafkalite.registry import judge, subjects
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.judge import Judge
from kafkalite.registry.permissions import Caller
from kafkalite.registry.registration import Candidate, source_of
from kafkalite.registry.schemas import Schema, Version, compact
from kafkalite.registry.state import Record, State
from kafkalite.registry.store import Store

T = TypeVar("T")


@dataclass(slots=True)
class Call:
    request: web.Request
    caller: Caller
    store: Store
    judge: Judge
    body: dict[str, Any]
    is_current: bool = True  # false if the cluster could not confirm that the state is

    @property
    def state(self) -> State:
        return self.store.state

    @property
    def scope(self) -> str | None:
        """The subject in the path, as it is written, or None for the whole registry."""
        name = self.request.match_info.get("subject", ":.:")
        return None if name == ":.:" else subjects.subject_named(name)

    @property
    def subject(self) -> str:
        """The subject in the path, or the one that it is an alias of."""
        name = subjects.subject_named(self.request.match_info["subject"])
        return str(self.state.settings["CONFIG"].get(name, {}).get("alias", name))

    @property
    def number(self) -> int | None:
        return subjects.version_numbered(self.request.match_info["version"])

    def flag(self, name: str) -> bool:
        return self.request.query.get(name, "").lower() == "true"

    def prefix(self) -> str:
        return self.request.query.get("subjectPrefix", "").removeprefix(":*:").removeprefix(":.:")

    def page(self, found: Sequence[T]) -> Sequence[T]:
        try:
            offset, limit = (int(self.request.query.get(name) or 0) for name in ("offset", "limit"))
        except ValueError:
            raise RegistryError("offset and limit must be whole numbers", Code.BAD_REQUEST) from None
        return found[max(offset, 0) :][: limit if limit > 0 else None]

    def candidate(self) -> Candidate:
        return Candidate(
            self.state, self.judge, self.subject, Schema.from_json(self.body), self.flag("normalize")
        )

    async def refresh(self) -> None:
        self.is_current = await self.store.refresh()

    async def write(self, decide: Callable[[State], tuple[T, list[Record]]]) -> T:
        async def attempt() -> tuple[T, list[Record]]:
            return decide(self.state)

        return await self.store.write(attempt)

    async def shown(self, version: Version, *, is_placed: bool = True) -> dict[str, Any]:
        """In the format that was asked for. Without its place, it is only the schema."""
        schema, wanted = version.schema, self.request.query.get("format", "").lower()
        shown = version.to_json() if is_placed else schema.to_json()
        if (schema.type, wanted) == ("PROTOBUF", "serialized"):
            shown["schema"] = await self.judge.call(judge.serialized, source_of(self.state, schema))
        elif (schema.type, wanted) == ("AVRO", "resolved"):
            shown["schema"] = await self.judge.call(judge.standalone, source_of(self.state, schema), False)
        if self.takes_new_fields:
            shown |= {"guid": schema.guid, "schemaType": schema.type}
            shown |= {"deleted": version.deleted} if is_placed else {}
        return shown

    @property
    def takes_new_fields(self) -> bool:
        """Older clients fail on a field that they do not know."""
        return self.request.headers.get("Confluent-Accept-Unknown-Properties") == "true"


async def body_of(request: web.Request) -> dict[str, Any]:
    if request.method not in ("POST", "PUT"):
        return {}
    try:
        body = json.loads(await request.read())
        compact(body).encode()  # refuses what could not be stored, such as half a surrogate pair
    except web.HTTPRequestEntityTooLarge:
        raise RegistryError(
            f"A request may have {request.client_max_size:,} bytes at most", Code.SCHEMA_TOO_LARGE
        ) from None
    except (ValueError, RecursionError) as error:
        raise RegistryError(f"The request's body is not JSON: {error}", Code.BAD_REQUEST) from None
    if not isinstance(body, dict):
        raise RegistryError("The request's body must be a JSON object", Code.UNPROCESSABLE)
    return body
