"""The history of findings and tables. Tests that need a cycle use the simulator."""

import io
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from rich.console import Console

from auditor.checks.context import TableState
from auditor.outputs.progress_display import ProgressDisplay
from auditor.report.models import MeasuredValue, TrendPoint
from auditor.report.resolved_findings import MAX_RESOLVED_FINDINGS, find_resolved_findings
from auditor.report.severity_history import (
    MAX_LEVELS,
    compare_severity,
    iter_less_severe_periods,
    update_levels,
)
from auditor.report.trend import MAX_POINTS, Trend, build_trend_point
from auditor.runtime.audit import run_audit
from auditor.runtime.scope import AuditScope
from auditor.runtime.settings import Settings
from auditor.state import FILE_NAME
from auditor.units import DAY, HOUR, MB
from tests.sim import SimAuditor, SimCluster, SimPartition
from tests.unit import reports
from tests.unit.reports import NOW, RING

LARGE = "large-partition"
LOW_THRESHOLDS = {"checks": {LARGE: {"max_rows": 1000}}}


@pytest.fixture
def large_partition_auditor(tmp_path):
    """A SimAuditor that has found one large partition in table `t`. Its `id` is the finding's id."""
    cluster = SimCluster(3, 3)
    cluster.table("t").fill(100).put(0, SimPartition(5000))
    cluster.table("other").fill(10)
    auditor = SimAuditor(cluster, LOW_THRESHOLDS | {"state_dir": tmp_path})
    auditor.id = auditor.run_cycles(1)[0].get_finding(LARGE)["id"]
    return auditor


def list_resolutions(run):
    return [(entry["id"], entry["resolution"]) for entry in run.json["resolved"]]


def test_a_fixed_finding_is_listed_for_thirty_days_across_a_restart(large_partition_auditor):
    large_partition_auditor.cluster.tables["t"].put(0, None)
    run = large_partition_auditor.run_cycle(recheck=["t"])
    (closed,) = run.json["resolved"]
    assert (closed["id"], closed["resolved_at"], run.get_findings(LARGE)) == (
        large_partition_auditor.id,
        run.json["time"],
        [],
    )
    large_partition_auditor.restart()
    large_partition_auditor.wait(29 * DAY)
    assert large_partition_auditor.run_cycle().json["resolved"] == [closed]
    large_partition_auditor.wait(2 * DAY)
    assert large_partition_auditor.run_cycle().json["resolved"] == []


def test_a_reopened_finding_is_removed_from_the_resolved_list(large_partition_auditor):
    large_partition_auditor.cluster.tables["t"].put(0, None)
    assert list_resolutions(large_partition_auditor.run_cycle(recheck=["t"])) == [
        (large_partition_auditor.id, "fixed")
    ]
    large_partition_auditor.cluster.tables["t"].put(0, SimPartition(5000))
    run = large_partition_auditor.run_cycle(recheck=["t"])
    assert (run.get_finding(LARGE)["id"], list_resolutions(run)) == (large_partition_auditor.id, [])


@pytest.mark.parametrize("made_again", [False, True])
def test_a_dropped_table_resolves_its_findings(large_partition_auditor, made_again):
    del large_partition_auditor.cluster.tables["t"]
    if made_again:
        large_partition_auditor.cluster.table("t")
    assert list_resolutions(large_partition_auditor.run_cycle()) == [(large_partition_auditor.id, "dropped")]
    assert [len(table.trend) for table in large_partition_auditor.report.tables if table.table == "t"] == [
        1
    ] * made_again


@pytest.mark.parametrize(
    "change",
    [
        {"exclude": ["app.t"]},
        {"checks": {LARGE: False}},
        {"silences": [{"check": LARGE, "table": "app.t", "until": "2999-01-01"}]},
        {"budget": {"intensity": 0}},
    ],
    ids=str,
)
def test_a_finding_that_is_no_longer_evaluated_or_is_silenced_is_not_resolved(
    large_partition_auditor, change
):
    large_partition_auditor.session.settings = Settings(**LOW_THRESHOLDS | change)
    assert list_resolutions(large_partition_auditor.run_cycle()) == []


def test_a_silence_gives_its_reason_and_ends(large_partition_auditor):
    silence = {"check": LARGE, "table": "app.t", "until": "2999-01-01", "reason": "migrating"}
    large_partition_auditor.session.settings = Settings(
        **LOW_THRESHOLDS, silences=[silence | {"until": "2998-01-01"}, silence]
    )
    assert large_partition_auditor.run_cycle().json["silenced"][0]["silence"] == {
        "reason": "migrating",
        "until": "2999-01-01",
    }
    large_partition_auditor.session.settings = Settings(**LOW_THRESHOLDS)
    assert large_partition_auditor.run_cycle().get_finding(LARGE)["silence"] is None


