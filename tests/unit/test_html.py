import base64
import hashlib
import html
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from auditor.outputs.formatting import escape_nonprintable
from auditor.outputs.html import CONTENT_SECURITY_POLICY, render_page
from auditor.outputs.page import charts
from auditor.report.models import ClusterSummary, MeasuredValue, Report, SizePoint
from auditor.units import MB
from tests.unit import reports
from tests.unit.reports import RING


class ParsedPage(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.attributes = set(), []
        self.source = render_page(report)
        self.feed(self.source)
        body = re.sub(r"(?s)<(style|script)>.*?</\1>", "", self.source)
        self.text = html.unescape(re.sub(r"<[^>]*>", "", body))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes


def test_everything_in_a_finding_is_on_the_page():
    text = ParsedPage(reports.build_incident_report()).text
    for finding in reports.build_incident_report().findings:
        parts = (
            finding.summary,
            finding.remediation,
            finding.preferred_confirm,
            finding.source,
            finding.index,
        )
        for expected in (*parts, *finding.statements, *(example.confirm for example in finding.examples)):
            assert not expected or expected in text
    assert "device = 'pump-7' AND \"Site\" = 12" in text
    assert "37% to 47%, limit 10%" in text


def test_findings_keep_their_order_and_precede_incomplete_results():
    expected_order = [finding.summary for finding in reports.build_incident_report().findings]
    expected_order += ["no SELECT permission", "3% to 12% of the ring seen", "There may be more", "Silenced"]
    assert (
        sorted(expected_order, key=ParsedPage(reports.build_incident_report()).text.index) == expected_order
    )


def test_a_hidden_key_leaves_the_token_and_the_statement_that_finds_it():
    page = ParsedPage(reports.build_incident_report().without_keys())
    assert "pump-7" not in page.source
    assert f"token {reports.TOKEN}" in page.text
    assert reports.build_large_partition_finding().confirm in page.text


def test_markup_and_control_characters_are_escaped():
    page = ParsedPage(reports.build_injection_report())
    assert (
        page.tags
        <= ParsedPage(reports.build_incident_report()).tags | ParsedPage(reports.build_history_report()).tags
    )
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    assert escape_nonprintable(reports.MARKUP_INJECTION) in page.text
    assert html.unescape(page.source).replace("\n", "").isprintable()
    assert page.source.isascii()


@pytest.mark.parametrize("report", [None, reports.build_incident_report()])
def test_the_page_is_self_contained_and_its_policy_allows_just_that(report):
    page = ParsedPage(report)
    assert ("content", CONTENT_SECURITY_POLICY) in page.attributes
    for tag in ("style", "script"):
        (inline,) = re.findall(f"(?s)<{tag}>(.*?)</{tag}>", page.source)
        digest = base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}';" in CONTENT_SECURITY_POLICY
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))


def test_the_page_shows_the_first_cycle_as_running_and_reloads():
    page = ParsedPage(None)
    assert "still running" in page.text
    assert ("http-equiv", "refresh") in page.attributes


def test_a_failed_cycle_gets_a_banner_and_keeps_its_findings():
    text = ParsedPage(reports.build_incident_report().with_cycle_error("no node answered")).text
    assert "The last cycle failed. no node answered" in text
    assert reports.build_large_partition_finding().summary in text
    assert "passed" not in text


def test_a_cluster_that_was_never_reached():
    assert "Nothing was checked" in ParsedPage(Report(0, ClusterSummary()).with_cycle_error("refused")).text


def test_a_thousand_tables_are_all_listed_in_under_two_megabytes():
    source = render_page(reports.build_large_report())
    assert source.count('class="item table"') == 1000
    assert len(source) < 2 * MB


@pytest.mark.parametrize("pieces", [1, 3, 256, 5000])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.99])
def test_the_ring_chart_is_filled_in_proportion_to_coverage(share, pieces):
    dashes = charts.build_ring_chart(
        RING, reports.build_table_profile("t", share, pieces).scanned_ranges, []
    ).dash_array.split()
    assert sum(map(float, dashes[::2])) == pytest.approx(360 * share, abs=2)
    assert len(dashes) < 80


@pytest.mark.parametrize(
    ("swept", "expected"),
    [((), "0%"), (((0, 1),), "<0.1%"), (((RING[0], RING[1] - 1),), "99.9%"), ((RING,), "100%")],
)
def test_partial_coverage_rounds_to_neither_0_nor_100_percent(swept, expected):
    assert charts.build_ring_chart(RING, swept, []).coverage_label == expected


def test_finding_markers_are_positioned_at_their_tokens():
    ranges = [
        replace(reports.build_tombstone_range_finding(), token_range=token_range)
        for token_range in (RING, (2**62, -(2**62)), (0, 1))
    ]
    markers = charts.build_ring_chart(RING, (), [reports.build_hot_partition_finding(), *ranges]).markers
    assert [mark[1:] for mark in markers] == [(180, 0), (0, 360), (270, 180), (180, 3)]


def test_one_large_partition_is_visible_beside_a_million_small_partitions():
    chart = charts.build_distribution_chart((10**6, *[0] * 19, 1), [reports.build_large_partition_finding()])
    small, large = chart.bars
    assert small.height > large.height > 3
    assert chart.limit_x < large.x <= chart.finding_markers[0][0] < charts.RIGHT
    assert charts.build_distribution_chart((0, 0), []) is None


def test_growth_leaves_room_for_the_forecast():
    chart = charts.build_growth_chart(reports.build_growing_partition_finding())
    assert (chart.measure, chart.limit_y, chart.days_left) == ("rows", charts.TOP, 12)
    assert chart.points[-1][0] == pytest.approx(charts.LEFT + (charts.RIGHT - charts.LEFT) * 14 / 26, abs=1)


def test_growth_follows_the_measure_that_is_nearer_its_limit():
    assert (
        charts.build_growth_chart(
            reports.build_large_partition_finding(history=reports.build_size_history(5, 9, 3, 20 * MB))
        ).measure
        == "bytes"
    )


@pytest.mark.parametrize("times", [(), (5,), (5, 5), (5, 6)])
def test_a_short_history_without_a_threshold_still_renders(times):
    history = tuple(SizePoint(time, 0, 0) for time in times)
    finding = reports.build_large_partition_finding(history=history, evidence={"bytes": MeasuredValue(0)})
    assert ("Growth" in ParsedPage(reports.build_sample_report(finding)).text) == (len(set(times)) > 1)


def test_the_page_shows_the_age_of_the_evidence():
    text = ParsedPage(reports.build_stale_report()).text
    for expected in (
        "The oldest evidence is 5 hours old",
        "the figures are 20 minutes old; open for 3 days",
        "passed, evidence under 2 minutes old",
        "partial, 40% of the ring seen, evidence 10 minutes old: slow",
        "unknown: denied",
        "2 ranges set aside",
        reports.build_stale_report().findings[0].id,
    ):
        assert expected in text
