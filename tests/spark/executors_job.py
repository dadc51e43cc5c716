"""Copies a topic on two executors, through two deaths, and then loses its driver just before a second commit.

A program, since a process has only one Spark.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pyspark
from py4j.protocol import Py4JError
from pyspark import TaskContext

from pyspark_kafkalite import DefaultSource
from pyspark_kafkalite.local import local_spark
from pyspark_kafkalite.sink.writers import BatchWriter

servers, source, copy, folder = sys.argv[1:]
scratch = Path(folder)


def is_first_time(event):
    try:
        (scratch / event).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def executor():
    return next(each for each in psutil.Process().parents() if "--executor-id" in each.cmdline())


def until_the_kill(batches):
    for number, batch in enumerate(batches):
        if number == 1 and TaskContext.get().partitionId() == 2 and is_first_time("killed midway"):
            executor().send_signal(signal.SIGKILL)
        yield batch


class DyingWriter(BatchWriter):
    def write(self, iterator):
        (scratch / f"executor {executor().pid}").touch()
        message = super().write(until_the_kill(iterator))
        if TaskContext.get().partitionId() == 0 and is_first_time("died once prepared"):
            os._exit(1)
        return message

    def commit(self, messages):
        if is_first_time("committed"):
            return super().commit(messages)
        (scratch / "driver killed").touch()
        next(each for each in psutil.Process().parents() if each.name() == "java").kill()
        os._exit(1)


class DyingSink(DefaultSource):
    @classmethod
    def name(cls):
        return "dying"

    def writer(self, schema, overwrite):
        return DyingWriter(super().writer(schema, overwrite)._options)


# Workers keep their executors' files under Spark's home.
(home := scratch / "home").mkdir()
for part in ("bin", "jars", "python"):
    (home / part).symlink_to(Path(pyspark.__file__).parent / part)
os.environ.update(SPARK_HOME=str(home), SPARK_SCALA_VERSION="2.13", SPARK_LOCAL_HOSTNAME="127.0.0.1")
quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
config = {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.driver.extraJavaOptions": quick,
    "spark.executor.extraJavaOptions": quick,
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
    "spark.cores.max": "2",
}
with local_spark(scratch, config) as spark:
    spark.dataSource.register(DyingSink)
    rows = spark.read.format("kafkalite").load(servers=servers, subscribe=source)
    rows.write.format("dying").mode("append").save(servers=servers, topic=copy)
    with contextlib.suppress(Py4JError, ConnectionError):
        writer = rows.limit(10).write.format("dying").option("kafka.transaction.timeout.ms", 5000)
        writer.mode("append").save(servers=servers, topic=copy)
    os._exit(0)  # there is no Spark left to stop
