"""The table has a row for every request, and the rows say what Kafka's ACLs ask."""

import importlib
import pkgutil
from dataclasses import replace

import pytest

from kafkalite import api
from kafkalite.api import admin, control, data, groups, transactions
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import ListenerRequest, Origin, Request
from kafkalite.api.request_spec import ResourceType
from kafkalite.broker.request_table import TABLE, row_for
from kafkalite.gateway import schema
from kafkalite.wire.kafka.messages import APIS
from tests.wire.grpc.test_frames import example

TOPICS = {"t": control.Topic("t", "its-id", {}, ())}


def test_every_request_has_one_row():
    for module in pkgutil.iter_modules(api.__path__):
        importlib.import_module(f"{api.__name__}.{module.name}")
    # A dataclass with slots is made twice, so they are compared by name.
    kinds = [kind for kind in Request.__subclasses__() if kind.__module__.startswith(api.__name__)]
    declared = {kind.__name__ for kind in kinds} - {"ListenerRequest"}
    rows = [row.request.__name__ for row in TABLE if row.request is not ListenerRequest]
    assert sorted(rows) == sorted(declared)


def test_the_apis_of_the_rows_are_those_that_the_listeners_serve():
    services = map(schema.POOL.FindServiceByName, schema.SERVICES)
    of_gateway = {f"{service.name}.{method.name}" for service in services for method in service.methods}
    assert {api for row in TABLE for api in row.apis} == {api.name for api in APIS.values()} | of_gateway


@pytest.mark.parametrize(
    "row",
    [row for row in TABLE if row.request is not ListenerRequest and row.apis],
    ids=lambda row: row.request.__name__,
)
def test_a_row_finds_each_resource_that_it_needs_and_each_that_a_fault_can_name(row):
    request = admin.DeleteTopicRequest("its-id") if row.api == "DeleteTopics" else example(row.request, False)
    if row.api == "ConsumerGroupHeartbeat":  # it names its topics only when they change
        request = replace(request, topics=("t",))
    for need in row.needs:
        assert row.resources(need.resource, request, TOPICS) or need.if_unnamed != "nothing"
    subject = row.subjects(request, TOPICS)[0]
    assert row.limits <= {name for name, value in subject._asdict().items() if value is not None}


def test_a_transactions_commit_needs_its_id_its_group_and_each_topic():
    offsets = tuple(
        groups.CommittedOffset(TopicPartition(*each), 0) for each in [("a", 0), ("a", 1), ("b", 0)]
    )
    transaction = transactions.Transaction("tx", data.ProducerId(1, 0))
    request = transactions.CommitTransactionOffsetsRequest(transaction, "g", None, offsets)
    row = row_for(Origin.CLIENT, request)
    assert [(n.operation.name, n.resource, row.resources(n.resource, request, {})) for n in row.needs] == [
        ("WRITE", ResourceType.TRANSACTIONAL_ID, ["tx"]),
        ("READ", ResourceType.GROUP, ["g"]),
        ("READ", ResourceType.TOPIC, ["a", "b"]),
    ]


@pytest.mark.parametrize(
    ("origin", "kind"),
    [
        (Origin.CLIENT, control.EnvelopeRequest),
        (Origin.CLIENT, control.AlterIsrRequest),
        (Origin.CLIENT, transactions.WriteMarkersRequest),
        (Origin.FORWARDED, control.HandOverRequest),
        (Origin.FORWARDED, control.EnvelopeRequest),
        (Origin.PEER, data.ProduceRequest),
        (Origin.CLIENT, data.ProduceResponse),
    ],
)
def test_a_request_from_the_wrong_sender_is_refused(origin, kind):
    with pytest.raises(InvalidRequestError, match="not a request that this service takes"):
        row_for(origin, example(kind, True))
