"""Requests to a transaction's coordinator, and those between it and the partitions' leaders.

A transaction either shares its producer's epoch with the next, or has an epoch of its own (`own_epoch`,
which is Kafka's transactions v2, KIP-890). Then ending it raises the epoch, which fences whatever of it is
still on its way, and a partition joins it by being written to.
"""

from dataclasses import dataclass

from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.data import ProducerId
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.groups import CommittedOffset, Membership
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Done, Request

# A producer that is given this epoch must initialise again before its next transaction, and gets a new id.
WORN_EPOCH = 32_000
# No transaction can have this one. A stock producer that reaches it is given a new id by its EndTxn.
LAST_EPOCH = 2**15 - 1


@dataclass(frozen=True, slots=True)
class Transaction:
    transactional_id: str
    producer: ProducerId
    own_epoch: bool = False


@dataclass(frozen=True, slots=True)
class FindTransactionCoordinatorRequest(Request[BrokerMetadata]):
    """Any broker answers."""

    transactional_id: str


@dataclass(frozen=True, slots=True)
class InitTransactionsRequest(Request[ProducerId]):
    """Fences every earlier instance of the id, and aborts what it left open."""

    transactional_id: str
    timeout_ms: int
    current: ProducerId | None = None  # from a running producer, which is refused if it has been replaced
    connection: int | None = None  # the Kafka listener numbers its connections as it accepts them


@dataclass(frozen=True, slots=True)
class AddPartitionsToTransactionRequest(Request[PartitionOutcomes]):
    transaction: Transaction
    partitions: tuple[TopicPartition, ...]
    connection: int | None = None


@dataclass(frozen=True, slots=True)
class AddOffsetsToTransactionRequest(Request[Done]):
    transaction: Transaction
    group_id: str
    connection: int | None = None


@dataclass(frozen=True, slots=True)
class EndTransactionRequest(Request[ProducerId]):
    """Answered once the outcome is certain, with what the next transaction uses. It is safe to send again."""

    transaction: Transaction
    commit: bool
    connection: int | None = None


@dataclass(frozen=True, slots=True)
class CommitTransactionOffsetsRequest(Request[PartitionOutcomes]):
    """To the group's coordinator. The offsets stay pending until the transaction ends."""

    transaction: Transaction
    group_id: str
    member: Membership | None
    offsets: tuple[CommittedOffset, ...]
    knows_member_epochs: bool = False  # as in CommitOffsetsRequest


@dataclass(frozen=True, slots=True)
class JointTransaction:
    """A transaction that many producers write, each in a branch of its own. It can be pickled to them.

    Of all the runs with one id and sequence, at most one commits.
    """

    transactional_id: str
    run: str  # new for each try at the work, such as a UUID
    sequence: int | None = None  # rises with each piece of work. None for an id that is used for only one


@dataclass(frozen=True, slots=True)
class JoinedTransaction:
    branch: ProducerId | None  # None if a run has committed this sequence already


@dataclass(frozen=True, slots=True)
class JoinTransactionRequest(Request[JoinedTransaction]):
    """Opens a branch, which has an epoch of its own. EndTransactionRequest can only abort it."""

    transaction: JointTransaction
    timeout_ms: int  # counted from the last join or renewal


@dataclass(frozen=True, slots=True)
class RenewJointTransactionRequest(Request[Done]):
    """Starts its timeout again. It does nothing if no branch is open."""

    transaction: JointTransaction


@dataclass(frozen=True, slots=True)
class JointOutcome:
    is_committed: bool  # by this run or another
    is_complete: bool  # false while a commit has markers left to write


@dataclass(frozen=True, slots=True)
class EndJointTransactionRequest(Request[JointOutcome]):
    """A commit takes all of `branches` or none, and aborts every other. It is safe to send again."""

    transaction: JointTransaction
    commit: bool
    branches: tuple[ProducerId, ...] = ()


@dataclass(frozen=True, slots=True)
class DescribedTransaction:
    transactional_id: str
    state: str  # Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit or CompleteAbort
    producer: ProducerId
    timeout_ms: int
    started_ms: int | None
    partitions: tuple[TopicPartition, ...]
    open_joints: tuple[JointTransaction, ...] = ()
    committed_joint: JointTransaction | None = None  # the last


@dataclass(frozen=True, slots=True)
class DescribeTransactionRequest(Request[DescribedTransaction]):
    transactional_id: str


@dataclass(frozen=True, slots=True)
class ListedTransactions:
    transactions: tuple[DescribedTransaction, ...]
    error: KafkaliteError | None = None  # some are still loading


@dataclass(frozen=True, slots=True)
class ListTransactionsRequest(Request[ListedTransactions]):
    """The ids that the answering broker coordinates."""


@dataclass(frozen=True, slots=True)
class ActiveProducer:
    producer: ProducerId
    last_sequence: int | None
    last_timestamp_ms: int
    coordinator_epoch: int | None
    transaction_start_offset: int | None


@dataclass(frozen=True, slots=True)
class ActiveProducers:
    producers: tuple[ActiveProducer, ...]


@dataclass(frozen=True, slots=True)
class DescribeProducersRequest(Request[ActiveProducers]):
    """To the partition's leader."""

    partition: TopicPartition


@dataclass(frozen=True, slots=True)
class Confirmed:
    coordinator_epoch: int
    sequence: int = 0  # this transaction's markers will have this one or a later, and the last one's had not


@dataclass(frozen=True, slots=True)
class ConfirmTransactionRequest(Request[Confirmed]):
    """From a leader, before a transaction's first write there: will these partitions get its marker?"""

    transaction: Transaction
    partitions: tuple[TopicPartition, ...]
    connection: int | None = None  # if the producer itself asks


@dataclass(frozen=True, slots=True)
class MarkerTarget:
    partition: TopicPartition
    leader_epoch: int


@dataclass(frozen=True, slots=True)
class WriteMarkersRequest(Request[PartitionOutcomes]):
    """From a coordinator to a leader. It is answered once the markers are committed."""

    producer: ProducerId
    commit: bool
    coordinator_epoch: int
    sequence: int  # rises with each transaction that this coordinator ends, so a late copy ends no later one
    targets: tuple[MarkerTarget, ...]


@dataclass(frozen=True, slots=True)
class LiveTransactionsRequest(Request[ListedTransactions]):
    """From a leader to a coordinator: the transactions of this producer that it has yet to end."""

    state_partition: int  # of __transaction_state
    producer_id: int


@dataclass(frozen=True, slots=True)
class ForceMarkersRequest(Request[PartitionOutcomes]):
    """From an operator to a leader, for a transaction that hangs there. Only Kafka's protocol has it."""

    producer: ProducerId
    commit: bool
    coordinator_epoch: int
    partitions: tuple[TopicPartition, ...]
    own_epoch: bool = False  # then the producer's epoch must be above that of its open transaction
