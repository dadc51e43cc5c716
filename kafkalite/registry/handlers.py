"""Confluent's REST API: a row and a handler for each call. A handler returns a value for JSON, or bytes."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from kafkalite.registry import settings, subjects
from kafkalite.registry.call import Call
from kafkalite.registry.errors import Code, RegistryError, invalid_schema
from kafkalite.registry.permissions import Operation
from kafkalite.registry.schemas import TYPES, Schema, Version
from kafkalite.registry.state import Record, State, setting_record

Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    handler: Handler
    # On the subject in the path, or with none on the registry. With None, the handler shows what it may.
    needs: Operation | None
    refreshes: bool  # the state is brought up to date before the handler runs


ROUTES: list[Route] = []


def route(
    method: str, *paths: str, needs: Operation | None = None, refreshes: bool = True
) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        ROUTES.extend(Route(method, path, handler, needs, refreshes) for path in paths)
        return handler

    return add


@route("GET", "", refreshes=False)
async def root(_: Call) -> Any:
    return {}


@route("GET", "/schemas/types", refreshes=False)
async def types(_: Call) -> Any:
    return TYPES


@route("GET", "/contexts", refreshes=False)
async def contexts(_: Call) -> Any:
    return ["."]


@route("GET", "/schemas")
async def list_schemas(call: Call) -> Any:
    found: list[Version] = []
    for subject in await _subjects(call):
        versions = call.state.versions(subject, call.flag("deleted"))
        found += versions[-1:] if call.flag("latestOnly") else versions
    return [await call.shown(each) for each in call.page(found)]


@route("GET", "/schemas/ids/{id}", "/schemas/guids/{guid}", refreshes=False)
async def schema_by_id(call: Call) -> Any:
    shown = await call.shown((await _holders(call))[0], is_placed=False)
    return shown | ({"maxId": call.state.highest_id} if call.flag("fetchMaxId") else {})


@route("GET", "/schemas/ids/{id}/schema", refreshes=False)
async def text_by_id(call: Call) -> Any:
    return (await schema_by_id(call))["schema"].encode()


@route("GET", "/schemas/ids/{id}/subjects")
async def subjects_by_id(call: Call) -> Any:
    return call.page(
        sorted({v.subject for v in await _holders(call) if call.flag("deleted") or not v.deleted})
    )


@route("GET", "/schemas/ids/{id}/versions")
async def versions_by_id(call: Call) -> Any:
    places = sorted(
        (v.subject, v.version) for v in await _holders(call) if call.flag("deleted") or not v.deleted
    )
    return [{"subject": subject, "version": version} for subject, version in call.page(places)]


@route("GET", "/subjects")
async def list_subjects(call: Call) -> Any:
    names = await _subjects(call)
    if call.flag("deletedOnly"):
        return call.page([each for each in names if not call.state.versions(each)])
    return call.page([each for each in names if call.flag("deleted") or call.state.versions(each)])


@route("GET", "/subjects/{subject}/versions", needs="DESCRIBE")
async def list_versions(call: Call) -> Any:
    only = call.flag("deletedOnly")
    versions = subjects.versions_of(call.state, call.subject, only or call.flag("deleted"))
    return call.page([each.version for each in versions if each.deleted or not only])


@route("GET", "/subjects/{subject}/versions/{version}")
async def get_version(call: Call) -> Any:
    await _check_readable(call, call.subject, call.number)
    return await call.shown(subjects.version_of(call.state, call.subject, call.number, call.flag("deleted")))


@route("GET", "/subjects/{subject}/versions/{version}/schema")
async def get_text(call: Call) -> Any:
    return (await get_version(call))["schema"].encode()


@route("GET", "/subjects/{subject}/versions/{version}/referencedby", needs="DESCRIBE")
async def referenced_by(call: Call) -> Any:
    version = subjects.version_of(call.state, call.subject, call.number, deleted=call.number is not None)
    return call.page(sorted({each.id for each in call.state.referrers(version, call.flag("deleted"))}))


@route("GET", "/subjects/{subject}/metadata", needs="DESCRIBE")
async def latest_with_metadata(call: Call) -> Any:
    query = call.request.query
    wanted = dict(zip(query.getall("key", ()), query.getall("value", ()), strict=False))
    for version in reversed(subjects.versions_of(call.state, call.subject, call.flag("deleted"))):
        if all(version.schema.property_of(key) == value for key, value in wanted.items()):
            return await call.shown(version)
    raise _schema_not_found()


@route("POST", "/subjects/{subject}", needs="DESCRIBE")
async def look_up(call: Call) -> Any:
    subjects.versions_of(call.state, call.subject, call.flag("deleted"))
    await _check_references(call)
    if found := await call.candidate().find(call.flag("deleted")):
        return await call.shown(found)
    raise _schema_not_found()


@route("POST", "/subjects/{subject}/versions", needs="WRITE")
async def register(call: Call) -> Any:
    id, number = _whole_number(call, "id", least=0), _whole_number(call, "version", least=1)
    await _check_references(call)

    async def decide() -> tuple[Version, list[Record]]:
        return await call.candidate().register(id, number)

    # Each producer registers its schema as it starts. If that is known, it need not wait for the cluster.
    known = None
    with contextlib.suppress(RegistryError):  # which is raised again below, from a state that is sure
        version, records = await decide()
        known = None if records else version
    version = known or await call.store.write(decide)
    return await call.shown(version) if call.takes_new_fields else {"id": version.id}


@route("DELETE", "/subjects/{subject}", needs="DELETE")
async def delete_subject(call: Call) -> Any:
    return await call.write(
        lambda state: subjects.delete_subject(state, call.subject, call.flag("permanent"))
    )


@route("DELETE", "/subjects/{subject}/versions/{version}", needs="DELETE")
async def delete_version(call: Call) -> Any:
    permanent = call.flag("permanent")
    return await call.write(
        lambda state: subjects.delete_version(state, call.subject, call.number, permanent)
    )


@route("POST", "/compatibility/subjects/{subject}/versions", needs="DESCRIBE")
async def check_against_subject(call: Call) -> Any:
    return await _verdict(call, call.state.versions(call.subject))


@route("POST", "/compatibility/subjects/{subject}/versions/{version}", needs="DESCRIBE")
async def check_against_version(call: Call) -> Any:
    if call.number is None:
        return await _verdict(call, call.state.versions(call.subject)[-1:])
    return await _verdict(call, [subjects.version_of(call.state, call.subject, call.number)])


@route("GET", "/config", "/config/{subject}", needs="DESCRIBE_CONFIGS")
async def get_config(call: Call) -> Any:
    return (settings.config_in_force if call.flag("defaultToGlobal") else settings.config_of)(
        call.state, call.scope
    )


@route("PUT", "/config", "/config/{subject}", needs="ALTER_CONFIGS")
async def set_config(call: Call) -> Any:
    changes = {
        k: v.upper() if k == "compatibility" and isinstance(v, str) else v for k, v in call.body.items()
    }
    return await call.write(lambda state: (changes, settings.set_config(state, call.scope, changes)))


@route("DELETE", "/config", "/config/{subject}", needs="ALTER_CONFIGS")
async def delete_config(call: Call) -> Any:
    def decide(state: State) -> tuple[Any, list[Record]]:
        settings.check_writable(state, call.scope)
        return _unset(state, "CONFIG", call.scope), [setting_record("CONFIG", call.scope, None)]

    return await call.write(decide)


@route("GET", "/mode", "/mode/{subject}", needs="DESCRIBE_CONFIGS")
async def get_mode(call: Call) -> Any:
    find = settings.mode_in_force if call.flag("defaultToGlobal") else settings.mode_of
    return {"mode": find(call.state, call.scope)}


@route("PUT", "/mode", "/mode/{subject}", needs="ALTER_CONFIGS")
async def set_mode(call: Call) -> Any:
    mode = call.body.get("mode")
    if (
        str(mode).upper() == "IMPORT"
    ):  # which lets a subject take any id, and ids belong to the whole registry
        await call.caller.require("ALTER_CONFIGS", None)
    await call.write(lambda state: (None, settings.set_mode(state, call.scope, mode, call.flag("force"))))
    return {"mode": str(mode).upper()}


@route("DELETE", "/mode", "/mode/{subject}", needs="ALTER_CONFIGS")
async def delete_mode(call: Call) -> Any:
    scope = call.scope
    return await call.write(
        lambda state: (_unset(state, "MODE", scope), [setting_record("MODE", scope, None)])
    )


def _unset(state: State, kind: str, scope: str | None) -> dict[str, Any]:
    """What deleting a setting answers: the value that it had."""
    if scope is not None and scope not in state.settings[kind]:
        raise subjects.subject_not_found(scope)
    return settings.config_of(state, scope) if kind == "CONFIG" else {"mode": settings.mode_of(state, scope)}


async def _subjects(call: Call) -> list[str]:
    prefix = call.prefix()
    return await call.caller.readable(sorted(each for each in call.state.subjects if each.startswith(prefix)))


async def _holders(call: Call) -> list[Version]:
    """The versions that have the id or guid in the path, of those that the caller may read."""
    name = call.request.match_info.get("id")

    def find() -> list[Version]:
        if name is None:
            return call.state.with_guid(call.request.match_info["guid"].lower())
        return call.state.with_id(int(name)) if name.isdecimal() and len(name) <= 10 else []

    if found := find():  # an id never changes its meaning, so there is no need to wait for news
        call.store.refresh_soon()
    else:
        await call.refresh()
        if not (found := find()):
            raise _schema_not_found(name)
    if not (readable := set(await call.caller.readable([each.subject for each in found]))):
        raise call.caller.refusal("DESCRIBE", "any subject that has this schema")
    return [each for each in found if each.subject in readable]


async def _check_references(call: Call) -> None:
    """A reference would otherwise show its subject's schema to somebody who may not read it."""
    for reference in Schema.from_json(call.body).references:
        await _check_readable(call, reference.subject.removeprefix(":.:"), reference.version)


async def _check_readable(call: Call, subject: str, number: int | None) -> None:
    """Whoever may read a schema may read what it refers to, or they could not decode its records."""
    found = call.state.subjects.get(subject, {}).get(number or 0)
    if not (found and await call.caller.readable(call.state.subjects_needing(found))):
        await call.caller.require("DESCRIBE", subject)


async def _verdict(call: Call, against: list[Version]) -> Any:
    await _check_references(call)
    problems = await call.candidate().problems(against)
    return {"is_compatible": not problems} | ({"messages": problems} if call.flag("verbose") else {})


def _whole_number(call: Call, name: str, least: int) -> int | None:
    """Clients send a number below `least` to mean none."""
    if (number := call.body.get(name)) is not None and type(number) is not int:
        raise invalid_schema(f'"{name}" must be a whole number')
    return None if number is None or number < least else number


def _schema_not_found(id: str | None = None) -> RegistryError:
    return RegistryError(f"Schema {id} not found" if id else "Schema not found", Code.SCHEMA_NOT_FOUND)
