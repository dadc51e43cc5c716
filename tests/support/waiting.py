import time


def eventually(condition, timeout=30):
    """The condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still {result!r} after {timeout} s"
        time.sleep(0.01)
    return result
