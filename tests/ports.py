import socket
import sys


def reserve_port(stack):
    """A port for a server on loopback. Until the stack closes, the system gives it to nobody else."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1" if sys.platform == "linux" else "", 0))  # BSD shares only the wildcard
    return holder.getsockname()[1]