def get_resolutions(before, *after):
    results = reports.build_sample_report(before).results
    return find_resolved_findings(
        reports.build_sample_report(before),
        reports.build_sample_report(*after, results=results),
        lambda f: False,
    )


def test_a_finding_with_a_successor_is_not_resolved():
    with_token, growing = (
        reports.build_large_partition_finding(severity="warning"),
        reports.build_growing_partition_finding(),
    )
    tokenless = replace(with_token, token=None)
    assert not get_resolutions(tokenless, with_token) and not get_resolutions(with_token, tokenless)
    assert not get_resolutions(growing, replace(with_token, token=growing.token))
    assert get_resolutions(growing, with_token) and get_resolutions(with_token, replace(with_token, token=1))
    assert get_resolutions(with_token, replace(tokenless, severity="info"))  # deleted, and still on disk


def test_the_list_is_bounded_and_hides_keys():
    many = reports.build_sample_report(
        *(reports.build_large_partition_finding(token=n) for n in range(2 * MAX_RESOLVED_FINDINGS))
    )
    closed = reports.build_sample_report(
        resolved=find_resolved_findings(many, reports.build_sample_report(), lambda f: True)
    )
    assert len(closed.resolved) == MAX_RESOLVED_FINDINGS
    assert "pump-7" in repr(closed) and "pump-7" not in repr(closed.without_keys())


def build_finding_with_value(name, *value_fields):
    return reports.build_large_partition_finding(evidence={name: MeasuredValue(*value_fields)})


@pytest.mark.parametrize(
    ("name", "before", "after", "expected"),
    [
        ("rows", (200_000,), (210_000,), 0),
        ("rows", (200_000,), (300_000,), 1),
        ("rows", (200_000,), (300_000, "at-least"), 1),
        ("rows", (200_000, "at-least"), (900_000,), 0),
        ("bytes", (200 * MB, "estimated"), (280 * MB, "estimated"), 0),
        ("share", (0.2, "estimated", 0.1, (0.1, 0.35)), (0.4, "estimated", 0.1, (0.3, 0.5)), 0),
        ("share", (0.2, "estimated", 0.1, (0.15, 0.25)), (0.6, "estimated", 0.1, (0.5, 0.7)), 1),
        ("days_to_limit", (25, "estimated", 30), (5, "estimated", 30), 1),
        ("replicas", (2, "measured", 3), (1, "measured", 3), 1),
    ],
)
def test_only_a_change_beyond_jitter_counts(name, before, after, expected):
    before, after = build_finding_with_value(name, *before), build_finding_with_value(name, *after)
    assert (compare_severity(before, after), compare_severity(after, before)) == (expected, -expected)


def test_slow_growth_adds_up_in_a_bounded_list():
    levels = ()
    for day in range(400):
        finding = build_finding_with_value("rows", round(200_000 * 1.01**day))
        levels = update_levels(finding, levels, day)
    assert len(levels) == MAX_LEVELS and levels[0].time == 0
    periods = [(level.time, end) for level, end in iter_less_severe_periods(replace(finding, levels=levels))]
    assert periods == list(pairwise(level.time for level in levels))


def test_a_year_of_points_is_downsampled_by_age_and_keeps_a_brief_finding():
    trend = Trend()
    for hour in range(400 * 24):
        trend.add_point(TrendPoint(int(NOW) + hour * HOUR, hour, None, None, hot=int(hour == 200 * 24)))
    times = [point.time for point in trend.points]
    assert len(times) == MAX_POINTS and times[-1] - times[0] > 365 * DAY
    assert times[-24:] == [times[-1] - hour * HOUR for hour in range(23, -1, -1)]
    assert all(point.time == NOW + point.disk_bytes * HOUR for point in trend.points)
    assert sum(point.hot for point in trend.points) == 1


@pytest.mark.parametrize("error", [365 * DAY, -365 * DAY])
def test_a_wrong_clock_erases_no_trend(error):
    points = [TrendPoint(int(NOW) + hour * HOUR, hour, None, None) for hour in range(10)]
    trend = Trend()
    for point in *points[:9], points[0]._replace(time=int(NOW + error)), points[9]:
        trend.add_point(point)
    assert list(trend.get_points_until(points[9].time)[-10:]) == points


