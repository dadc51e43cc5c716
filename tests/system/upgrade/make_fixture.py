"""Has a released kafkalite write a cluster's data directory, which the test beside this must open.

mkdir /tmp/old && git archive d80092a | tar -x -C /tmp/old
PYTHONPATH=/tmp/old:/tmp/old/zk python -P tests/system/upgrade/make_fixture.py tests/system/upgrade/0.1.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from kafkalite import Admin, Cluster, Consumer, Producer

SETTINGS = {"offsets.topic.num.partitions": 2}
MACHINE_FILES = ("zoo.cfg", ".lock", "zookeeper.log", *(f"broker-{id}.log" for id in range(3)))


def write(cluster: Cluster, admin: Admin) -> Producer:
    servers = cluster.grpc_servers
    admin.create_topic("orders", partitions=3, config={"retention.ms": -1, "segment.bytes": 1024})
    admin.create_topic("prices", config={"cleanup.policy": "compact"})
    admin.create_topic("payments")
    with Producer(servers) as producer:
        for number in range(60):  # orders-2 stays empty
            producer.send("orders", b"order %d" % number, partition=number % 2).result()
            if number == 30:
                cluster.move_leader("orders", 0)
        for key, value in [(b"tea", b"1"), (b"jam", b"2"), (b"tea", b"3"), (b"jam", None), (b"oat", b"4")]:
            producer.send("prices", value, key=key).result()
    cluster.run_compaction("prices")
    admin.delete_records({("orders", 1): 5})
    with Consumer(servers, group_id="shipping") as consumer:
        consumer.commit({("orders", 0): 12, ("orders", 1): 7})

    # It is never closed, because that would abort its last transaction.
    producer = Producer(servers, transactional_id="till", transaction_timeout_ms=900_000)
    for value, end in [
        (b"committed", producer.commit_transaction),
        (b"aborted", producer.abort_transaction),
        (b"open", producer.flush),
    ]:
        producer.begin_transaction()
        producer.send("payments", value).result()
        end()

    cluster.wait_for_full_isr()
    cluster.broker(2).kill()  # so one directory needs recovery, and two were closed
    while len(admin.describe_cluster().brokers) > 2:
        time.sleep(0.05)
    return producer


def pack(directory: Path, archive: str) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if Path(member.name).name in MACHINE_FILES:
            return None
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    for meta in directory.glob("*/meta.json"):
        meta.write_text(json.dumps(json.loads(meta.read_text()) | {"boot_id": "an earlier boot"}, indent=1))
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(directory, ".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data_dir:
        with Cluster(3, data_dir=data_dir, config=SETTINGS) as cluster, Admin(cluster.grpc_servers) as admin:
            open_producer = write(cluster, admin)
        pack(Path(data_dir), sys.argv[1])
    os._exit(0)  # an orderly exit would close the open producer
