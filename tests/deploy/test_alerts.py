"""The alert rules and the Alertmanager example."""

import json
import time

import pytest
import yaml

from auditor.checks.base import CheckResult, Limitation
from auditor.checks.registry import CHECKS
from auditor.outputs.runbooks import render_runbook
from auditor.reasons import reads
from auditor.units import DAY
from deploy import generate
from deploy.generate.alert_templates import REPORT_URL
from tests.deploy.monitoring import RULES, fetch_text, run_alertmanager, run_prometheus
from tests.deploy.programs import (
    CHART,
    DEPLOY,
    ROOT,
    extract_debian_program,
    find_object,
    install_helm,
    install_promtool,
    render_chart,
    wait_until,
)
from tests.lab.tools import run_command
from tests.unit import reports
from tests.unit.test_metrics import scrape_samples
from tests.unit.test_reasons import run_cycle


def get_alert_rules(document):
    rules = [rule for group in document["groups"] for rule in group["rules"]]
    return {rule["alert"]: rule for rule in rules if "alert" in rule}


ALERTS = get_alert_rules(yaml.safe_load(RULES.read_text()))


def test_generated_files_are_current():
    stale = [
        path
        for path, text in generate.render_files().items()
        if not path.exists() or path.read_text() != text
    ]
    assert not stale, "run `make deploy-files`"


def test_each_check_has_an_alert():
    assert set(generate.alerts.CHECK_SUMMARIES) == set(CHECKS), "see deploy/generate/alerts.py"


@pytest.mark.parametrize("name", ALERTS)
def test_each_alert_is_documented_and_its_runbook_exists(name):
    path, _, anchor = ALERTS[name]["annotations"]["runbook_url"].removeprefix(REPORT_URL).partition("#")
    assert name in (ROOT / "docs/alerts.md").read_text()
    if anchor:
        assert f'id="{anchor}"' in render_runbook(f"/{path}")
    else:
        assert render_runbook(f"/{path}")


@pytest.fixture(scope="module")
def chart_rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("chart") / "rules.yml"
    objects = render_chart("--values", CHART / "ci/everything-values.yaml")
    path.write_text(yaml.safe_dump(find_object(objects, "PrometheusRule")["spec"]))
    return path


def test_the_chart_adapts_the_rules_to_its_release(chart_rules):
    chart_alerts = get_alert_rules(yaml.safe_load(chart_rules.read_text()))
    assert set(chart_alerts) == set(ALERTS) - {"CassandraAuditorReplication"} | {"ShopHasFindings"}
    assert "job=~" not in chart_rules.read_text()

    alert = chart_alerts["CassandraAuditorLargePartition"]
    assert 'job="shop-cassandra-auditor", namespace="audit"' in alert["expr"]
    assert alert["labels"] == {"team": "storage"}
    default_annotations = ALERTS["CassandraAuditorLargePartition"]["annotations"]
    assert alert["annotations"] == {
        **{
            name: text.replace(REPORT_URL, "https://tools.example.org/auditor/")
            for name, text in default_annotations.items()
        },
        "runbook_url": "https://wiki.example.org/cassandra-auditor/checks/large-partition.md",
    }
    assert chart_alerts["CassandraAuditorDown"]["labels"] == {"severity": "warning", "team": "storage"}


RULES_ENABLED_ARGUMENTS = "--set=cassandra.hosts=cassandra", "--set=prometheusRule.enabled=true"


@pytest.mark.parametrize(
    ("options", "url"),
    [
        ([], "http://shop-cassandra-auditor.audit.svc:10142/"),
        (
            ["--set=server.tls.existingSecret=tls", "--set=service.port=443"],
            "https://shop-cassandra-auditor.audit.svc:443/",
        ),
        (["--set=server.externalUrl=https://example.org/$1/"], "https://example.org/$1/"),
        # As `helm upgrade --reuse-values` from a release that had no such values.
        (
            ["--set=server.externalUrl=null"],
            "http://shop-cassandra-auditor.audit.svc:10142/",
        ),
    ],
)
def test_the_charts_links_point_to_its_own_auditor(options, url):
    chart_alerts = get_alert_rules(
        find_object(render_chart(*RULES_ENABLED_ARGUMENTS, *options), "PrometheusRule")["spec"]
    )
    for name, rule in chart_alerts.items():
        default_annotations = ALERTS[name]["annotations"]
        assert rule["annotations"] == {
            key: text.replace(REPORT_URL, url) for key, text in default_annotations.items()
        }


def test_prometheus_evaluates_the_charts_rules(chart_rules, tmp_path):
    with run_prometheus(tmp_path, chart_rules) as server:
        wait_until("every rule to run", lambda: {rule["health"] for rule in server.list_rules()} == {"ok"})
        (down,) = server.call_api("alerts")["alerts"]
    assert down["annotations"]["description"].startswith("shop-cassandra-auditor in audit does not answer")


@pytest.mark.slow
def test_promtool_accepts_the_rules_and_their_unit_tests_pass(chart_rules):
    run_command([install_promtool(), "check", "rules", "--lint-fatal", RULES, chart_rules])
    run_command([install_promtool(), "test", "rules", DEPLOY / "prometheus/rules.test.yml"])


