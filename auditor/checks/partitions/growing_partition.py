"""A partition that will exceed a size threshold soon."""

from dataclasses import replace
from datetime import UTC, datetime

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.checks.partitions.findings import create_size_finding, get_size_evidence
from auditor.checks.partitions.growth import get_rows_per_day, get_seconds_to_threshold
from auditor.checks.partitions.outcomes import evaluate_coverage, with_findings
from auditor.checks.partitions.state import PartitionState
from auditor.checks.partitions.stats import PartitionStats
from auditor.checks.partitions.thresholds import GROWTH_RATIO, GrowthConfig, SizeConfig, get_growth_thresholds
from auditor.reasons import partitions as reasons
from auditor.report.models import Finding, MeasuredValue
from auditor.units import DAY


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
    if not context.table.clustering:
        return None
    config, horizon = configs[SizeConfig], configs[GrowthConfig].horizon
    tracked = context.table_state.get_or_create(PartitionState).partitions.values()
    growing = [stats for stats in tracked if GROWTH_RATIO <= config.get_threshold_ratio(stats) <= 1]
    findings = [
        _create_finding(context, stats, config, seconds, horizon)
        for stats in growing
        if (seconds := get_seconds_to_threshold(context, stats, config)) is not None and seconds <= horizon
    ]
    has_undated = any(
        stats.writes.last_write is None and get_rows_per_day(stats) is None for stats in growing
    )
    result = evaluate_coverage(context, get_growth_thresholds(context.table, config))
    # Each finding comes from a tracked record, which only a new measurement changes.
    return replace(
        with_findings(result, findings, reasons.NO_WRITE_TIMES() if has_undated else None),
        unverified_predicate=lambda earlier: False,
    )


def _create_finding(
    context: CheckContext, stats: PartitionStats, config: SizeConfig, seconds: float, horizon: float
) -> Finding:
    date = datetime.fromtimestamp(context.now + seconds, UTC).date()
    values = {
        "days_to_limit": MeasuredValue(round(seconds / DAY, 1), "estimated", horizon / DAY),
        **get_size_evidence(stats, config),
        "rows_per_day": MeasuredValue(round(get_rows_per_day(stats) or 0), "estimated"),
    }
    summary = f"At its present rate one partition passes a size limit on {date}."
    return create_size_finding(context, stats, config, "warning", summary, values)


CHECK = Check("growing-partition", GrowthConfig, evaluate_check)
