from collections import Counter
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from auditor.outputs import metrics
from auditor.report.models import (
    Activity,
    ClusterSummary,
    Finding,
    MeasuredValue,
    Mitigation,
    Report,
    TableProfile,
)
from auditor.scan.quota import CostCounters
from auditor.units import DAY
from tests.bench.simulated import measure_large_cluster_series
from tests.sim.fleet import build_large_report
from tests.unit import reports

STATUS = metrics.DaemonStatus("1.0", True, 900, True, True, 0, {}, CostCounters())


def scrape_samples(report, max_series=10_000):
    text = (
        metrics.render_status_metrics(STATUS)
        + metrics.render_cycle_metrics(report)
        + metrics.render_report_metrics(report, max_series)
    )
    return [sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples]


def sum_samples(samples, name):
    return sum(sample.value for sample in samples if sample.name == metrics.METRIC_PREFIX + name)


def test_a_large_cluster_fits_the_default_series_limit_while_every_check_is_incomplete():
    report = measure_large_cluster_series()
    results = tuple(
        replace(result, complete_at=report.time - n) for n, result in enumerate(report.results, 1)
    )
    samples = scrape_samples(replace(report, results=results))
    incomplete_seconds = [
        sample.value for sample in samples if sample.name.endswith("check_incomplete_seconds")
    ]
    assert (len(incomplete_seconds), max(incomplete_seconds)) == (400, len(results))
    assert sum_samples(samples, "series_dropped") == 0
    assert len(samples) <= 10_000


def test_the_series_limit_holds_and_keeps_the_series_that_alerts_use():
    report = build_large_report(3, 500, 500).with_cycle_error("down")
    samples, unlimited_samples = scrape_samples(report, 1000), scrape_samples(report, 10**6)
    assert len(samples) <= 1000
    assert sum_samples(samples, "series_dropped") == len(unlimited_samples) - len(samples)
    assert (sum_samples(samples, "findings"), sum_samples(samples, "unknown_checks")) == (
        1500,
        len(report.results),
    )


def test_no_series_appears_twice_and_labels_stay_text():
    report = build_large_report(3, 2, 2)
    special_characters = 'a"b\\c\nd{e}'
    findings = [replace(finding, confirm=special_characters) for finding in report.findings]
    samples = scrape_samples(
        replace(report, findings=(*findings, replace(findings[0], check="growing-partition")))
    )
    assert set(Counter((s.name, *sorted(s.labels.items())) for s in samples).values()) == {1}
    assert {s.labels["confirm"] for s in samples if "confirm" in s.labels} == {special_characters}


def get_values_by_label(samples, name, label):
    return {
        sample.labels.get(label): sample.value
        for sample in samples
        if sample.name == metrics.METRIC_PREFIX + name
    }


def test_only_incomplete_checks_and_quarantined_ranges_have_a_series():
    samples = scrape_samples(reports.build_stale_report())
    incomplete = get_values_by_label(samples, "check_incomplete_seconds", "check")
    assert incomplete == {"tombstone-buildup": 9 * DAY, "view-drift": DAY}
    assert get_values_by_label(samples, "ranges_set_aside", "table") == {"readings": 2}
    assert get_values_by_label(
        scrape_samples(reports.build_healthy_report()), "longest_incomplete_seconds", "check"
    ) == {None: 0}


def test_a_clock_that_was_set_back_gives_no_negative_age():
    samples = scrape_samples(replace(reports.build_stale_report(), time=reports.NOW - 365 * DAY))
    assert get_values_by_label(samples, "check_incomplete_seconds", "check") == {}


def test_max_incomplete_time_and_quarantined_ranges_are_kept_at_any_series_limit():
    samples = scrape_samples(reports.build_stale_report(), max_series=1)
    assert get_values_by_label(samples, "check_incomplete_seconds", "check") == {}
    assert (sum_samples(samples, "longest_incomplete_seconds"), sum_samples(samples, "ranges_set_aside")) == (
        9 * DAY,
        2,
    )


def test_the_series_reserved_for_daemon_status_are_counted_exactly():
    assert len(scrape_samples(build_large_report(3, 500, 5), 1000)) == 1000


def test_omitted_zero_valued_series_do_not_count_as_dropped():
    report = build_large_report(3, 100, 0)
    all_samples = scrape_samples(report)
    zeros = [sample for sample in all_samples if sample.name.endswith("check_unknown")]
    assert len(zeros) == len(report.results)
    assert sum_samples(scrape_samples(report, len(all_samples) - len(zeros)), "series_dropped") == 0
    assert sum_samples(scrape_samples(report, len(all_samples) - len(zeros) - 3), "series_dropped") == 3


