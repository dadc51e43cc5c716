"""The demo's Spark job. It starts Spark at once, and reads the topic when standard input gives a line."""

import os
import signal
import sys
import threading
from pathlib import Path

from pyspark_kafkalite.local import local_spark

_FOR_A_SHORT_LIFE = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


def follow_the_demo(may_read: threading.Event) -> None:
    while os.read(0, 1):
        may_read.set()
    os.killpg(os.getpid(), signal.SIGKILL)  # the demo has gone


def main(servers: str, topic: str, output: str) -> None:
    may_read = threading.Event()
    threading.Thread(target=follow_the_demo, args=[may_read], daemon=True).start()
    with local_spark(Path.cwd(), {"spark.driver.extraJavaOptions": _FOR_A_SHORT_LIFE}) as spark:
        orders = spark.read.format("kafkalite").option("servers", servers).option("subscribe", topic).load()
        may_read.wait()
        orders.write.parquet(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
