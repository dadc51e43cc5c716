"""The requests of a transactional producer, for a bare connection."""

from dataclasses import dataclass

from tests.listeners.kafka.client import batch, committing, producing


@dataclass(frozen=True)
class Holder:
    """Whoever has, or claims to have, a transactional id."""

    transactional_id: str
    producer_id: int
    producer_epoch: int

    @classmethod
    def start(cls, client, name, timeout_ms=60_000):
        given = client.ask("InitProducerId", transactional_id=name, transaction_timeout_ms=timeout_ms)
        assert not given.error_code
        return cls(name, given.producer_id, given.producer_epoch)

    def initialising(self):
        return vars(self) | {"transaction_timeout_ms": 60_000}

    def adding(self, *topics, partition=0):
        fields = vars(self) | {"topics": [{"name": name, "partitions": [partition]} for name in topics]}
        return {f"v3_and_below_{name}": value for name, value in fields.items()} | {"transactions": [fields]}

    def adding_offsets(self, group):
        return vars(self) | {"group_id": group}

    def writing(self, topic, value, sequence=0):
        records = batch(value, producer=(self.producer_id, self.producer_epoch, sequence, True))
        return producing(topic, records) | {"transactional_id": self.transactional_id}

    def committing(self, group, topic, offset, **fields):
        return vars(self) | committing(group, topic, offset, **fields)

    def ending(self, commit):
        return vars(self) | {"committed": commit}

    def after(self, ended):
        """As an EndTxn of transactions v2 has left it."""
        assert not ended.error_code
        return Holder(self.transactional_id, ended.producer_id, ended.producer_epoch)

    def marking(self, topic, commit=False, **fields):
        topics = [{"name": topic, "partition_indexes": [0]}]
        producer = {"producer_id": self.producer_id, "producer_epoch": self.producer_epoch}
        marker = producer | {"transaction_result": commit, "coordinator_epoch": 0, "topics": topics}
        return {"markers": [marker | fields]}
