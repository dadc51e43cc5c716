"""The page's groups and records, and who may see them."""

import contextlib
import http.server
import json
import re
import threading
from urllib.parse import urlencode

import confluent_kafka
import pytest
from kazoo.client import KazooClient
from playwright.sync_api import expect

from kafkalite import Consumer, Producer
from kafkalite.registry import RegistryClient, Schema, SchemaCodec
from tests.cli.commands import run_here
from tests.support.waiting import eventually
from tests.system.interop.page.steps import button, open_tab, search, shown_values, visit
from tests.system.load.scraping import values

MARKUP = "<img src=x class=injected><script>document.title='run'</script>"


@pytest.fixture
def lag_everywhere(page, link, shared_cluster, capfdbinary):
    """Checks that the page, the command line and the metrics agree. Gives the page's card and the command."""

    def check(group, lag):
        visit(page, link, "tab=groups")
        card = page.locator("article", has=page.get_by_role("heading", name=group, exact=True))
        expect(card.locator("b.lag")).to_have_text(f"Lag {lag:,}")
        command = ["groups", "describe", group, "--json", "--servers", shared_cluster.grpc_servers]
        described = run_here(command, capfdbinary).json
        assert described["lag"] == lag
        eventually(lambda: values(shared_cluster.brokers, "group_lag_records", group=group) == [lag])
        return card, described

    return check


def test_a_consumer_that_hangs_before_its_first_commit_has_its_backlog(
    shared_cluster, producer, fresh_name, lag_everywhere
):
    for _ in range(3000):
        producer.send(fresh_name, b"paid")
    producer.flush()
    with Consumer(shared_cluster.grpc_servers, group_id=fresh_name, enable_auto_commit=False) as consumer:
        consumer.subscribe([fresh_name])
        assert consumer.poll(30, max_records=1)
        card, _ = lag_everywhere(fresh_name, 3000)
        expect(card).to_contain_text("It has never committed in 1 partition")
        expect(card.locator(".state")).not_to_have_class(re.compile("good"))


def test_a_group_on_the_consumer_protocol_has_its_type_and_its_backlog(
    shared_cluster, producer, fresh_name, lag_everywhere
):
    producer.send(fresh_name, b"paid").result()
    settings = {"group.id": fresh_name, "group.protocol": "consumer", "enable.auto.commit": False}
    with contextlib.closing(
        confluent_kafka.Consumer(shared_cluster.access().confluent | settings)
    ) as consumer:
        consumer.subscribe([fresh_name])
        eventually(lambda: consumer.poll(0.1) or consumer.assignment())
        card, _ = lag_everywhere(fresh_name, 1)
        expect(card).to_contain_text(re.compile("consumer protocol.*epoch"))


def test_an_open_transaction_gives_one_lag_and_is_named(shared_cluster, admin, fresh_name, lag_everywhere):
    admin.create_topic(fresh_name, 1)
    admin.reset_offsets(fresh_name, fresh_name, "earliest")
    with Producer(shared_cluster.grpc_servers, transactional_id="checkout") as producer:
        with producer.transaction():
            for _ in range(500):
                producer.send(fresh_name, b"paid")
            producer.flush()
            card, described = lag_everywhere(fresh_name, 0)
            expect(card).to_contain_text("500 more records held back by the open transaction of checkout")
            assert (described["held"], described["transactions"]) == (500, ["checkout"])
            assert values(shared_cluster.brokers, "group_held_records", group=fresh_name) == [500]
        expect(card.locator("b.lag")).to_have_text("Lag 501")  # with the commit's marker


def test_a_wide_group_has_its_worst_first_and_a_long_name_is_whole(page, link, admin, producer, fresh_name):
    topic = f"payments.settlement.eu-west.{fresh_name}"
    admin.create_topic(topic, 120, 1)
    admin.reset_offsets(fresh_name, topic, "earliest")
    producer.send(topic, b"late", partition=117).result()

    visit(page, link, "tab=groups")
    card = page.locator("article", has_text=topic)
    expect(card.locator("tbody tr").first).to_have_text(f"{topic}-117011No member")
    card.get_by_role("button", name="Show all 120 partitions").click()
    expect(card.locator("tbody tr")).to_have_count(120)

    open_tab(page, "Cluster")
    page.get_by_role("combobox", name="Topic", exact=True).select_option(topic)
    page.get_by_label("Next partitions").click()
    name = page.locator("#map").get_by_role("button", name=f"{topic}-12")
    assert name.evaluate("(name) => name.scrollWidth <= name.clientWidth && name.offsetHeight < 60")
    expect(page.get_by_label("Next partitions")).to_be_focused()
    page.reload()
    expect(name).to_be_visible()
    admin.delete_topic(topic)


