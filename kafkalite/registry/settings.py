"""Compatibility settings and modes, for one subject or, with None, for the whole registry."""

from collections.abc import Mapping
from typing import Any

from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.state import Record, State, removal_records, setting_record

LEVELS = ("NONE", *(way + span for way in ("BACKWARD", "FORWARD", "FULL") for span in ("", "_TRANSITIVE")))
MODES = ("READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT")
_DEFAULT_CONFIG = {"compatibilityLevel": "BACKWARD"}
_OTHER_CONFIG = {"normalize": bool, "alias": str, "compatibilityGroup": str}


def config_in_force(state: State, subject: str | None) -> dict[str, Any]:
    configs = state.settings["CONFIG"]
    return _DEFAULT_CONFIG | configs.get(None, {}) | configs.get(subject, {})


def config_of(state: State, subject: str | None) -> dict[str, Any]:
    if subject is None:
        return config_in_force(state, None)
    if subject not in state.settings["CONFIG"]:
        message = f"Subject '{subject}' does not have subject-level compatibility configured"
        raise RegistryError(message, Code.COMPATIBILITY_NOT_CONFIGURED)
    return state.settings["CONFIG"][subject]


def mode_in_force(state: State, subject: str | None) -> str:
    modes = state.settings["MODE"]
    overall = modes.get(None, {}).get("mode", "READWRITE")
    return str(overall if overall == "READONLY_OVERRIDE" else modes.get(subject, {}).get("mode", overall))


def mode_of(state: State, subject: str | None) -> str:
    if subject is not None and subject not in state.settings["MODE"]:
        message = f"Subject '{subject}' does not have subject-level mode configured"
        raise RegistryError(message, Code.MODE_NOT_CONFIGURED)
    return mode_in_force(state, subject)


def check_writable(state: State, subject: str | None) -> None:
    if mode_in_force(state, subject).startswith("READONLY"):
        what = "The registry" if subject is None else f"Subject {subject}"
        raise RegistryError(f"{what} is in read-only mode", Code.OPERATION_NOT_PERMITTED)


def set_config(state: State, subject: str | None, changes: Mapping[str, Any]) -> list[Record]:
    check_writable(state, subject)
    config = dict(state.settings["CONFIG"].get(subject, {}))
    for name, value in changes.items():
        if name in ("compatibility", "compatibilityLevel"):
            if value is not None:
                config["compatibilityLevel"] = _choice(value, LEVELS, Code.INVALID_COMPATIBILITY_LEVEL)
        elif name in _OTHER_CONFIG:
            if not isinstance(value, _OTHER_CONFIG[name] | None):
                raise RegistryError(f'"{name}" must be a {_OTHER_CONFIG[name].__name__}', Code.UNPROCESSABLE)
            config[name] = value
        elif value:  # such as a rule that encrypts a field, which must not be taken and then ignored
            raise RegistryError(f'The setting "{name}" is not supported', Code.UNPROCESSABLE)
    if not changes:
        raise RegistryError(
            'The request sets nothing: give "compatibility"', Code.INVALID_COMPATIBILITY_LEVEL
        )
    return [setting_record("CONFIG", subject, {k: v for k, v in config.items() if v not in (None, "")})]


def set_mode(state: State, subject: str | None, wanted: object, force: bool) -> list[Record]:
    mode, records = _choice(wanted, MODES, Code.INVALID_MODE), []
    if mode == "IMPORT" and mode_in_force(state, subject) != "IMPORT" and not force:
        subjects = state.subjects if subject is None else [subject]
        versions = [version for each in subjects for version in state.versions(each, deleted=True)]
        is_referenced = subject is not None and any(state.referrers(each, True) for each in versions)
        if is_referenced or not all(version.deleted for version in versions):
            message = "Cannot import since found existing subjects: delete them, or add force=true"
            raise RegistryError(message, Code.OPERATION_NOT_PERMITTED)
        records = removal_records(versions, state.highest_id)
    return [*records, setting_record("MODE", subject, {"mode": mode})]


def unset(state: State, subject: str | None) -> list[Record]:
    """All of its settings."""
    return [setting_record(kind, subject, None) for kind, own in state.settings.items() if subject in own]


def _choice(value: object, choices: tuple[str, ...], code: Code) -> str:
    if str(value).upper() not in choices:
        raise RegistryError(f"{value!r} is not one of {', '.join(choices)}", code)
    return str(value).upper()
