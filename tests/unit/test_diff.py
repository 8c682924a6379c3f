"""The `diff` command, on saved JSON reports."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from auditor.cli import cli
from auditor.outputs import diff_report, markdown
from auditor.outputs.json_report import render_json, serialize_finding
from auditor.reasons.general import UNCLASSIFIED
from auditor.report import json_reader
from auditor.report.diff import compare_reports
from auditor.report.models import MeasuredValue, ReportedResult
from auditor.units import DAY, GB
from tests.unit import reports
from tests.unit.test_outputs import MARKDOWN

# Written by release 0.1.0. Never regenerate it.
RELEASED_REPORT_PATH = Path(__file__).with_name("report-0.1.0.json")
LARGE_PARTITION_FINDING = reports.build_large_partition_finding(
    severity="warning", evidence={"rows": MeasuredValue(200_000, limit=100_000)}
)


def build_weekly_reports():
    hot, tombstones, drift = (
        reports.build_hot_partition_finding(),
        reports.build_tombstone_range_finding(),
        reports.build_view_drift_finding(),
    )
    old = reports.build_sample_report(
        LARGE_PARTITION_FINDING,
        hot,
        tombstones,
        drift,
        reports.build_replication_finding(),
        time=reports.NOW - 7 * DAY,
    )
    new = reports.build_sample_report(
        reports.build_outage_finding().without_keys(),
        replace(LARGE_PARTITION_FINDING, evidence={"rows": MeasuredValue(400_000, limit=100_000)}),
        replace(hot, severity="info"),
        reports.build_replication_finding(),
    )
    results = (
        ReportedResult(tombstones.check, "shop", "jobs", "passed", 1),
        ReportedResult(drift.check, "shop", drift.table, "partial", 0.1, UNCLASSIFIED(text="out of time")),
    )
    before = reports.build_table_profile("readings"), reports.build_table_profile("jobs")
    after = replace(before[0], disk_bytes=5 * GB), before[1]
    return replace(old, tables=before), replace(new, results=new.results + results, tables=after)


@pytest.fixture
def diff(tmp_path):
    def diff(old, new, *options, encode=str.encode):
        files = [tmp_path / "old.json", tmp_path / "new.json"]
        for file, report in zip(files, (old, new), strict=True):
            file.write_bytes(report if isinstance(report, bytes) else encode(render_json(report)))
        return CliRunner().invoke(cli, ["diff", *map(str, files), *options], standalone_mode=False)

    return diff


def test_every_kind_of_change(diff):
    document = json.loads(diff(*build_weekly_reports(), "--format", "json").stdout)
    assert {
        name: [f["table"] for f in document[name]]
        for name in diff_report.group_changes(compare_reports(*build_weekly_reports()))
    } == {
        "new": ["readings"],
        "worse": ["readings"],
        "better": ["products"],
        "resolved": ["jobs"],
        "unseen": ["orders_by_customer"],
    }
    assert (document["unchanged"], document["unseen"][0]["reason"]) == (1, "out of time")
    assert [(entry["table"], entry["grew_bytes"]) for entry in document["tables"]] == [("readings", 3.2 * GB)]
    for output_format in "text", "markdown":
        text = diff(*build_weekly_reports(), "--format", output_format).stdout
        assert "rows: 400,000, was 200,000" in text and "shop.readings: +3.2 GB on disk, to 5 GB" in text
        assert "1 new, 1 worse, 1 better, 1 resolved, 1 not seen again, 1 unchanged." in text


def test_only_what_is_new_or_worse_can_fail(diff):
    old, new = build_weekly_reports()
    results = [diff(old, new), diff(old, new, "--fail-on", "critical"), diff(new, new, "--fail-on", "info")]
    assert [result.return_value for result in results] == [0, 1, 0]


@pytest.mark.parametrize(
    ("changes", "is_resolved"),
    [
        ({"results": (ReportedResult(LARGE_PARTITION_FINDING.check, "shop", "readings", "passed"),)}, True),
        ({"results": (ReportedResult(LARGE_PARTITION_FINDING.check, "shop", "readings", "found"),)}, True),
        (
            {
                "results": (
                    ReportedResult(
                        LARGE_PARTITION_FINDING.check,
                        "shop",
                        "readings",
                        "found",
                        reason=UNCLASSIFIED(text="in part"),
                    ),
                )
            },
            False,
        ),
        ({"results": (ReportedResult(LARGE_PARTITION_FINDING.check, "shop", "readings", "unknown"),)}, False),
        ({}, False),
        (
            {
                "tables": (
                    replace(
                        reports.build_table_profile("readings"),
                        disabled_checks=(LARGE_PARTITION_FINDING.check,),
                    ),
                )
            },
            False,
        ),
        ({"tables": (reports.build_table_profile("readings"),)}, True),
        ({"resolved": (reports.ResolvedFinding(LARGE_PARTITION_FINDING, reports.NOW),)}, True),
    ],
)
def test_an_absent_finding_is_resolved_only_if_the_newer_report_evaluated_it(diff, changes, is_resolved):
    document = json.loads(
        diff(
            reports.build_sample_report(LARGE_PARTITION_FINDING),
            reports.build_sample_report(**changes),
            "--format",
            "json",
        ).stdout
    )
    assert (len(document["resolved"]), len(document["unseen"])) == (is_resolved, not is_resolved)


def test_a_finding_that_gains_a_token_or_exceeds_its_threshold_matches_its_predecessor():
    def count_changes(before, *after):
        changes = compare_reports(reports.build_sample_report(before), reports.build_sample_report(*after))
        return len(changes.opened), len(changes.worse), len(changes.resolved + changes.unverified)

    tokenless = replace(LARGE_PARTITION_FINDING, token=None)
    assert (
        len(
            compare_reports(
                reports.build_sample_report(tokenless, LARGE_PARTITION_FINDING),
                reports.build_sample_report(LARGE_PARTITION_FINDING),
            ).unverified
        )
        == 1
    )
    assert count_changes(tokenless, LARGE_PARTITION_FINDING) == (0, 0, 0)
    assert count_changes(tokenless, LARGE_PARTITION_FINDING, replace(LARGE_PARTITION_FINDING, token=1)) == (
        1,
        0,
        0,
    )
    assert count_changes(
        replace(LARGE_PARTITION_FINDING, check="growing-partition"), LARGE_PARTITION_FINDING
    ) == (
        0,
        1,
        0,
    )


def test_a_finding_reads_back_as_it_was_written(tmp_path):
    report = reports.build_sample_report(
        reports.build_outage_finding(),
        *reports.build_incident_report().findings,
        *reports.build_stale_report().findings,
    )
    (tmp_path / "r").write_text(render_json(report))
    parsed_findings = json_reader.read_report(tmp_path / "r").findings
    assert list(map(serialize_finding, parsed_findings)) == list(map(serialize_finding, report.findings))


def test_the_released_version_serves_as_the_older_report(diff):
    old = json_reader.read_report(RELEASED_REPORT_PATH)
    assert len(old.findings) > 3 and "id" not in json.loads(RELEASED_REPORT_PATH.read_text())["findings"][0]
    new = replace(old, findings=(LARGE_PARTITION_FINDING, *old.findings), time=old.time + DAY)
    assert (
        f"1 new, 0 worse, 0 better, 0 resolved, {len(old.findings)} unchanged"
        in diff(RELEASED_REPORT_PATH.read_bytes(), new).stdout
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_windows_saves_them(diff, encoding):
    windows = diff(*build_weekly_reports(), encode=lambda text: text.replace("\n", "\r\n").encode(encoding))
    assert windows.stdout == diff(*build_weekly_reports()).stdout != ""


def build_corrupt_report(old, new):
    return render_json(reports.build_sample_report(LARGE_PARTITION_FINDING)).replace(old, new).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"shop: 3 of 3 nodes reached", "not JSON (line 1, column 1); save one with `audit --format json`"),
        (b"\x1f\x8b\x08\xff", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not an audit's report"),
        (b'{"error": "no cycle has finished yet"}', "not an audit's report"),
        (build_corrupt_report('"format": 1', '"format": 2'), "format is not 1"),
        (build_corrupt_report("200000", "NaN"), "findings[0].evidence.rows.value should be a number"),
        (build_corrupt_report('"warning"', "[]"), "findings[0].severity should be one of"),
        (build_corrupt_report(f'"{reports.TOKEN}"', "-4.06e18"), "findings[0].token should be text"),
        (build_corrupt_report("2027-01-02T", "02/01/2027 "), "time should be a time"),
        (b" " * 200_001, "larger than 200 kB"),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_an_invalid_file_is_reported_with_its_name_and_cause(diff, content, cause, monkeypatch):
    monkeypatch.setattr(json_reader, "MAX_REPORT_BYTES", 200_000)
    result = diff(content, reports.build_healthy_report())
    assert (result.return_value, result.stdout) == (2, "")
    assert "old.json: " in result.stderr and cause in result.stderr


def test_reports_in_the_wrong_order_are_refused(diff):
    assert "name the older one first" in diff(*reversed(build_weekly_reports())).exception.message


def test_markup_and_control_characters_are_escaped(diff):
    old, new = (
        reports.build_sample_report(),
        replace(reports.build_injection_report(), silenced=reports.build_injection_report().findings),
    )
    assert diff(old, new).stdout.replace("\n", "").isprintable()
    for text in diff(old, new, "--format", "markdown").stdout, "\n".join(markdown.render_report(new)):
        assert text.replace("\n", "").isprintable()
        assert "<img" not in MARKDOWN.render(text) and "&lt;img" in MARKDOWN.render(text)


def test_it_starts_without_the_heavy_imports():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "auditor",
        "diff",
        RELEASED_REPORT_PATH,
        RELEASED_REPORT_PATH,
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"pydantic", "rich", "asyncio", "cassandra", "jinja2"}
