"""Drives kcat, which takes a process for each job."""

import json
import re
import subprocess
import tempfile

from tests.system.interop.toolchains import require


class Kcat:
    def __init__(self):
        require("kcat")

    def open_producer(self, servers, codec, durable):
        self.producing = ["kcat", "-P", "-b", servers, "-z", codec, "-X", f"enable.idempotence={durable}"]

    def send(self, topic, partition, pairs, headers):
        command = [*self.producing, "-t", topic, "-p", str(partition), "-K:", "-Z", "-vv"]
        command += [f"-H{name}={value}" for name, value in headers.items()]
        lines = "".join(f"{key or ''}:{value or ''}\n" for key, value in pairs)
        done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=90)
        offsets = re.findall(r"Message delivered to partition \d+ \(offset (-?\d+)\)", done.stderr)
        assert (done.returncode, len(offsets)) == (0, len(pairs)), done.stderr[-2000:]
        return int(offsets[-1])

    def close_producer(self):
        del self.producing

    def open_consumer(self, servers, group, topic):
        self.output, self.unfinished = tempfile.NamedTemporaryFile(), b""  # noqa: SIM115
        with open(self.output.name, "ab") as output:
            command = ["kcat", "-b", servers, "-J", "-u", "-Xauto.offset.reset=earliest", "-G", group, topic]
            self.consumer = subprocess.Popen(command, stdout=output)

    def poll(self):
        assert not self.consumer.poll()
        *lines, self.unfinished = (self.unfinished + self.output.read()).split(b"\n")
        return [
            [m["partition"], m["offset"], m["key"], m["payload"], paired(m.get("headers", []))]
            for m in map(json.loads, lines)
        ]

    def commit(self):
        """kcat commits every five seconds, and when it ends."""
        self.consumer.terminate()

    def close_consumer(self):
        with self.output, self.consumer:
            self.consumer.terminate()

    def open_admin(self, servers):
        self.listing = ["kcat", "-L", "-J", "-b", servers]

    def replicas(self, topic):
        [listed] = json.loads(subprocess.check_output([*self.listing, "-t", topic], timeout=60))["topics"]
        return [[replica["id"] for replica in each["replicas"]] for each in listed["partitions"]]

    def close_admin(self):
        del self.listing


def paired(items):
    return dict(zip(items[::2], items[1::2], strict=True))
