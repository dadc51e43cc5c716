"""`kafkalite produce`: reads lines a block at a time, and sends them as batches."""

import codecs
import os
import random
import select
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from kafkalite.cli.progress import progress_bar
from kafkalite.cli.terminal import counted, report
from kafkalite.client.producer import Producer
from kafkalite.model.errors import InvalidRecordError, KafkaliteError, RecordTooLargeError
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.from_lines import LineEncoder

_BLOCK_BYTES = 4 << 20
_LINGER_S = 0.02  # the longest that a line from a pipe waits for others
_FLUSH_INTERVAL_S = 2.0  # so that endless input stops soon after a record is lost


def line_encoder(*, key_field: str | None, **options: Any) -> LineEncoder:
    # A random first turn, or every run that sends one line would choose partition 0.
    key_of = None if key_field is None else _json_key(key_field)
    return LineEncoder(key_of=key_of, first_turn=random.getrandbits(30), **options)


def send_lines(producer: Producer, topic: str, file: BinaryIO, encoder: LineEncoder) -> None:
    """Closes the producer, and returns only if every record was acknowledged."""
    try:
        with producer:
            problem = _Sending(producer, topic, file, encoder).run()
            producer.flush()
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            report(note)
        raise
    if problem:
        count = encoder.record_count
        sent = f"The {counted(count, 'record')} before it {'was' if count == 1 else 'were'} sent"
        raise type(problem)(f"{problem}. {sent if count else 'Nothing was sent'}")


class _Sending:
    def __init__(self, producer: Producer, topic: str, file: BinaryIO, encoder: LineEncoder) -> None:
        self._producer = producer
        self._topic = topic
        self._descriptor = file.fileno()
        self._name = "standard input" if self._descriptor == 0 else file.name
        self._encoder = encoder
        self._max_bytes = 0
        self._problem: KafkaliteError | None = None

    def run(self) -> KafkaliteError | None:
        """Gives what is wrong with the line at which it stopped."""
        self._send(b"")  # a wrong address, topic or partition shows before any input is awaited
        status = os.fstat(self._descriptor)
        total = status.st_size if stat.S_ISREG(status.st_mode) else None
        done, rest, flushed_s = 0, b"", time.monotonic()
        with progress_bar(wanted=not os.isatty(self._descriptor)) as bar:
            for block in _blocks(self._descriptor):
                if end := block.rfind(b"\n") + 1:
                    self._send(b"".join([rest, memoryview(block)[:end]]))
                    rest = b""
                rest += block[end:]
                if len(rest) > self._max_bytes and not self._problem:
                    cause = f"it is longer than the limit of {self._max_bytes} bytes"
                    self._refuse(self._encoder.line_number + 1, RecordTooLargeError(cause))
                if self._problem:
                    return self._problem
                if not block or time.monotonic() - flushed_s > _FLUSH_INTERVAL_S:
                    self._producer.flush()
                    flushed_s = time.monotonic()
                done += len(block)
                bar.show(f"{self._topic}: {counted(self._encoder.record_count, 'record')}", done, total)
            self._send(rest)
        return self._problem

    def _send(self, lines: bytes) -> None:
        def encode(partition_count: int, max_bytes: int) -> list[tuple[int, BatchBuilder]]:
            self._max_bytes = max_bytes
            try:
                self._encoder.encode(lines, partition_count, max_bytes, time.time_ns() // 1_000_000)
            except (InvalidRecordError, RecordTooLargeError) as error:
                self._refuse(self._encoder.line_number, error)
            return self._encoder.take()

        if self._encoder.line_number == 0:
            lines = lines.removeprefix(codecs.BOM_UTF8)
            if lines.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InvalidRecordError(f"{self._name} is UTF-16: save it as UTF-8")
            if b"\n" not in lines and b"\r" in lines[:-1]:
                raise InvalidRecordError(
                    f"{self._name} ends its lines with CR alone: save it with LF or CRLF"
                )
        self._producer.send_batches(self._topic, encode)

    def _refuse(self, line_number: int, error: KafkaliteError) -> None:
        self._problem = type(error)(f"Cannot send line {line_number} of {self._name}: {error}")


def _blocks(descriptor: int) -> Iterator[bytes]:
    """What has come within a moment, up to a block. An empty one says that the input has gone quiet."""

    def is_ready(timeout_s: float | None) -> bool:
        return bool(select.select([descriptor], [], [], timeout_s)[0])

    while True:
        if not is_ready(_LINGER_S):
            yield b""
            is_ready(None)
        parts, room, deadline_s = [], _BLOCK_BYTES, time.monotonic() + _LINGER_S
        while part := os.read(descriptor, room):
            parts.append(part)
            room -= len(part)
            if not room or (left_s := deadline_s - time.monotonic()) <= 0 or not is_ready(left_s):
                break
        if parts:
            yield b"".join(parts)
        if not part:
            return


def _json_key(field: str) -> Callable[[bytes], bytes | None]:
    import orjson

    path = field.split(".")

    def key_of(line: bytes) -> bytes | None:
        try:
            key = orjson.loads(line)
            for name in [field] if len(path) == 1 or field in key else path:
                key = key[name]
        except orjson.JSONDecodeError as error:
            raise InvalidRecordError(f"it is not JSON: {error.msg}, at column {error.colno}") from None
        except (KeyError, TypeError):
            raise InvalidRecordError(f"it is not an object with the field {field!r}") from None
        if type(key) is str:
            return key.encode()
        if type(key) is int:
            return b"%d" % key
        if key is None:
            return None
        raise InvalidRecordError(f"its {field!r} is not a string, a 64-bit whole number or null")

    return key_of
