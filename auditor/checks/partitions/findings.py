"""The parts that the findings about a partition's size have in common."""

from auditor.checks.context import CheckContext
from auditor.checks.partitions.growth import get_rows_per_day, get_size_history
from auditor.checks.partitions.stats import Measure, PartitionStats
from auditor.checks.partitions.thresholds import SizeConfig
from auditor.remediation.partition_split import PartitionSize, build_size_advice
from auditor.report.models import Finding, MeasuredValue, Severity


def get_size_evidence(stats: PartitionStats, config: SizeConfig) -> dict[str, MeasuredValue]:
    """Return rows and bytes, the one with the higher ratio to its threshold first."""
    rows = MeasuredValue(stats.row_count, stats.get_value(Measure.ROWS).basis, config.max_rows)
    is_complete = stats.get_value(Measure.BYTES).upper is not None
    size = MeasuredValue(stats.size_bytes, "estimated" if is_complete else "at-least", config.max_bytes)
    by_rows = stats.row_count / config.max_rows >= stats.size_bytes / config.max_bytes
    return {"rows": rows, "bytes": size} if by_rows else {"bytes": size, "rows": rows}


def get_partition_size(stats: PartitionStats) -> PartitionSize:
    rows_per_day = stats.writes.clustered_rows_per_day or get_rows_per_day(stats) or 0
    return PartitionSize(stats.row_count, stats.mean_row_bytes, rows_per_day)


def create_size_finding(
    context: CheckContext,
    stats: PartitionStats,
    config: SizeConfig,
    severity: Severity,
    summary: str,
    values: dict[str, MeasuredValue],
) -> Finding:
    advice = build_size_advice(context.table, get_partition_size(stats), config.max_rows, config.max_bytes)
    return Finding(
        severity,
        summary,
        advice.text,
        values,
        token=stats.token,
        key=context.format_partition_key(stats.token),
        replicas=context.get_replica_addresses(stats.token),
        confirm=context.table.build_key_lookup_query(stats.token),
        statements=advice.statements,
        history=get_size_history(stats),
        last_measured=max(stats.scanned_at, stats.get_value(Measure.ROWS).measured_at),
    )
