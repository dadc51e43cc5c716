"""Seeding, reading and awaiting."""

import asyncio

import pandas
import pyarrow as pa
import pytest

from kafkalite import InvalidRequestError, Producer, TimedOutError, UnknownTopicError
from tests.support.guarded import AUTHORIZER, GUARDED


def values(records):
    return [record.value for record in records]


def test_values_go_as_text_bytes_or_json_and_come_back_by_partition_and_offset(shared_cluster, fresh_name):
    shared_cluster.create_topic(fresh_name, 2)
    assert shared_cluster.records(fresh_name) == []
    sent = shared_cluster.produce(fresh_name, ["é", b"\xff", {"id": 7}, None], partition=1, keys="abcd")
    shared_cluster.produce(fresh_name, "whole", partition=0, key=5, headers={"by": "me"})

    found = shared_cluster.records(fresh_name)

    assert [each.offset for each in sent] == [0, 1, 2, 3]
    assert values(found) == [b"whole", "é".encode(), b"\xff", b'{"id": 7}', None]
    assert [each.key for each in found] == [b"5", b"a", b"b", b"c", b"d"]
    assert list(found[0].headers) == [("by", b"me")]
    with pytest.raises(InvalidRequestError, match="as text or JSON"):
        shared_cluster.produce(fresh_name, ["not sent either", object()])
    with pytest.raises(TimedOutError, match=r"6 records.*it has 5"):
        shared_cluster.records(fresh_name, count=6, timeout=0.5)
    with pytest.raises(UnknownTopicError):
        shared_cluster.records(f"{fresh_name}-absent")


def test_aborted_and_open_transactions_are_not_read(shared_cluster, fresh_name):
    with Producer(shared_cluster.grpc_servers, transactional_id=fresh_name) as producer:
        for value, end in ((b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)):
            producer.begin_transaction()
            producer.send(fresh_name, value).result()
            end()
        producer.begin_transaction()
        producer.send(fresh_name, b"open").result()
        assert values(shared_cluster.records(fresh_name)) == [b"kept"]
        producer.abort_transaction()


def test_neither_acls_nor_request_faults_meet_seeding_and_reading(start_cluster):
    cluster = start_cluster(1, **GUARDED | {"config": AUTHORIZER})
    faults = [cluster.fail_requests(api, "POLICY_VIOLATION") for api in ("Produce", "Fetch", "Metadata")]
    cluster.produce("orders", ["paid"])

    assert values(cluster.records("orders")) == [b"paid"]
    assert [fault.fired for fault in faults] == [0, 0, 0]
    assert cluster.get_bootstrap_server() == cluster.bootstrap_servers


def test_an_awaited_wait_lets_the_loop_do_what_it_waits_for(shared_cluster, fresh_name):
    cluster = shared_cluster.aio

    async def send():
        with Producer(cluster.grpc_servers) as producer:
            await asyncio.to_thread(producer.send(fresh_name, b"paid").result)

    async def story():
        async with cluster.lose_replies("Produce", topic=fresh_name, times=1) as lost:
            found, *_ = await asyncio.gather(cluster.records(fresh_name, count=1), lost.wait(), send())
        assert (values(found), lost.fired, cluster.faults) == ([b"paid"], 1, [])
        await cluster.broker(await cluster.leader(fresh_name, 0)).resume()
        with pytest.raises(TimedOutError):
            await lost.wait(2, timeout=0)

    asyncio.run(story())


def test_send_arrow_takes_any_arrow_stream(shared_cluster, fresh_name):
    class Frame:
        """As polars gives text."""

        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table({"value": pa.array(["a"], pa.string_view())}).__arrow_c_stream__(requested_schema)

    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send_arrow(fresh_name, Frame())
        producer.send_arrow(fresh_name, pandas.DataFrame({"value": ["b", "c"]}, index=["x", "y"]))
        with pytest.raises(InvalidRequestError, match="cannot be read as a table"):
            producer.send_arrow(fresh_name, pa.chunked_array([[1]]))

    assert values(shared_cluster.records(fresh_name)) == [b"a", b"b", b"c"]
