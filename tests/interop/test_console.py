"""Uses the console in headless Chromium, as an operator would."""

import base64
import json
import re
import shutil

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from harness.clusters import Plait
from harness.processes import LOGS
from harness.secured import PASSWORD, SecuredPlait
from harness.topics import coordinator
from harness.waiting import PATIENCE_S, wait_for

# Without these, Chromium calls its makers.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
# Chromium logs these itself.
NO_ANSWER = "Failed to load resource: net::ERR_"
REFUSED = "Failed to load resource: the server responded with a status of "


class Console:
    """A page on node 1. It notes each error, pop-up, and request to anywhere else."""

    def __init__(self, page, cluster, scheme="http"):
        self.page, self.cluster = page, cluster
        self.url = f"{scheme}://{cluster.http[1]}"
        self.complaints, self.excused = [], ()
        self.session = requests.Session()
        self.session.trust_env = False
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", lambda it: it.type == "error" and self.complaints.append(it.text))
        page.on("pageerror", lambda error: self.complaints.append(f"uncaught: {error}"))
        page.on("dialog", lambda it: (self.complaints.append("a pop-up"), it.dismiss()))
        page.on("request", self.check_request)

    def check_request(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.url}/"):
            self.complaints.append(f"a request for {request.url}")

    def unexcused(self):
        return [it for it in self.complaints if not it.startswith(self.excused)]

    def api(self, method, path, **options):
        reply = self.session.request(method, f"{self.url}/v1/{path}", **options)
        assert reply.ok, reply.text
        return reply.json()

    def write(self, topic, records):
        lines = "\n".join(map(json.dumps, records))
        self.api("POST", f"topics/{topic}/records/batch", data=lines)

    def open(self, address):
        self.page.goto(f"{self.url}/#/{address}")

    def press(self, name, role="button"):
        control = self.page.get_by_role(role, name=name, exact=True).last
        expect(control).to_be_enabled()
        control.press("Enter")

    def type(self, *fields):
        """Fills a form from where the focus is, with a Tab between fields."""
        for place, text in enumerate(fields):
            if place > 0:
                self.page.keyboard.press("Tab")
            self.page.keyboard.type(text)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def rows(self, table):
        return self.page.get_by_role("table", name=table).locator("tbody tr")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_S * 1000)
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "there is no chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="module")
def shared_cluster(system):
    if system is not Plait:
        pytest.skip("only Plait has a console")
    with Plait("console", 3, settings={"allow-drills": "true"}) as cluster:
        yield cluster


@pytest.fixture
def console(browser, cluster, name):
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        console = Console(context.new_page(), cluster)
        wait_for("full health", lambda: console.api("GET", "health")["healthy"])
        yield console
        console.page.screenshot(path=LOGS / f"console-{name}.png")
        assert console.unexcused() == []


def test_a_topic_is_created_and_a_record_with_markup_is_found_as_text(console):
    page = console.page
    console.open("")
    console.press("Topics", "link")
    console.press("Create topic")
    console.excused = (f"{REFUSED}400",)
    console.type("no spaces\n")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("name")
    page.keyboard.press("Control+A")
    console.type("orders", "3\n")
    console.sees("No records here")
    assert len(console.api("GET", "topics/orders")["partitions"]) == 3

    console.write("orders", [{"key": f"k{n}", "value": f"filler {n}"} for n in range(300)])
    value = f'{{"id":9007199254740993,"id":[],"note":"{MARKUP}"}}'
    console.press("Produce")
    console.type(MARKUP, value, "", "1", f"{MARKUP.replace('=', '')}={MARKUP}")
    console.press("Write")
    console.sees("Written to partition 1")
    stored = console.api("GET", "topics/orders/records?partition=1&from=-1")["records"][0]
    assert (stored["key"], stored["value"]) == (MARKUP, value)

    page.keyboard.press("/")
    console.type("<B>BOLD\n")
    console.sees("1 of 301 records matches")
    expect(console.rows("records")).to_contain_text([MARKUP])
    console.press(f"Open offset {stored['offset']} of partition 1")
    shown = page.get_by_role("region", name="Value").locator("pre")
    pretty = f'{{\n  "id": 9007199254740993,\n  "id": [],\n  "note": "{MARKUP}"\n}}'
    assert shown.text_content() == pretty
    expect(console.rows("headers")).to_contain_text([MARKUP])
    console.press("Hex")
    expect(shown).to_contain_text("00000000  7b 22 69 64")
    assert page.locator("b, img[src=x]").count() == 0


