"""The page's buttons, and what it shows of a cluster that breaks."""

import contextlib
import re
import signal
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from kafkalite import Admin, Consumer, Producer
from tests.cli.commands import ON_FREE_PORTS, Command, printed
from tests.support.ports import reserve_port
from tests.support.waiting import eventually
from tests.system.interop.page.steps import button, open_tab, press, shown_values


@pytest.fixture
def start_up(tmp_path):
    """Starts `kafkalite up`, each time with its page on the same port, and gives the command and its link."""
    with contextlib.ExitStack() as stack:
        port = reserve_port(stack)

        def start(name):
            up = Command(["up", "--brokers", 1, *ON_FREE_PORTS, "--ui-port", port], tmp_path / name)
            stack.callback(up.end_with, signal.SIGTERM)
            stack.callback(up.process.send_signal, signal.SIGCONT)
            return up, printed(up, "Watch it at")

        yield start


def test_the_buttons_cause_a_failover_and_the_page_tells_it(page, cluster, orders):
    headline, timeline = page.locator("#headline"), page.locator("#timeline")
    replicas = page.locator("[data-name=orders-0] .replica")

    with Producer(cluster.grpc_servers) as producer:
        producer.send("orders", b"paid").result()
        expect(replicas).to_have_text(["Leader1", "In sync1", "In sync1"])
        expect(page.locator("th", has_text="Controller")).to_contain_text(f"Broker {cluster.controller()}")

        press(page, 0, "Kill")
        expect(headline).to_have_text("Broker 0 is dead · 1 partition under-replicated")
        expect(headline).to_have_class("warn")
        expect(timeline.locator(".election", has_text="orders-0")).to_contain_text(
            re.compile(r"Broker 1 takes over from broker 0.*in [\d.]+ m?s")
        )
        assert not cluster.broker(0).is_running
        producer.send("orders", b"paid").result()
    expect(replicas).to_have_text(["Offline1−1", re.compile("(New l|L)eader2"), "In sync2"])  # noqa: RUF001
    expect(page.locator(".replica-lag figcaption b")).to_have_text("1")

    expect(button(page, 0, "Start")).to_be_focused()
    press(page, 0, "Start")
    expect(headline).to_have_text("3 brokers live · 1 partition in sync")
    expect(timeline).to_contain_text("Broker 0 joined the ISR")

    press(page, 2, "Isolate")
    expect(headline).to_contain_text("Broker 2 is isolated")
    assert cluster.broker(2).is_isolated
    press(page, 2, "Rejoin")
    expect(headline).to_contain_text("3 brokers live")

    pid = cluster.broker(2).pid
    press(page, 2, "Restart")
    eventually(lambda: cluster.broker(2).pid != pid)
    expect(page.locator("#broker-2").get_by_role("button", disabled=False)).to_have_count(4)


def test_a_double_click_is_one_action(page, cluster):
    twice = """async (button) => {
        const { x, y, width, height } = button.getBoundingClientRect();
        const click = () => document.elementFromPoint(x + width / 2, y + height / 2).click();
        click();
        await new Promise((resolve) => setTimeout(resolve, 200));
        click();
    }"""
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(urlsplit(request.url).path))
    for harm, cure in [("Pause", "Resume"), ("Kill", "Start")]:
        expect(button(page, 2, harm)).to_be_enabled()
        button(page, 2, harm).evaluate(twice)
        expect(button(page, 2, cure)).to_be_enabled()
    assert posts == ["/api/brokers/2/pause", "/api/brokers/2/kill"]
    assert not cluster.broker(2).is_running


def test_two_dead_brokers_refuse_writes_and_three_leave_no_leader(page, cluster, orders):
    headline, row = page.locator("#headline"), page.locator("[data-name=orders-0]")
    press(page, 0, "Kill")
    press(page, 1, "Kill")
    expect(headline).to_have_text("2 brokers are out · writes refused on 1 partition")
    expect(headline).to_have_class("bad")
    expect(row).to_contain_text("Writes refused")

    press(page, 2, "Kill")
    expect(headline).to_have_text("No broker answers")
    expect(row).to_contain_text("No leader")
    expect(page.locator(".broker .status")).to_have_text(["Dead"] * 3)
    expect(page.locator(".broker .controller")).to_have_count(0)


