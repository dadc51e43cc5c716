"""The controller's election, and the fence that voids a deposed controller's writes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kafkalite_zk.session import Check, Create, Delete, ForeignData, Node, Operation, Session, Set

CONTROLLER = "/controller"
CONTROLLER_EPOCH = "/controller_epoch"

_MAX_MULTI_BYTES = 400_000  # ZooKeeper drops the connection at 1 MB, for a request or for its answer
_OPERATION_BYTES = 80
_MAX_EPOCH = 2**31 - 1


def transactions(steps: Iterable[Sequence[Operation]]) -> Iterator[list[Operation]]:
    """As few as hold the steps, in order and with no step split."""
    multi: list[Operation] = []
    size = 0
    for step in steps:
        step_size = sum(_OPERATION_BYTES + len(each.path) + len(getattr(each, "data", b"")) for each in step)
        if multi and size + step_size > _MAX_MULTI_BYTES:
            yield multi
            multi, size = [], 0
        multi += step
        size += step_size
    if multi:
        yield multi


@dataclass(slots=True)
class Fence:
    session: Session
    epoch: int
    version: int  # of the epoch's node, which every election changes
    # A node whose version counts this term's transactions. So a write is void too if ZooKeeper has been
    # restored to an earlier point of the same term.
    counter: str
    writes: int = 0

    async def write(self, steps: Iterable[Sequence[Operation]]) -> None:
        """Each step is atomic, and they happen in order. One call at a time."""
        for multi in transactions(steps):
            await self._commit(multi)

    async def _commit(self, operations: list[Operation]) -> None:
        fence: list[Operation] = [Check(CONTROLLER_EPOCH, self.version), Set(self.counter, b"", self.writes)]
        await self.session.commit([*fence, *operations])
        self.writes += 1


@dataclass(frozen=True, slots=True)
class ControllerElection:
    """The election as it stood at one moment."""

    epoch: int  # 0 before the first election
    epoch_version: int | None  # of its node, if it has one
    holder: Node | None

    @staticmethod
    async def watch(session: Session) -> "ControllerElection":
        # The epoch is read first: if the holder is newer than it, a claim made from this reading fails.
        epoch, holder = await session.read([CONTROLLER_EPOCH, CONTROLLER], watch=True)
        if epoch is None:
            return ControllerElection(0, None, holder)
        # Counting from 0 again would not do: brokers refuse a controller older than one they have heard.
        if not re.fullmatch(rb"[0-9]{1,10}", epoch.data.strip()) or int(epoch.data) >= _MAX_EPOCH:
            raise ForeignData(CONTROLLER_EPOCH, epoch.data, "the number of the latest controller epoch")
        return ControllerElection(int(epoch.data), epoch.version, holder)

    async def claim(
        self, session: Session, data: bytes, counter: str, also: Sequence[Operation] = ()
    ) -> Fence:
        """Takes `/controller`, from its holder if it has one. Conflict if anyone has claimed it since.

        It makes the node `counter` after the operations in `also`.
        """
        epoch, version = self.epoch + 1, self.epoch_version
        text = str(epoch).encode()
        await session.commit(
            [
                Create(CONTROLLER_EPOCH, text) if version is None else Set(CONTROLLER_EPOCH, text, version),
                *([Delete(CONTROLLER)] if self.holder else []),
                Create(CONTROLLER, data, ephemeral=True),
                *also,
                Create(counter),
            ]
        )
        return Fence(session, epoch, 0 if version is None else version + 1, counter)
