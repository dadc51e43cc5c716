"""Sends lines as batches, a block at a time."""

import codecs
import os
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from kafkalite.api.errors import InvalidRecordError, KafkaliteError, RecordTooLargeError
from kafkalite.cli.produce.framing import FramingEncoder
from kafkalite.cli.produce.source import Source
from kafkalite.cli.progress import progress_bar
from kafkalite.cli.terminal import counted, report
from kafkalite.client.producer import Producer
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.from_lines import LineEncoder

Encoder = LineEncoder | FramingEncoder

_FLUSH_INTERVAL_S = 2.0  # so that endless input stops soon after a record is lost


class Lines:
    """What is to be sent: here the source's own lines."""

    unit = "line"  # what an error calls one
    blank_count = 0  # of those that `blocks` has left out

    def __init__(self, source: Source) -> None:
        self.source = source

    def blocks(self) -> Iterator[bytes]:
        return self.source.blocks()

    def progress(self, line_number: int) -> tuple[int, int | None]:
        """How much is done, and of how much."""
        return self.source.read_bytes, self.source.size_bytes


def line_encoder(*, key_field: str | None, **options: Any) -> LineEncoder:
    # A random first turn, or every run that sends one line would choose partition 0.
    key_of = None if key_field is None else _json_key(key_field)
    return LineEncoder(key_of=key_of, first_turn=random.getrandbits(30), **options)


def send_lines(producer: Producer, topic: str, lines: Lines, encoder: Encoder) -> None:
    """Closes the producer, and returns only if every record was acknowledged."""
    try:
        with producer:
            problem = _Sending(producer, topic, lines, encoder).run()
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
    def __init__(self, producer: Producer, topic: str, lines: Lines, encoder: Encoder) -> None:
        self._producer = producer
        self._topic = topic
        self._lines = lines
        self._name = lines.source.name
        self._encoder = encoder
        self._max_bytes = 0
        self._problem: KafkaliteError | None = None

    def run(self) -> KafkaliteError | None:
        """Gives what is wrong with the line at which it stopped."""
        self._send(b"")  # a wrong address, topic or partition shows before any input is awaited
        rest, flushed_s = b"", time.monotonic()
        with progress_bar(wanted=not os.isatty(self._lines.source.descriptor)) as bar:
            for block in self._blocks():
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
                done, total = self._lines.progress(self._encoder.line_number)
                bar.show(f"{self._topic}: {counted(self._encoder.record_count, 'record')}", done, total)
            if not self._problem:
                self._send(rest)
        return self._problem

    def _blocks(self) -> Iterator[bytes]:
        try:
            yield from self._lines.blocks()
        except InvalidRecordError as error:
            self._problem = error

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
            if b"\n" not in lines and b"\r" in lines[:-1]:
                raise InvalidRecordError(
                    f"{self._name} ends its lines with CR alone: save it with LF or CRLF"
                )
        self._producer.send_batches(self._topic, encode)

    def _refuse(self, line_number: int, error: KafkaliteError) -> None:
        self._problem = type(error)(f"Cannot send {self._lines.unit} {line_number} of {self._name}: {error}")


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
        if type(key) is int or (type(key) is float and key.is_integer() and abs(key) < 2**53):  # pandas' 7.0
            return b"%d" % key
        if key is None:
            return None
        raise InvalidRecordError(f"its {field!r} is not a string, a 64-bit whole number or null")

    return key_of
