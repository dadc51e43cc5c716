"""Brokers run by `kafkalite serve`, each in a network namespace, where nftables drops real packets.

The run first moves into a new namespace itself, which holds the bridge, ZooKeeper and the clients. None has
a name or a link to the machine's network, so the kernel removes them all when their processes end.
"""

import ctypes
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import eventually
from tests.system.chaos.faults import BROKERS, CONFIG, EVERYWHERE, PACKET_FAULTS
from tests.system.chaos.mishaps import DISK_MISHAPS
from tests.system.chaos.processes import Ensemble, Program

_CLONE_NEWNET = 0x4000_0000
_CLIENTS, _ZOOKEEPER = "192.0.2.1", "192.0.2.2"


def leave_the_machines_network():
    """Call it before any thread starts: only this one moves, with those that it starts later."""
    if os.geteuid():
        sys.exit("Network namespaces need root")
    for program in ("ip", "nft", "unshare", "nsenter"):
        if not shutil.which(program):
            sys.exit(f"There is no {program} on PATH: apt-get install iproute2 nftables util-linux")
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        sys.exit(f"Cannot make a network namespace: {os.strerror(ctypes.get_errno())}")


def _run(command, script=None):
    return subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout


def _namespace(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


class Host(Program):
    """A broker, in a namespace that an idle process keeps alive between its runs."""

    def __init__(self, resources, directory, id, zookeeper):
        self.id, self.address = id, f"192.0.2.{10 + id}"
        self.kafka_address, self.grpc_address = f"{self.address}:9092", f"{self.address}:50051"
        self.log_dir = directory / f"broker-{id}"
        keeper = Program(["unshare", "--net", "sleep", "infinity"], directory, directory / "namespaces.log")
        resources.callback(keeper.kill)
        eventually(lambda: _namespace(keeper.pid) != _namespace("self"))
        self.inside = ["nsenter", f"--target={keeper.pid}", "--net"]
        _run(
            ["ip", "-batch", "-"],
            f"link add name port{id} type veth peer name eth0 netns {keeper.pid}\n"
            f"link set port{id} master hub up\n",
        )
        _run(
            [*self.inside, "ip", "-batch", "-"],
            f"address add {self.address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n",
        )
        properties = CONFIG | {
            "broker.id": id,
            "cluster.size": len(BROKERS),
            "log.dirs": self.log_dir,
            "zookeeper.connect": zookeeper,
            "listeners": f"PLAINTEXT://{self.kafka_address},GRPC://{self.grpc_address}",
            "allow.unauthenticated.network": "true",
        }
        file = self.log_dir.with_suffix(".properties")
        file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        serve = [*self.inside, Path(sys.executable).with_name("kafkalite"), "serve", file]
        super().__init__(serve, directory, self.log_dir.with_suffix(".log"))
        resources.callback(self.kill)

    def launch(self):
        self._logged_bytes = self.log_file.stat().st_size if self.log_file.exists() else 0
        super().launch()

    def poll_started(self):
        with self.log_file.open("rb") as log:
            log.seek(self._logged_bytes)
            return b" serves on " in log.read()

    def wipe_disk(self):
        self.kill()
        shutil.rmtree(self.log_dir)


class Namespaces:
    faults = EVERYWHERE | PACKET_FAULTS | DISK_MISHAPS

    def __init__(self, resources, directory):
        leave_the_machines_network()
        _run(
            ["ip", "-batch", "-"],
            # A bridge with no address of its own takes a port's, and changes it as ports come.
            "link set lo up\nlink add name hub address 02:00:00:00:00:01 type bridge\nlink set hub up\n"
            f"address add {_CLIENTS}/24 dev hub\naddress add {_ZOOKEEPER}/24 dev hub\n",
        )
        self.ensemble = Ensemble(resources, directory, _ZOOKEEPER)
        self.brokers = [Host(resources, directory, id, self.ensemble.connect) for id in BROKERS]
        self.grpc_servers = ",".join(broker.grpc_address for broker in self.brokers)
        self.bootstrap_servers = ",".join(broker.kafka_address for broker in self.brokers)
        self.cluster = self  # the faults that it shares with `cluster.chaos` need only `brokers`
        self._tables = itertools.count()

    def cut(self, links=(), from_zookeeper=(), from_clients=(), *, one_way=False):
        """Returns a function that mends the cut, and says whether it dropped any packet."""
        address = {broker.id: broker.address for broker in self.brokers}
        paths = [(address[a], address[b]) for a, b in links]
        paths += [(address[id], _ZOOKEEPER) for id in from_zookeeper]
        paths += [(address[id], _CLIENTS) for id in from_clients]
        if not one_way:
            paths += [path[::-1] for path in paths]
        table = f"ip cut{next(self._tables)}"
        inside = {broker.address: broker.inside for broker in self.brokers}
        # Packets are dropped where they arrive, so that their sender learns nothing.
        rules = {}
        for source, target in paths:
            nft = (*inside.get(target, ()), "nft", "-f", "-")
            rules[nft] = rules.get(nft, "") + f"ip saddr {source} ip daddr {target} counter drop\n"
        for nft, drops in rules.items():
            _run(
                nft,
                f"table {table} {{\nchain arriving {{\ntype filter hook input priority 0\n{drops}}}\n}}\n",
            )

        def mend():
            listed = "".join(_run([*nft[:-2], f"list table {table}"]) for nft in rules)
            for nft in rules:
                _run(nft, f"delete table {table}\n")
            return any(map(int, re.findall(r"packets (\d+)", listed)))

        return mend