@pytest.mark.parametrize(
    ("reason", "expected_alerts"),
    [
        (reads.VIRTUAL_TABLES_UNSUPPORTED(server="ScyllaDB"), []),
        (reads.READ_TIMEOUT(), ["CassandraAuditorBlind", "CassandraAuditorIncomplete"]),
    ],
)
def test_a_month_without_a_result_alerts_unless_its_reason_is_permanent(reason, expected_alerts, tmp_path):
    check_result = CheckResult(limitation=Limitation("unknown", reason))
    report = run_cycle(run_cycle(None, reports.NOW, check_result), reports.NOW + 30 * DAY, check_result)
    series = [
        {"series": sample.name + format_labels(sample.labels), "values": f"{sample.value:.0f}x70"}
        for sample in scrape_samples(report)
    ]
    query = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing", alertname=~".*(Blind|Incomplete)"})',
        "eval_time": "65m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected_alerts],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    path = tmp_path / "rules.test.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    run_command([install_promtool(), "test", "rules", path])


def format_labels(labels):
    pairs = (f"{name}={json.dumps(value)}" for name, value in {**labels, "job": "cassandra-auditor"}.items())
    return f"{{{', '.join(pairs)}}}"


@pytest.mark.slow
def test_alertmanager_pages_once_per_table_and_reports_causes_only(tmp_path):
    sent = [
        ("CassandraAuditorLargePartition", "critical", "events"),
        ("CassandraAuditorHotPartition", "critical", "events"),
        ("CassandraAuditorHotPartition", "critical", "carts"),
        ("CassandraAuditorLargePartition", "warning", "events"),
        ("CassandraAuditorLargePartition", "warning", "carts"),
        ("CassandraAuditorLargePartition", "warning", "users"),
        ("CassandraAuditorDown", "warning", ""),
        ("CassandraAuditorStale", "warning", ""),
        ("SomethingElse", "critical", ""),
    ]
    amtool = extract_debian_program("prometheus-alertmanager", "amtool")
    with run_alertmanager(tmp_path) as (address, received):
        for name, severity, table in sent:
            labels = [f"alertname={name}", f"severity={severity}", *([f"table={table}"] if table else [])]
            run_command([amtool, f"--alertmanager.url=http://{address}", "alert", "add", *labels])
        wait_until(
            "the last alert", lambda: any(notification["receiver"] == "default" for notification in received)
        )
        time.sleep(2)  # long enough for an unexpected notification to arrive

    groups = {notification["groupKey"]: notification for notification in received}.values()
    assert sorted(
        (
            group["receiver"],
            sorted((a["labels"]["alertname"], a["labels"].get("table")) for a in group["alerts"]),
        )
        for group in groups
    ) == [
        ("default", [("SomethingElse", None)]),
        ("pager", [("CassandraAuditorHotPartition", "carts")]),
        ("pager", [("CassandraAuditorHotPartition", "events"), ("CassandraAuditorLargePartition", "events")]),
        ("tickets", [("CassandraAuditorDown", None)]),
        (
            "tickets",
            [("CassandraAuditorLargePartition", "carts"), ("CassandraAuditorLargePartition", "users")],
        ),
    ]


DEFAULT_INHIBIT_RULE = {
    "source_matchers": ["severity = critical"],
    "target_matchers": ["severity =~ warning|info"],
    "equal": ["namespace", "alertname"],
}


def parse_inhibit_rule_from_notes():
    notes = run_command(
        [install_helm(), "install", "shop", CHART, "--dry-run=client", *RULES_ENABLED_ARGUMENTS]
    ).partition("NOTES:")[2]
    return yaml.safe_load(notes[notes.index("  - source_matchers") :])[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "muted"),
    [
        (lambda: DEFAULT_INHIBIT_RULE, {"events", "carts", ""}),
        (parse_inhibit_rule_from_notes, {"events", ""}),
    ],
    ids=["kube-prometheus-stack's", "the notes'"],
)
def test_the_inhibit_rule_in_the_chart_notes_does_not_inhibit_other_tables(rule, muted, tmp_path):
    large = "alertname=CassandraAuditorLargePartition"
    sent = [
        [large, "severity=critical", "table=events"],
        [large, "severity=warning", "table=events"],
        [large, "severity=warning", "table=carts"],
        ["alertname=SomethingElse", "severity=critical"],
        ["alertname=SomethingElse", "severity=warning"],
    ]
    amtool = extract_debian_program("prometheus-alertmanager", "amtool")
    with run_alertmanager(tmp_path, inhibit_rules=[rule()]) as (address, _):
        for labels in sent:
            run_command(
                [amtool, f"--alertmanager.url=http://{address}", "alert", "add", "namespace=audit", *labels]
            )

        def get_inhibited_tables():
            alerts = json.loads(fetch_text(address, "/api/v2/alerts"))
            return {alert["labels"].get("table", "") for alert in alerts if alert["status"]["inhibitedBy"]}

        # Alerts take effect in the order in which they were sent.
        wait_until("the last page to take effect", lambda: "" in get_inhibited_tables())
        assert get_inhibited_tables() == muted