def test_a_partition_with_no_leader_is_left_out_of_a_search_and_leaves_the_lag_unknown(page, cluster):
    with Admin(cluster.grpc_servers) as admin, Producer(cluster.grpc_servers) as producer:
        admin.create_topic("fragile", assignment=[[0], [1]])
        admin.reset_offsets("fragile", "fragile", "earliest")
        for partition in (0, 1):
            producer.send("fragile", b"in %d" % partition, partition=partition).result()
        press(page, 0, "Kill")
        eventually(lambda: admin.describe_lag("fragile")["fragile", 0].lag is None)
    open_tab(page, "Groups")
    expect(page.locator("article", has_text="fragile").locator("b.lag")).to_have_text("Lag unknown")
    open_tab(page, "Records")
    expect(page.locator("#record-list")).to_contain_text("Left out for want of a leader: partition 0")
    expect(shown_values(page)).to_have_text(["in 1"])


def test_a_dead_zookeeper_and_a_failed_start_are_both_told(page, cluster, orders):
    headline, timeline = page.locator("#headline"), page.locator("#timeline")
    with Producer(cluster.grpc_servers) as producer:
        producer.send("orders", b"paid").result()
    cluster.local_zookeeper.kill()
    expect(headline).to_have_text("ZooKeeper does not answer")
    expect(headline).to_have_class("bad")
    open_tab(page, "Records")
    expect(shown_values(page)).to_have_text(["paid"])

    open_tab(page, "Cluster")
    press(page, 0, "Kill")
    press(page, 0, "Start")
    expect(timeline.locator(".failure")).to_contain_text(re.compile("Could not start broker 0: .*ZooKeeper"))
    expect(headline).to_have_text("ZooKeeper does not answer · Broker 0 is dead · no leader for 1 partition")
    expect(timeline).not_to_contain_text("is started")

    cluster.local_zookeeper.start()
    expect(headline).not_to_contain_text("ZooKeeper")


def test_the_first_minute_leads_to_a_failover_that_loses_nothing(page, cluster):
    def audited(name):
        return int(page.locator(f"#audit-{name} b").inner_text().replace(",", ""))

    expect(page.locator("#welcome")).to_contain_text(cluster.bootstrap_servers)
    expect(page.locator("#welcome")).to_contain_text("kafkalite produce")
    assert all(each.get_attribute("title") for each in page.locator("[data-action]").all())

    page.get_by_role("button", name="Start sample traffic").click()
    eventually(lambda: audited("read"))
    leader = cluster.leader("sample-orders", 0)
    expect(button(page, leader, "Kill")).to_have_class("suggested")
    press(page, leader, "Kill")
    expect(button(page, leader, "Start")).to_have_class("suggested")
    before = audited("acknowledged")
    eventually(lambda: audited("read") > before + 20)

    page.get_by_role("button", name="Stop sample traffic").click()
    expect(page.get_by_role("button", name="Start sample traffic")).to_be_visible()
    with Consumer(cluster.grpc_servers) as consumer:
        stored = sum(consumer.end_offsets(consumer.partitions_for("sample-orders")).values())
    assert [audited(name) for name in ("acknowledged", "read", "missing", "repeated")] == [
        stored,
        stored,
        0,
        0,
    ]


def test_nothing_passes_for_live_while_up_is_suspended_stopped_or_started_again(page, start_up):
    headline, notice = page.locator("#headline"), page.locator("#notice")

    def shows_nothing_live():
        expect(headline).to_have_text("The page's server does not answer", timeout=15_000)
        expect(page.locator(".broker .status")).to_have_text(["Unknown"])
        expect(page.locator("[data-action]").and_(page.get_by_role("button", disabled=False))).to_have_count(
            0
        )

    up, link = start_up("first")
    page.goto(link)
    expect(headline).to_have_text("1 broker live")
    port = int(printed(up, "gRPC clients").rpartition(":")[2])
    [broker] = [
        each
        for each in psutil.Process(up.process.pid).children(recursive=True)
        if any(c.status == "LISTEN" and c.laddr.port == port for c in each.net_connections())
    ]
    up.process.send_signal(signal.SIGSTOP)
    broker.kill()
    shows_nothing_live()
    up.process.send_signal(signal.SIGCONT)
    expect(page.locator(".broker .status")).to_have_text(["Dead"])
    expect(notice).to_be_hidden()

    page.route("**/api/brokers/**", lambda route: route.abort())
    press(page, 0, "Start")
    expect(page.locator("#refusal")).to_be_visible()
    up.end_with(signal.SIGTERM)
    shows_nothing_live()
    expect(notice).to_contain_text("open the new link")

    _, new_link = start_up("second")
    expect(notice).to_contain_text("kafkalite was started again")
    expect(page.locator("main")).to_be_hidden()
    page.goto(new_link)
    expect(headline).to_have_text("1 broker live")
    expect(page.locator(".reason:visible")).to_have_count(0)
