"""What becomes of a schema that a client sends: whether it is known, whether it is compatible, and its id."""

import contextlib
from dataclasses import replace

from kafkalite.registry import judge, settings, subjects
from kafkalite.registry.errors import Code, RegistryError, invalid_schema
from kafkalite.registry.judge import Judge
from kafkalite.registry.schemas import MAX_NUMBER, Reference, Schema, Source, Version, check_size, resolve
from kafkalite.registry.state import Record, State, removal_records, version_record


def source_of(state: State, schema: Schema) -> Source:
    return resolve(schema, lambda reference: _referenced(state, reference, deleted=True).schema)


class Candidate:
    """A schema that has been sent for a subject, and one state to judge it against."""

    def __init__(self, state: State, judging: Judge, subject: str, sent: Schema, normalize: bool) -> None:
        check_size(sent)
        self._state = state
        self._judge = judging
        self._subject = subject
        self._config = settings.config_in_force(state, subject)
        self._normalize = normalize or bool(self._config.get("normalize"))
        found = {each.name: _referenced(state, each, deleted=each.version > 0) for each in sent.references}
        if len(found) < len({*sent.references}):
            raise invalid_schema("two of its references have the same name")
        references = [Reference(name, each.subject, each.version) for name, each in found.items()]
        self._sent = replace(sent, references=tuple(sorted(references) if self._normalize else references))
        self._source = source_of(state, self._sent)
        self._referenced = list(found.values())

    async def find(self, deleted: bool = False) -> Version | None:
        """The subject's version that holds this schema, however it was laid out."""
        schema = await self._canonical(is_new=False)
        versions = [
            each
            for each in reversed(self._state.versions(self._subject, deleted))
            if each.schema.type == schema.type
            and set(schema.references) in (set(), set(each.schema.references))
            and schema.metadata in (None, each.schema.metadata)
            and schema.rule_set in (None, each.schema.rule_set)
        ]
        if exact := next((each for each in versions if each.schema.text == schema.text), None):
            return exact
        # Another registry may have written the stored text, or the sender written its references out.
        wanted = await self._standalone(schema)
        for version in versions:
            with contextlib.suppress(RegistryError):  # one that cannot be parsed is not this one
                if await self._standalone(version.schema) == wanted:
                    return version
        return None

    async def problems(self, against: list[Version]) -> list[str]:
        """At the subject's level. `against` is in order: only a transitive level looks before its last."""
        source = source_of(self._state, await self._canonical(is_new=True))
        level = self._config["compatibilityLevel"]
        if group := self._config.get("compatibilityGroup"):
            own = self._with_inheritance(self._sent).property_of(group)
            against = [each for each in against if each.schema.property_of(group) == own]
        for version in reversed(
            [] if level == "NONE" else against if "TRANSITIVE" in level else against[-1:]
        ):
            if found := await self._problems_with(source, version, level):
                return found
        return []

    async def register(self, id: int | None, number: int | None) -> tuple[Version, list[Record]]:
        """Only an import names the id. Any registration may name the version that it expects to be."""
        settings.check_writable(self._state, self._subject)
        if settings.mode_in_force(self._state, self._subject) == "IMPORT":
            return await self._import(id, number)
        if id:
            raise _not_permitted(f"Subject {self._subject} is not in import mode, so it takes no id")
        if (known := await self.find()) and number in (None, known.version):
            return known, []
        if found := await self.problems(self._state.versions(self._subject)):
            level = self._config["compatibilityLevel"]
            message = (
                f"Schema being registered is incompatible with an earlier schema for subject "
                f'"{self._subject}" at the level {level}, details: {"; ".join(found)}'
            )
            raise RegistryError(message, Code.INCOMPATIBLE_SCHEMA)
        if number not in (None, self._next_number()):
            raise invalid_schema(f"the next version is {self._next_number()}, not {number}")
        if gone := next((each for each in self._referenced if each.deleted), None):
            raise invalid_schema(f"it refers to version {gone.version} of {gone.subject}, which is deleted")
        schema = self._with_inheritance(await self._canonical(is_new=True))
        id = self._state.id_of(schema)
        return self._add(
            Version(self._subject, self._next_number(), self._next_id() if id is None else id, schema)
        )

    async def _import(self, id: int | None, number: int | None) -> tuple[Version, list[Record]]:
        if id is None:
            raise _not_permitted(f"Subject {self._subject} is in import mode, so a schema needs its id")
        schema = await self._canonical(is_new=False)
        if (holders := self._state.with_id(id)) and holders[0].schema != schema:
            raise _not_permitted(f"Overwrite new schema with id {id} is not permitted: another schema has it")
        for held in holders:
            if held.subject == self._subject and number in (None, held.version) and not held.deleted:
                return held, []
        taken = self._state.subjects.get(self._subject, {}).get(number or 0)
        if taken and taken.id != id:
            raise _not_permitted(f"Version {number} of {self._subject} already has the id {taken.id}")
        return self._add(Version(self._subject, number or self._next_number(), id, schema))

    def _add(self, version: Version) -> tuple[Version, list[Record]]:
        if max(version.id, version.version) > MAX_NUMBER:
            raise _not_permitted("An id or a version cannot pass 2^31-1")
        check_size(version.schema)
        # A schema that is registered again leaves its softly deleted place, as in Confluent's registry.
        former = [
            each
            for each in self._state.with_id(version.id)
            if each.subject == self._subject
            and each.deleted
            and each.version < version.version
            and not self._state.referrers(each, deleted=True)
        ]
        return version, [version_record(version), *removal_records(former, self._state.highest_id)]

    async def _problems_with(self, source: Source, version: Version, level: str) -> list[str]:
        name = f"version {version.version}"
        if version.schema.type != source.type:
            return [
                f"SCHEMA_TYPE_CHANGED: {name} is {version.schema.type}, and the new schema is {source.type}"
            ]
        found = []
        try:
            old = source_of(self._state, version.schema)
            if not level.startswith("FORWARD"):
                backward = await self._judge.call(judge.problems, source, old)
                found += [f"{each} (the new schema reading {name})" for each in backward]
            if not level.startswith("BACKWARD"):
                forward = await self._judge.call(judge.problems, old, source)
                found += [f"{each} ({name} reading the new schema)" for each in forward]
        except RegistryError as error:
            if error.status >= 500:
                raise
            found.append(f"CANNOT_BE_JUDGED: the comparison with {name} failed. {error}")
        return found

    async def _canonical(self, is_new: bool) -> Schema:
        return replace(
            self._sent, text=await self._judge.call(judge.canonical, self._source, self._normalize, is_new)
        )

    async def _standalone(self, schema: Schema) -> str:
        return await self._judge.call(judge.standalone, source_of(self._state, schema), self._normalize)

    def _with_inheritance(self, schema: Schema) -> Schema:
        """A new version keeps the metadata and rules of the latest, unless it brings its own."""
        for latest in self._state.versions(self._subject)[-1:]:
            metadata, rules = (
                schema.metadata or latest.schema.metadata,
                schema.rule_set or latest.schema.rule_set,
            )
            return replace(schema, metadata=metadata, rule_set=rules)
        return schema

    def _next_number(self) -> int:
        return max(self._state.subjects.get(self._subject, [0])) + 1

    def _next_id(self) -> int:
        return self._state.highest_id + 1


def _referenced(state: State, reference: Reference, deleted: bool) -> Version:
    try:
        subject, number = (
            subjects.subject_named(reference.subject),
            subjects.version_numbered(str(reference.version)),
        )
        return subjects.version_of(state, subject, number, deleted)
    except RegistryError:
        where = f"version {reference.version} of {reference.subject!r}"
        raise invalid_schema(
            f"the reference {reference.name!r} is to {where}, which is not registered"
        ) from None


def _not_permitted(message: str) -> RegistryError:
    return RegistryError(message, Code.OPERATION_NOT_PERMITTED)
