"""A process that holds a client can still start others, and can end."""

import subprocess
import sys

from kafkalite import Admin


def test_a_child_that_runs_python_before_its_exec_survives(shared_cluster):
    """PySpark starts its JVM this way. With gRPC's fork handlers, about one child in ten aborts."""
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.describe_cluster()
        statuses = {subprocess.run(["true"], preexec_fn=lambda: None).returncode for _ in range(100)}
        assert statuses == {0}
        assert admin.describe_cluster().brokers


LINGERING = """
import atexit, ctypes, sys
libc = ctypes.CDLL(None)  # the process outlives Python for a moment, as it can on a busy machine
libc.__cxa_atexit(ctypes.cast(libc.usleep, ctypes.c_void_p), ctypes.c_void_p(500_000), None)
atexit.register(lambda: print(len(admin.describe_cluster().brokers)))

from kafkalite import Admin
from kafkalite.client.io_thread import io_loop

def tick():
    io_loop().call_later(0.2, tick)

admin = Admin(sys.argv[1])
io_loop().call_soon_threadsafe(tick)
"""


def test_exit_handlers_can_use_a_client_and_no_timer_fires_after_python_has_ended(shared_cluster):
    ended = subprocess.run(
        [sys.executable, "-c", LINGERING, shared_cluster.grpc_servers], capture_output=True, timeout=60
    )
    assert (ended.returncode, ended.stdout) == (0, b"3\n"), ended.stderr
