"""The CLI and the daemon report each injected fault exactly, and nothing on the control tables."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.faults import load_fixture
from tests.lab.product import get_evidence_values, run_audit_command, run_cli, run_daemon, wait_until

ROOT = Path(__file__).parents[2]
# A busy test machine may not reach the requested rate. The traffic also slows a throttled cycle.
SETTINGS = {
    "include": ["shop.*"],
    "budget": {"time_limit": "12m"},
    "checks": {"hot-partition": {"min_rate": 5, "sample_for": "90s"}},
    # Its uniform writes would be polled for all of that time.
    "tables": {"shop.questions": {"hot-partition": {"sample_for": "15s"}}},
}
SECONDS = 1000
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(
    scope="module",
    params=[("node", 1), pytest.param(("three_node_cluster", 2), marks=pytest.mark.slow)],
    ids=["one-node", "three-nodes"],
)
def faults(request):
    cluster = request.getfixturevalue(request.param[0])
    yield load_fixture(cluster, rf=request.param[1])
    cluster.execute("DROP KEYSPACE shop")


def get_expected_findings(faults):
    return {
        ("large-partition", faults.large.table, str(faults.large.token), None),
        ("tombstone-buildup", faults.tombstones.table, str(faults.tombstones.token), None),
        ("hot-partition", faults.hot_read.table, str(faults.hot_read.token), "read"),
        ("hot-partition", faults.hot_write.table, str(faults.hot_write.token), "write"),
        ("view-drift", faults.drift.table, None, None),
        ("index-high-cardinality", faults.index.table, None, None),
    }


def get_reported_findings(report):
    serious = (finding for finding in report.get_findings() if finding["severity"] != "info")
    return {(f["check"], f["table"], f["token"], f["operation"]) for f in serious}


@pytest.mark.unthrottled
def test_audit_reports_each_injected_fault_and_nothing_else(faults):
    with faults.run_traffic(seconds=SECONDS):
        report = run_audit_command(faults.cluster, settings=SETTINGS)
    assert report.status == 1
    assert get_reported_findings(report) == get_expected_findings(faults), report.get_result(
        "hot-partition", faults.hot_read.table
    )
    # The auditor's own reads must not count as application activity.
    assert {f["table"] for f in report.get_findings() if f["activity"]["state"] == "hit"} == {
        faults.hot_read.table
    }
    large, tombstone_finding = report.get_finding("large-partition"), report.get_finding("tombstone-buildup")
    assert (large["key"], get_evidence_values(large)["rows"]) == (faults.large.key, faults.large.rows)
    assert (tombstone_finding["key"], get_evidence_values(tombstone_finding)["tombstones"]) == (
        faults.tombstones.key,
        faults.tombstones.tombstones,
    )
    hot = {f["operation"]: f["key"] for f in report.get_findings("hot-partition") if f["token"]}
    assert hot == {"read": faults.hot_read.key, "write": faults.hot_write.key}
    # Each hot key is now and then touched by the other statement too.
    statements = {
        f["operation"]: f["statement"] for f in report.get_findings("hot-partition") if f["statement"]
    }
    assert all(
        text.startswith({"read": "SELECT", "write": "UPDATE"}[verb]) for verb, text in statements.items()
    )
    drift = get_evidence_values(report.get_finding("view-drift"))
    assert [drift[kind] for kind in ("missing", "orphaned", "stale")] == [7, 5, 3]
    assert report.get_finding("index-high-cardinality")["index"] == faults.index.index
    assert report.get_outcome("large-partition", faults.large.control_table) == "passed"
    assert report.get_outcome("tombstone-buildup", faults.tombstones.control_table) == "passed"
    assert report.get_outcome("view-drift", faults.drift.control_table) == "passed"
    assert report.get_outcome("index-high-cardinality", faults.index.control_table) == "passed"
    for finding in report.get_findings():
        if finding["token"]:
            assert faults.cluster.execute(finding["confirm"]).one()[0] == next(
                iter(finding["key"].values())
            ).strip("'")


@pytest.mark.slow
def test_a_scrape_reports_each_fault_by_token_and_shows_no_key(faults):
    with faults.run_traffic(seconds=SECONDS), run_daemon(faults.cluster, SETTINGS) as daemon:
        daemon.wait_for_cycles(seconds=750)
        wait_until(lambda: len(daemon.get_samples("partition_traffic_ratio")) == 2, 240)
        scrape, report = daemon.get("/metrics").data.decode(), daemon.report()
        series_labels = {
            (s.labels["check"], s.labels["table"])
            for s in daemon.get_samples("findings")
            if s.labels["severity"] != "info"
        }
        assert series_labels == {fault[:2] for fault in get_expected_findings(faults)}
        assert get_reported_findings(report) == get_expected_findings(faults)
        assert daemon.get_metric("up") == 1
        assert daemon.get_metric("partition_rows", token=str(faults.large.token)) == faults.large.rows
        assert daemon.get_metric("partition_tombstones", token=str(faults.tombstones.token)) == 5000
        for operation, fault in (("read", faults.hot_read), ("write", faults.hot_write)):
            assert (
                daemon.get_metric("partition_traffic_ratio", operation=operation, token=str(fault.token))
                > 0.2
            )
        assert daemon.get_metric("drift_rows", table=faults.drift.table, kind="missing") == 7
        assert daemon.get_metric("drift_rows", table=faults.drift.control_table) == 0
        assert daemon.get_metric("index_rows_per_value", index=faults.index.index) == 1
        assert daemon.get_metric("index_rows_per_value", index=faults.index.control_index) == pytest.approx(
            250, rel=0.1
        )
        all_output = scrape + report.stdout + daemon.log + daemon.get("/").data.decode()
    assert not any(
        secret in all_output for secret in ("freezer-7", "'emails'", "sku-", "customer-", "@example.org")
    )


@pytest.mark.slow
def test_the_text_report_has_the_key_threshold_and_remediation(faults):
    text = run_audit_command(faults.cluster, "--table", "shop.sensor_readings", form="text").stdout
    for expected_text in (
        "sensor = 'freezer-7'",
        str(faults.large.token),
        "150,000, limit 100,000",
        "CREATE TABLE",
    ):
        assert expected_text in text
    hidden = run_audit_command(
        faults.cluster, "--table", "shop.sensor_readings", "--hide-keys", "--fail-on", "critical"
    )
    assert (hidden.status, hidden.get_finding("large-partition")["key"]) == (0, None)
    assert "freezer" not in hidden.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_audits_a_node(node, keyspace, tmp_path, source):
    def run_command(*command):
        subprocess.run(list(map(str, command)), check=True, cwd=tmp_path, stdout=subprocess.DEVNULL)

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    run_command(sys.executable, "-m", "venv", "--without-pip", "venv")
    run_command(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", target)
    node.execute(f"CREATE TABLE {keyspace}.t (k text, c int, PRIMARY KEY (k, c))")
    node.load(f"{keyspace}.t", "k, c", (("wide", c) for c in range(200)))
    settings = {"checks": {"large-partition": {"max_rows": 100}}}
    command = tmp_path / "venv/bin/cassandra-auditor"
    page = run_cli(node, "audit", "--keyspace", keyspace, settings=settings, form="html", command=command)
    assert page.status == 1
    assert "wide" in page.stdout
