"""From faults in a real Cassandra node, through the daemon and Prometheus, to panels and a webhook."""

import json
import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

from auditor.outputs import metrics
from tests.deploy.monitoring import (
    DASHBOARDS,
    METRICS_ABSENT_IN_DEMO,
    METRICS_ABSENT_WHEN_HEALTHY,
    RULES,
    fetch_text,
    list_panel_queries,
    run_alertmanager,
    run_prometheus,
)
from tests.deploy.programs import AUDITOR, DEPLOY, find_free_address, install_promtool, run_server, wait_until
from tests.lab import Cluster, faults
from tests.lab.tools import run_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with Cluster(jolokia=True) as cluster:
        yield cluster


@contextmanager
def run_auditor(cluster, directory, address, **settings):
    unthrottled = {
        "cassandra": {"hosts": cluster.hosts, "jolokia": {"port": cluster.jolokia_port}},
        "schedule": {"every": "5s"},
        "budget": {"intensity": 1, "sweep_every": "5s"},
        "state_dir": str(directory / "state"),
    }
    (directory / "auditor.yaml").write_text(yaml.safe_dump(settings | unthrottled))
    with run_server(
        [AUDITOR, "serve", "--config", "auditor.yaml", "--listen", address], directory
    ) as process:
        wait_until("the auditor", lambda: fetch_text(address, "/readyz"))
        yield process


def test_a_fault_reaches_the_webhook_survives_a_restart_and_resolves_when_fixed(cluster, tmp_path):
    """With the Compose file's faults and limits."""
    for statement in run_command(["sh", DEPLOY / "compose/faults.sh"]).splitlines():
        cluster.execute(statement)
    token = cluster.get_token("shop.events", device="pump-7")
    settings = yaml.safe_load((DEPLOY / "compose/auditor.yaml").read_text())
    first_address, second_address = find_free_address(), find_free_address()  # as a new pod has a new address

    with (
        run_alertmanager(tmp_path) as (alertmanager, received),
        run_prometheus(
            tmp_path, auditors=[first_address, second_address], alertmanagers=[alertmanager]
        ) as prometheus,
    ):

        def get_notified_alerts(status, check="large-partition"):
            alerts = [alert for notification in list(received) for alert in notification["alerts"]]
            return [a for a in alerts if (a["status"], a["labels"]["check"]) == (status, check)]

        with run_auditor(cluster, tmp_path, first_address, **settings) as auditor:
            alert = wait_until("the alert", lambda: get_notified_alerts("firing"))[0]
            wait_until("the other fault's alert", lambda: get_notified_alerts("firing", "ttl-compaction"))
            auditor.terminate()
            assert auditor.wait(10) == 0

        text = alert["annotations"]["description"]
        (confirm,) = re.findall("^To see it: (.+)", text, re.MULTILINE)
        assert text.startswith(f"shop.events, token {token}: ")
        assert re.search(r"\nRows: (at least )?\d,\d{3}; the limit is 1,000\.\n", text)
        assert "pump-7" not in str(received)
        assert cluster.execute(confirm).one().device == "pump-7"

        wait_until("the series to go", lambda: not prometheus.query("cassandra_auditor_findings"))
        time.sleep(5)
        with run_auditor(cluster, tmp_path, second_address, **settings):
            cycles = 'cassandra_auditor_cycles_total{outcome="ok"} >= 2'
            wait_until("two cycles", lambda: prometheus.query(cycles))
            assert not get_notified_alerts("resolved")

            cluster.execute("DELETE FROM shop.events WHERE device = 'pump-7'")
            resolved = wait_until("the alert to resolve", lambda: get_notified_alerts("resolved"))[0]

    assert (resolved["fingerprint"], resolved["startsAt"]) == (alert["fingerprint"], alert["startsAt"])
    assert [notification["receiver"] for notification in received] == ["tickets"] * 3


