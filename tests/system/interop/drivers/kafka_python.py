"""Drives kafka-python."""

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from tests.system.interop.drivers.text import encoded, encoded_headers, row_of


class KafkaPython:
    def open_producer(self, servers, codec, durable):
        compression = None if codec == "none" else codec
        self.producer = KafkaProducer(bootstrap_servers=servers.split(","), compression_type=compression)

    def send(self, topic, partition, pairs, headers):
        sent = [
            self.producer.send(topic, encoded(value), encoded(key), encoded_headers(headers), partition)
            for key, value in pairs
        ]
        return [each.get(60).offset for each in sent][-1]

    def close_producer(self):
        self.producer.close()

    def open_consumer(self, servers, group, topic):
        self.consumer = KafkaConsumer(
            topic, bootstrap_servers=servers.split(","), group_id=group, auto_offset_reset="earliest"
        )

    def poll(self):
        return [row_of(each) for records in self.consumer.poll(50).values() for each in records]

    def commit(self):
        self.consumer.commit()

    def close_consumer(self):
        self.consumer.close()

    def open_admin(self, servers):
        self.admin = KafkaAdminClient(bootstrap_servers=servers.split(","))

    def create_topic(self, topic, partitions):
        self.admin.create_topics({topic: {"num_partitions": partitions, "replication_factor": 3}})

    def add_partitions(self, topic, partitions):
        self.admin.create_partitions({topic: partitions})

    def replicas(self, topic):
        return [each["replica_nodes"] for each in self.admin.describe_topics([topic])[0]["partitions"]]

    def set_config(self, topic, name, value):
        self.admin.alter_configs([ConfigResource("topic", topic, {name: value})])

    def config(self, topic, name):
        return self.admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic][name]["value"]

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])

    def groups(self):
        return [each["group_id"] for each in self.admin.list_groups()]

    def member_count(self, group):
        return len(self.admin.describe_groups([group])[group]["members"])

    def committed(self, group, topic, partition):
        return self.admin.list_group_offsets(group)[group][TopicPartition(topic, partition)].offset

    def delete_group(self, group):
        self.admin.delete_groups([group])

    def close_admin(self):
        self.admin.close()
