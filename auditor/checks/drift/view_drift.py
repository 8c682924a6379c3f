"""A materialized view that no longer matches its base table."""

import shlex
from collections.abc import Callable

from auditor.checks.base import TIME_LIMIT_REASON, Check, CheckConfig, CheckConfigs, CheckResult, Limitation
from auditor.checks.context import CheckContext
from auditor.checks.drift.state import (
    COLLECTOR_NAME,
    DRIFT_KINDS,
    TARGET_SAMPLE_ROWS,
    ComparisonResult,
    DriftedKeys,
    DriftKind,
    DriftState,
    estimate_drift_rate,
    merge_comparisons,
)
from auditor.config.quantities import Duration, Ratio
from auditor.model.table_pairs import TablePair
from auditor.reasons import drift as reasons
from auditor.reasons import reads
from auditor.reasons.base import Reason
from auditor.report.models import DriftedRowExample, Finding, MeasuredValue, Mitigation

MAX_EXAMPLES = 6
MIN_INCREASE = 10  # rows, and per cent
_DRIFT_DESCRIPTIONS: dict[DriftKind, str] = {
    "missing": "lacks rows",
    "orphaned": "has rows that should not be there",
    "stale": "has rows with other values",
}


class DriftConfig(CheckConfig):
    critical_share: Ratio = 0.01
    confirm_after: Duration = 3


class ViewDriftConfig(DriftConfig):
    pass


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    if not context.table.base_table_name:
        return None
    return evaluate_pair(context, configs[ViewDriftConfig], _describe_rebuild)


def _describe_rebuild(pair: TablePair, _: ComparisonResult) -> str:
    rebuild = (
        f"Rebuild the view: note its DESCRIBE, run DROP MATERIALIZED VIEW {pair.copy.cql_name}, "
        "and create it again. Reads of it are incomplete until the build ends."
    )
    if not _can_be_replica_lag(pair):
        return f"With one replica, repair cannot fix this. {rebuild}"
    return f"{_describe_repair(pair)} Only if the rows still differ: {rebuild}"


def _can_be_replica_lag(pair: TablePair) -> bool:
    """True for a replicated view. The dynamic snitch can route every read to one lagging replica."""
    return (
        bool(pair.copy.base_table_name)
        and sum(replica_count for _, replica_count in pair.copy.replication.factors) > 1
    )


def _describe_repair(pair: TablePair) -> str:
    return (
        f"Run `nodetool repair --full` on {pair.source.name} and then on {pair.copy.name}, and audit again."
    )


def _build_mitigation(pair: TablePair) -> Mitigation:
    return Mitigation(
        "Make the replicas agree: run the first command on every node, one node at a time, and then the second. "
        "Repair reads both tables whole and streams what differs, which slows the nodes. "
        "It brings a deleted row back if a replica missed the delete more than gc_grace_seconds ago.",
        tuple(
            f"nodetool repair --full -pr {shlex.join(table.full_name)}" for table in (pair.source, pair.copy)
        ),
    )


def evaluate_pair(
    context: CheckContext,
    config: DriftConfig,
    describe_remediation: Callable[[TablePair, ComparisonResult], str],
) -> CheckResult:
    pair, collector_error, comparisons = (
        context.table_pair,
        context.collector_errors.get(COLLECTOR_NAME),
        context.table_state.get_or_create(DriftState).comparisons,
    )
    if pair is None:
        return CheckResult(
            limitation=Limitation("unknown", collector_error or reasons.SOURCE_TABLE_MISSING())
        )
    if pair.mismatch_reason:
        return CheckResult(limitation=Limitation("unknown", _get_mismatch_reason(pair, pair.mismatch_reason)))
    if not comparisons:
        return CheckResult(limitation=Limitation("unknown", collector_error or TIME_LIMIT_REASON), coverage=0)
    comparison = merge_comparisons(comparisons)
    findings = (
        [_build_finding(context, pair, comparison, config, describe_remediation)]
        if comparison.drifted_row_count
        else []
    )
    reason = collector_error or _get_incomplete_reason(context, comparison)
    limitation = (
        Limitation("unknown" if context.get_unknown_reason(COLLECTOR_NAME) else "partial", reason)
        if reason
        else None
    )
    # Drift stays in `comparisons` until its rows match, so no earlier finding is unverified.
    return CheckResult(findings, limitation, comparison.coverage, comparisons[0].time, lambda previous: False)


