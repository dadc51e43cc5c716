"""Topics, and what every method shares."""

import asyncio
import subprocess
import sys
import types
from pathlib import Path

import grpc
import psutil
import pytest
from google.protobuf import descriptor_pb2

from kafkalite import gateway
from kafkalite.api.ids import OFFSETS_TOPIC
from kafkalite.api.request import Identity
from kafkalite.gateway.dispatch import Dispatcher
from kafkalite.gateway.schema import message
from tests.gateway.caller import callers_of, refused
from tests.gateway.stubs import API_FILES, PROTOC, RecordsStub, TopicsStub, records, topics
from tests.support.waiting import eventually

Health = message("HealthCheckResponse", "grpc.health.v1")


def health(caller, method, service=""):
    request = message("HealthCheckRequest", "grpc.health.v1")(service=service).SerializeToString()
    call = caller.channel.unary_stream(f"/grpc.health.v1.Health/{method}")(request, timeout=60)
    return (Health.ServingStatus.Name(Health.FromString(data).status) for data in call)


def test_a_topic_from_creation_to_deletion(callers, fresh_name):
    name, (one, two, three) = fresh_name, (caller.topics for caller in callers)
    made = callers[0].create(name, partitions=2, replication_factor=2, config={"retention.ms": "60000"})
    assert [(p.partition, len(p.replicas), p.leader in p.in_sync_replicas) for p in made.partitions] == [
        (0, 2, True),
        (1, 2, True),
    ]
    assert made.config["retention.ms"] == "60000"
    assert two.GetTopic(topics.GetTopicRequest(name=name)) == made
    names = three.ListTopics(topics.ListTopicsRequest()).names
    assert name in names and OFFSETS_TOPIC not in names
    with refused("ALREADY_EXISTS"):
        callers[1].create(name)

    update = topics.UpdateTopicRequest(
        name=name, partitions=3, set_config={"segment.ms": "70000"}, reset_config=["retention.ms"]
    )
    for _ in range(2):
        changed = one.UpdateTopic(update)
        assert (len(changed.partitions), changed.config["segment.ms"]) == (3, "70000")
        assert changed.config["retention.ms"] == "604800000"
    with refused("INVALID_ARGUMENT", "cannot shrink"):
        one.UpdateTopic(topics.UpdateTopicRequest(name=name, partitions=1))

    two.DeleteTopic(topics.DeleteTopicRequest(name=name))
    with refused("NOT_FOUND"):
        three.GetTopic(topics.GetTopicRequest(name=name))
    with refused("NOT_FOUND"):
        three.DeleteTopic(topics.DeleteTopicRequest(name=name))


def test_bad_topics_are_refused_and_internal_ones_cannot_be_changed(caller, fresh_name):
    for fields in ({"partitions": 0}, {"replication_factor": 4}, {"config": {"retension.ms": "1"}}):
        with refused("INVALID_ARGUMENT"):
            caller.create(fresh_name, **fields)
    for method in ("CreateTopic", "UpdateTopic", "DeleteTopic"):
        with refused("INVALID_ARGUMENT", "Only brokers"):
            getattr(caller.topics, method)(getattr(topics, f"{method}Request")(name=OFFSETS_TOPIC))


def test_bytes_that_are_no_request_and_methods_that_do_not_exist(caller):
    with refused("INVALID_ARGUMENT", "Not a PublishRequest"):
        caller.channel.unary_unary("/kafkalite.api.v1.Records/Publish")(b"\xff\xff")
    with refused("INVALID_ARGUMENT", "Not a SubscribeRequest"):
        list(caller.channel.stream_stream("/kafkalite.api.v1.Records/Subscribe")(iter([b"\xff\xff"])))
    with refused("UNIMPLEMENTED"):
        caller.channel.unary_unary("/kafkalite.api.v1.Records/Peek")(b"")


