"""The reads that the rate limiter admits, checked against the node's metrics."""

import pytest

from tests.lab.product import run_audit_command, run_cli, run_daemon

CHECK = "large-partition"
NO_INDEX_CHECKS = {"index-high-cardinality": False, "index-low-cardinality": False}


@pytest.fixture(scope="module")
def table(node):
    node.create_keyspace("budget")
    node.execute("CREATE TABLE budget.t (k int, c int, v text, PRIMARY KEY (k, c))")
    node.execute("CREATE INDEX ON budget.t (v)")
    node.load("budget.t", "k, c, v", ((n // 20, n, "x" * 80) for n in range(60_000)))
    yield "budget.t"
    node.execute("DROP KEYSPACE budget")


def count_reads(node):
    where = "WHERE keyspace_name = 'budget' AND table_name = 't'"
    return sum(
        node.execute(f"SELECT count FROM system_views.local_{kind}_latency {where}").one()[0]
        for kind in ("read", "scan")
    )


def test_a_dry_run_reads_nothing_and_prints_statements_that_run(node, table):
    before = count_reads(node)
    plan = run_audit_command(node, "--table", table, "--dry-run")
    assert (plan.status, count_reads(node)) == (0, before)
    assert any(
        cql.startswith("SELECT k, v FROM budget.t WHERE token(k) >") for cql in plan.json["statements"]
    )
    for cql in plan.json["statements"] + plan.json["follow_ups"]:
        node.session.prepare(cql)


def test_intensity_zero_reads_nothing_and_passes_no_data_check(node, table):
    before = count_reads(node)
    report = run_audit_command(node, "--table", table, "--intensity", "0")
    assert (report.status, count_reads(node)) == (3, before)
    assert {r["outcome"] for r in report.json["results"] if r["coverage"] is not None} == {"unknown"}
    assert run_cli(node, "census", table, "--intensity", "0").status == 3


def test_read_time_on_a_node_stays_within_the_duty_cycle(node, table):
    with run_daemon(
        node, {"include": [table], "budget": {"intensity": 0.2}, "schedule": {"every": "1h"}}
    ) as daemon:
        daemon.wait_for_cycles()
        read_seconds, cycle_seconds = (
            daemon.get_metric("read_seconds_total"),
            daemon.get_metric("last_cycle_duration_seconds"),
        )
        last_request_seconds = read_seconds / 4  # the last request is followed by no pause
        assert 0 < read_seconds - last_request_seconds <= 0.2 * cycle_seconds


@pytest.mark.slow
def test_the_daily_quota_stops_reads_and_the_full_scan_resumes_later(node, table, tmp_path):
    def run_cycle(quota):
        settings = {"budget": {"bytes_per_day": quota}, "state_dir": tmp_path, "include": [table]}
        with run_daemon(node, settings | {"schedule": {"every": "1h"}, "checks": NO_INDEX_CHECKS}) as daemon:
            return daemon.wait_for_cycles()

    first = run_cycle("2MB")
    assert (first.get_outcome(CHECK), first.get_result(CHECK)["coverage"]) == (
        "partial",
        pytest.approx(0.35, abs=0.15),
    )
    assert "bytes_per_day" in first.get_result(CHECK)["reason"]
    second = run_cycle("1GB")
    assert second.get_outcome(CHECK) == "passed"
    assert second.json["cost"]["rows_read"] < 55_000
    assert run_cycle("1GB").json["cost"]["rows_read"] == 0


def test_the_time_limit_gives_a_partial_result(node, table):
    report = run_audit_command(
        node, "--table", table, "--check", CHECK, "--intensity", "0.001", "--time-limit", "3s"
    )
    assert report.get_outcome(CHECK) != "passed"
    assert report.get_result(CHECK)["coverage"] < 1
