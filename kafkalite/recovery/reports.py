"""Reads a stopped broker's directory, and carries what it says to another machine as JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kafkalite.api.control import LogEnd, StoredLog
from kafkalite.api.entities import entity_parts, entity_type
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.log.directory import lock_directory, read_meta
from kafkalite.log.files import Disk
from kafkalite.log.inspection import read_logs
from kafkalite.metadata import znodes
from kafkalite.metadata.cluster_memory import ClusterMemory
from kafkalite.metadata.rules.known_cluster import KnownCluster
from kafkalite.recovery.rules.plan import DirectoryReport

_VERSION = 1


@contextmanager
def inspecting(directory: Path) -> Iterator[DirectoryReport | None]:
    """None if no broker has joined a cluster with it. No broker can start on it meanwhile."""
    if read_meta(directory) is None:
        yield None
        return
    lock = lock_directory(directory)
    try:
        meta = read_meta(directory)
        if meta is None or meta["cluster_id"] is None:
            yield None
        else:
            known = ClusterMemory(directory, Disk(), sync=False).known
            ids = meta["broker_id"], meta["cluster_id"], meta["directory_id"]
            yield DirectoryReport(*ids, meta["life"], known, read_logs(directory))
    finally:
        os.close(lock)


def encode_report(report: DirectoryReport) -> bytes:
    return znodes.encode(
        kafkalite_directory_report=_VERSION,
        broker_id=report.broker_id,
        cluster_id=report.cluster_id,
        directory_id=report.directory_id,
        life=report.life,
        known=report.known.as_change(),
        logs=[[*id, log.topic_id, log.end.epoch, log.end.offset] for id, log in report.logs.items()],
    )


def read_report(path: Path) -> DirectoryReport:
    try:
        fields, known = json.loads(path.read_bytes()), KnownCluster()
        if fields["kafkalite_directory_report"] != _VERSION:
            raise ValueError("another version of kafkalite wrote it")
        known.apply(fields["known"])
        logs = {
            TopicPartition(topic, int(index)): StoredLog(topic_id, LogEnd(int(epoch), int(offset)))
            for topic, index, topic_id, epoch, offset in fields["logs"]
        }
        for name in (*known.topics, *known.deleted_topic_ids, *(id.topic for id in logs)):
            check_topic_name(name)  # each becomes part of a path
        for entity in known.entities.listed():
            if entity_type(entity.path) in znodes.NOT_ENTITY_TYPES or not entity_parts(entity.path):
                raise ValueError(f"{entity.path} is not an entity")
        ids = int(fields["broker_id"]), str(fields["cluster_id"]), str(fields["directory_id"])
        return DirectoryReport(*ids, int(fields["life"]), known, logs)
    except znodes.UNREADABLE as error:
        raise InvalidRequestError(
            f"{path} is not a whole file from kafkalite recover --export: {error!r}"
        ) from None
