"""The owner's side of a joint transaction: it keeps it alive, and then commits or aborts it."""

from collections.abc import Awaitable, Iterable

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import TimedOutError, UnavailableError
from kafkalite.api.request import Request
from kafkalite.api.transactions import (
    EndJointTransactionRequest,
    JointTransaction,
    RenewJointTransactionRequest,
)
from kafkalite.client.admin.asking import Asking, R
from kafkalite.client.operation import operation

_PATIENCE_S = 3.0  # then the coordinator is looked up again, since a paused one gives no answer


class JointOperations(Asking):
    @operation
    async def renew_joint_transaction(self, joint: JointTransaction) -> None:
        """Starts its timeout again. It does nothing if no branch is open."""
        request = RenewJointTransactionRequest(joint)
        await self._retrying(lambda: self._ask_about(joint, request), f"renewing {joint.transactional_id!r}")

    @operation
    async def commit_joint_transaction(self, joint: JointTransaction, branches: Iterable[ProducerId]) -> None:
        """Commits all of these prepared branches or none, and aborts the others.

        After a TimedOutError the outcome is unknown: call it again.
        """
        request, is_decided = EndJointTransactionRequest(joint, True, tuple(branches)), False

        async def attempt() -> None:
            nonlocal is_decided
            outcome = await self._ask_about(joint, request)
            is_decided = True
            if not outcome.is_complete:  # so that the caller's next read sees the records
                raise UnavailableError("Some markers are not yet committed")

        try:
            await self._retrying(attempt, f"committing {joint.transactional_id!r}")
        except TimedOutError:
            if not is_decided:
                raise

    @operation
    async def abort_joint_transaction(self, joint: JointTransaction) -> bool:
        """Aborts every branch. False if it is too late, because a run has committed its sequence."""
        request = EndJointTransactionRequest(joint, False)
        doing = f"aborting {joint.transactional_id!r}"
        return not (await self._retrying(lambda: self._ask_about(joint, request), doing)).is_committed

    def _ask_about(self, joint: JointTransaction, request: Request[R]) -> Awaitable[R]:
        return self._router.ask_transaction_coordinator(
            joint.transactional_id, request, patience_s=_PATIENCE_S
        )