@pytest.fixture(scope="module")
def watched(cluster, tmp_path_factory):
    """The lab's shop, once Prometheus has an alert for each of its five faults."""
    directory, address = tmp_path_factory.mktemp("watched"), find_free_address()
    cluster.execute("DROP KEYSPACE IF EXISTS shop")
    fixture = faults.load_fixture(cluster)
    faults_by_check = {
        "large-partition": fixture.large,
        "tombstone-buildup": fixture.tombstones,
        "hot-partition": fixture.hot_read,
        "view-drift": fixture.drift,
        "index-high-cardinality": fixture.index,
    }
    # A twin whose source table does not exist gives the dashboards a check that cannot be evaluated.
    twins = [{"source": "shop.dropped", "copy": "shop.addresses"}]
    with (
        run_prometheus(directory, auditors=[address]) as prometheus,
        fixture.run_traffic(rate=500),
        run_auditor(cluster, directory, address, twins=twins, checks={"hot-partition": {"min_rate": 10}}),
    ):

        def get_expected_alerts():
            alerts = {alert["labels"].get("check"): alert for alert in prometheus.list_firing_alerts()}
            return alerts if alerts.keys() >= faults_by_check.keys() else None

        alerts = wait_until("five alerts", get_expected_alerts, seconds=120)
        yield SimpleNamespace(
            prometheus=prometheus, address=address, planted=fixture, culprits=faults_by_check, alerts=alerts
        )


def test_each_alert_identifies_its_injected_fault(watched):
    assert watched.alerts.keys() == watched.culprits.keys()
    for check, fault in watched.culprits.items():
        tokens = [fault.token, watched.planted.hot_write.token] if check == "hot-partition" else [fault.token]
        subject = f"shop.{fault.table}" + (f", index {fault.index}" if fault.index else "")
        subjects = tuple(f"{subject}, token {token}: " if token else subject for token in tokens)
        description = watched.alerts[check]["annotations"]["description"]
        assert description.startswith(subjects)
        bound = "minimum" if fault.index else "limit"
        assert (f"; the {bound} is " in description) == (check != "view-drift")  # whose limit is 0 rows
    assert {rule["health"] for rule in watched.prometheus.list_rules()} == {"ok"}


def test_each_alert_links_to_its_finding_and_to_a_runbook_that_is_served(watched):
    findings = json.loads(fetch_text(watched.address, "/api/v1/report"))["findings"]
    links = {f"http://{watched.address}/#finding-{finding['id']}": finding["check"] for finding in findings}
    for check, alert in watched.alerts.items():
        assert links[alert["annotations"]["report_url"]] == check
        assert alert["annotations"]["runbook_url"] == f"http://{watched.address}/docs/checks/{check}.md"
        assert f">{check}</h1>" in fetch_text(watched.address, f"/docs/checks/{check}.md")


def test_every_panel_query_returns_data(watched):
    tables = [fault.table for fault in watched.culprits.values()]

    def list_empty_panels():
        return [
            (title, target["expr"])
            for dashboard in DASHBOARDS.values()
            for title, target in list_panel_queries(dashboard)
            if not any(
                name in target["expr"] for name in METRICS_ABSENT_WHEN_HEALTHY | METRICS_ABSENT_IN_DEMO
            )
            and not any(watched.prometheus.query(target["expr"], keyspace="shop", table=t) for t in tables)
        ]

    assert list_empty_panels() == []


def test_every_dashboard_variable_has_choices(watched):
    for variable in DASHBOARDS["cassandra-auditor-table"]["templating"]["list"][
        3:
    ]:  # from `job` on, as this is no Kubernetes
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices = {
            sample["metric"].get(label) for sample in watched.prometheus.query(series, keyspace="shop")
        }
        assert choices - {None}
    assert choices >= {fault.table for fault in watched.culprits.values()}


def test_the_auditor_exports_every_metric_that_a_rule_or_a_panel_names(watched):
    text = RULES.read_text() + str(DASHBOARDS)
    named = set(re.findall(r"(?<!:)cassandra_auditor_\w+", text))
    exported = set(re.findall(r"^# TYPE (\w+)", fetch_text(watched.address, "/metrics"), re.MULTILINE))
    assert named <= {metrics.METRIC_PREFIX + name for name in metrics.METRIC_HELP}
    # The end time of a full scan is exported only while one runs.
    assert named - exported <= {
        "cassandra_auditor_sweep_end_timestamp_seconds",
        *METRICS_ABSENT_WHEN_HEALTHY,
        *METRICS_ABSENT_IN_DEMO,
    }


def test_promtool_accepts_the_scrape(watched):
    run_command([install_promtool(), "check", "metrics"], input=fetch_text(watched.address, "/metrics"))
