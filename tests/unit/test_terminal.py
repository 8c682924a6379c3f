import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from auditor.outputs.formatting import escape_nonprintable, format_executable_statement, summarize_report
from auditor.outputs.terminal import print_report
from auditor.reasons.general import UNCLASSIFIED
from auditor.report.models import ReportedResult
from tests.unit import reports


def render_plain_text(report, encoding="utf-8", force_terminal=False, width=60):
    file = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    colors = "standard" if force_terminal else None
    print_report(report, Console(file=file, force_terminal=force_terminal, color_system=colors, width=width))
    file.seek(0)
    return file.read()


def render_terminal_text(report):
    return re.sub(r"\x1b\[[\d;]*m", "", render_plain_text(report, force_terminal=True))


def test_a_finding_names_the_partition_the_evidence_and_what_to_do():
    finding = reports.build_large_partition_finding()
    text = render_plain_text(reports.build_sample_report(finding))
    for expected in (
        "shop: 3 of 3 nodes reached, reading in dc1. 61 queries read 125,000 rows and 2.1 MB in 2.4 s.",
        "CRITICAL large-partition in shop.readings",
        "device = 'pump-7' AND \"Site\" = 12",
        str(reports.TOKEN),
        "10.0.0.4, 10.0.0.5",
        "rows: 1,240,000, limit 100,000",
        "size: about 174 MB, limit 100 MB",
        finding.summary,
        finding.source,
        finding.remediation,
        "CREATE TABLE shop.readings_by_day (",
        finding.keyed_confirm + ";",
    ):
        assert expected in text


def test_findings_keep_their_order_and_precede_incomplete_results():
    text = render_plain_text(reports.build_incident_report())
    expected_order = [
        f"{finding.severity.upper()} {finding.check}" for finding in reports.build_incident_report().findings
    ]
    expected_order += ["Could not be checked", "Checked only in part", "There may be more", "5 warnings"]
    assert sorted(expected_order, key=text.index) == expected_order
    assert "5 checks passed, 2 partial, 5 unknown; 1 finding silenced.\n\nTo see the rest" in text
    assert "shop.audit_log, device = 'pump-7' AND \"Site\" = 12 until 2027-02-01: migrating" in text


@pytest.mark.parametrize(
    "expected",
    [
        "shop.products, reads",
        "Token      0\n",
        "shop.users, index users_email_idx",
        f"above {2**60}, up to {2**61}",
        "Missing    id = 1041",
        "WHERE token(customer) = -1000000000000000000;",
        "shop.clicks, shop.events (3% to 12% of the ring seen)",
        "the time limit ended the search",
    ],
)
def test_each_kind_of_subject_is_named(expected):
    assert expected in render_plain_text(reports.build_incident_report())


def test_a_hidden_key_leaves_the_token_and_the_statement_that_finds_it():
    text = render_plain_text(reports.build_incident_report().without_keys())
    assert "pump-7" not in text
    assert "1041" not in text
    assert reports.build_large_partition_finding().confirm in text


def test_a_narrow_terminal_wraps_prose_but_never_cql():
    finding = reports.build_large_partition_finding()
    text = render_terminal_text(reports.build_sample_report(finding))
    assert finding.remediation not in text
    assert finding.remediation in " ".join(text.split())
    assert finding.keyed_confirm + ";\n" in text


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DROP INDEX i", "DROP INDEX i;"),
        ("DROP INDEX i;\n", "DROP INDEX i;"),
        ("grep SELECT system.log", "grep SELECT system.log"),
        ('CREATE TABLE t (\n  "a\nb" int\n)', 'CREATE TABLE t (\n  "a\\nb" int\n);'),
        ("-- it's safe\nDROP INDEX i; -- isn't it", "-- it's safe\nDROP INDEX i; -- isn't it"),
    ],
)
def test_statements_are_ready_to_paste(statement, expected):
    assert format_executable_statement(statement) == expected


@pytest.mark.parametrize("render", [render_plain_text, render_terminal_text])
def test_hostile_text_stays_text(render):
    text = render(reports.build_injection_report())
    assert text.replace("\n", "").isprintable()
    assert f'Partition  "{escape_nonprintable(reports.MARKUP_INJECTION)[:22]}' in text
    assert not re.search(r"^\\u202e", text, re.MULTILINE)


def test_only_nonprintable_characters_are_escaped():
    assert escape_nonprintable("naïve 東京 \\ 'x'") == "naïve 東京 \\ 'x'"
    assert escape_nonprintable("é\x1b\n\u202e\u2066\u200b\x85") == r"é\x1b\n\u202e\u2066\u200b\x85"


def test_an_ascii_terminal_gets_escapes_rather_than_a_traceback():
    report = reports.build_sample_report(reports.build_large_partition_finding(key={"city": "'東京'"}))
    assert r"city = '\u6771\u4eac'" in render_plain_text(report, "ascii")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "No findings"),
        ({"results": ()}, "Nothing was checked"),
        ({"silenced": (reports.build_large_partition_finding(),)}, "No open findings"),
    ],
)
def test_the_summary_without_findings(changes, expected):
    assert summarize_report(replace(reports.build_healthy_report(), **changes)) == expected


@pytest.mark.parametrize("outcome", ["unknown", "partial"])
def test_the_summary_reports_one_incomplete_check(outcome):
    report = reports.build_healthy_report()
    report = replace(report, results=(*report.results, ReportedResult("view-drift", "shop", "v", outcome)))
    assert summarize_report(report) == "No findings, but 1 check is incomplete"


def test_a_failed_cycle_says_so_and_claims_no_coverage():
    text = render_plain_text(reports.build_healthy_report().with_cycle_error("no node answered"))
    assert "The last cycle failed: no node answered" in text
    assert "Nothing was checked" in text
    assert "100%" not in text


def test_a_thousand_tables_stay_short():
    report = reports.build_large_report(findings=0)
    assert "shop.table_0003 and 996 more" in render_plain_text(report)
    assert render_plain_text(report).count("\n") < 20

    results = tuple(
        replace(result, reason=UNCLASSIFIED(text=f"{result.table} timed out")) for result in report.results
    )
    assert "and 992 other reasons" in render_plain_text(replace(report, results=results))
    assert render_plain_text(replace(report, results=results)).count("\n") < 70


def test_it_says_how_old_the_evidence_is():
    text = render_plain_text(reports.build_stale_report())
    assert "The oldest evidence is 5 hours old." in text
    assert "the figures are 20 minutes old; open for 3 days" in text
    assert "shop.readings: 2 ranges set aside" in text
    assert reports.build_stale_report().findings[0].id in text
    assert " old" not in render_plain_text(reports.build_healthy_report())
