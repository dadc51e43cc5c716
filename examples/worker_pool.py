"""One thread polls and a pool of threads works, and no unfinished record is ever committed.

Records finish out of order, so a partition is committed only up to its oldest unfinished one.
Run it with `python examples/worker_pool.py`. It starts a cluster of its own.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from kafkalite import Admin, Cluster, Consumer, Producer, RebalanceError, Record, TopicPartition

MAX_BACKLOG = 100  # a partition with more unfinished records than this is paused


def serve(
    servers: str, topic: str, group_id: str, work: Callable[[Record], object], until: Callable[[], bool]
) -> None:
    """If `work` raises, so does this, and that record stays uncommitted."""
    backlog: dict[TopicPartition, deque[tuple[int, Future[object]]]] = defaultdict(deque)

    def commit_finished() -> None:
        offsets = {}
        for partition, jobs in backlog.items():
            while jobs and jobs[0][1].done():
                offset, job = jobs.popleft()
                job.result()
                offsets[partition] = offset + 1
        with contextlib.suppress(RebalanceError):  # their next owner does these records again
            consumer.commit(offsets)

    def finish(partitions: list[TopicPartition]) -> None:
        wait([job for partition in partitions for _, job in backlog[partition]])
        commit_finished()
        abandon(partitions)

    def abandon(partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            for _, job in backlog.pop(partition, ()):
                job.cancel()

    # Auto-commit is off, because it would cover records that are still in the pool.
    with (
        ThreadPoolExecutor(8) as pool,
        Consumer(servers, group_id=group_id, enable_auto_commit=False) as consumer,
    ):
        consumer.subscribe([topic], on_revoke=finish, on_lost=abandon)
        while not until():
            for record in consumer.poll(timeout=0.05, max_records=MAX_BACKLOG):
                backlog[TopicPartition(record.topic, record.partition)].append(
                    (record.offset, pool.submit(work, record))
                )
            commit_finished()
            # Pausing holds records back while polls go on, so the member keeps its place in the group.
            consumer.pause(p for p in consumer.assignment() if len(backlog[p]) > MAX_BACKLOG)
            consumer.resume(p for p in consumer.paused() if len(backlog[p]) <= MAX_BACKLOG // 2)


def main(servers: str, topic: str = "jobs") -> list[int]:
    with Admin(servers) as admin:
        admin.create_topic(topic, partitions=3)
    with Producer(servers) as producer:
        for job in range(1000):
            producer.send(topic, str(job).encode())
    done: list[int] = []
    serve(servers, topic, "workers", lambda record: done.append(int(record.value)), lambda: len(done) == 1000)
    return done


if __name__ == "__main__":
    with Cluster(brokers=3) as cluster:
        print(f"{len(main(cluster.grpc_servers))} jobs done")
