"""A real S3 server on loopback, with dummy credentials."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.waiting import eventually

KEY, SECRET = "dummy-access-key", "dummy-secret-key"
CREDENTIALS = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_region": "us-east-1"}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def s3_server(folder):
    """Gives its endpoint. It has a bucket, lake."""
    from obstore.store import S3Store

    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("SeaweedFS (weed) is not installed")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    settings = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": ".",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 30,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in settings.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    options = CREDENTIALS | {"aws_endpoint": endpoint, "client_options": {"allow_http": True}}
    lake = S3Store("lake", **options, retry_config={"max_retries": 0})

    def has_a_bucket():
        try:
            lake.put("first", b"A put makes the bucket")
        except Exception:
            return False
        return True

    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            eventually(has_a_bucket, timeout=60)
            yield endpoint
        finally:
            server.kill()
            for port in ports.values():  # it has no option for where these go
                for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    path.unlink()
