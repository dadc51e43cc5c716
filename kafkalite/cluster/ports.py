"""Keeps a port for a process of the cluster, even while that process is dead."""

import errno
import random
import socket
import sys
from contextlib import ExitStack

from kafkalite.api.errors import StartError

# Linux refuses a connection to a port that is bound but not listening. macOS leaves it unanswered, so a
# killed broker would look like a paused one.
_BOUND_PORTS_REFUSE = sys.platform == "linux"
_NEVER_EPHEMERAL = range(20_000, 32_768)  # no outgoing connection is given one of these
_ATTEMPTS = 100


def reserve_port(resources: ExitStack, host: str, port: int | None = None) -> int:
    """Until `resources` closes. Without `port`, it chooses a free one."""
    try:
        holder = _bound(host, port or 0) if _BOUND_PORTS_REFUSE else _claimed(host, port)
    except (OSError, OverflowError) as error:
        raise StartError(f"Cannot listen on {host}:{port}: {error.args[-1]}") from None
    return int(resources.enter_context(holder).getsockname()[1])


def _bound(host: str, port: int, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
    holder = socket.socket(type=kind)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
    try:
        holder.bind((host, port))
    except BaseException:
        holder.close()
        raise
    return holder


def _claimed(host: str, port: int | None) -> socket.socket:
    """Leaves the TCP port unbound. The UDP port of the same number keeps other clusters from choosing it."""
    # The user's tests may have seeded the module's generator.
    for candidate in [port] if port else random.SystemRandom().sample(_NEVER_EPHEMERAL, _ATTEMPTS):
        try:
            _bound(host, candidate).close()
            return _bound("127.0.0.1", candidate, socket.SOCK_DGRAM)
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                raise
    raise OSError("No port is free")