LARGE_PARTITION_FINDING = Finding(
    "warning", "It is big.", "", {"rows": MeasuredValue(9, "at-least", 5)}, "large-partition", "shop", "t", 7
)
FINDING_LABELS = {"check": "large-partition", "keyspace": "shop", "table": "t", "severity": "warning"}


def list_series(name, *findings, **fields):
    samples = scrape_samples(Report(0, ClusterSummary("Shop", datacenter="dc1"), findings=findings, **fields))
    return [
        (sample.labels, sample.value) for sample in samples if sample.name == metrics.METRIC_PREFIX + name
    ]


def test_an_owner_is_a_label_only_where_there_is_one():
    assert list_series("findings", LARGE_PARTITION_FINDING) == [(FINDING_LABELS, 1)]
    assert list_series("findings", replace(LARGE_PARTITION_FINDING, owner="checkout")) == [
        (FINDING_LABELS | {"owner": "checkout"}, 1)
    ]


def test_silenced_findings_are_counted_separately():
    silenced = LARGE_PARTITION_FINDING, replace(LARGE_PARTITION_FINDING, token=8)
    assert list_series("silenced_findings", silenced=silenced) == [(FINDING_LABELS, 2)]
    assert list_series("findings", silenced=silenced) == []


def test_the_cluster_is_named_and_a_size_that_is_unknown_is_not_zero():
    tables = TableProfile("shop", "empty", disk_bytes=0, partition_count=0), TableProfile("shop", "unseen")
    assert list_series("cluster_info") == [({"cassandra_cluster": "Shop", "local_datacenter": "dc1"}, 1)]
    for name in "table_disk_bytes", "table_partitions":
        assert list_series(name, tables=tables) == [({"keyspace": "shop", "table": "empty"}, 0)]


def test_the_worst_findings_details_hold_no_key():
    mitigation = Mitigation(
        "Run this; it is slow.", ("nodetool compact shop t",), ("nodetool forcecompact shop t SECRET",)
    )
    worst = replace(
        LARGE_PARTITION_FINDING,
        key={"k": "'SECRET'"},
        keyed_confirm="SELECT SECRET",
        mitigation=mitigation,
        activity=Activity("hit"),
        statement="SELECT * FROM shop.t WHERE k = ?",
    )
    details = {
        "id": worst.id,
        "activity": "hit",
        "basis": "at-least",
        "bound": "limit",
        "summary": "It is big.",
        "statement": worst.statement,
        "first_aid": mitigation.text,
        "commands": "nodetool compact shop t",
    }
    assert list_series("finding_details", worst, replace(LARGE_PARTITION_FINDING, token=8)) == [
        (FINDING_LABELS | details, 1)
    ]
    assert "SECRET" not in str(
        scrape_samples(Report(0, ClusterSummary(), findings=(worst,), silenced=(worst,)))
    )


@pytest.mark.parametrize(
    ("measure", "value", "bound"),
    [
        ("rows_per_value", 1, "minimum"),
        ("replicas", 1, "minimum"),
        ("replicas", 5, "limit"),
        ("rows", 1, "limit"),
    ],
)
def test_the_bound_label_distinguishes_a_minimum_from_a_limit(measure, value, bound):
    ((labels, _),) = list_series(
        "finding_details", replace(LARGE_PARTITION_FINDING, evidence={measure: MeasuredValue(value, limit=2)})
    )
    assert labels["bound"] == bound


def test_text_labels_are_truncated_and_a_mitigation_is_complete_or_omitted():
    long_text = "x" * 5000
    for mitigation in Mitigation(long_text, ("nodetool a",)), Mitigation("Risky.", ("nodetool a", long_text)):
        finding = replace(
            LARGE_PARTITION_FINDING,
            mitigation=mitigation,
            statement=long_text,
            summary=long_text,
            column=long_text,
        )
        ((labels, _),) = list_series("finding_details", finding)
        assert max(map(len, labels.values())) == 1000
        assert (labels["first_aid"], labels.get("commands")) == ("See the finding.", None)

    details = list_series(
        "finding_details",
        *(replace(LARGE_PARTITION_FINDING, table=f"t{n}", statement="S") for n in range(300)),
    )
    assert [sum(name in labels for labels, _ in details) for name in ("id", "statement")] == [300, 200]


def test_findings_that_differ_only_in_kind_or_column_each_have_a_series():
    variants = [{"kind": "a"}, {"kind": "b"}, {"column": "a"}, {"column": "b"}]
    for check, token, name in [
        ("large-partition", 7, "partition_rows"),
        ("large-cell", 7, "offender_value"),
        ("costly-query", None, "offender_value"),
    ]:
        findings = [
            replace(LARGE_PARTITION_FINDING, check=check, token=token, **variant) for variant in variants
        ]
        assert len(list_series(name, *findings)) == 4
        assert [count for _, count in list_series("findings", *findings)] == [4]
