"""The finding lifecycle. A finding closes, or drops in severity, only when its check verifies the change."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from auditor.checks.base import Check, CheckConfigs, CheckResult, Limitation
from auditor.logs import log
from auditor.reasons.general import INTERNAL_ERROR
from auditor.report.models import SEVERITIES, Finding, Report, ReportedResult
from auditor.report.severity_history import update_levels

ResultKey = tuple[str, str, str | None]  # check, keyspace, table


class FindingReconciler:
    """Runs checks, and merges their results with the open findings of the previous report."""

    def __init__(self, previous: Report | None, table_ids: Collection[str], now: float) -> None:
        self.results: list[ReportedResult] = []
        self.findings: list[Finding] = []
        self._now = now
        self._open_findings: dict[ResultKey, dict[str, Finding]] = defaultdict(dict)
        self._last_complete_at: dict[ResultKey, float] = {}
        if previous:
            replaced = {(t.keyspace, t.table) for t in previous.tables if t.id not in table_ids}
            for f in previous.open_findings:
                if (f.keyspace, f.table) not in replaced:
                    self._open_findings[f.check, f.keyspace, f.table][f.id] = replace(
                        f, first_seen=f.first_seen or previous.time
                    )
            self._last_complete_at = {
                (r.check, r.keyspace, r.table): r.complete_at or previous.time for r in previous.results
            }

    def run_check(
        self, check: Check, context: object, configs: CheckConfigs, keyspace: str, table: str | None
    ) -> None:
        result_key = check.id, keyspace, table
        try:
            result = check.evaluate(context, configs)
        except Exception as error:
            log.exception("check_failed", check=check.id, keyspace=keyspace, table=table)
            result = CheckResult(
                limitation=Limitation("unknown", INTERNAL_ERROR(exception=type(error).__name__))
            )
        if result is None:
            return
        result = replace(result, findings=self._reconcile_findings(result_key, result))
        is_unknown = result.limitation is not None and result.limitation.outcome == "unknown"
        as_of = result.as_of or (None if is_unknown else self._now)
        # A permanent reason resets `complete_at`, so that a later transient one is timed from its own start.
        is_pending = result.limitation is not None and not result.limitation.reason.type.is_permanent
        complete_at = (
            min(self._last_complete_at.get(result_key, self._now), self._now) if is_pending else self._now
        )
        reason = result.limitation.reason if result.limitation else result.note
        self.results.append(
            ReportedResult(*result_key, result.outcome, result.coverage, reason, as_of, complete_at)
        )
        self.findings += result.findings

    def _reconcile_findings(self, result_key: ResultKey, result: CheckResult) -> list[Finding]:
        earlier, (check, keyspace, table) = self._open_findings[result_key], result_key
        current = (replace(f, check=check, keyspace=keyspace, table=table) for f in result.findings)
        findings = {finding.id: finding for finding in current}
        for id, finding in findings.items():
            first_seen = min(earlier[id].first_seen or self._now, self._now) if id in earlier else self._now
            measured = finding.last_measured or result.as_of or self._now
            levels = update_levels(finding, earlier[id].levels if id in earlier else (), self._now)
            findings[id] = replace(finding, first_seen=first_seen, last_measured=measured, levels=levels)
        for id, before in earlier.items():
            is_downgraded = id not in findings or _get_severity_rank(findings[id]) < _get_severity_rank(
                before
            )
            if is_downgraded and result.is_unverified(before):
                findings[id] = before
        return list(findings.values())


def _get_severity_rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)
