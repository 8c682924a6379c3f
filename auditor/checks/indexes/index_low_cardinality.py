"""The index-low-cardinality check: one value makes a large partition inside a legacy index."""

from auditor.checks.base import Check, CheckConfig, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.indexes.cardinality import CardinalityEstimate
from auditor.checks.indexes.index_high_cardinality import (
    compute_query_fanout,
    evaluate_indexes,
    to_measured_value,
)
from auditor.checks.statistics import ConfidenceInterval
from auditor.config.quantities import Count
from auditor.model.schema import Index
from auditor.remediation.indexes import build_drop_index_cql, build_query_table_cql
from auditor.remediation.table_definition import round_up_to_power_of_two
from auditor.report.models import Finding, MeasuredValue, Mitigation


class LowCardinalityConfig(CheckConfig):
    max_rows: Count = 100_000


def _estimate_rows_per_node(context: CheckContext, estimate: CardinalityEstimate) -> ConfidenceInterval:
    if estimate.top_value_rows_on_node:
        return estimate.top_value_rows_on_node
    replica_count = context.ring.count_local_replicas(context.table.replication)
    return estimate.top_value_rows.scale_by(replica_count / len(context.ring.local_nodes))


def is_cardinality_too_low(
    context: CheckContext, estimate: CardinalityEstimate, config: LowCardinalityConfig
) -> bool | None:
    """True if one value has over `max_rows` rows on a node. None while the interval contains `max_rows`."""
    rows = _estimate_rows_per_node(context, estimate)
    return True if rows.low > config.max_rows else False if rows.high <= config.max_rows else None


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    config = configs[LowCardinalityConfig]
    # Other index kinds do not store a partition for each value.
    return evaluate_indexes(
        context,
        [index for index in context.table.indexes if index.kind == "legacy"],
        lambda estimate: is_cardinality_too_low(context, estimate, config),
        lambda index, estimate: _build_finding(context, index, estimate, config),
    )


def _build_finding(
    context: CheckContext, index: Index, estimate: CardinalityEstimate, config: LowCardinalityConfig
) -> Finding:
    assert index.column
    bucket_count = round_up_to_power_of_two(2 * estimate.top_value_rows.value / config.max_rows)
    drop_statement = build_drop_index_cql(context.table, index)
    return Finding(
        "warning",
        f"Too many rows have the same value of {index.column.name}. "
        "The index keeps them in one large partition on each node, which slows its queries and compaction.",
        f"If the query is needed, serve it from a table that spreads each value over {bucket_count} partitions: "
        f"set bucket to a hash of the row's primary key modulo {bucket_count}, and read every bucket. "
        f"Once nothing uses the index, run {drop_statement}",
        {
            "rows": to_measured_value(_estimate_rows_per_node(context, estimate), config.max_rows),
            "share": MeasuredValue(
                round(estimate.top_value_share, 4), "measured" if estimate.coverage == 1 else "estimated"
            ),
            "distinct_values": to_measured_value(estimate.distinct_values),
            "rows_per_value": to_measured_value(estimate.rows_per_value),
            "rows_sampled": MeasuredValue(estimate.rows_sampled),
            "nodes_to_ask": MeasuredValue(compute_query_fanout(context), "at-least"),
        },
        index=index.name,
        statements=(build_query_table_cql(context.table, index, bucketed=True),),
        mitigation=Mitigation(
            "If the application can do without the index, drop it in cqlsh, which removes the large partitions. "
            "Queries that use it then fail, or scan the table if they say ALLOW FILTERING, "
            "and creating it again reads the whole table.",
            (drop_statement,),
        ),
    )


CHECK = Check("index-low-cardinality", LowCardinalityConfig, evaluate_check)
