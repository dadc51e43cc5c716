"""A Spark on this machine that can run the connector, and keeps to loopback and to one directory."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

_HOST = "127.0.0.1"


@contextmanager
def local_spark(scratch: Path, config: Mapping[str, str] | None = None) -> Iterator[SparkSession]:
    """The process's one session. Its JVM has exited when the block ends."""
    # Spark would run `python3` from PATH, which is another interpreter unless the venv is activated.
    os.environ.update(
        PYSPARK_PYTHON=sys.executable, PYSPARK_DRIVER_PYTHON=sys.executable, SPARK_LOCAL_IP=_HOST
    )
    settings = {
        "spark.master": "local[*]",
        "spark.driver.host": _HOST,
        "spark.driver.bindAddress": _HOST,
        "spark.driver.defaultJavaOptions": shlex.quote(f"-Djava.io.tmpdir={scratch}"),
        "spark.local.dir": str(scratch),
        "spark.python.daemon.module": "kafkalite.spark_daemon",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.config(map={**settings, **(config or {})}).getOrCreate()
    gateway = SparkContext._gateway
    assert gateway
    try:
        yield spark
    finally:
        try:
            spark.stop()
        finally:  # also if the JVM has died, or this process could never start another
            gateway.shutdown()
            gateway.proc.communicate()  # the JVM exits when its standard input closes
            SparkContext._gateway = SparkContext._jvm = None
