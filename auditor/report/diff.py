"""The difference between two reports."""

from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.report.models import SEVERITIES, Finding, Report, TableProfile
from auditor.report.resolved_findings import ReportLookup
from auditor.report.severity_history import compare_severity

MAX_GROWN_TABLES = 10


class FindingChange(NamedTuple):
    finding: Finding
    before: Finding | None = None
    reason: str | None = None  # why the newer report cannot confirm that it is resolved


class TableGrowth(NamedTuple):
    before: TableProfile
    after: TableProfile
    bytes: int


@dataclass
class ReportDiff:
    old: Report
    new: Report
    opened: list[FindingChange] = field(default_factory=list)
    worse: list[FindingChange] = field(default_factory=list)
    better: list[FindingChange] = field(default_factory=list)
    resolved: list[FindingChange] = field(default_factory=list)
    # Absent from the newer report, which cannot confirm that they are resolved.
    unverified: list[FindingChange] = field(default_factory=list)
    unchanged_count: int = 0
    grown_tables: list[TableGrowth] = field(default_factory=list)

    @property
    def regressions(self) -> list[Finding]:
        return [change.finding for change in (*self.opened, *self.worse)]


def compare_reports(old: Report, new: Report) -> ReportDiff:
    """Returns the changes from `old` to `new`. Findings that `new` silences are omitted."""
    diff, lookup = ReportDiff(old, new, grown_tables=_find_grown_tables(old, new)), ReportLookup(new)
    predecessors = {finding.id: finding for finding in old.open_findings}
    open_ids, resolved_ids = {f.id for f in new.open_findings}, {entry.finding.id for entry in new.resolved}
    for absent in [finding for id, finding in predecessors.items() if id not in open_ids]:
        if successors := lookup.find_successors(absent):
            # Match the absent finding to at most one successor. Any other successor is reported as new.
            if successor := next(
                (candidate for candidate in successors if candidate.id not in predecessors), None
            ):
                predecessors[successor.id] = absent
            else:
                diff.unverified.append(
                    FindingChange(absent, reason="it may go on as another finding in its table")
                )
        elif absent.id not in resolved_ids and (reason := _get_unverified_reason(lookup, absent)):
            diff.unverified.append(FindingChange(absent, reason=reason))
        else:
            diff.resolved.append(FindingChange(absent))
    for finding in new.findings:
        if (predecessor := predecessors.get(finding.id)) is None:
            diff.opened.append(FindingChange(finding))
        elif change_direction := _compare_with_predecessor(predecessor, finding):
            (diff.worse if change_direction > 0 else diff.better).append(FindingChange(finding, predecessor))
        else:
            diff.unchanged_count += 1
    return diff


def _compare_with_predecessor(before: Finding, after: Finding) -> int:
    if before.id == after.id:
        return compare_severity(before, after)
    # Their evidence is not comparable. At equal severity, growing-partition to large-partition is worse.
    return SEVERITIES.index(after.severity) - SEVERITIES.index(before.severity) or before.check != after.check


def _get_unverified_reason(lookup: ReportLookup, absent: Finding) -> str | None:
    result = lookup.results.get((absent.check, absent.keyspace, absent.table))
    if result is None:
        missing_check_reason = (
            "the newer report lacks this check: it was off, or the table was left out or dropped"
        )
        return None if lookup.is_check_inapplicable(absent) else missing_check_reason
    return str(result.reason or f"the check was {result.outcome}") if result.is_incomplete else None


def _find_grown_tables(old: Report, new: Report) -> list[TableGrowth]:
    old_tables = {(table.keyspace, table.table): table for table in old.tables}
    grown = [
        TableGrowth(before, table, table.disk_bytes - before.disk_bytes)
        for table in new.tables
        if (before := old_tables.get((table.keyspace, table.table)))
        and before.disk_bytes is not None
        and table.disk_bytes is not None
        and table.disk_bytes > before.disk_bytes
    ]
    return sorted(grown, key=lambda growth: -growth.bytes)[:MAX_GROWN_TABLES]
