"""What kind of cluster a seed has, and what its clients do."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Shape:
    brokers: int = 3
    replicas: int = 3
    partitions: int = 1
    sync: bool = True
    session_ms: int = 500
    lag_ms: int = 200
    transactions: bool = False
    groups: bool = False
    rounds: int = 5
    unclean: bool = False  # any number of disks may be lost, and all that is promised is recovery
    segment_bytes: int = 300  # a batch takes about 85
    compacts: bool = False
    tombstone_ms: int = 100
    takes_any_timestamp: bool = False
    retention_ms: int | None = None
    retention_bytes: int | None = None

    @classmethod
    def draw(cls, random):
        brokers, replicas = random.choices([(3, 3), (4, 3), (3, 2), (5, 5)], [22, 6, 1, 1])[0]
        transactions, groups = random.choices([(0, 0), (1, 0), (0, 1), (1, 1)], [15, 2, 1, 2])[0]
        unclean = not (transactions or groups) and random.random() < 0.08
        compacts, by_time, by_size = random.choices(
            [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)],
            [1] + [0] * 4 if unclean else [8, 6, 3, 2, 1],
        )[0]
        return cls(
            brokers,
            replicas,
            partitions=2 if transactions and not groups else 1,
            sync=random.random() < 0.85,
            session_ms=random.choice([500, 2000]),
            lag_ms=random.choice([200, 1000]),
            transactions=bool(transactions),
            groups=bool(groups),
            rounds=random.choices([3, 4, 6, 20], [45, 35, 18, 2])[0],
            unclean=unclean,
            segment_bytes=random.choice([200, 400] if compacts or by_time or by_size else [300, 1 << 20]),
            compacts=bool(compacts),
            tombstone_ms=random.choice([100, 1500]),
            takes_any_timestamp=random.random() < 0.5,
            retention_ms=random.choice([700, 3000]) if by_time else None,
            retention_bytes=random.choice([100, 600]) if by_size else None,
        )

    def settings(self):
        """A broker's, which give every topic its defaults."""
        has_coordinators = self.transactions or self.groups
        deletes = self.retention_ms or self.retention_bytes or not self.compacts
        settings = {
            "zookeeper.connect": "zookeeper",
            "zookeeper.session.timeout.ms": self.session_ms,
            "zookeeper.connection.timeout.ms": 10**9,
            "replica.lag.time.max.ms": self.lag_ms,
            "cluster.size": self.replicas
            if has_coordinators
            else 99,  # the internal topics wait for that many
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": self.replicas,
            "offsets.topic.segment.bytes": 3 * self.segment_bytes,
            "offsets.commit.timeout.ms": 700,
            "offsets.retention.check.interval.ms": 1000,
            "group.consumer.session.timeout.ms": 2000,
            "group.consumer.heartbeat.interval.ms": 200,
            "group.consumer.assignment.interval.ms": 100,
            "unclean.leader.election.enable": self.unclean,
            "log.flush.before.ack": self.sync,
            "log.set.aside.min.free.bytes": 0,  # so not even a full disk excuses the loss of those
            "clock.jump.wait.ms": 15_000,  # longer than any fault
            "log.segment.bytes": self.segment_bytes,
            "log.index.interval.bytes": 100,
            "log.cleanup.policy": ",".join(["compact"] * self.compacts + ["delete"] * bool(deletes)),
            "log.retention.bytes": self.retention_bytes or -1,
            "log.retention.check.interval.ms": 500,
            "log.cleaner.backoff.ms": 300 if self.compacts else 2000,
            "log.cleaner.min.cleanable.ratio": 0.2,
            "log.cleaner.delete.retention.ms": self.tombstone_ms,
        }
        if self.takes_any_timestamp:
            settings["log.message.timestamp.after.max.ms"] = 2**63 - 1
        if self.retention_ms:  # otherwise it is a week, which only a wrong clock reaches
            settings["log.retention.ms"] = self.retention_ms
        return tuple(settings.items())
