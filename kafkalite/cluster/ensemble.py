"""A local cluster as a guest in someone else's ZooKeeper: it takes no other's place, and leaves no trace."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError

from kafkalite.model.errors import StartError

_OURS = (
    "/brokers",
    "/cluster",
    "/config",
    "/admin",
    "/controller",
    "/controller_epoch",
    "/latest_producer_id_block",
)
_TIMEOUT_S = 5


def check_is_vacant(connect: str) -> None:
    with _client(connect) as client:
        if taken := [path for path in _paths(connect) if client.exists(path)]:
            raise StartError(
                f"ZooKeeper at {connect} already has {taken[0]}, which belongs to another cluster. Give that "
                f"cluster's data_dir, or a chroot of this cluster's own, such as {connect.rstrip('/')}/test"
            )


def remove_cluster(connect: str) -> None:
    """Only for a cluster that passed `check_is_vacant`."""
    with _client(connect) as client:
        for path in _paths(connect):
            client.delete(path, recursive=True)


def _paths(connect: str) -> list[str]:
    return [f"/{connect.partition('/')[2]}".rstrip("/") + path for path in _OURS]


@contextmanager
def _client(connect: str) -> Iterator[KazooClient]:
    quiet = logging.Logger("kazoo", logging.ERROR)  # it warns of every attempt to connect
    client = KazooClient(connect.partition("/")[0], logger=quiet)
    try:
        client.start(_TIMEOUT_S)
    except KazooTimeoutError:
        raise StartError(f"ZooKeeper at {connect} did not answer within {_TIMEOUT_S} s") from None
    try:
        yield client
    finally:
        client.stop()
        client.close()
