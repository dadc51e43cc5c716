"""The page, in Chromium. A file's tests share one browser, one cluster to read and one to break."""

import pytest
from playwright.sync_api import expect

from kafkalite import Admin, Cluster, Producer
from kafkalite.ui import serving
from tests.ui.browser import chromium

expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Its script must not fail, break the content security policy, or ask for anything off this machine."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 720}, timezone_id="UTC") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    assert not faults


@pytest.fixture(scope="module")
def link(shared_cluster):
    with serving(shared_cluster.grpc_servers, cluster=shared_cluster) as link:
        yield link


@pytest.fixture(scope="module")
def admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


@pytest.fixture(scope="module")
def producer(shared_cluster):
    with Producer(shared_cluster.grpc_servers) as producer:
        yield producer


@pytest.fixture(scope="module")
def breakable():
    few = {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
    with Cluster(config={"auto.leader.rebalance.enable": False} | few) as cluster:
        yield cluster


@pytest.fixture
def cluster(breakable, page):
    """Healthy and with no topics, and open in the page."""
    breakable.heal()
    with Admin(breakable.grpc_servers) as admin:
        for topic in admin.list_topics():
            admin.delete_topic(topic)
    with serving(breakable.grpc_servers, cluster=breakable) as link:
        page.goto(link)
        expect(page.locator("#headline")).to_have_text("3 brokers live")
        yield breakable


@pytest.fixture
def orders(cluster, page):
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("orders", assignment=[[0, 1, 2]])
    expect(page.locator("#headline")).to_have_text("3 brokers live · 1 partition in sync")
