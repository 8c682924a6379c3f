"""Distinguishes resolved findings from those that were not checked or that continue under another id."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from auditor.report.models import SEVERITIES, Finding, Report, ResolvedFinding
from auditor.units import DAY

RETENTION_SECONDS = 30 * DAY
MAX_RESOLVED_FINDINGS = 500


class ReportLookup:
    """Indexes a report's results, tables and open findings, to look up why a finding is absent from it."""

    def __init__(self, report: Report) -> None:
        self.results = {(result.check, result.keyspace, result.table): result for result in report.results}
        self._tables = {(table.keyspace, table.table): table for table in report.tables}
        self._open_findings: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
        for finding in report.open_findings:
            self._open_findings[finding.keyspace, finding.table].append(finding)

    def find_successors(self, absent: Finding) -> list[Finding]:
        return [
            finding
            for finding in self._open_findings[absent.keyspace, absent.table]
            if _is_successor(finding, absent)
        ]

    def is_check_inapplicable(self, absent: Finding) -> bool:
        """Returns whether the check of `absent` is enabled but no longer applies, as after DROP INDEX.

        Never true for `twin-drift`: removing an entry from `twins` changes only the settings.
        """
        table = self._tables.get((absent.keyspace, absent.table or ""))
        return (
            table is not None
            and absent.check not in (*table.disabled_checks, "twin-drift")
            and (absent.check, absent.keyspace, absent.table) not in self.results
        )


def _is_successor(new: Finding, old: Finding) -> bool:
    if (old.check, new.check) == ("growing-partition", "large-partition"):
        return new.token == old.token
    if (new.check, new.index, new.operation) != (old.check, old.index, old.operation):
        return False
    if old.token is None:
        return new.token is not None
    # A table-level finding succeeds a partition's finding, unless its severity is lower.
    return new.token is None and SEVERITIES.index(new.severity) >= SEVERITIES.index(old.severity)


def find_resolved_findings(
    previous: Report, report: Report, is_dropped: Callable[[Finding], bool]
) -> tuple[ResolvedFinding, ...]:
    """Returns the resolved findings of `previous` and those that `report` resolves, newest first.

    A check that ran keeps a finding open unless it verified the fix, so its absence means that it is
    resolved.
    """
    lookup, now = ReportLookup(report), report.time
    open_ids = {finding.id for finding in report.open_findings}
    closed = []
    for finding in previous.open_findings:
        if finding.id in open_ids:
            continue
        has_result = (finding.check, finding.keyspace, finding.table) in lookup.results
        last_seen = replace(finding, history=(), levels=(), activity=None, mitigation=None)
        if is_dropped(finding):
            closed.append(ResolvedFinding(last_seen, now, "dropped"))
        elif (has_result or lookup.is_check_inapplicable(finding)) and not lookup.find_successors(finding):
            closed.append(ResolvedFinding(last_seen, now, "fixed"))
    return prune_resolved_findings([*closed, *previous.resolved], report)


def prune_resolved_findings(
    resolved: Iterable[ResolvedFinding], report: Report
) -> tuple[ResolvedFinding, ...]:
    """Drops duplicate, expired and reopened findings, and returns the newest `MAX_RESOLVED_FINDINGS`."""
    seen_ids, kept = {finding.id for finding in report.open_findings}, []
    for entry in sorted(resolved, key=lambda entry: -entry.time):
        if entry.finding.id not in seen_ids and report.time - entry.time <= RETENTION_SECONDS:
            seen_ids.add(entry.finding.id)
            kept.append(entry._replace(time=min(entry.time, report.time)))
    return tuple(kept[:MAX_RESOLVED_FINDINGS])
