"""A process that holds a client can still start others."""

import subprocess

from kafkalite import Admin


def test_a_child_that_runs_python_before_its_exec_survives(shared_cluster):
    """PySpark starts its JVM this way. With gRPC's fork handlers, about one child in ten aborts."""
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.describe_cluster()
        statuses = {subprocess.run(["true"], preexec_fn=lambda: None).returncode for _ in range(100)}
        assert statuses == {0}
        assert admin.describe_cluster().brokers