def test_records_are_sought_by_offset_and_time_and_may_be_huge_or_binary(console):
    page = console.page
    console.api("POST", "topics", json={"name": "log"})
    noon = 1_767_268_800_000
    console.write("log", [{"value": f"at {n}", "timestamp": noon + n * 1000} for n in range(150)])
    huge = b"\xff\x00" * (3 << 20) + b"needle"
    console.write("log", [{"value_base64": base64.b64encode(huge).decode()}])
    console.open("topics/log")
    console.field("From").select_option("time")
    console.field("Local time").fill("2026-01-01T17:30:20")
    console.press("Search")
    expect(console.rows("records").first).to_contain_text("17:30:20.000nullat 20")
    console.press("Read further")
    console.sees("131 records, up to the end")

    console.field("From").select_option("offset")
    console.field("Offset").fill("149")
    console.field("Filter").fill("needle")
    console.press("Search")
    expect(console.rows("records")).to_contain_text(["binaryff 00 ff 00"])
    console.press("Open offset 150 of partition 0")
    console.sees("Part 1 of 385")
    with page.expect_download() as saved:
        console.press("Save")
    assert saved.value.path().read_bytes() == huge


def test_a_setting_is_changed_and_the_topic_is_deleted(console):
    console.api("POST", "topics", json={"name": "brief"})
    console.open("topics/brief/settings")
    console.press("Change retention.ms")
    console.field("Value").fill("7200000")
    console.press("Save")
    expect(console.rows("settings").first).to_contain_text("72000002 hThis topic")
    assert console.api("GET", "topics/brief")["config"] == {"retention.ms": "7200000"}
    console.excused = (f"{REFUSED}404",)
    console.press("Delete")
    console.type("brief\n")
    console.sees("Deleted brief")
    console.open("topics/brief")
    console.sees('There is no topic "brief"')


def test_a_group_with_markup_in_its_name_is_sought_to_the_last_digit(console):
    console.api("POST", "topics", json={"name": "jobs"})
    console.write("jobs", [{"value": "job"}] * 10)
    group, far = f"{MARKUP}/100%", 2**63 - 2
    partition = {"PartitionIndex": 0, "CommittedOffset": far}
    commit = {
        "GroupId": group,
        "GenerationIdOrMemberEpoch": -1,
        "Topics": [{"Name": "jobs", "Partitions": [partition]}],
    }

    def is_committed():
        reply = console.cluster.ask("OffsetCommit", 8, commit, coordinator(console.cluster, group))
        return reply["Topics"][0]["Partitions"][0]["ErrorCode"] == 0

    wait_for("the commit", is_committed)
    console.open("groups")
    console.press(group, "link")
    expect(console.page.get_by_role("heading", level=1)).to_have_text(group)
    expect(console.rows("partitions")).to_contain_text([str(far)])

    console.press("Seek")
    console.type("An", "4\n")
    expect(console.rows("moves")).to_contain_text([f"Reads {far - 4:,} again"])
    assert console.api("GET", "groups")["groups"][0]["lag"] == 0
    console.press("Move offsets")
    expect(console.page.get_by_role("region", name="Lag").locator(".reading")).to_have_text("6")
    assert console.api("GET", "groups")["groups"][0]["lag"] == 6


def test_a_queues_dead_letter_is_redriven(console):
    console.api("POST", "topics", json={"name": "emails"})
    console.write("emails", [{"value": "hello"}] * 3)
    job = console.api("POST", "queues/mailers/receive", json={"topic": "emails"})["records"][0]
    console.api("POST", "queues/mailers/reject", json={"receipts": [job["receipt"]]})
    console.open("queues")
    console.press("mailers", "link")
    console.sees("Dead letters10 redriven from mailers.dlq")
    console.sees("Depth22 ready")
    console.press("Redrive dead letters")
    console.press("Redrive")
    console.sees("Redrove 1 dead letter.")
    console.sees("Depth33 ready")


def test_a_drill_is_planned_run_and_reported(console):
    page = console.page
    console.open("")
    console.press("Drills", "link")
    page.get_by_role("button", name="leader-crash").press("Enter")
    console.press("Plan")
    console.sees(re.compile("Crash node [123]"))
    assert console.api("GET", "drills")["drills"] == []
    # The victim may be the node that serves the page.
    console.excused = (NO_ANSWER, f"{REFUSED}503")
    console.press("Run the drill")
    console.sees("Running")
    console.sees("Save JUnit")
    with page.expect_download() as saved:
        console.press("Save JSON")
    report = json.loads(saved.value.path().read_text())
    assert (report["lost"], report["duplicated"], report["reordered"]) == (0, 0, 0)
    console.sees(f"Acknowledged{report['acknowledged']:,}")
    events = page.get_by_role("region", name="Timeline").get_by_role("listitem")
    expect(events).to_contain_text([it["text"] for it in report["timeline"]], ignore_case=True)
    assert {"fault", "leader", "first_write"} <= {it["kind"] for it in report["timeline"]}

    # A busy machine may miss the objectives for time, so the verdict need only be the node's.
    console.press("Drills", "link")
    expect(console.rows("reports")).to_contain_text([f"leader-crash{report['verdict'].title()}"])


