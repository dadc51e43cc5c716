"""The admin client. docs/admin.md is its reference."""

from kafkalite.client.admin.brokers import BrokerOperations
from kafkalite.client.admin.coordinators import CoordinatorOperations, GroupDescription, MemberDescription
from kafkalite.client.admin.topics import TopicOperations
from kafkalite.client.operation import Awaiting, Blocking

__all__ = ["Admin", "AsyncAdmin", "GroupDescription", "MemberDescription"]


class Admin(TopicOperations, BrokerOperations, CoordinatorOperations, Blocking):
    """Creates, describes and changes topics and groups."""


class AsyncAdmin(TopicOperations, BrokerOperations, CoordinatorOperations, Awaiting):
    """Admin, for asyncio."""
