"""The dashboards and the alerts, against Grafana's schemas and a real Prometheus."""

import json
import math
import os
import re
import time
from pathlib import Path

import pytest
import yaml

from harness.clusters import Plait
from harness.load import Load
from harness.processes import installed, run
from harness.prometheus import (
    CONFIGS,
    DASHBOARDS,
    RATE_WINDOW_S,
    ROOT,
    Prometheus,
    dashboard,
    filled,
    program,
    web,
)
from harness.topics import PARTITIONS, Topic, describe
from harness.waiting import wait_for

# These follow the disk of the machine that runs the test. The rules' unit tests cover them.
OF_THE_MACHINE = {"PlaitDiskNearlyFull", "PlaitDiskFillingFast"}


def check_schema(path):
    return run([Path(installed("GRAFANA")) / "check", path], check=False)


@pytest.mark.parametrize("board", DASHBOARDS)
def test_a_dashboard_fits_grafanas_schemas_and_explains_itself(board):
    checked = check_schema(DASHBOARDS[board])
    assert checked.returncode == 0, checked.stderr
    document = dashboard(board)
    assert document["uid"] == f"plait-{board}"
    panels = document["panels"]
    assert panels[0]["type"] == "stat"
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = []
    for panel in panels:
        assert panel["description"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(cells) == len(set(cells)), "panels overlap"


@pytest.mark.parametrize(
    "field", ["refresh", "gridPos", "expr", "unit", "colorMode", "fillOpacity", "iconColor", "sort"]
)
def test_a_misspelt_field_of_a_dashboard_is_noticed(field, tmp_path):
    spoilt = tmp_path / "spoilt.json"
    spoilt.write_text(json.dumps(dashboard("overview")).replace(f'"{field}"', f'"{field}x"', 1))
    assert f"{field}x" in check_schema(spoilt).stderr


def test_promtool_passes_the_rules_and_each_has_tests_and_a_runbook():
    run([program("promtool"), "check", "config", CONFIGS / "prometheus.yml"])
    run([program("promtool"), "test", "rules", CONFIGS / "alerts.test.yml"])
    (group,) = yaml.safe_load((CONFIGS / "alerts.yml").read_text())["groups"]
    cases = yaml.safe_load((CONFIGS / "alerts.test.yml").read_text())["tests"]
    looks = [look for case in cases for look in case["alert_rule_test"]]
    outcomes = {(look["alertname"], "exp_alerts" in look) for look in looks}
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    for rule in group["rules"]:
        name = rule["alert"]
        assert {(name, True), (name, False)} <= outcomes
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
        verb = {"page": "Pages", "warning": "Warns"}[rule["labels"]["severity"]]
        assert f"\n## {name}\n\n**{verb}**" in runbook


def expect(what, look, expected):
    """Waits until Prometheus has scraped its way to a value."""
    last = []

    def agrees():
        last[:] = look(), expected() if callable(expected) else expected
        return last[0] == last[1]

    try:
        wait_for(what, agrees)
    except TimeoutError:
        pytest.fail(f"{what}: {last[0]}, and should be {last[1]}")


class Watch:
    """A cluster under load, and the Prometheus that scrapes it."""

    def __init__(self, cluster, topic, load, prometheus):
        self.cluster, self.topic, self.load, self.prometheus = cluster, topic, load, prometheus
        self.blank = {
            (board, panel["title"], filled(target["expr"], dashboard(board), {}))
            for board in DASHBOARDS
            for panel in dashboard(board)["panels"]
            for target in panel["targets"]
        }

    def call(self, method, path, **options):
        node = min(self.cluster.running)
        reply = web.request(method, f"http://{self.cluster.http[node]}{path}", **options)
        assert reply.ok, reply.text
        return reply

    def seek(self, group, topic, to):
        self.call("POST", f"/v1/groups/{group}/seek", json={"topic": topic, "to": to})

    def shows(self, expected, board, title, target=0, **chosen):
        what = f"{title!r} of {board}"
        expect(what, lambda: self.prometheus.panel(board, title, target, **chosen), expected)

    def alerts(self, *expected):
        expect("the alerts", lambda: self.prometheus.firing() - OF_THE_MACHINE, set(expected))

    def blank_panels(self):
        """Those that have yet to return a number."""
        for entry in list(self.blank):
            if any(math.isfinite(value) for _, value in self.prometheus.query(entry[-1])):
                self.blank.remove(entry)
        return self.blank

    def settle(self):
        self.load.pause()
        wait_for("every record to be acknowledged and read", self.load.is_settled)
        return len(self.load.acked)


def pace(times):
    """What a rate over the dashboards' window should be, of things that happened at these times."""

    def expected():
        since = time.time() - RATE_WINDOW_S
        count = sum(at > since for at in times)
        return pytest.approx(count / RATE_WINDOW_S if times and times[0] < since else -1, rel=0.05)

    return expected


def check_rates_and_counts(watch):
    load = watch.load
    watch.shows(pace(load.acked), "topics", "Records written", topic="orders")
    watch.shows(pace(load.acked), "topics", "Busiest partitions", topic="orders")
    watch.shows(pace(load.read), "topics", "Records read", topic="orders")
    watch.shows(pace(load.read), "groups", "Records committed", group="live")
    watch.blank_panels()

    count = watch.settle()
    watch.shows(count, "groups", "Unread records", group="stalled")
    watch.shows(0, "groups", "Unread records", group="live")
    watch.shows(0, "groups", "Oldest unread record", group="live")
    watch.shows(1, "groups", "Members", group="live")
    watch.shows(len(PARTITIONS), "topics", "Partitions", topic="orders")

    def age():
        return pytest.approx(time.time() - load.acked[0], abs=1.5)

    watch.shows(age, "groups", "Oldest unread record", group="stalled")

    def counted(name):
        return lambda: watch.prometheus.total(f'plait_topic_{name}_total{{topic="orders"}}')

    expect("records written", counted("written_records"), count)
    expect("records read", counted("read_records"), count)
    bytes_read = counted("read_bytes")()
    batches = [batch for partition in PARTITIONS for batch in watch.topic.batches(partition)]
    assert bytes_read == sum(batch.size_in_bytes for batch in batches)
    expect("bytes written", counted("written_bytes"), bytes_read)
    watch.shows(bytes_read, "topics", "Size", topic="orders")


def check_groups_alerts(watch):
    stalled = ["PlaitGroupStalled stalled", "PlaitGroupStalled late"]
    watch.alerts(*stalled, "PlaitRetentionOvertakingGroup late")
    watch.shows(0, "groups", "Until retention overtakes", group="late")
    watch.call("DELETE", "/v1/groups/stalled")
    watch.seek("late", "brief", "end")
    watch.alerts()


def check_queues(watch):
    def post(action, **body):
        return watch.call("POST", f"/v1/queues/workers/{action}", json=body).json()

    def receive(limit):
        jobs = post("receive", topic="jobs", limit=limit, lease_ms=3_600_000, wait_ms=5000)
        return [job["receipt"] for job in jobs["records"]]

    watch.call("POST", "/v1/topics", json={"name": "jobs"})
    later = {"headers": [{"key": "plait-delay-ms", "value": "3600000"}]}
    lines = "".join(f"{json.dumps(record)}\n" for record in [later] + [{"value": "job"}] * 10)
    watch.call("POST", "/v1/topics/jobs/records/batch", data=lines)
    written_at = time.time()
    receipts = receive(9)
    post("ack", receipts=receipts[:1])
    post("reject", receipts=receipts[1:3])
    post("release", receipts=receipts[3:6], delay_ms=3_600_000)
    post("release", receipts=receipts[6:7], delay_ms=0)
    assert len(receive(2)) == 2
    panels = {"Unfinished records": 8, "Depth": 8, "In flight": 4, "Backing off": 3, "Delayed": 1}
    for title, count in (panels | {"Dead letters so far": 2, "Queues held up": 0}).items():
        watch.shows(count, "queues", title)
    expect("retries", lambda: watch.prometheus.total("plait_queue_retries_total"), 1)

    def age():
        return pytest.approx(time.time() - written_at, abs=1.5)

    watch.shows(age, "queues", "Oldest unfinished record")


def check_failover(watch):
    cluster = watch.cluster
    # The controller's node also serves the cluster's page, which must move with it.
    victim = watch.call("GET", "/v1/health").json()["controller"]
    assert victim in watch.topic.leaders().values()
    watch.load.writing.set()
    cluster.kill(victim)
    expect("the panels with no data", watch.blank_panels, set())
    watch.alerts(f"PlaitNodeDown {victim}", "PlaitUnderReplicated")
    watch.shows(1, "overview", "Nodes down")
    watch.shows(0, "overview", "Unwritable partitions")
    watch.shows(len(PARTITIONS), "topics", "Under-replicated partitions", topic="orders")

    count = watch.settle()
    for name in ("topic_partition_current_offset", "consumergroup_current_offset_sum"):
        query = f'kafka_{name}{{topic="orders"}}'
        expect(name, lambda query=query: watch.prometheus.total(query), count)

    second = max(cluster.running)
    cluster.kill(second)
    down = [f"PlaitNodeDown {node}" for node in (victim, second)]
    watch.alerts(*down, "PlaitNoController", "PlaitPartitionsUnwritable")
    cluster.heal()
    watch.alerts()
    watch.shows(0, "overview", "Under-replicated partitions")


def drill(cluster):
    plait = [os.environ["PLAIT_BIN"], f"--url=http://{cluster.http[1]}"]
    run([*plait, "cluster", "health", "--wait=80s"])
    # A busy machine may miss the drill's objectives. Any verdict is annotated.
    report = run([*plait, "drill", "run", "leader-transfer", "--yes", "--json"], check=False)
    assert json.loads(report.stdout)["verdict"] != "refused", report.stdout


def check_variables_and_annotations(prometheus):
    for board in map(dashboard, DASHBOARDS):
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(
                    r"label_values\((.*), (\w+)\)", variable["query"]
                ).groups()
                # A scrape leaves out the series of a coordinator that is moving just then.
                query = filled(series, board, {})
                assert label in wait_for(query, lambda query=query: prometheus.query(query))[0][0]
        for note in board["annotations"]["list"]:
            ever = f"max_over_time(({filled(note['expr'], board, {})})[10m:1s])"
            wait_for(note["name"], lambda ever=ever: prometheus.query(ever))


def test_prometheus_sees_a_load_and_the_loss_of_a_leader(system, tmp_path):
    if system is not Plait:
        pytest.skip("only Plait has these metrics")
    cluster = Plait("monitoring", 3, {"allow-drills": "true"})
    with cluster, Prometheus(cluster, tmp_path) as prometheus:
        topic = Topic(cluster, "orders")
        with Load(cluster.bootstrap, "orders", "live") as load:
            watch = Watch(cluster, topic, load, prometheus)
            watch.seek("stalled", "orders", "start")
            watch.call(
                "POST", "/v1/topics", json={"name": "brief", "config": {"retention.ms": "5000"}}
            )
            watch.seek("late", "brief", "start")
            writes = 'plait_http_request_seconds_count{route=~".*/records"}'
            # A rate needs a scrape before the last of these, and one after.
            for count in (1, 2):
                watch.call("POST", "/v1/topics/brief/records", data="soon gone")
                assert describe(cluster, "unknown")["ErrorCode"] != 0
                wait_for("a scrape", lambda count=count: prometheus.total(writes) == count)
            watch.blank_panels()

            check_rates_and_counts(watch)
            check_groups_alerts(watch)
            check_queues(watch)
            check_failover(watch)
            drill(cluster)
            check_variables_and_annotations(prometheus)
            for page in ("/metrics", "/metrics/cluster"):
                run([program("promtool"), "check", "metrics"], watch.call("GET", page).text)
