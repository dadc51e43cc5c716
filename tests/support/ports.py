import socket
import sys


def reserve_port(stack, host="127.0.0.1"):
    """Bound until the stack closes: it refuses connections, and only a server given it can take it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host if sys.platform == "linux" else "", 0))  # BSD shares only the wildcard
    return holder.getsockname()[1]
