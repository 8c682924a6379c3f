"""The costly-query check: a statement whose cost to the cluster is far out of proportion to its result."""

from collections.abc import Iterator, Mapping

from auditor.checks.base import TIME_LIMIT_REASON, Check, CheckConfig, CheckConfigs, CheckResult, Limitation
from auditor.checks.context import CheckContext
from auditor.checks.traffic.request_sampler import SOURCE
from auditor.checks.traffic.state import COLLECTOR_NAME, TrafficSamples, TrafficState
from auditor.checks.traffic.statement_resolver import PREPARED_STATEMENTS_TABLE
from auditor.checks.traffic.workload import (
    MIN_STATEMENT_SAMPLES,
    StatementStats,
    TableWorkload,
    select_reason,
)
from auditor.config.quantities import Count, Duration
from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.cql.text import quote_identifiers
from auditor.model.normalized_statement import AntiPattern, NormalizedStatement
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason
from auditor.remediation.costly_query import build_query_mitigation, build_query_remediation
from auditor.report.models import Finding, MeasuredValue, MeasurementBasis
from auditor.sources.metrics import get_count_lower_bound

COLLECTION_OVERWRITE = "collection-overwrite"
ANTI_PATTERN_DESCRIPTIONS: Mapping[AntiPattern, str] = {
    "filtering": "filters across partitions, so every node reads rows only to throw them away",
    "scan": "reads the whole table, from every node",
    "large-in": "names many partitions in one IN, and its coordinator must wait for them all",
    "multi-partition-batch": "writes many partitions in one batch, which its coordinator must hold and pass on",
    "wide-read": "reads a long partition from end to end",
}


class CostlyQueryConfig(CheckConfig):
    max_partitions: Count = 50
    max_rows: Count = DEFAULT_FETCH_SIZE
    sample_for: Duration = 5

    def classify_statement(self, stats: StatementStats) -> AntiPattern | None:
        # A node's row histogram is per page, so the threshold is capped at the fetch size.
        return stats.detect_anti_pattern(self.max_partitions, min(self.max_rows, DEFAULT_FETCH_SIZE))


def find_running_anti_patterns(
    workload: TableWorkload, config: CostlyQueryConfig
) -> dict[AntiPattern, StatementStats]:
    """Returns, for each anti-pattern, the significant statement that takes the most time."""
    significant = (stats for stats in reversed(workload.statements) if stats.is_significant)
    return {
        anti_pattern: stats for stats in significant if (anti_pattern := config.classify_statement(stats))
    }


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult:
    config, samples = configs[CostlyQueryConfig], context.table_state.get_or_create(TrafficSamples)
    if samples.sampled_at is None:
        return CheckResult(
            limitation=Limitation("unknown", context.collector_errors.get(COLLECTOR_NAME, TIME_LIMIT_REASON))
        )
    workload = samples.workload
    running = find_running_anti_patterns(workload, config)
    findings = [
        _build_running_finding(context, anti_pattern, stats, config)
        for anti_pattern, stats in running.items()
    ]
    prepared = {
        f.kind: f for f in _iter_prepared_findings(context, workload, config) if f.kind not in running
    }
    limitation = None
    reason = select_reason(
        [workload.limitation, _find_rare_statement(workload, config), workload.prepared_reason]
    )
    if reason and not samples.is_idle:
        limitation = Limitation(
            "partial" if workload.is_polled or workload.prepared is not None else "unknown", reason
        )
    recent_anti_patterns = context.table_state.get_or_create(TrafficState).anti_patterns

    def is_unverified(previous: Finding) -> bool:
        if previous.severity == "info":
            return (
                workload.prepared is None or bool(workload.prepared_reason)
            ) and previous.kind not in prepared
        return previous.kind in recent_anti_patterns

    return CheckResult(
        [*findings, *prepared.values()],
        limitation,
        as_of=samples.sampled_at,
        unverified_predicate=is_unverified,
    )


def _find_rare_statement(workload: TableWorkload, config: CostlyQueryConfig) -> Reason | None:
    """Return a reason if a costly statement was sampled, but too rarely for a finding."""
    reported_kinds = find_running_anti_patterns(workload, config)
    for stats in workload.statements:
        if (kind := config.classify_statement(stats)) and kind not in reported_kinds:
            return reasons.STATEMENT_SAMPLED_RARELY(
                kind=kind, sample_count=stats.sample_count, required_count=MIN_STATEMENT_SAMPLES
            )
    return None


def _build_running_finding(
    context: CheckContext, anti_pattern: AntiPattern, stats: StatementStats, config: CostlyQueryConfig
) -> Finding:
    measured_values = {}
    if anti_pattern == "wide-read":
        measured_values["rows"] = MeasuredValue(
            max(get_count_lower_bound(stats.rows_per_page), 1), "at-least"
        )
    elif stats.partition_count:
        basis: MeasurementBasis = "measured" if stats.is_partition_count_exact else "estimated"
        measured_values["partitions"] = MeasuredValue(
            round(stats.partition_count), basis, config.max_partitions
        )
    measured_values["milliseconds"] = MeasuredValue(round(1000 * stats.duration_seconds, 1), "estimated")
    measured_values["requests_per_second"] = MeasuredValue(round(stats.rate, 2), "estimated")
    remediation, statements = build_query_remediation(context.table, anti_pattern, stats.statement)
    return Finding(
        "warning",
        f"The application runs a statement that {ANTI_PATTERN_DESCRIPTIONS[anti_pattern]}.",
        remediation,
        measured_values,
        kind=anti_pattern,
        statement=stats.statement.text,
        statements=statements,
        source=SOURCE,
        mitigation=build_query_mitigation(context, anti_pattern, stats.statement),
    )


def _iter_prepared_findings(
    context: CheckContext, workload: TableWorkload, config: CostlyQueryConfig
) -> Iterator[Finding]:
    all_statements = sorted(
        {*(workload.prepared or ()), *(stats.statement for stats in workload.statements)}, key=str
    )
    for statement in all_statements:
        if statement in (workload.prepared or ()) and (anti_pattern := _classify_by_text(statement, config)):
            remediation, statements = build_query_remediation(context.table, anti_pattern, statement)
            similar_count = sum(_classify_by_text(other, config) == anti_pattern for other in all_statements)
            yield Finding(
                "info",
                f"A client has prepared a statement that {ANTI_PATTERN_DESCRIPTIONS[anti_pattern]}. It was not seen running often.",
                remediation,
                {"statements": MeasuredValue(similar_count)},
                kind=anti_pattern,
                statement=statement.text,
                statements=statements,
                source=PREPARED_STATEMENTS_TABLE,
            )
        if statement.overwritten_collections:
            yield Finding(
                "info",
                f"A statement replaces a collection whole ({quote_identifiers(statement.overwritten_collections)}). Each such write leaves a "
                "tombstone that compaction must carry, and that no read warns of.",
                "Add and remove elements with `+` and `-`. If it is always written whole, store it in a frozen column.",
                {"collections": MeasuredValue(len(statement.overwritten_collections))},
                kind=COLLECTION_OVERWRITE,
                statement=statement.text,
            )


def _classify_by_text(statement: NormalizedStatement, config: CostlyQueryConfig) -> AntiPattern | None:
    """Returns the anti-pattern that the statement's text alone proves, if any."""
    is_large_in = (
        statement.anti_pattern == "large-in" and (statement.max_partition_count or 0) > config.max_partitions
    )
    return statement.anti_pattern if is_large_in or statement.anti_pattern in ("filtering", "scan") else None


CHECK = Check("costly-query", CostlyQueryConfig, evaluate_check)
