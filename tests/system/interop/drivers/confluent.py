"""Drives confluent-kafka."""

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

from tests.support.stock import only
from tests.system.interop.drivers.text import row


class Confluent:
    def open_producer(self, servers, codec, durable):
        config = {"bootstrap.servers": servers, "compression.type": codec, "enable.idempotence": durable}
        self.producer = Producer(config)

    def send(self, topic, partition, pairs, headers):
        reports = []
        for key, value in pairs:
            self.producer.produce(
                topic, value, key, partition, headers=headers, on_delivery=lambda *each: reports.append(each)
            )
        self.producer.flush(60)
        assert [error for error, _ in reports] == [None] * len(pairs)
        return reports[-1][1].offset()

    def close_producer(self):
        del self.producer

    def open_consumer(self, servers, group, topic, assignor=None, protocol="classic"):
        config = {"bootstrap.servers": servers, "group.id": group, "auto.offset.reset": "earliest"}
        config["group.protocol"] = protocol
        if assignor:
            config |= {"partition.assignment.strategy": assignor, "heartbeat.interval.ms": 200}
        self.consumer = Consumer(config)
        self.consumer.subscribe([topic])

    def poll(self):
        messages = self.consumer.consume(1000, 0.05)
        assert not [each.error() for each in messages if each.error()]
        return [row(m.partition(), m.offset(), m.key(), m.value(), m.headers() or ()) for m in messages]

    def assignment(self):
        return [each.partition for each in self.consumer.assignment()]

    def commit(self):
        self.consumer.commit()

    def close_consumer(self):
        self.consumer.close()

    def open_admin(self, servers):
        self.admin = AdminClient({"bootstrap.servers": servers})

    def create_topic(self, topic, partitions):
        only(self.admin.create_topics([NewTopic(topic, partitions, 3)]))

    def add_partitions(self, topic, partitions):
        only(self.admin.create_partitions([NewPartitions(topic, partitions)]))

    def replicas(self, topic):
        partitions = self.admin.list_topics(timeout=30).topics[topic].partitions
        return [each.replicas for _, each in sorted(partitions.items())]

    def set_config(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        only(self.admin.incremental_alter_configs([resource]))

    def config(self, topic, name):
        return only(self.admin.describe_configs([ConfigResource("topic", topic)]))[name].value

    def delete_topic(self, topic):
        only(self.admin.delete_topics([topic]))

    def groups(self):
        return [each.group_id for each in self.admin.list_consumer_groups().result().valid]

    def member_count(self, group):
        return len(only(self.admin.describe_consumer_groups([group])).members)

    def committed(self, group, topic, partition):
        asked = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition)])
        return only(self.admin.list_consumer_group_offsets([asked])).topic_partitions[0].offset

    def delete_group(self, group):
        only(self.admin.delete_consumer_groups([group]))

    def close_admin(self):
        del self.admin
