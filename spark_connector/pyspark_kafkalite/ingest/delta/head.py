"""How far a Delta table has got: the checkpoint that goes with its present rows.

A commit holds its checkpoint in its commitInfo, and names a copy by the version of an application
transaction. Delta cleans old commits out of its log, but carries that version forward, so the copy outlasts
them. RESTORE does not take that version back, so the commits are read first, for as long as there are any.
"""

import json
from dataclasses import dataclass
from typing import Any, Self

from deltalake import DeltaTable

from kafkalite import ConfigError
from pyspark_kafkalite.ingest.directory import DELTA_LOG
from pyspark_kafkalite.ingest.staging import STATE
from pyspark_kafkalite.ingest.stores import Store, read

APP_ID = "kafkalite-ingest"
INFO_KEY = "kafkaliteCheckpoint"
RUNS = 10**9  # a run is named by a random number below this
_COPIES = f"{STATE}/checkpoints"


@dataclass(frozen=True, slots=True)
class Head:
    serial: int = 0  # the application transaction's version: generation * RUNS + run. 0 before the first
    checkpoint: str | None = None  # encoded. After a RESTORE it is that of an earlier commit
    files: tuple[str, ...] | None = ()  # that the last commit added. None if its copy is gone

    @property
    def generation(self) -> int:
        """It rises with each commit of an ingest."""
        return self.serial // RUNS

    @property
    def run(self) -> int:
        return self.serial % RUNS

    @classmethod
    def of(cls, table: DeltaTable, store: Store) -> Self:
        serial = table.transaction_version(APP_ID) or 0
        copy = _read_copy(store, serial)
        files = tuple(copy["files"]) if copy else None if serial else ()
        version = restored_to = table.version()
        while version >= 0 and (info := _commit_info(store, version)) is not None:
            if INFO_KEY in info:
                return cls(serial, info[INFO_KEY], files)
            if info.get("operation") == "RESTORE":
                version = restored_to = _restored_version(info, version, store)
            else:
                version -= 1
        if version < 0 or not serial:
            return cls(serial, None, files)
        if not copy or copy["version"] > restored_to:
            why = (
                "it was restored to a version whose commit"
                if copy
                else f"{_COPIES} is gone, and its last commit"
            )
            raise ConfigError(
                f"{store.location} has no checkpoint: {why} has been cleaned out of Delta's log. "
                "Put the table back as it was, or ingest to a new one"
            )
        return cls(serial, copy["checkpoint"], files)

    def store_copy(self, store: Store, version: int) -> None:
        """Stores the checkpoint's copy. Call it before the commit, which is to have this `version`."""
        copy = {"version": version, "checkpoint": self.checkpoint, "files": self.files}
        store.write(f"{_COPIES}/{self.serial}.json", json.dumps(copy).encode())

    @property
    def deletes_name(self) -> str:
        """Of the file of recent deletes that goes with an upsert's commit, if there are any."""
        return f"{_COPIES}/{self.serial}.deletes"

    def remove_older_copies(self, store: Store) -> None:
        for name in store.names(_COPIES):
            serial = name.partition(".")[0]
            if serial.isdigit() and int(serial) != self.serial and int(serial) // RUNS <= self.generation:
                store.delete(f"{_COPIES}/{name}")


def commit_name(version: int) -> str:
    return f"{DELTA_LOG}/{version:020}.json"


def _read_copy(store: Store, serial: int) -> dict[str, Any] | None:
    if not (serial and (content := read(store, name := f"{_COPIES}/{serial}.json"))):
        return None
    try:
        copy = json.loads(content)
        return {key: copy[key] for key in ("version", "checkpoint", "files")}
    except (ValueError, TypeError, KeyError):
        raise ConfigError(f"{store.location}/{name} is damaged. Remove it, and run again") from None


def _commit_info(store: Store, version: int) -> dict[str, Any] | None:
    """None if the commit has been cleaned up."""
    if (content := read(store, commit_name(version))) is None:
        return None
    actions = (json.loads(line) for line in content.splitlines() if b'"commitInfo"' in line)
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def _restored_version(info: dict[str, Any], version: int, store: Store) -> int:
    target = str(info.get("operationParameters", {}).get("version"))
    if not (target.isdigit() and int(target) < version):
        # Spark notes the time without its zone.
        raise ConfigError(
            f"Version {version} of {store.location} restored it to a time, which does not say for certain "
            "what records it holds. RESTORE it again, to the number of that version"
        )
    return int(target)
