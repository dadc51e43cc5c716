"""A local cluster as a guest in someone else's ZooKeeper: it takes no other's place, and leaves no trace."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, NoNodeError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.security import OPEN_ACL_UNSAFE

from kafkalite.api.errors import StartError
from kafkalite.metadata.znodes import ROOTS

_TIMEOUT_S = 5


def check_is_vacant(connect: str) -> None:
    with _client(connect) as client:
        if taken := [path for path in _paths(connect) if _exists(client, path)]:
            raise StartError(
                f"ZooKeeper at {connect} already has {taken[0]}, which belongs to another cluster. Give that "
                f"cluster's data_dir, or a chroot of this cluster's own, such as {connect.rstrip('/')}/test"
            )


def remove_cluster(connect: str, credentials: str | None) -> None:
    """Deletes the cluster's nodes. Call it only for a cluster that passed `check_is_vacant`."""
    with _client(connect, credentials) as client:
        for path in _paths(connect):
            client.delete(path, recursive=True)
        if credentials:  # its brokers closed the root too
            chroot = connect.partition("/")[2].strip("/")
            with suppress(NoNodeError, NoAuthError):
                client.set_acls(f"/{chroot}", OPEN_ACL_UNSAFE)


def _exists(client: KazooClient, path: str) -> bool:
    try:
        return client.exists(path) is not None
    except NoAuthError:
        return True


def _paths(connect: str) -> list[str]:
    return [f"/{connect.partition('/')[2]}".rstrip("/") + path for path in ROOTS]


@contextmanager
def _client(connect: str, credentials: str | None = None) -> Iterator[KazooClient]:
    quiet = logging.Logger("kazoo", logging.ERROR)  # it warns of every attempt to connect
    client = KazooClient(
        connect.partition("/")[0], logger=quiet, auth_data=[("digest", credentials)] if credentials else None
    )
    try:
        client.start(_TIMEOUT_S)
    except KazooTimeoutError:
        raise StartError(f"ZooKeeper at {connect} did not answer within {_TIMEOUT_S} s") from None
    try:
        yield client
    finally:
        client.stop()
        client.close()
