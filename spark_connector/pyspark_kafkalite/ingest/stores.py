"""The files of a Delta table by their relative names, in a directory or on an object store."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from kafkalite import ConfigError, KafkaliteError, replace_file, sync_path
from pyspark_kafkalite.ingest.destination import IngestError
from pyspark_kafkalite.ingest.staging import STATE

_S3_ENDPOINT = "aws_endpoint_url"
_ENDPOINT_OPTIONS = {  # by scheme
    **dict.fromkeys(["s3", "s3a"], _S3_ENDPOINT),
    "gs": "google_base_url",
    **dict.fromkeys(["az", "azure", "adl", "abfs", "abfss"], "azure_storage_endpoint"),
}
# Those of deltalake's options that obstore needs to reach the same server. It refuses unknown ones.
_S3_OPTIONS = {
    *(
        "endpoint",
        "endpoint_url",
        "endpoint_url_s3",
        "region",
        "default_region",
        "virtual_hosted_style_request",
    ),
    *("access_key_id", "secret_access_key", "session_token", "token", "skip_signature", "unsigned_payload"),
    *("server_side_encryption", "sse_kms_key_id"),
}
_HTTP_OPTIONS = {"allow_http", "allow_invalid_certificates", "proxy_url", "proxy_ca_certificate", "timeout"}
_CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_")
_SECRET_NAME = re.compile("key|secret|token|password|sas|proxy_url", re.IGNORECASE)
_CHUNK_BYTES = 256 << 10
_PART_BYTES = 8 << 20
REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class LocalStore:
    location: Path
    options = None  # for deltalake

    @property
    def url(self) -> str:
        return self.location.as_uri()

    def names(self, folder: str = "") -> list[str]:
        return os.listdir(path) if (path := self.location / folder).exists() else []

    def size(self, name: str) -> int | None:
        return path.stat().st_size if (path := self.location / name).exists() else None

    def open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(str(self.location / name))

    def write(self, name: str, content: bytes) -> None:
        replace_file(self._room_for(name), content, sync=True)

    def put(self, name: str, draft: Path | IO[bytes]) -> None:
        """Takes a file that is synced."""
        assert isinstance(draft, Path)
        os.replace(draft, path := self._room_for(name))
        sync_path(path.parent, folder=True)

    def sync(self, name: str) -> None:
        """Makes a file that deltalake wrote durable, since deltalake does not sync."""
        if (path := self.location / name).exists():  # Delta may have cleaned it up
            sync_path(path)
        sync_path(path.parent, folder=True)
        sync_path(self.location, folder=True)

    def delete(self, name: str) -> None:
        (self.location / name).unlink(missing_ok=True)

    def redacted(self, text: str) -> str:
        return text

    def _room_for(self, name: str) -> Path:
        path = self.location / name
        path.parent.mkdir(exist_ok=True)
        sync_path(path.parent.parent, folder=True)
        return path


@dataclass(frozen=True)
class ObjectStore:
    """Reached through deltalake, so that data and log are written with the same credentials."""

    location: str
    options: dict[str, str] = field(repr=False)  # as deltalake takes them. They may hold secrets

    @classmethod
    def at(cls, url: str, endpoint: str | None, given: Mapping[str, str]) -> Self:
        scheme, _, rest = url.partition(":")
        if (scheme := scheme.lower()) not in _ENDPOINT_OPTIONS:
            raise ConfigError(
                "The destination must be a local or shared directory, or for Delta a URL with one of the "
                f"schemes {', '.join(_ENDPOINT_OPTIONS)}"
            )
        url = f"{scheme}://{re.sub('^//?', '', rest).rstrip('/')}"
        # The user of an Azure URL is its container. Neither URL is shown, since it may hold a secret.
        if not re.fullmatch(r"\w+://[\w.@-]+(/[^?#]*)?", url) or re.search(r"//.*:.*@|[^:]//", url):
            raise ConfigError(
                f"The destination's URL must be like {scheme}://bucket/path. Credentials go in the "
                "environment or in storage_options"
            )
        options = {name.lower(): str(value) for name, value in given.items()}
        if endpoint is not None:
            if not re.fullmatch(r"https?://[^/@?#\s][^@?#\s]*", endpoint):
                raise ConfigError("The endpoint must be like https://host:port, with no credentials in it")
            options[_ENDPOINT_OPTIONS[scheme]] = endpoint.rstrip("/")
            if endpoint.startswith("http:"):
                options["allow_http"] = "true"
        return cls(url, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStore, (self.location, self.options)  # without its connection

    @property
    def url(self) -> str:
        return self.location

    @cached_property
    def _files(self) -> fs.FileSystemHandler:
        from deltalake.fs import DeltaStorageHandler

        return DeltaStorageHandler(self.url, self.options | {"max_buffer_size": str(_PART_BYTES)})

    def names(self, folder: str = "") -> list[str]:
        found = self._files.get_file_info_selector(fs.FileSelector(folder, allow_not_found=True))
        return [each.base_name for each in found]

    def size(self, name: str) -> int | None:
        try:
            return int(self.open(name).size())
        except FileNotFoundError:
            return None

    def open(self, name: str) -> pa.NativeFile:
        return self._files.open_input_file(name)

    def write(self, name: str, content: bytes) -> None:
        self.put(name, pa.BufferReader(content))

    def put(self, name: str, draft: Path | IO[bytes]) -> None:
        assert not isinstance(draft, Path)
        # deltalake takes only bytes, which is what a buffered stream hands on.
        with draft, pa.BufferedOutputStream(self._files.open_output_stream(name), 4 * _CHUNK_BYTES) as upload:
            draft.seek(0)
            shutil.copyfileobj(draft, upload, _CHUNK_BYTES)

    def sync(self, name: str) -> None:
        """An object is durable once it is there."""

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(name)

    def redacted(self, text: str) -> str:
        """A store's error may quote the request, with its key and its token."""
        cloud = [(name, value) for name, value in os.environ.items() if name.startswith(_CLOUD_VARIABLES)]
        for name, value in [*self.options.items(), *cloud]:
            if value and _SECRET_NAME.search(name):
                text = text.replace(value, "[hidden]")
        text = re.sub(r"(?s)(</Message>).*", r"\1", text)
        return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)  # a query may hold a signature

    def check_conditional_puts(self) -> None:
        """A server that ignores If-None-Match would let two writers each make the same Delta version.

        The three clouds honour it, so only an S3 server with an endpoint of its own is tried.
        """
        from obstore.exceptions import AlreadyExistsError, NotSupportedError
        from obstore.store import S3Store

        given = {name.removeprefix("aws_"): value for name, value in self.options.items()}
        settings = {
            name[4:].lower(): value for name, value in os.environ.items() if name.startswith("AWS_")
        } | given
        is_s3 = _ENDPOINT_OPTIONS[urlsplit(self.url).scheme] == _S3_ENDPOINT
        if not (is_s3 and any(name.startswith("endpoint") for name in _S3_OPTIONS & settings.keys())):
            return
        # obstore reads the environment by itself, but not for options of HTTP once it is given some.
        config: Any = {name: value for name, value in given.items() if name in _S3_OPTIONS}
        client: Any = {name: value for name, value in settings.items() if name in _HTTP_OPTIONS}
        if authority := given.get("certificate_path"):
            client["root_certificate"] = Path(authority).read_bytes()
        store = S3Store.from_url(self.url, config=config, client_options=client)
        name = f"{STATE}/probe-{uuid.uuid4().hex}"
        try:
            with suppress(NotSupportedError):
                store.put(name, b"first", mode="create")
                try:
                    store.put(name, b"second", mode="create")
                except AlreadyExistsError:
                    return
        finally:
            self.delete(name)
        raise ConfigError(
            f"The server of {self.location} does not honour conditional puts (If-None-Match), on which "
            "exactly once rests. Upgrade it, or ingest to a directory"
        )


Store = LocalStore | ObjectStore


def read(store: Store, name: str) -> bytes | None:
    try:
        with store.open(name) as file:
            return bytes(file.read(file.size()))
    except FileNotFoundError:
        return None


@contextmanager
def explaining(store: Store) -> Iterator[None]:
    """Turns the libraries' errors into one line with no secret."""
    from deltalake.exceptions import DeltaError
    from obstore.exceptions import BaseError

    try:
        yield
    except KafkaliteError:
        raise
    except (OSError, DeltaError, BaseError, pa.ArrowException) as error:
        text = re.sub(r"\x1b\[\d*m|↳", "", str(error).partition("Debug source")[0])
        raise IngestError(
            f"Cannot ingest to {store.location}: {' '.join(store.redacted(text).split())}"
        ) from None
