"""The registry's state, replayed from the records of `_schemas`, and those records in Confluent's format."""

import json
import logging
from typing import Any

from kafkalite.registry.errors import RegistryError
from kafkalite.registry.schemas import Schema, Version, compact

logger = logging.getLogger(__name__)

Record = tuple[bytes, bytes | None]  # a key, and a value or a tombstone
Place = tuple[str, int]  # a subject and a version

# Its record keeps the highest id when that schema is deleted for good. Confluent's registry passes over it.
_HIGHEST_ID = "kafkalite.highest.id"


class State:
    """A subject of None stands for the whole registry."""

    def __init__(self, highest_id: int = 0) -> None:
        self.highest_id = highest_id  # of all that were ever given
        self.subjects: dict[str, dict[int, Version]] = {}  # with the softly deleted, and never empty
        self.settings: dict[str, dict[str | None, dict[str, Any]]] = {"CONFIG": {}, "MODE": {}}
        self._by_id: dict[int, dict[Place, Version]] = {}
        self._by_guid: dict[str, dict[Place, Version]] = {}
        self._referrers: dict[Place, dict[Place, Version]] = {}

    def versions(self, subject: str, deleted: bool = False) -> list[Version]:
        """In order. `deleted` adds those that are softly deleted."""
        found = self.subjects.get(subject, {})
        return [found[number] for number in sorted(found) if deleted or not found[number].deleted]

    def with_id(self, id: int) -> list[Version]:
        return list(self._by_id.get(id, {}).values())

    def with_guid(self, guid: str) -> list[Version]:
        return list(self._by_guid.get(guid, {}).values())

    def id_of(self, schema: Schema) -> int | None:
        return min((each.id for each in self.with_guid(schema.guid) if each.schema == schema), default=None)

    def referrers(self, version: Version, deleted: bool = False) -> list[Version]:
        found = self._referrers.get((version.subject, version.version), {})
        return [each for each in found.values() if deleted or not each.deleted]

    def subjects_needing(self, version: Version) -> list[str]:
        """Its own, and those that refer to it, directly or not."""
        found = {(version.subject, version.version)}
        waiting = list(found)
        while waiting:
            waiting += (new := self._referrers.get(waiting.pop(), {}).keys() - found)
            found |= new
        return [subject for subject, _ in found]

    def replay(self, key: bytes | None, value: bytes | None, offset: int) -> None:
        """A record that cannot be used is reported and passed over, so that it cannot stop every client."""
        try:
            self._replay(json.loads(key or b""), None if value is None else json.loads(value))
        except (ValueError, RecursionError, RegistryError) as error:
            logger.error("The registry passes over offset %d of _schemas: %s", offset, error)

    def _replay(self, key: Any, value: Any) -> None:
        if isinstance(key, dict) and str(key.get("subject")).startswith(":."):
            raise ValueError("it belongs to a context, and only the default one is served")
        match key, value:
            case {"keytype": "SCHEMA", "subject": str(subject), "version": int(number)}, None:
                self._remove(subject, number)
            case {"keytype": "SCHEMA"}, dict():
                self._put(Version.from_json(value))
            case {"keytype": "CONFIG" | "MODE" as kind}, dict() | None if isinstance(
                key.get("subject"), str | None
            ):
                self.settings[kind].pop(key.get("subject"), None)
                if value is not None:
                    own = {
                        name: each for name, each in value.items() if name not in ("subject", "offset", "ts")
                    }
                    self.settings[kind][key.get("subject")] = own
            case {"keytype": "DELETE_SUBJECT"}, {"subject": str(subject), "version": int(last)}:
                for version in self.versions(subject):
                    if version.version <= last:
                        self._put(Version(subject, version.version, version.id, version.schema, True))
            case {"keytype": "CLEAR_SUBJECT"}, dict():
                for subject in [each for each in self.subjects if value.get("subject") in (None, each)]:
                    for version in self.versions(subject, deleted=True):
                        if version.deleted:
                            self._remove(subject, version.version)
            case {"keytype": "NOOP"}, {"id": int(id)}:
                self.highest_id = max(self.highest_id, id)
            case {"keytype": str()}, None:
                pass
            case _:
                raise ValueError("it is not a record of a kind that the registry knows")

    def _put(self, version: Version) -> None:
        place = (version.subject, version.version)
        holders = self._by_id.get(version.id, {})
        if any(each.schema != version.schema for other, each in holders.items() if other != place):
            raise ValueError(f"the id {version.id} already belongs to another schema")
        self._remove(*place)
        self.subjects.setdefault(version.subject, {})[version.version] = version
        for index, key in self._entries(version):
            index.setdefault(key, {})[place] = version
        self.highest_id = max(self.highest_id, version.id)

    def _remove(self, subject: str, number: int) -> None:
        if version := self.subjects.get(subject, {}).get(number):
            _discard(self.subjects, subject, number)
            for index, key in self._entries(version):
                _discard(index, key, (subject, number))

    def _entries(self, version: Version) -> list[tuple[dict[Any, dict[Place, Version]], Any]]:
        referred = {(each.subject, each.version) for each in version.schema.references}
        own: list[Any] = [(self._by_id, version.id), (self._by_guid, version.schema.guid)]
        return own + [(self._referrers, place) for place in referred]


def version_record(version: Version, *, deleted: bool = False) -> Record:
    return _version_key(version), compact({**version.to_json(), "deleted": deleted}).encode()


def removal_records(versions: list[Version], highest_id: int) -> list[Record]:
    kept = _key("NOOP", _HIGHEST_ID), compact({"id": highest_id}).encode()
    return [kept, *((_version_key(version), None) for version in versions)] if versions else []


def setting_record(kind: str, subject: str | None, value: dict[str, Any] | None) -> Record:
    named = {} if subject is None else {"subject": subject}
    return _key(kind, subject), None if value is None else compact(named | value).encode()


def _version_key(version: Version) -> bytes:
    key = {"keytype": "SCHEMA", "subject": version.subject, "version": version.version, "magic": 1}
    return compact(key).encode()


def _key(kind: str, subject: str | None) -> bytes:
    return compact(
        {"keytype": kind, **({} if subject is None else {"subject": subject}), "magic": 0}
    ).encode()


def _discard(index: dict[Any, dict[Any, Version]], key: object, inner: object) -> None:
    del index[key][inner]
    if not index[key]:
        del index[key]
