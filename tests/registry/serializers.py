"""A service that writes or reads one order in each format, with confluent-kafka's serializers and references.

Usage: serializers.py write|read BOOTSTRAP_SERVERS REGISTRY_URL NUMBER
"""

import json
import sys

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

TOPICS = ("avro", "json", "protobuf")
MONEY_FILE = """
    name: "common/money.proto" package: "common" syntax: "proto3"
    message_type { name: "Money" field { name: "cents" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 } }"""
ORDER_FILE = """
    name: "order.proto" package: "shop" syntax: "proto3" dependency: "common/money.proto"
    message_type { name: "Unused" }
    message_type {
        name: "Order"
        field { name: "total" number: 1 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".common.Money" }
    }"""


def order_class():
    pool = descriptor_pool.DescriptorPool()
    for text in (MONEY_FILE, ORDER_FILE):
        pool.AddSerializedFile(text_format.Parse(text, FileDescriptorProto()).SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def referring(registry, type, name, money, order):
    registry.register_schema(name, Schema(json.dumps(money), type))
    return Schema(json.dumps(order), type, [SchemaReference(name, name, 1)])


def write(servers, registry, number):
    """Each run's Avro order has a field of its own, so that each registers a new version."""
    extra = {"name": f"extra{number}", "type": "int", "default": 0}
    avro = referring(
        registry,
        "AVRO",
        "common.Money",
        {"type": "record", "name": "common.Money", "fields": [{"name": "cents", "type": "int"}]},
        {"type": "record", "name": "Order", "fields": [{"name": "total", "type": "common.Money"}, extra]},
    )
    in_json = referring(
        registry,
        "JSON",
        "money.json",
        {"type": "object", "properties": {"cents": {"type": "integer"}}},
        {"title": "Order", "type": "object", "properties": {"total": {"$ref": "money.json"}}},
    )
    order, Order = {"total": {"cents": number}}, order_class()
    work = [
        (AvroSerializer(registry, avro), order),
        (JSONSerializer(in_json, registry), order),
        (ProtobufSerializer(Order, registry), json_format.ParseDict(order, Order())),
    ]
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})
    for topic, (serialize, value) in zip(TOPICS, work, strict=True):
        producer.produce(topic, serialize(value, SerializationContext(topic, MessageField.VALUE)))
    assert producer.flush(60) == 0


def read(servers, registry, number):
    """Prints the cents of the first `number` orders of each topic."""
    from_protobuf = ProtobufDeserializer(order_class(), schema_registry_client=registry)
    deserializers = {
        "avro": AvroDeserializer(registry),
        "json": JSONDeserializer(None, schema_registry_client=registry),
        "protobuf": lambda *arguments: json_format.MessageToDict(from_protobuf(*arguments)),
    }
    consumer = Consumer({"bootstrap.servers": servers, "group.id": "reader", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0) for topic in TOPICS])
    cents = {topic: [] for topic in TOPICS}
    for record in consumer.consume(number * len(TOPICS), 60):
        context = SerializationContext(record.topic(), MessageField.VALUE)
        cents[record.topic()].append(deserializers[record.topic()](record.value(), context)["total"]["cents"])
    print(json.dumps(cents))


if __name__ == "__main__":
    action, servers, url, number = sys.argv[1:]
    {"write": write, "read": read}[action](servers, SchemaRegistryClient({"url": url}), int(number))