def test_the_map_shows_a_failover(console):
    page = console.page
    console.api("POST", "topics", json={"name": "watched", "partitions": 3})
    partitions = console.api("GET", "topics/watched")["partitions"]
    index = next(it["partition"] for it in partitions if it["replicas"][0] == 3)
    console.open("")
    total = console.api("GET", "health")["partitions"]
    canvas = page.get_by_role("application", name=f"Map of {total} partitions")
    console.field("Highlight a topic").fill("watched")
    for _ in range(index + 1):
        canvas.press("ArrowRight")
    console.sees(f"watched/{index} is led by node 3.")
    console.cluster.kill(3)
    console.sees(re.compile(f"watched/{index} is led by node [12], in place of node 3"))
    console.sees("Node 3 went down")
    expect(page.get_by_role("group", name="Node 3")).to_contain_text("Down")
    canvas.press("Enter")
    expect(console.rows("partitions").first).to_contain_text("3 down")


def test_a_tail_outlives_the_node_that_serves_the_page(console):
    console.api("POST", "topics", json={"name": "tailed"})
    console.open("topics/tailed")
    console.press("Tail")
    console.write("tailed", [{"value": "before"}])
    expect(console.rows("records")).to_contain_text(["before"])
    console.excused = (NO_ANSWER, f"{REFUSED}503")
    console.cluster.kill(1)
    console.sees("Node 1 is not answering")
    elsewhere = f"http://{console.cluster.http[2]}"
    link = console.page.get_by_role("link", name="node 2")
    expect(link).to_have_attribute("href", f"{elsewhere}/#/topics/tailed")
    console.session.post(f"{elsewhere}/v1/topics/tailed/records", "meanwhile").raise_for_status()
    console.cluster.heal()
    expect(console.rows("records")).to_have_text([re.compile("meanwhile"), re.compile("before")])
    expect(console.page.get_by_text("is not answering")).to_be_hidden()


@pytest.fixture
def secured(browser, system):
    if system is not Plait:
        pytest.skip("only Plait has a console")
    # The cluster's CA is made for this test, so the browser does not know it.
    context = browser.new_context(ignore_https_errors=True)
    with SecuredPlait("console-secured", 1) as cluster, context:
        console = Console(context.new_page(), cluster, "https")
        console.session.verify = str(cluster.secure / "ca.pem")
        console.session.auth = ("admin", PASSWORD)
        console.excused = (f"{REFUSED}401", f"{REFUSED}403")
        yield console
        assert console.unexcused() == []


def test_a_user_signs_in_sees_what_their_rules_allow_and_signs_out(secured):
    console, page = secured, secured.page
    for topic in ("mine", "payroll"):
        console.api("POST", "topics", json={"name": topic})
    password = "pässword:with-a-colon"
    console.api("POST", "users", json={"name": "shop", "password": password})
    console.cluster.cli("acl", "allow", "shop", "write", "--topic", "mine")
    console.open("topics")
    console.sees("Sign in to Plait")
    page.keyboard.press("Escape")
    console.type("shop", "wrong\n")
    console.sees("An admin can set a new password")
    console.field("Password").fill(password)
    console.press("Sign in")
    expect(console.rows("topics")).to_have_text([re.compile("mine")])
    page.reload()
    console.press("mine", "link")
    console.sees('"shop" may not read')

    # A session that ends in the middle of a form costs nothing that was typed.
    console.press("Produce")
    console.type("", "half-written")
    (token,) = console.api("GET", "tokens")["tokens"]
    console.api("DELETE", f"tokens/{token['id']}")
    console.sees("Your session has ended")
    console.field("Password").fill(password)
    console.press("Sign in")
    expect(console.field("Password")).to_be_hidden()
    console.press("Write")
    console.sees("Written to partition 0")
    assert console.api("GET", "topics/mine/records")["records"][0]["value"] == "half-written"

    console.press("Sign out shop")
    console.sees("Sign in to Plait")
    assert console.api("GET", "tokens")["tokens"] == []


def test_the_browser_refuses_markup_and_the_refusal_is_noticed(console):
    console.open("")
    console.page.evaluate("setTimeout(() => { document.body.innerHTML = '<b>bold</b>'; })")
    wait_for("a complaint", lambda: console.page.wait_for_timeout(10) or console.complaints)
    assert all("TrustedHTML" in it for it in console.complaints)
    console.excused = ("",)
