"""The rows under "What changed". Each is shown while the chosen time lies in its period."""

import math
from typing import NamedTuple

from auditor.outputs.diff_report import format_change_detail, group_changes
from auditor.outputs.formatting import format_evidence_values, format_finding_change
from auditor.report.diff import ReportDiff
from auditor.report.models import Finding, Report
from auditor.report.severity_history import iter_less_severe_periods


class TimelineRow(NamedTuple):
    kind: str
    finding: Finding
    detail: str
    start: float = 0
    end: float = math.inf  # when the change occurred


def build_history_rows(report: Report) -> list[TimelineRow] | None:
    """Returns the report's changes, or None if it is the first report, whose findings never count as new."""
    if (history_start := report.history_since) is None:
        return None
    rows = [
        TimelineRow("new", finding, format_evidence_values(finding)[0], end=finding.first_seen)
        for finding in report.findings
        if finding.first_seen and finding.first_seen > history_start
    ]
    rows += [
        TimelineRow("worse", finding, format_finding_change(level, finding), level.time, end)
        for finding in report.findings
        for level, end in iter_less_severe_periods(finding)
    ]
    for finding, time, resolution in report.resolved:
        detail = f"it had {format_evidence_values(finding)[0]}" + "; its table was dropped" * (
            resolution == "dropped"
        )
        rows.append(TimelineRow("resolved", finding, detail, end=time))
    return rows


def build_baseline_rows(diff: ReportDiff) -> list[TimelineRow]:
    return [
        TimelineRow(kind, change.finding, format_change_detail(kind, change))
        for kind, changes in group_changes(diff).items()
        for change in changes
    ]
