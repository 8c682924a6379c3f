"""Reason types, and what outputs and metrics do with their codes and parameters."""

import json
import pickle
import re
from dataclasses import replace
from html import unescape

import pytest

from auditor.checks.base import Check, CheckConfig, CheckConfigs, CheckResult, Limitation
from auditor.checks.reconciler import FindingReconciler
from auditor.client.errors import ErrorKind, ReadError
from auditor.outputs import formatting, markdown
from auditor.outputs.json_report import render_json
from auditor.reasons import general, reads
from auditor.reasons.base import ReasonType
from auditor.reasons.catalog import get_reason_types, restore_reason
from auditor.report.json_reader import read_report
from auditor.report.models import ReportedResult
from auditor.units import DAY, HOUR
from tests.unit import reports
from tests.unit.test_html import ParsedPage
from tests.unit.test_metrics import get_values_by_label, scrape_samples, sum_samples
from tests.unit.test_outputs import MARKDOWN
from tests.unit.test_terminal import render_plain_text

SOURCE_MISSING = ReasonType("source_missing", "{size} is too much", "Add a source.", is_permanent=True)


def render_markdown(report):
    return unescape(MARKDOWN.render("\n".join(markdown.render_report(report))))


def render_page(report):
    return ParsedPage(report).text


parametrize_outputs = pytest.mark.parametrize("render", [render_plain_text, render_page, render_markdown])
parametrize_reason_types = pytest.mark.parametrize(
    "reason_type", get_reason_types().values(), ids=lambda reason_type: reason_type.code
)


def build_report(*reasons, outcome="partial"):
    """Returns a report with one table for each of `reasons`."""
    results = (
        ReportedResult("large-partition", "shop", f"t{n}", outcome, reason=r) for n, r in enumerate(reasons)
    )
    return reports.build_sample_report(results=tuple(results))


def run_cycle(previous, now, result):
    """Returns the report after a cycle at `now` in which one check returns `result`."""
    reconciler = FindingReconciler(previous, (), now)
    reconciler.run_check(
        Check("large-partition", CheckConfig, lambda *_: result), None, CheckConfigs({}), "shop", "t"
    )
    return replace(
        reports.build_sample_report(*reconciler.findings, results=tuple(reconciler.results)),
        time=now,
        tables=(),
    )


@parametrize_reason_types
def test_every_type_formats_with_its_parameters_and_survives_storage(reason_type):
    parameters = {name: f"<{{{name}}}>" for name in reason_type.parameter_names}
    reason = reason_type(**parameters)
    assert re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", reason.code)
    assert all(value in reason.text + reason.command for value in parameters.values())
    assert reason_type.next_step.endswith(".")
    assert not re.search(r"\{\w+\}", reason_type.next_step), "next_step is not formatted"
    assert restore_reason(reason.code, parameters, "earlier wording") == reason


def test_a_code_that_is_declared_twice_is_rejected(monkeypatch):
    monkeypatch.setattr(general, "DUPLICATE", replace(reads.READ_TIMEOUT, template="other"), raising=False)
    with pytest.raises(ValueError, match="read_timeout is declared twice"):
        get_reason_types.__wrapped__()


@pytest.mark.parametrize("code", [None, "from_a_newer_release", "quota_spent"])
def test_a_stored_reason_without_a_matching_type_keeps_its_text(code):
    assert restore_reason(code, {"other": 1}, "stored {text}") == general.UNCLASSIFIED(text="stored {text}")


def test_a_read_error_keeps_its_reason_through_pickling_for_dask():
    error = pickle.loads(pickle.dumps(ReadError(ErrorKind.SKIPPED, reads.COLUMN_MASKED())))
    assert error.reason.type == reads.COLUMN_MASKED


@parametrize_outputs
def test_a_parameter_from_the_cluster_stays_text(render):
    datacenter = "<b>{x}</b> [red]*a*"
    assert datacenter in render(build_report(reads.NO_LOCAL_REPLICA(datacenter=datacenter)))


