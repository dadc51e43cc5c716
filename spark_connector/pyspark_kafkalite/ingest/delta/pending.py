"""Data files that no commit has yet: how tasks put them in place, and how those that never land are removed.

Before it puts files, a task lists them in a marker. So a sweep finds what a killed run left without listing
the table, and needs no lock: it removes only what no run can commit any more.
"""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pyspark_kafkalite.ingest.delta import statistics
from pyspark_kafkalite.ingest.delta.head import Head
from pyspark_kafkalite.ingest.staging import STATE, Draft, StagedFile, Staging
from pyspark_kafkalite.ingest.stores import REQUESTS_AT_ONCE, LocalStore, Store, explaining, read

_MARKERS = f"{STATE}/pending"
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, slots=True)
class DeltaStaging(Staging):
    """On an object store, `folder` is the driver's own, and holds only the progress of tasks that see it."""

    store: Store
    run: int  # names this run
    base: int  # the table's generation when it began

    @property
    def drafts(self) -> Path | None:
        return self.folder if isinstance(self.store, LocalStore) else None

    def keep(self, drafts: Sequence[Draft]) -> list[StagedFile]:
        if not drafts:
            return []
        token = uuid.uuid4().hex  # of this attempt
        targets = [
            draft.target(_NULL_FOLDER).replace(".parquet", f"-{token[:12]}.parquet") for draft in drafts
        ]
        with explaining(self.store), ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            self.store.write(f"{_MARKERS}/{self.base}-{self.run}-{token}", "\n".join(targets).encode())
            return list(threads.map(self._put, drafts, targets))

    def _put(self, draft: Draft, target: str) -> StagedFile:
        draft.close()
        file = StagedFile("", target, draft.size_bytes, draft.partition, statistics.of(draft))
        self.store.put(target, draft.sink)
        return file

    def sweep(self, head: Head, live: Callable[[], set[str]], *, own: bool) -> None:
        """Removes the markers that are done with, and their files that were not committed.

        Every run sweeps before it commits, so the only committed files that have a marker are the head's.
        `live` gives the table's files, which stay in any case. `own` says that this run will commit none of
        the files that it has put so far.
        """
        if head.files is None:
            return
        committed, in_table = set(head.files), cache(live)

        def settle(name: str) -> None:
            base, run = map(int, name.split("-")[:2])
            # A run can commit only on top of its base or of its own last commit.
            is_over = (own and run == self.run) or (run != head.run and base < head.generation)
            if not (is_over or run == head.run):
                return
            targets = set((read(self.store, f"{_MARKERS}/{name}") or b"").decode().split())
            if is_over or targets & committed:
                for target in targets - committed:
                    if target not in in_table():
                        self.store.delete(target)
                self.store.delete(f"{_MARKERS}/{name}")

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            list(threads.map(settle, [name for name in self.store.names(_MARKERS) if name[0].isdigit()]))
