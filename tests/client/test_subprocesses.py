"""A process that holds a client can still start others, and can end."""

import subprocess
import sys

import pytest

CHILDREN = """
import os, subprocess, sys
os.environ.pop("GRPC_ENABLE_FORK_SUPPORT", None)
servers, first = sys.argv[1:]
if first == "user":
    import grpc
    grpc.channel_ready_future(channel := grpc.insecure_channel(servers.split(",")[0])).result(30)

from kafkalite import Admin
with Admin(servers) as admin:
    admin.describe_cluster()
    children = [subprocess.run(["env"], preexec_fn=lambda: None, capture_output=True) for _ in range(100)]
    assert {child.returncode for child in children} == {0}
    assert not any(b"GRPC_ENABLE_FORK_SUPPORT" in child.stdout for child in children)
    assert first == "user" or not any(child.stderr for child in children)
    assert admin.describe_cluster().brokers
"""


@pytest.mark.parametrize("first", ["kafkalite", "user"])
def test_a_child_that_runs_python_before_its_exec_survives_whoever_started_grpc(shared_cluster, first):
    """PySpark starts its JVM this way. Left to gRPC's fork handlers, some children in a hundred abort."""
    subprocess.run([sys.executable, "-c", CHILDREN, shared_cluster.grpc_servers, first], check=True)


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
