"""The programs in examples/grpc, which have nothing of kafkalite's but protos/."""

import json
import socket
import subprocess
import sys
from pathlib import Path

from tests.system.interop.toolchains import go_environment, go_module, node_script, require

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "grpc"


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def check_orders(program, cluster, native, topic):
    with socket.socket() as dead:  # bound, and not listening: the program must move on to a live broker
        dead.bind(("127.0.0.1", 0))
        printed = output_of(*program, f"127.0.0.1:{dead.getsockname()[1]},{cluster.grpc_servers}", topic)
    assert printed.splitlines() == [
        *(f"published order-{number} at {number - 1}" for number in (1, 2, 3)),
        *(f"received order-{number} paid" for number in (1, 2, 3)),
    ]
    assert native.group_offsets(f"{topic}-billing") == {(topic, 0): 3}


def test_go(shared_cluster, native, fresh_name):
    environment = go_environment() | {"PROTOC": f"{sys.executable} -m grpc_tools.protoc"}
    subprocess.run([EXAMPLES / "go" / "generate.sh"], env=environment, check=True)
    check_orders(go_module(EXAMPLES / "go"), shared_cluster, native, fresh_name)


def test_node(shared_cluster, native, fresh_name):
    needs = json.loads((EXAMPLES / "node" / "package.json").read_text())["dependencies"]
    program = node_script(EXAMPLES / "node" / "orders.cjs", *map("@".join, needs.items()))
    check_orders(program, shared_cluster, native, fresh_name)


def test_grpcurl(shared_cluster, fresh_name):
    require("grpcurl")
    server = shared_cluster.grpc_servers.split(",")[0]
    printed = "".join(output_of(EXAMPLES / "grpcurl.sh", server, fresh_name).split())

    assert "kafkalite.api.v1.Records" in printed and '"status":"SERVING"' in printed
    assert printed.count('"offsets":["0"]') == 2
    assert printed.count('"value":"cGFpZA=="') == 1
    described = output_of("grpcurl", "-plaintext", server, "describe", "kafkalite.api.v1.Records.Publish")
    assert "every in-sync replica" in described
