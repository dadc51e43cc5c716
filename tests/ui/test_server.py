import asyncio
import contextlib
import gc
import http.client
import json
import random
import socket

import psutil
import pytest

from kafkalite import Admin, KafkaliteError, Producer
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.ui import serving, znodes
from tests.support.waiting import eventually
from tests.ui.visitor import Visitor

GUARDED = [
    ("GET", "/api/state"),
    ("GET", "/api/record"),
    ("POST", "/api/search"),
    ("POST", "/api/send"),
    ("POST", "/api/traffic/start"),
    ("GET", "/api/zookeeper"),
    ("POST", "/api/brokers/0/kill"),
]


@pytest.fixture(scope="module")
def visitor(shared_cluster):
    with serving(shared_cluster.grpc_servers, cluster=shared_cluster) as link:
        yield Visitor(link)


@pytest.mark.parametrize(("method", "path"), GUARDED)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer \xff"}, 401),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:80", "Origin": "http://127.0.0.1.rebound.example:80"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_stranger_is_refused(shared_cluster, visitor, method, path, headers, status):
    assert visitor.ask(path, method, headers).status == status
    assert shared_cluster.broker(0).is_running


def test_only_the_static_files_need_no_secret_and_every_answer_has_the_policy(visitor):
    paths = {"/": 200, "/page.js": 200, "/../server.py": 401, "//api/state": 401, "/%61pi/state": 401}
    for path, status in paths.items():
        answer = visitor.ask(path, "GET", {"Authorization": None})
        assert answer.status == status
        assert visitor.secret not in answer.text
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]
        assert "Access-Control-Allow-Origin" not in answer.headers


def test_the_page_listens_on_loopback_and_works_through_a_tunnel(visitor):
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [ip for ip, port in listening if port == visitor.port] == ["127.0.0.1"]
    tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert visitor.ask("/api/state", "GET", tunnel).status == 200


@pytest.mark.parametrize(
    ("method", "path", "query", "status", "words"),
    [
        ("GET", "/api/state", {"page": "-1"}, 400, "whole number"),
        ("POST", "/api/search", {"topic": "a b"}, 400, "not a legal topic name"),
        ("POST", "/api/search", {"topic": "missing"}, 404, "no topic 'missing'"),
        ("POST", "/api/search", {"topic": "__consumer_offsets", "partition": 999}, 404, "999"),
        ("POST", "/api/search", {"topic": "__consumer_offsets", "offset": "9" * 19}, 400, "whole number"),
        ("POST", "/api/search", {"topic": "a", "text": ["x"]}, 400, "must be text"),
        ("POST", "/api/search", {"topic": "__consumer_offsets", "topicId": "old"}, 404, "was deleted"),
        ("POST", "/api/search", {"topic": "__consumer_offsets", "below": [1]}, 400, "each partition"),
        ("GET", "/api/record", {"topic": "__consumer_offsets", "offset": 10**9}, 404, "no committed record"),
        ("POST", "/api/send", {"topic": "missing", "value": "x"}, 404, "no topic 'missing'"),
        ("POST", "/api/send", {"topic": "__consumer_offsets", "value": "x"}, 400, "Only brokers write"),
        ("GET", "/api/zookeeper", {"path": "/brokers/../.."}, 400, "not a ZooKeeper path"),
        ("GET", "/api/zookeeper", {"path": "/missing"}, 404, "no node /missing"),
        ("GET", "/api/brokers/0/kill", {}, 405, "Not Allowed"),
        ("POST", "/api/brokers/7/kill", {}, 400, "no broker 7"),
        ("POST", "/api/brokers/0/cut_power", {}, 400, "The actions are"),
        ("POST", "/api/brokers/0/resume", {}, 409, "it is running"),
    ],
)
def test_a_bad_request_is_explained(visitor, method, path, query, status, words):
    answer = visitor.ask(path, method, **query)
    assert (answer.status, words in answer.text) == (status, True), answer.text


def test_records_come_in_pages_and_any_bytes_are_shown(shared_cluster, visitor, fresh_name):
    odd = [None, b"", b"\xff\x00", "a\x1b[2J\u202eb".encode(), b"x" + "é".encode() * 5000]
    with Producer(shared_cluster.grpc_servers) as producer:
        for value in [b"%d" % n for n in range(55)] + odd:
            producer.send(fresh_name, value)
        producer.flush()

    last = visitor.search(topic=fresh_name)
    assert [record["offset"] for record in last["records"]] == list(range(59, 34, -1))
    long, controls, binary, empty, null = (record["value"] for record in last["records"][:5])
    assert (null, empty["size"], binary["text"]) == (None, 0, "ff 00")
    assert controls["text"] == r"a\x1b[2J\u202eb"
    assert long == {"text": "x" + "é" * 2047, "isHex": False, "isCut": True, "size": 10_001}

    first = visitor.search(topic=fresh_name, offset=1)
    assert (first["older"], [each["value"]["text"] for each in first["records"]]) == (None, ["1", "0"])


