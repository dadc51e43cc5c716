"""Drives the source as Spark's workers do, without a JVM, so that a test can act between their steps."""

import json
import pickle

from pyspark_kafkalite import DefaultSource


def as_texts(options):
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()}


def source_of(cluster, **options):
    return DefaultSource({"servers": cluster.grpc_servers} | as_texts(options))


def reader_of(cluster, **options):
    source = source_of(cluster, **options)
    return pickle.loads(pickle.dumps(source.reader(source.schema())))


def offsets_in(batches):
    return [offset for batch in batches for offset in batch["offset"].to_pylist()]


def read_offsets(cluster, **options):
    """Of each partition that has any, by its number."""
    reader, offsets = reader_of(cluster, **options), {}
    for task in reader.partitions():
        if found := offsets_in(reader.read(task)):
            offsets.setdefault(task.value.partition.partition, []).extend(found)
    return offsets


class Query:
    """One start of a stream. `checkpoint` is the end of its last micro-batch."""

    def __init__(self, cluster, checkpoint=None, **options):
        source = source_of(cluster, **options)
        self.reader = source.streamReader(source.schema())
        self._in_tasks = pickle.loads(pickle.dumps(self.reader))
        self.checkpoint = checkpoint or self.reader.initialOffset()

    def plan(self):
        return json.loads(
            json.dumps(self.reader.latestOffset(self.checkpoint, self.reader.getDefaultReadLimit()))
        )

    def run(self, end=None):
        """The offsets of one micro-batch, by (topic, partition)."""
        end, offsets = end or self.plan(), {}
        for task in self.reader.partitions(self.checkpoint, end):
            if found := offsets_in(self._in_tasks.read(task)):
                offsets.setdefault(task.value.partition, []).extend(found)
        self.checkpoint = end
        return offsets