def test_health(caller):
    assert list(health(caller, "Check")) == list(health(caller, "Check", "kafkalite.api.v1.Records"))
    assert next(health(caller, "Check")) == next(health(caller, "Watch")) == "SERVING"
    assert next(health(caller, "Watch", "other")) == "SERVICE_UNKNOWN"
    with refused("NOT_FOUND"):
        next(health(caller, "Check", "other"))


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection(caller, version):
    request, response = (
        message(f"ServerReflection{x}", "grpc.reflection.v1") for x in ("Request", "Response")
    )
    method = caller.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        request.SerializeToString,
        response.FromString,
    )
    listed, found, missing = method(
        request(**asked)
        for asked in [
            {"list_services": ""},
            {"file_containing_symbol": "kafkalite.api.v1.Records.Publish"},
            {"file_by_filename": "other.proto"},
        ]
    )
    assert "kafkalite.api.v1.Topics" in [each.name for each in listed.list_services_response.service]
    [file] = found.file_descriptor_response.file_descriptor_proto
    assert descriptor_pb2.FileDescriptorProto.FromString(file).name == records.DESCRIPTOR.name
    assert missing.error_response.error_code == grpc.StatusCode.NOT_FOUND.value[0]


def test_streams_are_bounded_and_give_back_what_they_held(start_cluster):
    cluster = start_cluster(brokers=1, config={"zookeeper.session.timeout.ms": "20000"})
    process = psutil.Process(cluster.broker(0).pid)
    with callers_of(cluster) as [caller]:
        caller.publish("orders", [{}])
        descriptors = process.num_fds()
        request = records.ReadRequest(topic="orders", follow=True)
        streams = [caller.records.Read(request) for _ in range(128)]
        assert all(next(stream).records for stream in streams)

        with refused("RESOURCE_EXHAUSTED", "128 reads and subscriptions"):
            caller.read("orders")
        caller.publish("orders", [{}])
        for stream in streams:
            stream.cancel()
        eventually(lambda: process.num_fds() <= descriptors + 2)
        assert len(caller.read("orders")) == 2
    assert "arrow" not in " ".join(each.path for each in process.memory_maps())


def test_calls_work_behind_tls_and_need_a_password(start_cluster):
    cluster = start_cluster(brokers=2, security="SASL_SSL", users={"alice": "a long secret"})
    security = cluster.security
    with grpc.secure_channel(
        cluster.grpc_servers.split(",")[0], security.channel_credentials(), [("grpc.enable_http_proxy", 0)]
    ) as channel:
        stub, login = RecordsStub(channel), {"metadata": security.metadata()}
        publish = records.PublishRequest(topic="orders", records=[{}])
        with refused("UNAUTHENTICATED"):
            stub.Publish(publish)
        assert stub.Publish(publish, **login).offsets == [0]
        read = records.ReadRequest(topic="orders")
        with refused("UNAUTHENTICATED"):
            list(stub.Read(read))
        assert len(next(stub.Read(read, **login)).records) == 1
        assert TopicsStub(channel).ListTopics(topics.ListTopicsRequest(), **login).names == ["orders"]


def test_an_unexpected_exception_becomes_a_status(caplog):
    async def broken(*_):
        raise ZeroDivisionError("a secret")

    async def call():
        served = Dispatcher(types.SimpleNamespace(handle=broken), lambda _: Identity())
        server = grpc.aio.server()
        handlers = {"Check": served.handler("/grpc.health.v1.Health/Check")}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Health", handlers)])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
                await asyncio.to_thread(channel.unary_unary("/Health/Check"), b"")
        finally:
            await server.stop(None)

    with refused("INTERNAL", "ZeroDivisionError") as caught:
        asyncio.run(call())
    assert "a secret" in caplog.text and "a secret" not in caught.value.details()


def test_a_broker_loads_nothing_of_this_until_it_is_called_and_no_client_for_a_health_check():
    script = """
import sys, kafkalite.server
print(*[name for name in sys.modules if name.startswith(("kafkalite.gateway.", "kafkalite.client"))])
import kafkalite.gateway.dispatch
print("kafkalite.client" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["kafkalite.gateway.entry", "False"]


def test_the_descriptors_are_those_of_the_protos(tmp_path):
    folder = Path(gateway.__file__).parent
    standard = sorted(map(str, folder.glob("protos/grpc/*/v1/*.proto")))
    options = [f"-I{folder / 'protos'}", "--include_source_info", f"--descriptor_set_out={tmp_path / 'set'}"]
    subprocess.run([*PROTOC, *options, *API_FILES, *standard], check=True)
    fresh, shipped = (
        descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())
        for path in (tmp_path / "set", folder / "descriptors.binpb")
    )
    assert fresh == shipped, "run: make protos"
