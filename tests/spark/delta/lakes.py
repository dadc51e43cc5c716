"""Delta tables for an ingest to write, in a directory or on S3, and how their users read them."""

import contextlib
from dataclasses import dataclass

import obstore
import polars
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError
from obstore.store import from_url

from tests.spark.delta.s3 import CREDENTIALS


@dataclass
class Lake:
    url: str
    endpoint: str | None = None

    @property
    def arguments(self):
        """For `ingest`."""
        store = {"endpoint": self.endpoint, "storage_options": CREDENTIALS} if self.endpoint else {}
        return {"to": self.url, "format": "delta"} | store

    @property
    def options(self):
        return CREDENTIALS | {"aws_endpoint": self.endpoint, "allow_http": "true"} if self.endpoint else None

    def table(self, **options):
        return DeltaTable(self.url, storage_options=self.options, **options)

    def rows(self, *columns):
        """Sorted, and as deltalake and polars must both give them."""
        found = [
            pa.table(self.table().scan(list(columns))),
            polars.scan_delta(self.table(), storage_options=self.options)
            .select(columns)
            .collect()
            .to_arrow(),
        ]
        ours, theirs = (sorted((tuple(row.values()) for row in each.to_pylist()), key=repr) for each in found)
        assert ours == theirs
        return ours

    def places(self):
        return sorted(
            tuple(row.values()) for row in pa.table(self.table().scan(["partition", "offset"])).to_pylist()
        )

    def objects(self):
        """The names of all that is stored, but for Delta's log."""
        config = CREDENTIALS | {"aws_endpoint": self.endpoint}
        store = from_url(
            self.url, **{"config": config, "client_options": {"allow_http": True}} if self.endpoint else {}
        )
        return {
            each["path"] for each in obstore.list(store).collect() if not each["path"].startswith("_delta")
        }

    def leftovers(self):
        """What is stored though no version of the table has it, but for the files of state."""
        names = self.objects() - {"_kafkalite/lock", "_kafkalite/delta"}
        with contextlib.suppress(TableNotFoundError):
            serial = self.table().transaction_version("kafkalite-ingest")
            names -= {f"_kafkalite/checkpoints/{serial}.{kind}" for kind in ("json", "deletes")}
            for version in range(self.table().version() + 1):
                names -= set(self.table(version=version).get_add_actions()["path"].to_pylist())
        return names
