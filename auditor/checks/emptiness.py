"""Adds a note to a row check that passes on an empty table, and removes its coverage."""

from dataclasses import replace

from auditor.checks.base import Check, CheckConfigs, CheckResult
from auditor.checks.context import CheckContext
from auditor.reasons.partitions import TABLE_EMPTY


def with_empty_table_note(check: Check) -> Check:
    def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult | None:
        result = check.evaluate(context, configs)
        if result and result.coverage and result.outcome == "passed" and is_empty(context):
            return replace(result, coverage=None, note=TABLE_EMPTY())
        return result

    return replace(check, evaluate=evaluate_check)


def is_empty(context: CheckContext) -> bool:
    """Return True if no node has an SSTable or a write, or a full scan found no row and is still current."""
    totals, live = context.table_metrics.totals, context.partition_summary.live_counts
    if totals and not (totals.disk_bytes or totals.writes or context.table_metrics.missing_reasons):
        return not (live and live.row_count)
    return bool(live and live.ring_share == 1 and not live.row_count and live.totals == totals)