def _get_mismatch_reason(pair: TablePair, cause: str) -> Reason:
    if not pair.copy.base_table_name:
        return reasons.TWIN_NOT_COMPARABLE(cause=cause)
    if any(column.masked for column in pair.copy.columns):
        return reads.COLUMN_MASKED()
    return reasons.VIEW_NOT_COMPARABLE(cause=cause)


def _get_incomplete_reason(context: CheckContext, comparison: ComparisonResult) -> Reason | None:
    if comparison.has_transient_limitation:
        return comparison.limitation
    if context.is_stale(comparison.time):
        return reasons.COMPARISON_OUTDATED()
    if not comparison.is_sample and comparison.coverage < 1:
        return reasons.RING_NOT_COMPARED()
    if (
        not comparison.limitation
        and comparison.is_sample
        and comparison.source_rows_checked < TARGET_SAMPLE_ROWS
    ):
        return reasons.SAMPLE_TOO_SMALL(min_rows=TARGET_SAMPLE_ROWS)
    return comparison.limitation


def _build_finding(
    context: CheckContext,
    pair: TablePair,
    comparison: ComparisonResult,
    config: DriftConfig,
    describe_remediation: Callable[[TablePair, ComparisonResult], str],
) -> Finding:
    drifted, counts, is_exact = (
        comparison.drifted_row_count,
        comparison.counts,
        comparison.coverage == 1 and not comparison.limitation,
    )
    share = estimate_drift_rate(context.table_state.get_or_create(DriftState).comparisons)
    is_increasing = (
        0
        < comparison.previous_drifted_rows
        <= min(drifted - MIN_INCREASE, drifted / (1 + MIN_INCREASE / 100))
    )
    is_critical = is_increasing or (share.value if is_exact else share.low) >= config.critical_share
    interval = None if is_exact else (share.low, share.high)
    measured_values = {
        "drifted_rows": MeasuredValue(drifted, "measured" if is_exact else "at-least", 0),
        **{
            str(kind): MeasuredValue(counts.get(kind, 0), "measured" if is_exact else "at-least")
            for kind in DRIFT_KINDS
        },
        "rows_checked": MeasuredValue(comparison.source_rows_checked),
        "share": MeasuredValue(share.value, "measured" if is_exact else "estimated", None, interval),
    }
    diverged = counts.get("diverged", 0)
    summary, remediation = [], []
    if diverged:
        summary.append(f"Replicas disagree about rows of {pair.source.name} or {pair.copy.name}.")
    if diverged and (drifted == diverged or not pair.copy.base_table_name):
        remediation.append(_describe_repair(pair))
    if drifted > diverged:
        *others, last = (text for kind, text in _DRIFT_DESCRIPTIONS.items() if counts.get(kind))
        description = " and ".join(filter(None, [", ".join(others), last]))
        summary.append(
            f"Compared with {pair.source.name}, {pair.copy.name} {description}, so its readers get wrong answers."
        )
        remediation.append(describe_remediation(pair, comparison))
    summary += ["More rows differ than at the last comparison."] * is_increasing
    examples = _build_examples(context, pair, comparison)
    return Finding(
        "critical" if is_critical else "warning",
        " ".join(summary),
        " ".join(remediation),
        measured_values,
        confirm=examples[0].confirm if examples else None,
        examples=examples,
        last_measured=comparison.time,
        mitigation=_build_mitigation(pair) if diverged or _can_be_replica_lag(pair) else None,
    )


def _build_examples(
    context: CheckContext, pair: TablePair, comparison: ComparisonResult
) -> tuple[DriftedRowExample, ...]:
    kinds = [kind for kind in DRIFT_KINDS if comparison.counts.get(kind)]
    examples = []
    for kind in kinds:
        for row in [row for row in comparison.examples if row.kind == kind][: MAX_EXAMPLES // len(kinds)]:
            table, _ = pair.get_table_and_columns(row.in_copy)
            key = table.format_key_literals(context.table_state.get_or_create(DriftedKeys).get(row))
            examples.append(DriftedRowExample(kind, row.token, table.build_key_lookup_query(row.token), key))
    return tuple(examples)


CHECK = Check("view-drift", ViewDriftConfig, evaluate_check)
