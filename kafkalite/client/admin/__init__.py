"""The admin client. docs/clients.md is its reference."""

from kafkalite.client.admin.access import AccessOperations
from kafkalite.client.admin.brokers import BrokerOperations
from kafkalite.client.admin.comparison import Finding
from kafkalite.client.admin.coordinators import GroupDescription, MemberDescription
from kafkalite.client.admin.joint import JointOperations
from kafkalite.client.admin.lag import LagOperations
from kafkalite.client.admin.topics import TopicOperations
from kafkalite.client.admin.users import UserOperations
from kafkalite.client.admin.verifying import Verification, VerifyOperations
from kafkalite.client.operation import Awaiting, Blocking

__all__ = ["Admin", "AsyncAdmin", "Finding", "GroupDescription", "MemberDescription", "Verification"]


class Admin(
    TopicOperations,
    BrokerOperations,
    LagOperations,
    JointOperations,
    VerifyOperations,
    AccessOperations,
    UserOperations,
    Blocking,
):
    """Creates, describes and changes topics and groups."""


class AsyncAdmin(
    TopicOperations,
    BrokerOperations,
    LagOperations,
    JointOperations,
    VerifyOperations,
    AccessOperations,
    UserOperations,
    Awaiting,
):
    """Admin, for asyncio."""