@pytest.mark.parametrize("text", ["", "rare"])
def test_pages_give_each_match_once_whatever_the_timestamps(shared_cluster, visitor, fresh_name, text):
    seeded = random.Random(7)
    with Admin(shared_cluster.grpc_servers) as admin, Producer(shared_cluster.grpc_servers) as producer:
        admin.create_topic(fresh_name, partitions=11, replication_factor=1)
        sent = [
            (producer.send(fresh_name, value, partition=partition, timestamp=seeded.randrange(50)), value)
            for _ in range(4000 if text else 130)
            for value, partition in [(b"rare" if seeded.random() < 0.03 else b"common", seeded.randrange(10))]
        ]
    places = [(each.result().partition, each.result().offset) for each, value in sent if text in str(value)]

    pages = [visitor.search(topic=fresh_name, text=text)]
    while pages[-1]["older"]:
        assert len(pages[-1]["records"]) == 25
        pages.append(visitor.search(topic=fresh_name, text=text, below=pages[-1]["older"]))
    found = [(each["partition"], each["offset"]) for page in pages for each in page["records"]]
    assert sorted(found, key=lambda place: place[0]) == sorted(
        places, key=lambda place: (place[0], -place[1])
    )


def test_a_browser_that_hangs_up_ends_its_search_quietly(shared_cluster, visitor, monkeypatch, caplog):
    closed = []

    async def close(consumer, *, failed, close=AsyncConsumer._close):
        await close(consumer, failed=failed)
        closed.append(failed)

    monkeypatch.setattr(AsyncConsumer, "_close", close)
    for waits_for_answer in (False, True):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", visitor.port)) as connection:
            question = json.dumps({"topic": "__consumer_offsets", "follow": True})
            connection.request("POST", "/api/search", question, {"Authorization": f"Bearer {visitor.secret}"})
            if waits_for_answer:
                assert connection.getresponse().readline()
    eventually(lambda: len(closed) == 2)
    assert (closed, caplog.records) == ([False, False], [])


def test_a_large_topic_is_sent_a_page_at_a_time(shared_cluster, visitor, fresh_name):
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.create_topic(fresh_name, partitions=30, replication_factor=1)
    eventually(lambda: len(visitor.get("state", topic=fresh_name)["overview"]) == 30)
    state = visitor.get("state", topic=fresh_name, page=99)
    assert [row["index"] for row in state["partitions"]] == list(range(24, 30))


def test_without_a_local_cluster_there_are_no_buttons_and_no_tree(shared_cluster):
    with serving(shared_cluster.broker(1).grpc_address) as link:
        visitor = Visitor(link)
        eventually(lambda: [each["status"] for each in visitor.get("state")["brokers"]] == ["live"] * 3)
        assert not any(each["actions"] for each in visitor.get("state")["brokers"])
        assert visitor.press(0, "kill").status == visitor.ask("/api/zookeeper").status == 404
        assert visitor.ask("/api/traffic/start", "POST").status == 404


@pytest.fixture
def quick_collections():
    """Going over all that earlier tests have left would stall the page's thread, which shares the process."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_the_cluster_is_left_alone_while_no_browser_asks(quick_collections, start_cluster, monkeypatch):
    monkeypatch.setattr("kafkalite.ui.server.LINGER_S", 0.5)
    cluster = start_cluster(brokers=1)
    ports = {int(address.rpartition(":")[2]) for address in (cluster.grpc_servers, cluster.zookeeper)}

    def connected():
        gc.collect()  # gRPC keeps a closed channel's socket for as long as its call object exists
        return {each.raddr.port for each in psutil.Process().net_connections() if each.raddr} & ports

    def story():
        return [event["text"] for event in visitor.get("state")["events"]]

    eventually(lambda: not connected())
    with serving(cluster.grpc_servers, cluster=cluster) as link:
        visitor = Visitor(link)
        assert visitor.ask("/").status == 200
        assert not connected()
        eventually(
            lambda: visitor.get("zookeeper") and visitor.get("state")["topics"] and connected() == ports
        )
        eventually(lambda: not connected())

        with Admin(cluster.grpc_servers) as admin:
            admin.create_topic("unseen")
        assert eventually(story) == [
            "Topic unseen was created with 1 partition",
            "What follows happened while nobody watched",
        ]


def test_a_request_keeps_its_connection_however_long_it_takes(shared_cluster, monkeypatch):
    async def read_slowly(*arguments, read=znodes.read_node):
        await asyncio.sleep(0.2)
        return await read(*arguments)

    monkeypatch.setattr("kafkalite.ui.server.LINGER_S", 0.01)
    monkeypatch.setattr(znodes, "read_node", read_slowly)
    with serving(shared_cluster.grpc_servers, cluster=shared_cluster) as link:
        assert Visitor(link).get("zookeeper", path="/brokers/ids")["children"] == ["0", "1", "2"]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(KafkaliteError, match=f"{port}.*in use"), serving(f"127.0.0.1:{port}", port=port):
            pass
