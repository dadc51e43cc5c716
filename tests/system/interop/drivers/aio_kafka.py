"""Drives aiokafka, on a loop that goes on between calls as an application's would."""

import asyncio
import functools

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from kafkalite.client.io_thread import io_loop
from tests.system.interop.drivers.text import encoded, encoded_headers, row_of


def blocking(method):
    @functools.wraps(method)
    def call(self, **arguments):
        return asyncio.run_coroutine_threadsafe(method(self, **arguments), io_loop()).result(90)

    return call


class AioKafka:
    @blocking
    async def open_producer(self, servers, codec, durable):
        self.producer = AIOKafkaProducer(
            bootstrap_servers=servers,
            compression_type=None if codec == "none" else codec,
            enable_idempotence=durable,
        )
        await self.producer.start()

    @blocking
    async def send(self, topic, partition, pairs, headers):
        headers = encoded_headers(headers)
        sent = [
            await self.producer.send(topic, encoded(value), encoded(key), partition, headers=headers)
            for key, value in pairs
        ]
        return (await asyncio.gather(*sent))[-1].offset

    @blocking
    async def close_producer(self):
        await self.producer.stop()

    @blocking
    async def open_consumer(self, servers, group, topic):
        self.consumer = AIOKafkaConsumer(
            topic, bootstrap_servers=servers, group_id=group, auto_offset_reset="earliest"
        )
        await self.consumer.start()

    @blocking
    async def poll(self):
        polled = await self.consumer.getmany(timeout_ms=50)
        return [row_of(each) for records in polled.values() for each in records]

    @blocking
    async def commit(self):
        await self.consumer.commit()

    @blocking
    async def close_consumer(self):
        await self.consumer.stop()

    @blocking
    async def open_admin(self, servers):
        self.admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        await self.admin.start()

    @blocking
    async def create_topic(self, topic, partitions):
        await self.admin.create_topics([NewTopic(topic, partitions, 3)])

    @blocking
    async def add_partitions(self, topic, partitions):
        await self.admin.create_partitions({topic: NewPartitions(partitions)})

    @blocking
    async def replicas(self, topic):
        [described] = await self.admin.describe_topics([topic])
        return [each["replicas"] for each in described["partitions"]]

    @blocking
    async def set_config(self, topic, name, value):
        await self.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {name: value})])

    @blocking
    async def config(self, topic, name):
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {name: None})
        [answer] = await self.admin.describe_configs([resource])
        return answer.to_object()["resources"][0]["config_entries"][0]["config_value"]

    @blocking
    async def delete_topic(self, topic):
        await self.admin.delete_topics([topic])

    @blocking
    async def groups(self):
        return [name for name, *_ in await self.admin.list_consumer_groups()]

    @blocking
    async def member_count(self, group):
        [answer] = await self.admin.describe_consumer_groups([group])
        return len(answer.to_object()["groups"][0]["members"])

    @blocking
    async def committed(self, group, topic, partition):
        return (await self.admin.list_consumer_group_offsets(group))[TopicPartition(topic, partition)].offset

    @blocking
    async def close_admin(self):
        await self.admin.close()
