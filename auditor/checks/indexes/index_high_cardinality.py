"""The index-high-cardinality check: values match so few rows that a query contacts many nodes for little
data.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

from auditor.checks.base import TIME_LIMIT_REASON, Check, CheckConfig, CheckConfigs, CheckResult, Limitation
from auditor.checks.context import CheckContext
from auditor.checks.indexes.cardinality import (
    COLLECTOR_NAME,
    TRUNCATED_COVERAGE,
    CardinalityEstimate,
    IndexState,
    format_index_target,
)
from auditor.checks.statistics import ConfidenceInterval
from auditor.config.quantities import Count
from auditor.model.schema import Index
from auditor.reasons import indexes as reasons
from auditor.reasons import reads
from auditor.reasons.base import Reason
from auditor.remediation.indexes import build_drop_index_cql, build_query_table_cql
from auditor.report.models import Finding, MeasuredValue

_INDEX_KIND_NOTES = {
    "legacy": "",
    "sasi": " SASI is also experimental, and deprecated since 5.0.",
    "sai": " SAI copes with many values, but has to ask those nodes too.",
}


class HighCardinalityConfig(CheckConfig):
    min_rows_per_value: Count = 10
    min_table_rows: Count = 10_000


def compute_query_fanout(context: CheckContext) -> int:
    """The fewest nodes that between them hold the whole ring."""
    return ceil(
        len(context.ring.local_nodes) / max(1, context.ring.count_local_replicas(context.table.replication))
    )


def is_cardinality_too_high(
    context: CheckContext, estimate: CardinalityEstimate, config: HighCardinalityConfig
) -> bool | None:
    """True if values match too few rows. None while a confidence interval contains its threshold."""
    limit = max(config.min_rows_per_value, compute_query_fanout(context))
    if estimate.table_rows.high < config.min_table_rows:
        return False
    if not estimate.distinct_values.value:
        return False if estimate.coverage == 1 or estimate.rows_sampled >= config.min_table_rows else None
    if estimate.rows_per_value.low >= limit:
        return False
    return (
        True
        if estimate.rows_per_value.high < limit and estimate.table_rows.low >= config.min_table_rows
        else None
    )


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    config = configs[HighCardinalityConfig]
    indexes = [i for i in context.table.indexes if not (i.column and i.column.type.name == "vector")]
    return evaluate_indexes(
        context,
        indexes,
        lambda estimate: is_cardinality_too_high(context, estimate, config),
        lambda index, estimate: _build_finding(context, index, estimate, config),
    )


def evaluate_indexes(
    context: CheckContext,
    indexes: Sequence[Index],
    is_violation: Callable[[CardinalityEstimate], bool | None],
    build_finding: Callable[[Index, CardinalityEstimate], Finding],
) -> CheckResult | None:
    if not indexes:
        return None
    findings, reasons_by_index, estimates = [], {}, []
    collector_error = context.collector_errors.get(COLLECTOR_NAME)
    for index in indexes:
        estimate = context.table_state.get_or_create(IndexState).indexes.get(index.name)
        if estimate is None or estimate.target != format_index_target(index) or index.is_unmeasurable:
            reasons_by_index[index.name] = (
                _get_unmeasurable_reason(index) or collector_error or TIME_LIMIT_REASON
            )
            continue
        estimates.append(estimate)
        result = is_violation(estimate)
        if result:
            findings.append(replace(build_finding(index, estimate), last_measured=estimate.time or None))
        elif context.is_stale(estimate.time):
            reasons_by_index[index.name] = collector_error or reasons.SAMPLE_OUTDATED()
        elif result is None or not estimate.is_upper_bounded:
            reasons_by_index[index.name] = collector_error or _get_inconclusive_reason(estimate)
    reason = min(reasons_by_index.values(), key=lambda reason: reason.type.is_permanent, default=None)
    limitation = Limitation("partial" if estimates else "unknown", reason) if reason else None
    if unknown_reason := context.get_unknown_reason(COLLECTOR_NAME):
        limitation = Limitation("unknown", unknown_reason)
    coverage, as_of = (
        min(values, default=0) for values in ([f.coverage for f in estimates], [f.time for f in estimates])
    )
    return CheckResult(
        findings, limitation, coverage, as_of or None, lambda previous: previous.index in reasons_by_index
    )


def _get_unmeasurable_reason(index: Index) -> Reason | None:
    if index.kind == "custom" or index.column is None:
        return reasons.CUSTOM_INDEX(index=index.name)
    if index.analyzed:
        return reasons.ANALYZED_INDEX(index=index.name)
    return reads.COLUMN_MASKED() if index.column.masked else None


def _get_inconclusive_reason(estimate: CardinalityEstimate) -> Reason:
    if estimate.coverage == 1:
        return reasons.COUNT_INCONCLUSIVE()
    if estimate.coverage >= TRUNCATED_COVERAGE:
        return reasons.PARTITION_NOT_READ()
    return reasons.SAMPLE_INCONCLUSIVE() if estimate.is_upper_bounded else reasons.SAMPLE_UNBOUNDED()


def to_measured_value(
    estimate: ConfidenceInterval, limit: int | None = None, digits: int | None = None
) -> MeasuredValue:
    value, low, high = (round(number, digits) for number in estimate)
    return (
        MeasuredValue(value, "measured", limit)
        if estimate.low == estimate.high
        else MeasuredValue(value, "estimated", limit, (low, high))
    )


def _build_finding(
    context: CheckContext, index: Index, estimate: CardinalityEstimate, config: HighCardinalityConfig
) -> Finding:
    assert index.column
    fanout, table = compute_query_fanout(context), context.table
    fanout_text = f"at least {fanout} nodes" if fanout > 1 else "more and more nodes as the cluster grows"
    return Finding(
        "info" if index.kind == "sai" else "warning",
        f"Each value of {index.column.name} matches very few rows. To find them without the partition key, "
        f"a query must search the whole ring, which takes {fanout_text}.{_INDEX_KIND_NOTES[index.kind]}",
        f"Create a table whose partition key is {index.column.name}, and have the application write it beside this one. "
        f"Once it is filled and the queries use it, run {build_drop_index_cql(table, index)}",
        {
            "rows_per_value": to_measured_value(
                estimate.rows_per_value, max(config.min_rows_per_value, fanout), 2
            ),
            "distinct_values": to_measured_value(estimate.distinct_values),
            "rows_sampled": MeasuredValue(estimate.rows_sampled),
            "nodes_to_ask": MeasuredValue(fanout, "at-least"),
        },
        index=index.name,
        statements=(build_query_table_cql(table, index),),
    )


CHECK = Check("index-high-cardinality", HighCardinalityConfig, evaluate_check)
