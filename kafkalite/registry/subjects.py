"""Finding and deleting a subject's versions. A deletion is decided here, and returned as its records."""

import re

from kafkalite.registry import settings
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.schemas import MAX_NUMBER, Version
from kafkalite.registry.state import Record, State, removal_records, version_record

MAX_SUBJECT_CHARACTERS = 1000
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def subject_named(name: str) -> str:
    """Without the prefix that names the default context."""
    name = name.removeprefix(":.:")
    if name.startswith(":."):
        raise RegistryError("Contexts are not supported, other than the default one", Code.INVALID_SUBJECT)
    if not 0 < len(name) <= MAX_SUBJECT_CHARACTERS or _NOT_IN_A_NAME.search(name):
        message = f"A subject has 1 to {MAX_SUBJECT_CHARACTERS} characters, and no control character"
        raise RegistryError(message, Code.INVALID_SUBJECT)
    return name


def topic_of(subject: str) -> str:
    """By the serializers' default naming. Any other subject is treated as a topic of its own name."""
    return re.sub(r"(?<=.)-(key|value)$", "", subject)


def version_numbered(text: str) -> int | None:
    """None is the latest."""
    if text.lower() in ("latest", "-1"):
        return None
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 0 < int(text) <= MAX_NUMBER:
        message = f"The version '{text}' is not valid: give a number from 1 to 2^31-1, or \"latest\""
        raise RegistryError(message, Code.INVALID_VERSION)
    return int(text)


def versions_of(state: State, subject: str, deleted: bool = False) -> list[Version]:
    if not (versions := state.versions(subject, deleted)):
        raise subject_not_found(subject)
    return versions


def version_of(state: State, subject: str, number: int | None, deleted: bool = False) -> Version:
    if (found := state.subjects.get(subject, {}).get(number or 0)) and (deleted or not found.deleted):
        return found
    versions = versions_of(state, subject, deleted)
    if number is None:
        return versions[-1]
    raise RegistryError(f"Version {number} not found.", Code.VERSION_NOT_FOUND)


def subject_not_found(subject: str) -> RegistryError:
    return RegistryError(f"Subject '{subject}' not found.", Code.SUBJECT_NOT_FOUND)


def delete_version(
    state: State, subject: str, number: int | None, permanent: bool
) -> tuple[int, list[Record]]:
    version = version_of(state, subject, number, deleted=permanent or number is not None)
    name = f"Subject '{subject}' Version {version.version}"
    if version.deleted and not permanent:
        raise _soft_deleted(name, Code.VERSION_SOFT_DELETED)
    if permanent and not version.deleted:
        raise _not_soft_deleted(name, Code.VERSION_NOT_SOFT_DELETED)
    return version.version, _deletion(state, [version], permanent)


def delete_subject(state: State, subject: str, permanent: bool) -> tuple[list[int], list[Record]]:
    versions, live = versions_of(state, subject, deleted=True), state.versions(subject)
    if not live and not permanent:
        raise _soft_deleted(f"Subject '{subject}'", Code.SUBJECT_SOFT_DELETED)
    if live and permanent:
        raise _not_soft_deleted(f"Subject '{subject}'", Code.SUBJECT_NOT_SOFT_DELETED)
    return [each.version for each in live or versions], _deletion(state, live or versions, permanent)


def delete_everything(state: State) -> list[Record]:
    versions = [version for subject in state.subjects for version in state.versions(subject, deleted=True)]
    configured = {subject for own in state.settings.values() for subject in own}
    unset = [record for subject in configured for record in settings.unset(state, subject)]
    return removal_records(versions, state.highest_id) + unset


def _deletion(state: State, versions: list[Version], permanent: bool) -> list[Record]:
    subject, going = versions[0].subject, set(versions)
    settings.check_writable(state, subject)
    for version in versions:
        # A softly deleted schema still decodes old records, so what it refers to must stay readable.
        if others := [each for each in state.referrers(version, deleted=permanent) if each not in going]:
            message = (
                f"Version {version.version} of {subject} is referenced by the schemas with these ids: "
                f"{', '.join(str(id) for id in sorted({each.id for each in others}))}"
            )
            raise RegistryError(message, Code.REFERENCE_EXISTS)
    if not permanent:
        return [version_record(version, deleted=True) for version in versions]
    is_last = len(versions) == len(state.subjects[subject])
    return removal_records(versions, state.highest_id) + (settings.unset(state, subject) if is_last else [])


def _soft_deleted(name: str, code: Code) -> RegistryError:
    return RegistryError(f"{name} was soft deleted. Set permanent=true to delete permanently", code)


def _not_soft_deleted(name: str, code: Code) -> RegistryError:
    return RegistryError(f"{name} was not deleted first before being permanently deleted", code)
