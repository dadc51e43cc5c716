from kafkalite.cluster import ports


def reserve_port(stack, host="127.0.0.1"):
    """Until the stack closes it refuses connections, and only a server given it can take it."""
    return ports.reserve_port(stack, host)
