"""The settings of classic Kafka that a kafkalite broker lacks: those it may ignore, and those it must not."""

from collections.abc import Mapping

from kafkalite.api.errors import ConfigError

_IGNORED = {
    "a broker runs on one event loop, and sizes its own threads": """
        background.threads log.cleaner.threads num.io.threads num.network.threads
        num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers""",
    "the operating system and the broker size the buffers and queues": """
        log.cleaner.dedupe.buffer.size log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size
        offsets.load.buffer.size queued.max.requests
        replica.socket.receive.buffer.bytes socket.listen.backlog.size socket.receive.buffer.bytes
        socket.send.buffer.bytes transaction.state.log.load.buffer.size""",
    "a follower pulls from its leader over one gRPC stream, which needs no tuning": """
        replica.fetch.backoff.ms replica.fetch.max.bytes replica.fetch.min.bytes
        replica.fetch.response.max.bytes replica.fetch.wait.max.ms replica.socket.timeout.ms""",
    "brokers speak their own gRPC protocol to each other": """
        controller.socket.timeout.ms inter.broker.protocol.version
        controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms request.timeout.ms""",
    "a waiting request is dropped as soon as it is answered": """
        delete.records.purgatory.purge.interval.requests fetch.purgatory.purge.interval.requests
        producer.purgatory.purge.interval.requests""",
    "the broker chooses when to do this": """
        log.flush.offset.checkpoint.interval.ms log.flush.scheduler.interval.ms
        log.flush.start.offset.checkpoint.interval.ms producer.id.expiration.check.interval.ms
        replica.high.watermark.checkpoint.interval.ms
        transaction.abort.timed.out.transaction.cleanup.interval.ms
        transaction.remove.expired.transaction.cleanup.interval.ms""",
    "every partition goes back to its preferred leader": "leader.imbalance.per.broker.percentage",
    "the internal topics have their own layout, and acks=all on them waits for min.insync.replicas": """
        offsets.commit.required.acks offsets.topic.compression.codec
        transaction.state.log.num.partitions transaction.state.log.segment.bytes""",
    "there is no JVM, so no JMX and no reporter classes": """
        auto.include.jmx.reporter kafka.metrics.polling.interval.secs kafka.metrics.reporters metric.reporters
        metrics.num.samples metrics.recording.level metrics.sample.window.ms""",
    "nothing is reported to anyone": "confluent.support.customer.id confluent.support.metrics.enable",
    "broker.id must be set": "broker.id.generation.enable reserved.broker.max.id",
    "the ZooKeeper client needs no tuning": "zookeeper.max.in.flight.requests zookeeper.sync.time.ms",
    "the cleaner is not throttled": "log.cleaner.io.max.bytes.per.second",
    "a quota or a throttle allows a burst of one second": """
        quota.window.num quota.window.size.seconds
        replication.quota.window.num replication.quota.window.size.seconds""",
    "this is not adjustable": """
        fetch.max.bytes max.incremental.fetch.session.cache.slots
        max.request.partition.size.limit""",
    "it is a client's setting, which Kafka's brokers ignore too": """
        fetch.message.max.bytes max.partition.fetch.bytes max.request.size""",
}
WITHOUT_EFFECT = {name: reason for reason, names in _IGNORED.items() for name in names.split()}

_NO_KRAFT = "there is no KRaft, and only `kafkalite serve` and the image adapt a file that is written for it"
_NO_JAVA = "no Java class can run in the broker, so the policy would not be enforced"
_NO_LIMIT = "the limit would not be enforced"
_OLD_ADDRESS = "Kafka 3 removed it. Put the address in listeners and advertised.listeners"
# To ignore one of these would change what is kept or who may reach it. Each has the values that do no harm.
UNSUPPORTED: dict[str, tuple[str, tuple[str, ...]]] = {
    "advertised.host.name": (_OLD_ADDRESS, ("",)),
    "advertised.port": (_OLD_ADDRESS, ("",)),
    "alter.config.policy.class.name": (_NO_JAVA, ("",)),
    "control.plane.listener.name": (
        "the controller would use the listener in inter.broker.listener.name, however that is secured",
        ("",),
    ),
    "controller.listener.names": (_NO_KRAFT, ("",)),
    "controller.quorum.bootstrap.servers": (_NO_KRAFT, ("",)),
    "controller.quorum.voters": (_NO_KRAFT, ("",)),
    "create.topic.policy.class.name": (_NO_JAVA, ("",)),
    "delegation.token.secret.key": ("there are no delegation tokens", ("",)),
    "host.name": (_OLD_ADDRESS, ("",)),
    "log.cleaner.enable": ("compacted topics are always cleaned", ("true",)),
    "max.connection.creation.rate": (_NO_LIMIT, ("2147483647",)),
    "max.connections.per.ip": (_NO_LIMIT, ("2147483647",)),
    "max.connections.per.ip.overrides": (_NO_LIMIT, ("",)),
    "port": (_OLD_ADDRESS, ("9092",)),
    "process.roles": (_NO_KRAFT, ("",)),
    "remote.log.storage.system.enable": ("there is no tiered storage", ("false",)),
    "security.inter.broker.protocol": (
        "brokers speak gRPC to each other: name their listener in inter.broker.listener.name",
        ("plaintext",),
    ),
    "zookeeper.metadata.migration.enable": ("there is no KRaft to migrate to", ("false",)),
    "zookeeper.set.acl": ("authentication or zookeeper.credentials.file closes the nodes", ("false",)),
    "zookeeper.ssl.client.enable": ("the connection to ZooKeeper would not be encrypted", ("false",)),
}


def ignored_settings(given: Mapping[str, str]) -> dict[str, str]:
    """Those of `given` that have no meaning here, each with why. One that is unsafe to ignore is refused."""
    ignored = {}
    for name, text in given.items():
        if name in WITHOUT_EFFECT:
            ignored[name] = WITHOUT_EFFECT[name]
        elif name in UNSUPPORTED:
            reason, harmless = UNSUPPORTED[name]
            if text.strip().lower() not in harmless:
                raise ConfigError(f"{name} is not supported: {reason}. Remove it to start without it")
            ignored[name] = "it cannot be changed from Kafka's default"
    return ignored
