"""Takes docs/page.png, in about a minute: `python -m tests.ui.screenshot`, on an idle machine."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kafkalite import Admin, Cluster, Consumer, Producer
from kafkalite.ui import serving
from tests.ui.browser import chromium

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "page.png"
RECORDS_PER_S = 1500


def produce(servers, done):
    with Producer(servers) as producer:
        started, sent = time.monotonic(), 0
        while not done.wait(0.02):
            while sent < (time.monotonic() - started) * RECORDS_PER_S:
                sent += 1
                producer.send("orders", b"paid", key=b"order-%d" % sent)


def consume(servers, done):
    with Consumer(servers, group_id="billing", auto_commit_interval_ms=250) as consumer:
        consumer.subscribe(["orders"])
        while not done.is_set():
            consumer.poll(0.1)


def main():
    done = threading.Event()
    with (
        Cluster() as cluster,
        Admin(cluster.grpc_servers) as admin,
        serving(cluster.grpc_servers, cluster=cluster) as link,
        chromium() as browser,
        ThreadPoolExecutor() as pool,
    ):
        admin.create_topic("orders", partitions=6)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.goto(link)
        traffic = [pool.submit(work, cluster.grpc_servers, done) for work in (produce, consume)]
        try:
            page.wait_for_timeout(50_000)
            page.locator(f"#broker-{cluster.controller()}").get_by_text("Kill").click()
            page.mouse.move(0, 0)
            page.wait_for_timeout(6000)
            page.screenshot(path=PICTURE)
        finally:
            done.set()
        for work in traffic:
            work.result()


if __name__ == "__main__":
    main()
