"""The page, in Chromium."""

import contextlib
import http.server
import re
import threading

import pytest
from kazoo.client import KazooClient
from playwright.sync_api import expect

from kafkalite import Admin, Consumer, Producer
from kafkalite.ui import serving
from tests.support.waiting import eventually
from tests.ui.browser import chromium

MARKUP = "<img src=x class=injected><script>document.title='run'</script>"

expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Its script must not fail, break the content security policy, or ask for anything off this machine."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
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


def press(page, broker, label):
    page.locator(f"#broker-{broker}").get_by_role("button", name=label, exact=True).click()


def open_tab(page, name):
    page.get_by_role("navigation").get_by_text(name).click()


def test_the_buttons_cause_a_failover_and_the_page_tells_it(page, start_cluster):
    cluster = start_cluster(config={"auto.leader.rebalance.enable": False})
    headline, timeline = page.locator("#headline"), page.locator("#timeline")
    replicas = page.locator("[data-name=orders-0] .replica")
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("orders", assignment=[[0, 1, 2]])

    with serving(cluster.grpc_servers, cluster=cluster) as link, Producer(cluster.grpc_servers) as producer:
        page.goto(link)
        producer.send("orders", b"paid").result()
        expect(replicas).to_have_text(["Leader1", "In sync1", "In sync1"])
        expect(page.locator("th", has_text="Controller")).to_contain_text(f"Broker {cluster.controller()}")

        press(page, 0, "Kill")
        expect(headline).to_have_text("Broker 0 is dead · 1 partition under-replicated")
        expect(timeline.locator(".election", has_text="orders-0")).to_contain_text(
            re.compile(r"Broker 1 takes over from broker 0.*in [\d.]+ m?s")
        )
        assert not cluster.broker(0).is_running
        producer.send("orders", b"paid").result()
        expect(replicas).to_have_text(["Offline1−1", re.compile("(New l|L)eader2"), "In sync2"])  # noqa: RUF001
        expect(page.locator(".replica-lag figcaption b")).to_have_text("1")

        press(page, 0, "Start")
        expect(headline).to_have_text("3 brokers live · 1 partition in sync")
        expect(timeline).to_contain_text("Broker 0 joined the ISR")

        for harm, status, cure in [("Pause", "paused", "Resume"), ("Isolate", "isolated", "Rejoin")]:
            press(page, 2, harm)
            expect(headline).to_contain_text(f"Broker 2 is {status}")
            assert getattr(cluster.broker(2), f"is_{status}")
            press(page, 2, cure)
            expect(headline).to_contain_text("3 brokers live")

        pid = cluster.broker(2).pid
        press(page, 2, "Restart")
        eventually(lambda: cluster.broker(2).pid != pid)
        cluster.wait_for_full_isr()
        expect(page.locator("#broker-2 button:enabled")).to_have_count(4)

        cluster.local_zookeeper.kill()
        open_tab(page, "Records")
        expect(page.locator("#record-list td.value")).to_have_text(["paid", "paid"])
        open_tab(page, "Cluster")
        for id in range(3):
            press(page, id, "Kill")
        expect(headline).to_have_text("No broker answers")
        expect(page.get_by_role("button", name="Start", exact=True)).to_have_count(3)
    expect(headline).to_have_text("The page's server does not answer")


def test_what_users_wrote_is_shown_as_text(page, link, shared_cluster, fresh_name):
    markup = MARKUP.encode()
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(fresh_name, markup, key=markup, headers=[(MARKUP, markup)]).result()

    def shows(selector, times):
        expect(page.locator(selector)).to_contain_text(
            re.compile(f"({re.escape(MARKUP)}.*){{{times}}}", re.S)
        )
        assert page.locator(".injected").count() == 0
        assert page.title() == "kafkalite"

    page.goto(link)
    page.get_by_role("combobox", name="Topic", exact=True).select_option(fresh_name)
    page.locator(f"[data-name={fresh_name}-0] button").click()
    shows("#record-list", 4)

    with Consumer(shared_cluster.grpc_servers, group_id=MARKUP, client_id=MARKUP) as consumer:
        consumer.subscribe([fresh_name])
        assert consumer.poll(timeout=30)
        open_tab(page, "Groups")
        shows("#groups", 3)
        expect(page.locator("article", has_text=MARKUP).locator(".chip b")).to_have_text(f"{fresh_name}-0")
        shows("#timeline", 1)

    zookeeper = KazooClient(shared_cluster.zookeeper)
    zookeeper.start()
    try:
        zookeeper.create("/<b class=injected>", markup, ephemeral=True)
        open_tab(page, "ZooKeeper")
        page.locator("#tree").get_by_text("<b class=injected>").click()
        shows("#node", 1)
    finally:
        zookeeper.stop()
        zookeeper.close()
    expect(page.locator("#node")).to_contain_text("There is no node")


def test_the_secret_leaves_the_address_bar_and_nothing_shows_without_it(page, link):
    bare = link.partition("#")[0]
    page.goto(bare)
    expect(page.locator("#headline")).to_contain_text("Open the whole link")
    assert page.locator(".broker").count() == 0

    page.goto(link)
    expect(page.locator(".broker")).to_have_count(3)
    assert page.url == bare
    page.reload()
    expect(page.locator(".broker")).to_have_count(3)


@contextlib.contextmanager
def another_site():
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>Another site")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_another_site_can_neither_press_read_nor_frame_even_with_the_secret(browser, link, shared_cluster):
    attempts = """async (link) => {
        const [base, secret] = link.split("#");
        const headers = {Authorization: `Bearer ${secret}`};
        const outcome = (path, options) => fetch(base + path, options).then((r) => r.type, () => "refused");
        const frame = Object.assign(document.createElement("iframe"), {src: link});
        await new Promise((loaded) => document.body.append(Object.assign(frame, {onload: loaded})));
        return [
            await outcome("api/records?topic=__consumer_offsets", {headers}),
            await outcome("api/brokers/0/kill", {method: "POST", headers}),
            await outcome("api/brokers/0/kill", {method: "POST", mode: "no-cors"}),
        ];
    }"""
    with another_site() as site, browser.new_context() as context:
        context.new_page().goto(link)
        other = context.new_page()
        other.goto(site)
        assert other.evaluate(attempts, link) == ["refused"] * 3
        assert other.frames[1].locator("#headline").count() == 0
    assert shared_cluster.broker(0).is_running
