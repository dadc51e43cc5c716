"""Follows a cluster from outside, over gRPC: how it stands, and what happened on the way."""

from contextlib import AbstractContextManager

from kafkalite.client.background import in_background
from kafkalite.ui.watch.events import Event
from kafkalite.ui.watch.snapshot import BrokerView, GroupView, PartitionView, Sample, Snapshot
from kafkalite.ui.watch.watcher import Watcher
from kafkalite.wire.grpc.security import Security

__all__ = ["BrokerView", "Event", "GroupView", "PartitionView", "Sample", "Snapshot", "Watcher", "watching"]


def watching(servers: str | list[str], security: Security | None = None) -> AbstractContextManager[Watcher]:
    """A running Watcher for blocking code, which may read its attributes at any time."""
    return in_background(Watcher(servers, security).running())
