"""The demo's Spark job. It starts Spark at once, and ingests the topic when standard input gives a line."""

import os
import signal
import sys
import threading
from pathlib import Path

from pyspark_kafkalite.ingest import ingest
from pyspark_kafkalite.ingest.job import QUICK_JVM
from pyspark_kafkalite.local import local_spark


def follow_the_demo(may_read: threading.Event) -> None:
    while os.read(0, 1):
        may_read.set()
    os.killpg(os.getpid(), signal.SIGKILL)  # the demo has gone


def main(servers: str, topic: str, output: str) -> None:
    may_read = threading.Event()
    threading.Thread(target=follow_the_demo, args=[may_read], daemon=True).start()
    with local_spark(Path.cwd(), {"spark.driver.extraJavaOptions": QUICK_JVM}) as spark:
        may_read.wait()
        ingest(topic, output, servers=servers, spark=spark)


if __name__ == "__main__":
    main(*sys.argv[1:])