def test_a_deleted_topic_is_said_to_be_gone(page, link, admin, producer, fresh_name):
    for topic in (fresh_name, f"{fresh_name}-other"):
        producer.send(topic, topic.encode()).result()
    visit(page, link, f"tab=records&records={fresh_name}")
    expect(shown_values(page)).to_have_text([fresh_name])

    admin.delete_topic(fresh_name)
    expect(page.locator("#record-list")).to_have_text(f"Topic {fresh_name} was deleted.")
    expect(page.locator("[name=records]")).to_have_value(fresh_name)

    admin.create_topic(fresh_name)
    expect(page.locator("#record-list")).to_contain_text(
        "This is a new one of that name.No committed records"
    )


def test_a_partition_that_ends_in_an_aborted_transaction_shows_its_last_committed_records(
    page, link, shared_cluster, fresh_name
):
    with Producer(shared_cluster.grpc_servers, transactional_id=fresh_name) as producer:
        with producer.transaction():
            producer.send(fresh_name, b"created")
            producer.send(fresh_name, b"paid")
        with contextlib.suppress(LookupError), producer.transaction():
            for _ in range(1000):
                producer.send(fresh_name, b"aborted")
            producer.flush()
            raise LookupError
    visit(page, link, f"tab=records&records={fresh_name}&partition=0")
    expect(shown_values(page)).to_have_text(["paid", "created"])


def test_a_search_finds_one_order_among_many_and_survives_reload_and_back(
    page, link, admin, producer, fresh_name
):
    def order(number):
        return f"order {number}"

    admin.create_topic(fresh_name, 3)
    for number in range(50_000):
        headers = {"shop": b"oslo"} if number == 7 else None
        producer.send(
            fresh_name, order(number).encode(), key=b"k%d" % number, headers=headers, timestamp=number * 1000
        )
    producer.flush()

    visit(page, link, f"tab=records&records={fresh_name}")
    expect(shown_values(page)).to_have_text([order(n) for n in range(49_999, 49_974, -1)])
    older = page.get_by_role("button", name="Older")
    older.click()
    expect(shown_values(page).first).to_have_text(order(49_974))
    expect(older).to_be_focused()
    page.reload()
    expect(shown_values(page).first).to_have_text(order(49_974))

    search(page, Key="k123")
    expect(shown_values(page)).to_have_text([order(123)])
    expect(page.locator("#record-progress")).to_have_text("Searched 50,000 of 50,000 offsets")
    search(page, Key="", Header="shop=oslo")
    expect(shown_values(page)).to_have_text([order(7)])
    search(page, Header="", Since="1970-01-01T00:00:05", Before="1970-01-01T00:00:07")
    expect(shown_values(page)).to_have_text([order(6), order(5)])
    page.go_back()
    expect(shown_values(page)).to_have_text([order(7)])
    expect(page.locator("[name=header]")).to_have_value("shop=oslo")

    page.get_by_label("Follow").check()
    search(page, Header="", Text="ORDER 31415")
    expect(page.locator("#record-progress")).to_contain_text("Following")
    for value in (b"another", b"order 31415 is refunded"):
        producer.send(fresh_name, value).result()
    expect(shown_values(page)).to_have_text(["order 31415 is refunded", order(31415)])


def test_a_search_that_cannot_go_on_shows_its_progress_and_can_be_stopped(page, cluster, orders):
    with Producer(cluster.grpc_servers) as producer:
        producer.send("orders", b"paid").result()
    with cluster.fail_requests("Fetch", "NOT_LEADER_OR_FOLLOWER", topic="orders"):
        open_tab(page, "Records")
        expect(page.locator("#record-progress")).to_contain_text("Searched 0 of 1 offset")
        with page.expect_event("requestfailed", lambda request: "api/search" in request.url):
            page.get_by_role("button", name="Stop").click()
        expect(page.locator("#record-progress")).to_have_text("Stopped after 0 of 1 offset")


