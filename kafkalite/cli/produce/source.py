"""A file or standard input as blocks of bytes: decompressed, and refused if it is of the wrong kind."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import select
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from kafkalite.api.errors import InvalidRecordError
from kafkalite.extras import require_extra

BLOCK_BYTES = 4 << 20
_LINGER_S = 0.02  # the longest that a line from a pipe waits for others
_HEAD_BYTES = 512  # hold every signature


def _by_arrow(codec: str) -> Callable[[Any], Any]:
    def open_stream(raw: Any) -> Any:
        require_extra("arrow", f"Input that is compressed with {codec}")
        import pyarrow as pa

        return pa.CompressedInputStream(raw, codec)

    return open_stream


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _by_arrow("zstd"),
    rb"\x04\x22\x4d\x18": _by_arrow("lz4"),
}
_PARQUET = rb"PAR1\x15"
_CONVERT = "convert it to lines, CSV or Parquet"
_NOT_TEXT = {
    _PARQUET: "a Parquet file: to send its rows as JSON, add --format parquet",
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "UTF-32: save it as UTF-8",
    rb"\xff\xfe|\xfe\xff": "UTF-16: save it as UTF-8",
    rb"Obj\x01": f"an Avro file: {_CONVERT}",
    rb"ORC.{0,32}\x00": f"an ORC file: {_CONVERT}",
    rb"ARROW1\x00|\xff{4}..\x00\x00": f"an Arrow file: {_CONVERT}",
    rb"SQLite format 3\x00": f"an SQLite database: {_CONVERT}",
    rb"PK\x03\x04": "a ZIP archive or an Excel workbook: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office file: save it as CSV",
    rb".{257}ustar(\x00| {2}\x00)|7z\xbc\xaf|Rar!\x1a": "an archive: unpack it",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": "compressed with Snappy: decompress it",
    rb"%PDF-\d\.\d[\r\n]|\x89PNG|\xff\xd8\xff": "a document or an image, and has no lines",
} | dict.fromkeys(_DECOMPRESSORS, "compressed twice: decompress it once")


class Source:
    def __init__(self, file: BinaryIO) -> None:
        self.descriptor = file.fileno()
        self.name = "standard input" if self.descriptor == 0 else file.name
        status = os.fstat(self.descriptor)
        self.size_bytes = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.read_bytes = 0  # as stored, like size_bytes
        self._is_compressed = False

    def blocks(self, *, is_parquet: bool = False) -> Iterator[bytes]:
        """An empty one says that the input has gone quiet."""
        head, blocks = _peek(self._stored_blocks())
        for signature, decompressor in _DECOMPRESSORS.items():
            if re.match(signature, head):
                self._is_compressed = True
                head, blocks = _peek(self._decompressed(decompressor, blocks))
                break
        if not is_parquet:
            for signature, kind in _NOT_TEXT.items():
                if re.match(signature, head, re.DOTALL):
                    raise InvalidRecordError(f"{self.name} is {kind}")
        elif not re.match(_PARQUET, head):
            raise InvalidRecordError(f"{self.name} is not a Parquet file")
        yield from blocks

    @contextmanager
    def on_disk(self, *, is_parquet: bool = False) -> Iterator[str]:
        """The path of a file with the whole content, for a reader that seeks."""
        blocks = self.blocks(is_parquet=is_parquet)
        first = next(blocks, b"")
        if self.descriptor != 0 and self.size_bytes is not None and not self._is_compressed:
            yield self.name
            return
        with tempfile.NamedTemporaryFile(prefix="kafkalite-") as copy:
            copy.writelines(itertools.chain([first], blocks))
            copy.flush()
            yield copy.name

    def _stored_blocks(self) -> Iterator[bytes]:
        """What has come within a moment, up to a block."""

        def is_ready(timeout_s: float | None) -> bool:
            return bool(select.select([self.descriptor], [], [], timeout_s)[0])

        while True:
            if not is_ready(_LINGER_S):
                yield b""
                is_ready(None)
            parts, room, deadline_s = [], BLOCK_BYTES, time.monotonic() + _LINGER_S
            while part := os.read(self.descriptor, room):
                parts.append(part)
                room -= len(part)
                if not room or (left_s := deadline_s - time.monotonic()) <= 0 or not is_ready(left_s):
                    break
            self.read_bytes += BLOCK_BYTES - room
            if parts:
                yield b"".join(parts)
            if not part:
                return

    def _decompressed(self, decompressor: Callable[[Any], Any], blocks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            with decompressor(io.BufferedReader(_Joined(blocks))) as stream:
                while block := stream.read(BLOCK_BYTES):
                    yield block
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise InvalidRecordError(f"{self.name} is damaged or cut short: {error}") from None


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._block.readinto(buffer):
            return count
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the blocks. It waits for no more than a line."""
    first = b""
    for block in blocks:
        first += block
        if len(first) >= _HEAD_BYTES or b"\n" in first:
            break
    return first[:_HEAD_BYTES], itertools.chain([first], blocks)
