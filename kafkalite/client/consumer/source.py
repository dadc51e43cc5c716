"""A consumer as the input of a producer's transaction: its positions follow the transaction's outcome."""

from collections.abc import Mapping

from kafkalite.api.errors import ConfigError, InvalidRequestError, RebalanceError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.transactions import Transaction
from kafkalite.client.consumer.arguments import Partition
from kafkalite.client.consumer.core import Core


class TransactionSource:
    """Serves one transaction, on the caller's side but for `send`."""

    def __init__(self, consumer: Core) -> None:
        if not isinstance(consumer, Core):
            raise InvalidRequestError(f"Expected a Consumer, not {type(consumer).__name__}")
        consumer._check_open()
        self._group_id = consumer._offsets.group_id
        if consumer._config.enable_auto_commit:
            consumer._commits.stop_automatic()  # or closing it would commit what it has returned already
            raise ConfigError(
                "A transaction needs a consumer made with enable_auto_commit=False, since an automatic "
                "commit would skip the input of an aborted one. This consumer makes no more of them"
            )
        self._consumer = consumer
        self._reading = consumer._reading
        self._offsets: dict[TopicPartition, int] = {}  # that the transaction commits
        self._unsent: dict[TopicPartition, int] = {}

    def has_input_from_before(self, moment_s: float) -> bool:
        self._take_turn()
        return self._reading.first_returned_s < moment_s and bool(self._reading.uncommitted())

    def add(self, offsets: Mapping[Partition, int] | None) -> bool:
        """By default, the positions. Tells whether there is anything to send."""
        self._take_turn()
        self._consumer._check_open()
        if self._reading.has_dropped_uncommitted:
            # The member may have a new generation by now, so the coordinator would not notice.
            raise RebalanceError(
                f"Group {self._group_id!r} took a partition away before what was read from it was committed"
            )
        if offsets is None and self._reading.is_rewound:
            raise InvalidRequestError(
                "An abort has rewound this consumer, which will return the same records again: "
                "poll before the next transaction commits"
            )
        wanted = self._consumer._to_commit(offsets)
        known = self._consumer._commits.stored | self._offsets if offsets is None else {}
        self._unsent |= {p: offset for p, offset in wanted.items() if known.get(p) != offset}
        self._offsets |= self._unsent
        return bool(self._unsent)

    async def send(self, transaction: Transaction) -> None:
        """On the I/O thread."""
        if self._unsent:
            await self._consumer._offsets.commit(self._unsent, self._consumer._member, transaction)
            self._unsent = {}

    def on_commit(self) -> None:
        self._take_turn()
        self._consumer._commits.stored.update(self._offsets)
        self._reading.on_commit(self._offsets)

    def on_abort(self) -> None:
        self._take_turn()
        self._reading.rewind({})

    def on_doubt(self) -> None:
        """The outcome is still to come. What was returned after these offsets is in no transaction."""
        self._take_turn()
        self._reading.rewind(self._offsets)

    def on_lost_outcome(self) -> None:
        """This producer will never learn it, so only the group can say where to go on."""
        self._take_turn()
        self._consumer._commits.forget(self._offsets)
        self._reading.return_to_commits()

    def _take_turn(self) -> None:
        if self._consumer._is_in_use:
            self._consumer._check_is_callback()
        self._reading.settle()
