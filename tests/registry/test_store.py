import json
from concurrent.futures import ThreadPoolExecutor

from kafkalite import Admin, Consumer, Producer
from kafkalite.registry import RegistryClient, Version
from kafkalite.registry.server import RegistryServer
from kafkalite.registry.state import State, removal_records
from tests.registry.shapes import order, refused


def test_two_registries_never_give_one_id_to_two_schemas(registry, one_broker):
    with RegistryServer(one_broker.grpc_servers) as second, ThreadPoolExecutor(4) as pool:
        clients = [registry, RegistryClient(second.url)]
        schemas = [order(f"f{n}?") for n in range(16)]
        ids = list(pool.map(lambda n: clients[n % 2].register("a", schemas[n]), range(16)))
        for client in clients:
            assert client.versions("a") == list(range(1, 17))
            assert [client.schema(id) for id in ids] == schemas


def test_each_registry_reads_at_once_what_the_other_has_written(registry, one_broker):
    with RegistryServer(one_broker.grpc_servers) as second:
        writer, reader = registry, RegistryClient(second.url)
        for n in range(4):
            id = writer.register("a", order(f"f{n}?"))
            assert reader.version("a").id == id
            writer, reader = reader, writer


def test_its_records_are_in_confluents_format(registry, one_broker):
    with Consumer(one_broker.grpc_servers) as consumer:
        consumer.assign([("_schemas", 0)])
        consumer.seek_to_end()
        id = registry.register("a", order())
        registry.request("PUT", "config", body={"compatibility": "FULL"})
        registry.request("PUT", "mode", "b", body={"mode": "READONLY"})
        records = [next(consumer) for _ in range(3)]
    assert [(each.key.decode(), json.loads(each.value)) for each in records] == [
        (
            '{"keytype":"SCHEMA","subject":"a","version":1,"magic":1}',
            {"subject": "a", "version": 1, "id": id, "schema": order().text, "deleted": False},
        ),
        ('{"keytype":"CONFIG","magic":0}', {"compatibilityLevel": "FULL"}),
        ('{"keytype":"MODE","subject":"b","magic":0}', {"subject": "b", "mode": "READONLY"}),
    ]


def test_a_copy_of_another_registrys_topic_is_served_and_its_damage_passed_over(registry, one_broker, caplog):
    id = registry.register("own", order("own")) + 100
    spaced = json.dumps(json.loads(order("x").text), indent=1)

    def version(subject, id, text):
        key = {"keytype": "SCHEMA", "subject": subject, "version": 1, "magic": 1}
        return key, {"subject": subject, "version": 1, "id": id, "schema": text, "deleted": False}

    records = [
        ({"keytype": "NOOP", "magic": 0}, None),
        version("a", id, spaced),
        version("gone", id + 1, '"int"'),
        version("clash", id, '"long"'),
        ("not an object", {}),
        ({"keytype": "DELETE_SUBJECT", "subject": "gone", "magic": 0}, {"subject": "gone", "version": 1}),
        ({"keytype": "CONFIG", "subject": None, "magic": 0}, {"compatibilityLevel": "NONE"}),
    ]
    with Producer(one_broker.grpc_servers) as producer:
        for key, value in records:
            producer.send(
                "_schemas",
                None if value is None else json.dumps(value).encode(),
                key=json.dumps(key).encode(),
            )

    assert registry.subjects() == ["a", "own"]
    assert registry.register("a", order("x")) == id
    assert registry.register("a", order("y")) == id + 2
    assert caplog.text.count("passes over") == 2


def test_the_highest_id_outlives_the_compaction_of_its_schema():
    compacted = State()
    for key, value in removal_records([Version("a", 1, 41, order())], highest_id=41):
        if value is not None:
            compacted.replay(key, value, 0)
    assert compacted.highest_id == 41


def test_a_deleted_topic_is_made_again_compacted_and_no_id_is_reused(registry, one_broker):
    id = registry.register("a", order("x"))
    with Admin(one_broker.grpc_servers) as admin:
        admin.delete_topic("_schemas")
        admin.create_topic("_schemas")
        assert registry.subjects() == []
        assert admin.topic_config("_schemas")["cleanup.policy"] == "compact"
    assert registry.register("a", order("y")) == id + 1


def test_with_the_cluster_down_it_serves_what_it_knows_and_denies_nothing(start_cluster):
    cluster = start_cluster(brokers=1)
    with RegistryServer(cluster.grpc_servers) as server:
        id = RegistryClient(server.url).register("a", order("x"))
        cluster.broker(0).kill()
        once = RegistryClient(server.url, timeout=10)
        assert once.schema(id) == once.version("a").schema == order("x")
        assert once.register("a", order("x")) == id
        with refused(50002):
            RegistryClient(server.url, timeout=0.5).schema(id + 1)
        cluster.broker(0).start()
        assert RegistryClient(server.url).register("b", order("y")) == id + 1