def test_trend_bitmaps_set_the_bits_of_their_tokens():
    wrapping = replace(reports.build_tombstone_range_finding(), token_range=(RING[1] - 5, RING[0] + 5))
    findings = [
        reports.build_hot_partition_finding(),
        reports.build_large_partition_finding(token=RING[1]),
        wrapping,
    ]
    point = build_trend_point(NOW, RING, reports.build_table_profile("t", 0.25, 1), findings)
    assert (point.hot, point.large, point.tombstones) == (1 << 31, 1 << 63, 1 << 63 | 1)
    assert point.scanned == 2**16 - 1
    assert build_trend_point(NOW, RING, reports.build_table_profile("t", 0.1, 256), []).scanned == 0


def test_a_trend_follows_its_table_through_a_restart_an_exclusion_and_a_dead_node(large_partition_auditor):
    large_partition_auditor.cluster.tables["t"].put(-1, SimPartition(900, 100_000))
    large_partition_auditor.run_cycles(1)
    large_partition_auditor.session.settings = Settings(exclude=["app.t"])
    large_partition_auditor.run_cycles(1)
    large_partition_auditor.restart()
    assert [len(table.trend) for table in large_partition_auditor.session.state.report.tables] == [3]
    list(large_partition_auditor.cluster.nodes.values())[-1].up = False
    large_partition_auditor.run_cycles(1)
    first, second, third = large_partition_auditor.report.tables[0].trend
    assert second.disk_bytes - first.disk_bytes == pytest.approx(3 * 90 * MB, rel=0.05)
    assert second.max_partition_bytes >= 90 * MB
    assert second.partition_count == pytest.approx(102, rel=0.15)  # scaled from one node's ranges
    assert third.disk_bytes is None
    assert first.large.bit_count() == 1 and first.scanned == 2**64 - 1


def test_progress_display_prints_each_finding_early_and_an_unreachable_node():
    cluster = SimCluster(3, 3, latency=0.2)
    cluster.table("t").fill(100).put(0, SimPartition(5000))
    cluster.table("slow").fill(40_000)
    list(cluster.nodes.values())[-1].up = False
    output, report_times = io.StringIO(), []

    class Timed(ProgressDisplay):
        def report_status(self, findings, backoff_reasons):
            report_times.extend(cluster.clock.elapsed for finding in findings if finding.check == LARGE)
            super().report_status(findings, backoff_reasons)

    run_audit(
        SimAuditor(cluster, LOW_THRESHOLDS).session, AuditScope(show_keys=True), Timed(Console(file=output))
    )
    assert output.getvalue().count("WARNING large-partition in app.t, k = 0: rows: ") == 1
    assert output.getvalue().count("Backing off: 10.0.0.3 does not answer.") == 1
    assert report_times[0] < cluster.clock.elapsed - 1


def test_progress_display_omits_findings_that_only_an_earlier_run_found(large_partition_auditor):
    large_partition_auditor.cluster.tables["t"].put(0, None)
    output = io.StringIO()
    assert not run_audit(
        large_partition_auditor.session, AuditScope(), ProgressDisplay(Console(file=output))
    ).findings
    assert LARGE not in output.getvalue()


def test_a_state_file_without_history_loads_and_keeps_its_findings(tmp_path):
    """Never regenerate state-format-2.sql."""
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.executescript(Path(__file__).with_name("state-format-2.sql").read_text())
    cluster = SimCluster()
    cluster.table("t").fill(100).put(0, SimPartition(5000)).id = "00000000-0000-0000-0000-000000000001"
    auditor = SimAuditor(cluster, LOW_THRESHOLDS | {"state_dir": tmp_path})
    stored = auditor.session.state.report
    auditor.wait(HOUR)
    auditor.run_cycle()
    (before,), (after,) = stored.findings, auditor.report.findings
    assert (after.id, after.first_seen) == (before.id, before.first_seen)
    assert auditor.report.history_since == stored.time and not auditor.session.store.was_damaged


def test_a_state_file_that_was_locked_at_first_gives_its_history(large_partition_auditor):
    large_partition_auditor.cluster.tables["t"].put(0, None)
    large_partition_auditor.run_cycle(recheck=["t"])
    large_partition_auditor.wait(HOUR)
    second = SimAuditor(
        large_partition_auditor.cluster,
        LOW_THRESHOLDS | {"state_dir": large_partition_auditor.session.store.directory},
    )
    second.session.state.report, second.session.state.tables = (
        None,
        defaultdict(TableState),
    )  # as if it could not be read
    second.run_cycles(1)
    large_partition_auditor.session.store.release_lock()
    assert list_resolutions(second.run_cycle()) == [(large_partition_auditor.id, "fixed")]
    assert len(second.report.tables[0].trend) == len(large_partition_auditor.report.tables[0].trend) + 2