def test_the_step_does_not_depend_on_words_in_a_parameter():
    reason = reads.NO_LOCAL_REPLICA(datacenter="UNMASK bytes_per_day GRANT ALL ON KEYSPACE a TO b;")
    assert formatting.collect_next_steps(build_report(reason)) == [(reads.NO_LOCAL_REPLICA.next_step, ())]


def test_json_has_the_text_and_the_code_and_loads_with_or_without_the_code(tmp_path):
    document = json.loads(
        render_json(build_report(reads.QUOTA_SPENT(quota="1 GB"), reads.READ_TIMEOUT(), None))
    )
    texts = ["today's budget.bytes_per_day of 1 GB is spent", "reads timed out on the server", None]
    assert [result["reason"] for result in document["results"]] == texts
    assert [result["reason_code"] for result in document["results"]] == ["quota_spent", "read_timeout", None]
    path = tmp_path / "report.json"
    for _ in range(2):
        path.write_text(json.dumps(document))
        assert [result.reason and result.reason.text for result in read_report(path).results] == texts
        for result in document["results"]:
            result.pop("reason_code", None)


@pytest.mark.parametrize(
    ("reason", "findings", "expected"),
    [
        (SOURCE_MISSING(size=1), [], "partial"),
        (SOURCE_MISSING(size=1), [reports.build_hot_partition_finding()], "found"),
        (reads.READ_TIMEOUT(), [], "unknown"),
        (reads.READ_TIMEOUT(), [reports.build_hot_partition_finding()], "unknown"),
    ],
)
def test_only_a_transient_reason_gives_unknown(reason, findings, expected):
    assert CheckResult(findings, Limitation("unknown", reason)).outcome == expected


def test_a_permanent_reason_keeps_findings_open_and_does_not_count_as_an_audit():
    blocked = CheckResult(limitation=Limitation("unknown", SOURCE_MISSING(size=1)))
    found = run_cycle(None, reports.NOW, CheckResult([reports.build_hot_partition_finding()]))
    assert run_cycle(found, reports.NOW + HOUR, blocked).findings == found.findings
    assert not run_cycle(None, reports.NOW, blocked).has_audited_table
    assert run_cycle(
        None, reports.NOW, CheckResult(limitation=Limitation("partial", SOURCE_MISSING(size=1)))
    ).has_audited_table


@parametrize_outputs
def test_a_permanent_reason_is_shown_once_with_its_step(render):
    report = build_report(*(SOURCE_MISSING(size=size) for size in range(30)))
    found = ReportedResult("large-cell", "shop", "other", "found", reason=SOURCE_MISSING(size=99))
    text = render(replace(report, results=(*report.results, found)))
    assert text.count("is too much") == text.count("Add a source.") == 1
    assert "0 is too much (in shop.t0;" in text and "shop.other" in text


def test_transient_reasons_with_different_parameters_are_listed_apart():
    report = build_report(*(reads.REPLICA_NOT_READ(node=f"10.0.0.{n % 2}") for n in range(4)))
    assert len(formatting.group_incomplete_results(report, "partial")) == 2
    assert len(formatting.collect_next_steps(report)) == 1


def test_only_a_transient_reason_accumulates_incomplete_time():
    permanent = CheckResult(limitation=Limitation("unknown", SOURCE_MISSING(size=1)))
    transient = CheckResult(limitation=Limitation("partial", reads.READ_TIMEOUT()))
    report = run_cycle(run_cycle(None, reports.NOW, permanent), reports.NOW + 30 * DAY, permanent)
    samples = scrape_samples(report)
    assert sum_samples(samples, "longest_incomplete_seconds") == sum_samples(samples, "unknown_checks") == 0
    assert get_values_by_label(samples, "source_limited_checks", "reason_code") == {"source_missing": 1}

    samples = scrape_samples(run_cycle(report, report.time + HOUR, transient))
    assert sum_samples(samples, "longest_incomplete_seconds") == HOUR
    assert get_values_by_label(samples, "source_limited_checks", "reason_code") == {}
