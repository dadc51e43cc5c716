"""Drives the source as Spark's workers do, without a JVM, so that a test can act between their steps."""

import json
import pickle

from pyspark_kafkalite import DefaultSource


def reader_of(cluster, **options):
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()}
    source = DefaultSource({"servers": cluster.grpc_servers} | texts)
    return pickle.loads(pickle.dumps(source.reader(source.schema())))


def offsets_in(batches):
    return [offset for batch in batches for offset in batch["offset"].to_pylist()]


def read_offsets(cluster, **options):
    """Of each partition that has any, by its number."""
    reader, offsets = reader_of(cluster, **options), {}
    for task in reader.partitions():
        offsets.setdefault(task.value.partition.partition, []).extend(offsets_in(reader.read(task)))
    return offsets