def test_a_record_is_sent_and_opens_whole_to_copy_and_download(page, link, admin, fresh_name):
    value = json.dumps({"id": 2**70, "note": "x" * 5000 + "end"}, separators=(",", ":"))
    admin.create_topic(fresh_name, 1)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, link, f"tab=records&records={fresh_name}")

    page.get_by_role("button", name="Send a record").click()
    page.locator("#sender [name=value]").fill(value)
    page.locator("#sender [name=headers]").fill("\n".join(f"h{n}=v{n}" for n in range(30)))
    page.get_by_role("button", name="Send", exact=True).click()
    opener = page.get_by_title("Open the whole record")
    opener.click()

    part = page.locator("#whole-value")
    expect(page.locator("#whole dd")).to_have_text([f"v{n}" for n in range(30)])
    assert part.locator("pre").text_content() == json.dumps(json.loads(value), indent=2)
    part.get_by_text("Copy").click()
    expect(page.locator("#whole-status")).to_have_text("Copied the value")
    assert page.evaluate("navigator.clipboard.readText()") == value
    with page.expect_download() as saved:
        part.get_by_text("Download").click()
    assert saved.value.path().read_text() == value
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()


def test_a_framed_value_is_decoded_through_the_registry(page, link, shared_cluster, producer, fresh_name):
    registry = RegistryClient(shared_cluster.schema_registry_url)
    note = {"type": "record", "name": "Note", "fields": [{"name": "text", "type": "string"}]}
    id = registry.register(fresh_name, Schema(json.dumps(note)))
    producer.send(
        fresh_name, SchemaCodec(registry).encoder(fresh_name)(b'{"text": "paid"}'), key=bytes(8)
    ).result()

    visit(page, link, f"tab=records&records={fresh_name}&text=paid")
    expect(shown_values(page)).to_have_text([f'schema {id} {{"text":"paid"}}'])
    page.get_by_title("Open the whole record").click()
    expect(page.locator("#whole-value code")).to_have_text('{\n  "text": "paid"\n}')
    expect(page.locator("#whole-key")).to_contain_text("has no schema with the id 0")


def test_a_phone_scrolls_only_down_and_has_buttons_for_fingers(page, link, producer, fresh_name):
    def overflowing():
        return page.evaluate("""() => [...document.querySelectorAll("html, #map, #record-list, #groups")]
            .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.id)""")

    producer.send(fresh_name, b"a value " * 20, key=b"order-7").result()
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, link, f"topic={fresh_name}")
    name = page.locator(f"[data-name={fresh_name}-0] button")
    expect(name).to_be_in_viewport(ratio=1)
    kill = button(page, 0, "Kill").bounding_box()
    assert min(kill["width"], kill["height"]) >= 40
    assert not overflowing()

    name.click()
    assert shown_values(page).bounding_box()["width"] > 300
    assert not overflowing()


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
    page.get_by_title("Open the whole record").click()
    shows("#whole", 4)
    visit(page, link, urlencode({"tab": "records", "records": MARKUP}))
    shows("#record-list", 1)

    with Consumer(shared_cluster.grpc_servers, group_id=MARKUP, client_id=MARKUP) as consumer:
        consumer.subscribe([fresh_name])
        assert consumer.poll(timeout=30)
        open_tab(page, "Groups")
        shows("#groups", 3)
        expect(page.locator("article", has_text=MARKUP).locator("tbody th")).to_have_text(f"{fresh_name}-0")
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
    page.goto(f"{bare}?tab=records")
    expect(page.locator("#notice")).to_contain_text("Open the whole link")
    assert page.locator("body").inner_text().split("\n\n") == [
        "kafkalite\nThis page needs its link",
        "Open the whole link that kafkalite printed: it ends in a secret",
    ]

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
            await outcome("api/record?topic=__consumer_offsets", {headers}),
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
