"""`kafkalite consume`: writes fetched batches out as lines."""

import contextlib
import sys
from collections.abc import Callable, Iterable

from kafkalite.api.errors import RebalanceError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.cli.commands.arguments import Position
from kafkalite.cli.framed_records import FramedRecords
from kafkalite.cli.positions import Offsets, chosen_partitions, offsets_at
from kafkalite.cli.progress import progress_bar
from kafkalite.cli.stdout import Stdout
from kafkalite.cli.terminal import counted, printable, printable_json, report
from kafkalite.client.consumer import Consumer
from kafkalite.records.filters import RecordFilter
from kafkalite.records.reader import Record, read_records
from kafkalite.records.to_lines import LineWriter

_POLL_S = 0.25


class Output:
    """Standard output. A pipe or a file gets the records' own bytes, and a terminal their printable text."""

    def __init__(
        self,
        *,
        separator: bytes,
        ending: bytes,
        as_json: bool,
        limit: int | None,
        wanted: RecordFilter,
        is_committed: bool,
        framed: FramedRecords | None = None,
    ) -> None:
        self._framed = framed
        self.is_terminal = sys.stdout.isatty()
        self._separator = separator
        self._as_json = as_json
        self._filter = wanted
        self._writer = LineWriter(separator=separator, ending=ending, as_json=as_json, limit=limit)
        self.stdout = Stdout(awaits_reader=is_committed)

    @property
    def is_full(self) -> bool:
        return self._writer.records_left == 0

    def write(self, partition: TopicPartition, records: Records, start_offset: int, end_offset: int) -> int:
        """Gives the offset to go on from."""

        def each_record() -> list[Record]:
            return self._filter.select(read_records(records, *partition, start_offset, end_offset))

        if self._filter:
            matches = each_record()
            self._writer.keep_only({record.offset for record in matches})
            if not matches:
                self.stdout.check_is_read()
        try:
            end_offset = self._writer.add(*partition, records, start_offset, end_offset)
        except BaseException:
            if not self.is_terminal:
                self.stdout.write(self._writer.take())
            raise
        lines: bytes | memoryview = self._writer.take()
        framed = (
            self._framed if self._framed and self._framed.may_be_among(bytes(lines), self._as_json) else None
        )
        if framed and self._as_json:
            lines = b"".join(map(framed.in_object, bytes(lines).splitlines(), each_record()))
        elif framed and not self.is_terminal:
            lines = b"".join(self._line(record, framed) + b"\n" for record in each_record())
        if not self.is_terminal:
            self.stdout.write(lines)
        elif self._as_json:
            print(printable_json(str(lines, "utf-8")), end="")
        else:
            for record in each_record():
                print(printable(self._line(record, framed)))
        return end_offset

    def _line(self, record: Record, framed: FramedRecords | None) -> bytes:
        fields = (record.key, record.value) if self._separator else (record.value,)
        return self._separator.join(framed.shown(each) if framed else each or b"" for each in fields)


def print_partitions(
    consumer: Consumer,
    topic: str,
    numbers: Iterable[int],
    start: Position,
    until: Position | None,
    output: Output,
) -> None:
    """Follows for ever without `until`."""
    partitions = chosen_partitions(consumer, topic, numbers)
    consumer.assign(partitions)
    starts = offsets_at(consumer, partitions, start)
    ends = {} if until is None else offsets_at(consumer, partitions, until)
    for partition, offset in starts.items():
        if isinstance(start, int) and 0 <= start != offset:
            report(f"{partition} {'begins' if offset > start else 'ends'} at offset {offset}, not {start}")
        _seek(consumer, partition, offset, ends)
    _print(consumer, output, starts, ends)


def print_as_member(consumer: Consumer, topic: str, until: Position | None, output: Output) -> None:
    """Commits what it has written, and only that. In a pipe, the reader must have taken it too."""
    partitions = consumer.partitions_for(topic)
    ends = {} if until is None else offsets_at(consumer, partitions, until)
    starts: Offsets = {}
    has_share = False  # during a rebalance it has no partitions, and is not at their end

    def on_revoke(_: object) -> None:
        nonlocal has_share
        has_share = False

    def on_assign(assigned: list[TopicPartition]) -> None:
        nonlocal has_share
        has_share = True
        for partition in assigned:
            starts[partition] = consumer.position(partition)
            _seek(consumer, partition, starts[partition], ends)
        with contextlib.suppress(RebalanceError):  # so that the group's lag counts what it has yet to begin
            consumer.commit({partition: starts[partition] for partition in assigned})

    consumer.subscribe([topic], on_assign=on_assign, on_revoke=on_revoke)
    _print(consumer, output, starts, ends, has_share=lambda: has_share)


def _seek(consumer: Consumer, partition: TopicPartition, offset: int, ends: Offsets) -> None:
    consumer.seek(partition, offset, end_offset=max(offset, ends.get(partition, 0)) if ends else None)


def _print(
    consumer: Consumer,
    output: Output,
    starts: Offsets,
    ends: Offsets,
    *,
    has_share: Callable[[], bool] | None = None,
) -> None:
    """`has_share` is given for a group's member."""

    def is_at_end() -> bool:
        if not ends or (has_share and not has_share()):
            return False
        return all(consumer.position(p) >= ends.get(p, 0) for p in consumer.assignment())

    done = 0
    # The other end of a pipe may be writing to the terminal on which the bar would be drawn.
    with progress_bar(wanted=not output.is_terminal and sys.stdout.seekable()) as bar:
        while not output.is_full:
            written: dict[tuple[str, int], int] = {}
            fetches = consumer.poll_batches(_POLL_S)
            for topic, number, records, start_offset, end_offset in fetches:
                assert end_offset is not None
                partition = TopicPartition(topic, number)
                written[partition] = output.write(partition, records, start_offset, end_offset)
                done += written[partition] - start_offset
                if output.is_full:
                    break
            if has_share and written:
                with contextlib.suppress(RebalanceError):  # the next owner prints them again
                    consumer.commit(written)
            if not fetches:
                if is_at_end():
                    return
                output.stdout.check_is_read()
            elif ends:
                total = sum(max(0, ends.get(p, 0) - start) for p, start in starts.items())
                bar.show(f"{fetches[0][0]}: {done:,} of {counted(total, 'offset')}", done, total)
